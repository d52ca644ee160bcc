"""Open Ephys binary: `[node/]experimentN/recordingM/structure.oebin`, and a folder per stream."""

from dspk_dask.io.formats.openephys.structure import recognises, streams

__all__ = ["recognises", "streams"]
