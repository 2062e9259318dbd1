"""Proofs that no input in a range can detect a fault. Whatever cannot be bounded gives no proof."""
