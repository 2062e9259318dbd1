"""Grading: what each pattern set detects, as the simulator finds it."""
