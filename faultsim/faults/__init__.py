"""Fault lists: their columns, their CSV files, and the presets that make them."""
