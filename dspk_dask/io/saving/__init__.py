"""Writing recordings: in parallel, in flat memory, and all or nothing."""

from dspk_dask.io.saving.save import save_recording

__all__ = ["save_recording"]
