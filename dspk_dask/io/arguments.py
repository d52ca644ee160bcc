"""The `dtype` and `chunks` arguments."""

from numbers import Integral
from typing import Any

import numpy as np

from dspk_dask._numbers import positive_integer
from dspk_dask._types import require_real


def sample_type(dtype: Any) -> np.dtype:
    try:
        parsed = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise ValueError(
            f"dtype must be a NumPy type such as 'int16', 'float32' or '>i2', not {dtype!r}"
        ) from None
    require_real(parsed, "the recording")
    return parsed


def block_length(chunks: Any, default: int, n_samples: int) -> int:
    """Samples for each block, from a `chunks` argument."""
    if isinstance(chunks, str) and chunks == "auto":
        return default
    if isinstance(chunks, Integral) and int(chunks) == -1:
        return max(n_samples, 1)
    return positive_integer(chunks, "chunks (samples per block, or 'auto')")
