"""Merging states in order, in a tree that is fixed by their number."""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Protocol, Self, TypeVar

from dask.task_spec import TaskRef

from dspk_dask._graph.tasks import Tasks, add_task

_MERGE_BYTES = 2**26
# Dask takes a merge's inputs in any order, and each one with a halo may keep a block waiting.
_MOST_MERGED = 8


class State(Protocol):
    def merge(self, other: Self) -> Self:
        """The state of these samples followed by the other's. Associative."""


S = TypeVar("S", bound=State)


def merged(*states: S) -> S:
    return reduce(lambda earlier, later: earlier.merge(later), states)


def add_merges(
    tasks: Tasks, key: tuple[Any, ...], states: Sequence[TaskRef], state_bytes: int = 0
) -> TaskRef:
    """Add the tasks of a tree, under keys that begin with `key`."""

    def merge_group(number: int, group: Sequence[TaskRef]) -> TaskRef:
        return add_task(tasks, (*key, number), merged, *group)

    return merge_in_tree(merge_group, states, state_bytes)


def merge_in_tree(
    merge_group: Callable[[int, Sequence[Any]], Any], states: Sequence[Any], state_bytes: int = 0
) -> Any:
    """The last result of `merge_group(number, states)`, which may add a task or merge at once."""
    width, numbers = min(max(_MERGE_BYTES // (state_bytes + 1), 2), _MOST_MERGED), itertools.count()
    while len(states) > 1:
        groups = [states[at : at + width] for at in range(0, len(states), width)]
        states = [merge_group(next(numbers), group) if group[1:] else group[0] for group in groups]
    return states[0]
