"""Probes: which channels are sites, in what order, and where they lie."""

from dspk_dask.io.probes.choice import sites_of
from dspk_dask.io.probes.sites import POSITION_LABELS

__all__ = ["POSITION_LABELS", "sites_of"]
