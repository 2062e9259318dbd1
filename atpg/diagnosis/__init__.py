"""From a device's responses to a verdict, the faults that explain it, and patterns that tell those apart."""

from atpg.diagnosis.ranking import Diagnosis, Group, diagnose

__all__ = ["Diagnosis", "Group", "diagnose"]
