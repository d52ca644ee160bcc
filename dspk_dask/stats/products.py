"""The undivided product `X Xᵀ`."""

import itertools

import numpy as np

from dspk_dask._labels import over_datasets
from dspk_dask._types import Block, Signal, is_narrow_integer
from dspk_dask.signal.arguments import checked_signal
from dspk_dask.stats.matrices import uncentred_labels
from dspk_dask.stats.states import ExactSums, Sums
from dspk_dask.stats.summary import accuracy_of, fold_to_matrices
from dspk_dask.stats.wide import Wide

# Wider integers are cut into signed 16-bit digits. Three hold any value whose square fits int64.
_DIGITS = 3
_CERTAIN_OVERFLOW = 2**40


@over_datasets
def gram(x: Signal) -> Signal:
    """`X Xᵀ`: exact int64 for integers and booleans, float64 for floats.

    Raises `OverflowError`, when computed, if an integer result does not fit int64.
    """
    data, labels, _ = checked_signal(x)
    if data.dtype.kind == "f":
        product = fold_to_matrices(data, _float_gram, "gram")
    elif is_narrow_integer(data.dtype):
        product = fold_to_matrices(data, _narrow_gram, "gram", dtype=np.int64)
    else:
        product = fold_to_matrices(data, _digit_gram, "gram", dtype=np.int64, prepare=_digits)
    return uncentred_labels(labels, accuracy_of(data.dtype)).channel_pairs(product)


def _float_gram(state: Sums) -> Block:
    return state.gram()


def _narrow_gram(state: Sums) -> Block:
    assert isinstance(state, ExactSums)
    return state.products.as_int64()


def _digits(block: Block) -> Block:
    """The channels' lowest digits, then their next, as the channels of an int16 block."""
    if block.dtype.itemsize == 8:
        block = block.clip(0 if block.dtype.kind == "u" else -_CERTAIN_OVERFLOW, _CERTAIN_OVERFLOW)
    rest, digits = block.astype(np.int64), []
    for _ in range(_DIGITS):
        digits.append(rest.astype(np.int16))
        rest = (rest - digits[-1]) >> 16
    return np.concatenate(digits)


def _digit_gram(state: Sums) -> Block:
    assert isinstance(state, ExactSums)
    n_channels = len(state.products.low) // _DIGITS
    shape = (_DIGITS, n_channels, _DIGITS, n_channels)
    exact, rounded = state.products.low.reshape(shape), state.products.rounded().reshape(shape)
    places = list(itertools.product(range(_DIGITS), repeat=2))
    low = sum(exact[i, :, j] << 16 * (i + j) for i, j in places if 16 * (i + j) < 64)
    rough = sum(rounded[i, :, j] * 2.0 ** (16 * (i + j)) for i, j in places)
    return Wide.recovered(low, rough).as_int64()
