"""A second opinion on a pattern set: the good network, on a runtime that shares no code with ours."""

from atpg.verification.false_fails import Verification, verify

__all__ = ["Verification", "verify"]
