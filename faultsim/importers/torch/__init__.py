"""The importer of live torch modules. It watches one forward pass, and lowers what that pass does."""

from faultsim.importers.torch.factory import build_module
from faultsim.importers.torch.reader import load_module

__all__ = ["build_module", "load_module"]
