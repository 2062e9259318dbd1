"""From what a user names to a `Model`: picks the importer, and checks its result on a real runtime."""

from faultsim.loading.formats import READERS, SUFFIXES, load_bytes, on_runtime, reproduces, suffix_of
from faultsim.loading.sources import by_next_token, is_model_source, load_model

__all__ = [
    "READERS",
    "SUFFIXES",
    "by_next_token",
    "is_model_source",
    "load_bytes",
    "load_model",
    "on_runtime",
    "reproduces",
    "suffix_of",
]
