"""SpikeGLX: pairs of `.bin` and `.meta` files, named `run_g0_t0.imec0.ap.bin`."""

from dspk_dask.io.formats.spikeglx.runs import recognises, streams

__all__ = ["recognises", "streams"]
