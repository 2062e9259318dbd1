"""The ONNX importer. Every tensor keeps the name that it has in the file."""

from faultsim.importers.onnx.reader import read

__all__ = ["read"]
