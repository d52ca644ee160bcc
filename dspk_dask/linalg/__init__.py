"""Matrix products."""

from dspk_dask.linalg.multiplication import matmul

__all__ = ["matmul"]
