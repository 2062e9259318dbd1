"""Operators on whole batches, as ONNX and torch define them, lowered to the graph of one pattern."""
