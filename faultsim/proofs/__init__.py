"""Proofs that no input in a range can detect a fault. Whatever cannot be bounded gives no proof."""

from faultsim.proofs.prover import prove

__all__ = ["prove"]
