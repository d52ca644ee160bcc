"""A matrix applied across channels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dspk_dask import _graph
from dspk_dask._backends.signal import Affine, Panels, signal_primitives
from dspk_dask._labels import Labels, over_datasets
from dspk_dask._labels.mixing import in_mixing_order, mixed_labels
from dspk_dask._operands import small_operand
from dspk_dask._types import Array, Block, Signal, require_real, signal_dtype
from dspk_dask.signal.arguments import checked_signal, each_signal


@over_datasets
def mix_channels(x: Signal, matrix: Any) -> Signal:
    """`matrix @ x`, for an `(output, channel)` matrix, which may be one of SciPy's sparse ones.

    Zero weights are skipped: they cost nothing, and do not pass on a NaN. A labelled matrix must
    have the signal's channels, and names the outputs. Each signal of a batch may have its own.
    """
    data, labels, n_channels = checked_signal(x)
    weights, labels = checked_matrix(matrix, "matrix", labels, n_channels, data.shape[:-2])
    return labels.signal(mixed(data, weights, np.zeros(weights.shape[:-2] + weights.shape[-1:])))


def checked_matrix(
    matrix: Any, name: str, labels: Labels, n_channels: int, batches: tuple[int, ...] = ()
) -> tuple[np.ndarray, Labels]:
    """The weights on the host, and the labels of the mixed signal."""
    matrix = in_mixing_order(matrix.toarray() if hasattr(matrix, "toarray") else matrix, labels)
    weights = small_operand(matrix)
    require_real(weights.dtype, name)
    fits = weights.ndim >= 2 and weights.shape[:-2] in ((), batches)
    if not fits or weights.shape[-1] != n_channels or not weights.size:
        raise ValueError(
            f"{name} has shape {weights.shape}; it needs a row for each output and a column for "
            f"each of the {n_channels} channels"
        )
    if not np.isfinite(weights).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return weights, mixed_labels(labels, matrix, weights.shape[-2:])


def mixed(x: Array, matrix: np.ndarray, mean: np.ndarray) -> Array:
    """`matrix @ (x − mean)`, with one matrix and mean for all signals of a batch, or for each."""
    if matrix.ndim > 2:
        return each_signal(mixed, x, matrix, mean)
    dtype = signal_dtype(x.dtype)
    stage = _Mix(Panels.of(matrix.astype(dtype)), Affine.shift(-mean))
    return _graph.map_stage(stage, x, dtype, n_channels=len(matrix))


@dataclass(frozen=True)
class _Mix(_graph.Stage):
    name = "mix"
    mixes_channels = True
    panels: Panels
    affine: Affine

    def fill(self, out: Block, window: Block, place: _graph.Place) -> None:
        signal_primitives(window).mix(window, self.affine, self.panels, out)
