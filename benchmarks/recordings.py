"""Files to measure on."""

import os
from pathlib import Path

import numpy as np

_DISTINCT_VALUES = 2**24


def noise_file(
    path: Path, n_samples: int, n_channels: int, dtype: type = np.int16, spread: float = 30
) -> Path:
    """Interleaved Gaussian noise about small offsets. A stretch repeats, so writing is quick."""
    random = np.random.default_rng(0)
    length = min(_DISTINCT_VALUES // n_channels, n_samples)
    noise = random.standard_normal((length, n_channels), np.float32) * spread
    noise += random.uniform(-50, 50, n_channels).astype(np.float32)
    stretch: np.ndarray = noise.clip(-32768, 32767).astype(dtype)
    with path.open("wb") as file:
        for start in range(0, n_samples, length):
            file.write(stretch[: n_samples - start])
        file.flush()
        os.fsync(file.fileno())  # Writing back must not run beside a timing.
    return path
