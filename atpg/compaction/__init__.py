"""Compaction: the fewest patterns that keep what a larger set detects."""
