"""Principal component analysis."""

from dspk_dask.decomposition.pca import PCA

__all__ = ["PCA"]
