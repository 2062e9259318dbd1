"""A pattern set as files for firmware and testers: one module for each format."""

from atpg.exporters.writing import FORMATS, export

__all__ = ["FORMATS", "export"]
