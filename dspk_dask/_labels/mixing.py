"""The labels of matrices that mix channels, and of what they give."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from dspk_dask._labels.signals import Labels

_NO_LONGER_TRUE = ("gain", "offset")


def in_mixing_order(matrix: Any, labels: Labels) -> Any:
    """A labelled matrix as `(..., output, input)`, where its dimensions' names tell."""
    if not isinstance(matrix, xr.DataArray) or matrix.ndim < 2:
        return matrix
    batches = [dim for dim in labels.dims[:-2] if dim in matrix.dims]
    *_, first, second = (matrix := matrix.transpose(*batches, ...)).dims
    for dim in batches:
        labels.require_same_index(dim, matrix.xindexes.get(dim), "matrix and x")
    channel = labels.dims[-2] if labels.dims else None
    if first == f"{second}_2" or (first == channel and second != f"{first}_2"):
        return matrix.transpose(..., second, first)
    return matrix


def mixed_labels(labels: Labels, matrix: Any, shape: tuple[int, ...]) -> Labels:
    """A plain square matrix keeps the channels; a labelled one brings its own."""
    if isinstance(matrix, xr.DataArray):
        matrix = matrix.isel(dict.fromkeys(matrix.dims[:-2], 0), drop=True)
    labels.require_channel_names(matrix, 1, "matrix")
    attrs = matrix.attrs if isinstance(matrix, xr.DataArray) else {}
    if (wanted := attrs.get("input_units")) and labels.units not in (None, wanted):
        raise ValueError(
            f"matrix was made for a signal in {wanted}, but x is in {labels.units}: calibrate "
            "both or neither, or pass matrix.values to apply it anyway"
        )
    if labels.single and shape[0] > 1:
        raise ValueError(f"x has no channel axis for {shape[0]} outputs: give it one of length 1")
    labels = labels.without(*_NO_LONGER_TRUE).with_attrs(
        units=attrs.get("output_units"), scale=None
    )
    if not labels.dims or labels.single:
        return labels
    shifts = labels.of_channels("sample_shift", shape[1])
    stale = ["sample_shift"] if shifts is not None and len(np.unique(shifts)) > 1 else []
    channel = labels.dims[-2]
    if not isinstance(matrix, xr.DataArray):
        return labels.without(*stale) if shape[0] == shape[1] else labels.without_dim(channel)

    outputs = matrix.isel({matrix.dims[1]: 0}, drop=True)
    scalars = [name for name, coordinate in outputs.coords.items() if not coordinate.dims]
    outputs = outputs.drop_vars([*_NO_LONGER_TRUE, "sample_shift", *scalars], errors="ignore")
    if not outputs.coords and outputs.dims == (channel,) and shape[0] == shape[1]:
        return labels.without(*stale)
    labels, (output,) = labels.without_dim(channel), outputs.dims
    if shifts is not None and not stale:
        outputs = outputs.assign_coords(sample_shift=(output, np.full(shape[0], shifts[0])))
    return replace(
        labels,
        dims=(*labels.dims[:-2], output, labels.dims[-1]),
        given_order=tuple(output if dim == channel else dim for dim in labels.given_order),
        variables={**labels.variables, **outputs.coords.variables},
        indexes={**labels.indexes, **outputs.xindexes},
    )
