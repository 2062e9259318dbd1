"""Patterns that are one small tile, repeated: their forms, their problem, and the rounds that make them."""
