"""What a covariance shows to be wrong with its channels."""

import numpy as np

from dspk_dask._errors import listed, warn_about_data


def require_covariance(covariance: np.ndarray, names: np.ndarray, rounding: float) -> None:
    variance = covariance.diagonal()
    if not np.isfinite(covariance).all():
        spoilt = ~np.isfinite(variance)
        spoilt = spoilt if spoilt.any() else ~np.isfinite(covariance).all(axis=1)
        if spoilt.all() and len(spoilt) > 1:
            raise ValueError(
                "the covariance of every channel is NaN or infinite, as when a reference has "
                "spread one channel's NaN: bad_channels on the raw signal names it"
            )
        raise ValueError(
            f"the covariance of channel {listed(names[spoilt])} is NaN or infinite: drop the "
            "channel, or mask its samples with where="
        )
    slack = max(rounding, 1e-5) * np.abs(variance).max()
    if variance.min() < -slack or np.abs(covariance - covariance.T).max() > slack:
        raise ValueError(
            "cov is not symmetric with a non-negative diagonal: pass the result of covariance"
        )


def living_channels(
    covariance: np.ndarray, names: np.ndarray, rcond: float, outcome: str
) -> np.ndarray:
    """A mask of the channels that vary. It warns of the others, and of duplicates."""
    variance = covariance.diagonal()
    is_alive = variance > max(rcond * variance.max(), 0)
    if not is_alive.any():
        raise ValueError("every channel is constant, so there is nothing to whiten")
    spread = np.sqrt(np.where(is_alive, variance, np.inf))
    is_copy = np.tril(np.abs(covariance / spread / spread[:, None]) >= 1 - 2 * rcond - 1e-15, -1)
    copies = [
        f"{names[c]} (of {names[is_copy[c].argmax()]})" for c in np.flatnonzero(is_copy.any(1))
    ]
    faults = {"dead": names[~is_alive].tolist(), "duplicated": copies}
    if found := [f"{kind} channels: {listed(which)}" for kind, which in faults.items() if which]:
        warn_about_data(f"{'; '.join(found)}. {outcome}")
    return is_alive
