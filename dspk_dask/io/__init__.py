"""Recordings on disk. Each format describes its bytes, and one reader turns them into blocks."""

import lazy_loader

# xarray imports `xarray_backend` whenever it opens anything, so nothing is imported until used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
