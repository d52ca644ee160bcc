"""Mergeable sums of partial products. The same code runs on NumPy and CuPy arrays."""

from typing import NamedTuple

import numpy as np

from dspk_dask._types import Block

_LIMB_BITS = 32
_LIMB = 2**_LIMB_BITS - 1
_INT64_LIMIT = 2**63


class FloatTotal(NamedTuple):
    """Partial products are added in float64."""

    values: Block

    def merge(self, other: "FloatTotal") -> "FloatTotal":
        with np.errstate(invalid="ignore"):
            return FloatTotal(np.add(self.values, other.values, dtype=np.float64))

    def result(self, dtype: np.dtype) -> Block:
        return self.values.astype(dtype, copy=False)


class ExactTotal(NamedTuple):
    """The integers `Σ limbs[i] · 2³²ⁱ`, none of them larger than `bound`.

    One limb is enough while the bound fits int64. With more, terms can pass that limit and
    cancel again, so whether a product overflows does not depend on its chunks.
    """

    limbs: tuple[Block, ...]
    bound: int

    def merge(self, other: "ExactTotal") -> "ExactTotal":
        bound = self.bound + other.bound
        pairs = zip(self._with_room_for(bound), other._with_room_for(bound), strict=True)
        return ExactTotal(tuple(ours + theirs for ours, theirs in pairs), bound)

    def shifted(self, bits: int) -> "ExactTotal":
        """Times `2**bits`, for at most 16 bits."""
        bound = self.bound << bits
        return ExactTotal(tuple(limb << bits for limb in self._with_room_for(bound)), bound)

    def result(self, dtype: np.dtype) -> Block:
        if len(self.limbs) == 1:
            return self.limbs[0]
        low, high, *higher, top = self._with_room_for(self.bound)
        values = low | (high << _LIMB_BITS)
        sign = values >> 63
        overflows = top != sign
        for limb in higher:
            overflows |= limb != (sign & _LIMB)
        if overflows.any():
            raise OverflowError(
                "the product of a and b has entries that do not fit int64: convert an operand to "
                "float64 for a rounded result"
            )
        return values

    def _with_room_for(self, bound: int) -> tuple[Block, ...]:
        """Limbs that stay within int64 as the value grows to `bound`: 32 bits each, or just one."""
        if bound < _INT64_LIMIT:
            return self.limbs
        carried, rest = [], self.limbs[0]
        for index in range(1, bound.bit_length() // _LIMB_BITS + 1):
            carried.append(rest & _LIMB)
            rest = rest >> _LIMB_BITS
            if index < len(self.limbs):
                rest += self.limbs[index]
        return (*carried, rest)
