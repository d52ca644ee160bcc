"""Mergeable first and second moments. The same code runs on NumPy and CuPy arrays."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from dspk_dask._types import Block
from dspk_dask.stats.wide import Wide

# This many products of two 16-bit values fit int64.
SAFE_COUNT = 2**31


def _outer(a: Block, b: Block) -> Block:
    return a[:, None] * b[None, :]


class FloatSums(NamedTuple):
    """The scatter about the mean, which is `shift + remainder` so that a large offset is free."""

    n: int
    shift: Block
    remainder: Block
    scatter: Block

    @staticmethod
    def about(shift: Block, n: int, sums: Block, products: Block) -> "FloatSums":
        """From the sums and products of `x − shift`."""
        with np.errstate(invalid="ignore"):
            return FloatSums(n, shift, sums / float(n), products - _outer(sums, sums) / float(n))

    def merge(self, other: "Sums") -> "FloatSums":
        """Chan's formula, about the heavier side's shift."""
        base, rest = sorted((self, other.centred()), key=lambda state: -state.n)
        if rest.n == 0:
            return base
        n = base.n + rest.n
        with np.errstate(invalid="ignore"):
            gap = (rest.shift - base.shift) + (rest.remainder - base.remainder)
            scatter = base.scatter + rest.scatter + _outer(gap, gap) * (base.n * rest.n / n)
            return FloatSums(n, base.shift, base.remainder + gap * (rest.n / n), scatter)

    def centred(self) -> "FloatSums":
        return self

    def mean(self) -> Block:
        return self.shift + self.remainder

    def gram(self) -> Block:
        mean = self.mean()
        return self.scatter + _outer(mean, mean) * float(self.n)

    def moved(self, move: Callable[[Block], Block]) -> "FloatSums":
        return FloatSums(self.n, move(self.shift), move(self.remainder), move(self.scatter))


class ExactSums(NamedTuple):
    """`Σx` and `Σx xᵀ` as integers. Whatever follows from them is the same for any chunking."""

    n: int
    sums: Wide
    products: Wide

    def merge(self, other: "Sums") -> "Sums":
        if isinstance(other, FloatSums):
            return self.centred().merge(other)
        n = self.n + other.n
        return ExactSums(
            n,
            self.sums.plus(other.sums, may_wrap=n > SAFE_COUNT),
            self.products.plus(other.products, may_wrap=n > SAFE_COUNT),
        )

    def centred(self) -> FloatSums:
        """Shift to the integer nearest the mean, exactly, and only then round to float64."""
        n = max(self.n, 1)
        shift = np.rint(self.sums.rounded() / float(n))
        whole = shift.astype(np.int64)
        left = self.sums.low - whole * n
        low = self.products.low - _outer(whole, self.sums.low) - _outer(left, whole)
        products, sums = Wide(low), left.astype(np.float64)
        if n > SAFE_COUNT:
            removed = _outer(shift, self.sums.rounded()) + _outer(sums, shift)
            products = Wide.recovered(low, self.products.rounded() - removed)
        return FloatSums.about(shift, n, sums, products.rounded())._replace(n=self.n)

    def mean(self) -> Block:
        return self.sums.rounded() / float(self.n)

    def gram(self) -> Block:
        return self.products.rounded()

    def moved(self, move: Callable[[Block], Block]) -> "ExactSums":
        sums, products = (
            Wide(move(wide.low), None if wide.turns is None else move(wide.turns))
            for wide in (self.sums, self.products)
        )
        return ExactSums(self.n, sums, products)


Sums: TypeAlias = ExactSums | FloatSums


class Batch(NamedTuple):
    """One state for each signal of a block, in C order over its batch dimensions."""

    shape: tuple[int, ...]
    states: tuple[Sums, ...]

    def merge(self, other: "Batch") -> "Batch":
        pairs = zip(self.states, other.states, strict=True)
        return Batch(self.shape, tuple(ours.merge(theirs) for ours, theirs in pairs))
