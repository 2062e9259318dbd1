"""The networks of `atpg demo`, which are trained on the spot."""

from atpg.demo.classifier import INPUT_LEVELS, Demo, train

__all__ = ["INPUT_LEVELS", "Demo", "train"]
