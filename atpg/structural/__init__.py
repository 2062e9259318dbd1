"""Structural coverage: which states of a network's neurons a test set reaches. `__all__` is public."""

from atpg.structural.comparison import compare
from atpg.structural.coverage import Coverage
from atpg.structural.criteria import default_criteria as default_criteria
from atpg.structural.measuring import measure
from atpg.structural.profile import Profile
from atpg.structural.reduction import reduce

__all__ = ["Coverage", "Profile", "compare", "measure", "reduce"]
