"""Test pattern generation, compaction and grading. The names in `__init__.pyi` are the public ones."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
