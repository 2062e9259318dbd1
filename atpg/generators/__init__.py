"""Pattern generation. Methods propose patterns, and `generate` snaps them and has the simulator judge."""

from atpg.generators.generation import METHODS, allowance, generate
from atpg.generators.problem import Candidates, Problem

__all__ = ["METHODS", "Candidates", "Problem", "allowance", "generate"]
