"""Second-order sections. `kernels/signal/recursion.cu` says how time is made parallel."""

import decimal
from functools import lru_cache

import numpy as np

from dspk_dask._backends.cuda.catalogue.signal import MAX_SECTIONS, SHORTEST_FILTER_RUN
from dspk_dask._backends.cuda.device import cupy
from dspk_dask._backends.cuda.launch import blocks_for
from dspk_dask._backends.cuda.signal.passes import kernel, over_runs
from dspk_dask._backends.cuda.transfer import upload
from dspk_dask._backends.signal import in_kernel_type
from dspk_dask._types import Block


def run_sections(
    block: Block, sections: np.ndarray, state: Block, before: Block, after: Block, out: Block | None
) -> None:
    if len(sections) > MAX_SECTIONS:
        between, zero = cupy.empty(block.shape[::-1]).T, cupy.zeros_like(before)
        run_sections(block, sections[:MAX_SECTIONS], state[:MAX_SECTIONS], before, zero, between)
        run_sections(between, sections[MAX_SECTIONS:], state[MAX_SECTIONS:], zero, after, out)
        return
    x, (n_channels, n_samples) = in_kernel_type(block), block.shape
    # Near the square root, so that neither a run nor the chain of runs is long.
    length = max(SHORTEST_FILTER_RUN, 1 << n_samples.bit_length() // 2)
    nowhere = cupy.empty((0, 0), np.float32 if out is None else out.dtype)
    filter_runs, coefficients = kernel("filter_runs", x.dtype, nowhere.dtype), upload(sections)
    first = state.reshape(-1, n_channels)
    ends = cupy.empty((blocks_for(n_samples, length), *first.shape))

    def run(starts: Block, to: Block) -> None:
        shape = over_runs(x.shape, length)
        filter_runs.launch(*shape, x, coefficients, length, starts, before, after, to, ends)

    starts = first[None]
    if len(ends) > 1:
        run(starts[:0], nowhere)
        starts, transition = cupy.empty_like(ends), upload(_transition(sections.tobytes(), length))
        kernel("chain_states").launch((n_channels,), (len(first),), first, ends, transition, starts)
    run(starts, nowhere if out is None else out)
    state[...] = ends[-1].reshape(state.shape)


@lru_cache(maxsize=64)
def _transition(sections: bytes, length: int) -> np.ndarray:
    """What `length` silent samples do to the state. Low cut-offs need the extra digits."""
    with decimal.localcontext(prec=60):
        table = [
            [decimal.Decimal(c) for c in row] for row in np.frombuffer(sections).reshape(-1, 6)
        ]
        state = np.eye(2 * len(table), dtype=object)
        value, rows = 0 * state[0], []
        for s, (b0, b1, b2, _, a1, a2) in enumerate(table):
            result = b0 * value + state[2 * s]
            rows += [b1 * value + state[2 * s + 1] - a1 * result, b2 * value - a2 * result]
            value = result
        return np.linalg.matrix_power(np.array(rows), length).astype(np.float64)
