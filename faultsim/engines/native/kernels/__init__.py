"""Compiled code. It sees only the records of `records`, and checks no bounds."""
