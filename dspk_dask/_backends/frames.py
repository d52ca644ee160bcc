"""Any block as `(outer, length, inner)` in memory order, so that kernels need only three axes."""

import math
from typing import NamedTuple, Self

from dspk_dask._types import Block


class Frame(NamedTuple):
    """`length` is the block's last axis; `outer` joins the slower axes and `inner` the faster.

    A `(channel, time)` block is `(1, time, channel)` if interleaved, else `(channel, time, 1)`.
    """

    order: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]

    @classmethod
    def of(cls, block: Block) -> Self:
        order = sorted(range(block.ndim), key=lambda axis: -abs(block.strides[axis]))
        sizes, at = [block.shape[axis] for axis in order], order.index(block.ndim - 1)
        return cls(tuple(order), tuple(sizes[:at]), tuple(sizes[at + 1 :]))

    def shape(self, length: int) -> tuple[int, int, int]:
        return math.prod(self.before), length, math.prod(self.after)

    def view(self, array: Block) -> Block:
        """An array that differs from the block in its last axis at most. Copied only if need be."""
        return array.transpose(self.order).reshape(self.shape(array.shape[-1]))

    def restore(self, framed: Block) -> Block:
        """The inverse of `view`."""
        spread = framed.reshape(*self.before, framed.shape[1], *self.after)
        return spread.transpose([self.order.index(axis) for axis in range(spread.ndim)])
