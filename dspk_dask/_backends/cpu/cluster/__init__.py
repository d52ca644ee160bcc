"""Assigning points to centres and projecting them, on the CPU."""

from dspk_dask._backends.cpu.cluster.assigning import assign
from dspk_dask._backends.cpu.cluster.projecting import project

__all__ = ["assign", "project"]
