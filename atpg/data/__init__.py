"""Reads users' inputs from files, into a model's own layout and units."""

from atpg.data.loading import load_inputs

__all__ = ["load_inputs"]
