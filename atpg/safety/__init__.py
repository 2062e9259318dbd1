"""The evidence that a functional-safety assessor asks of a self-test."""

from atpg.safety.assessment import Assessment, assess

__all__ = ["Assessment", "assess"]
