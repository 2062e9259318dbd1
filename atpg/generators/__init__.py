"""Pattern generation. Methods propose patterns, and `generate` snaps them and has the simulator judge."""

from atpg.generators.generation import METHODS, generate
from atpg.generators.problem import Generated, Problem

__all__ = ["METHODS", "Generated", "Problem", "generate"]
