"""Integer totals that cannot overflow."""

from typing import NamedTuple

import numpy as np

from dspk_dask._types import Block

_WORD = 2.0**64


class Wide(NamedTuple):
    """The exact integers `low + turns · 2⁶⁴`, where `low` is int64 and wraps."""

    low: Block
    turns: Block | None = None

    @staticmethod
    def recovered(low: Block, rough: Block) -> "Wide":
        """From the value modulo 2⁶⁴ and a float that is within 2⁶² of it."""
        return Wide(low, np.rint((rough - low.astype(np.float64)) / _WORD))

    def plus(self, other: "Wide", *, may_wrap: bool) -> "Wide":
        low = self.low + other.low
        return Wide.recovered(low, self.rounded() + other.rounded()) if may_wrap else Wide(low)

    def rounded(self) -> Block:
        """The values in float64. The bits depend on the values alone."""
        low = self.low.astype(np.float64)
        return low if self.turns is None else low + self.turns * _WORD

    def as_int64(self) -> Block:
        if self.turns is not None and bool((self.turns != 0).any()):
            raise OverflowError(
                f"the Gram matrix reaches {float(abs(self.rounded()).max()):.3g}, which does not "
                "fit int64: use second_moment or covariance, or convert x to float64"
            )
        return self.low
