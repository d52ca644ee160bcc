"""The tasks that make an array's row blocks, for graphs that must make a block more than once."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import dask
import dask.array as da
from dask.core import flatten
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from dask.utils import key_split

Tasks = dict[Any, GraphNode]

_MOST_MERGED = 8
_FEW_TASKS = 8


class Recipes:
    """Dask keeps a result until its last use, so a block that many tasks need stays in memory.

    A copy of its tasks under new keys makes it again instead. Data that is stored, in the graph or
    on a cluster, is only referred to. (`dask.graph_manipulation.clone` does not rename the
    dependencies of `Task` objects.)
    """

    def __init__(self, x: da.Array) -> None:
        self._keys = list(flatten(x.__dask_keys__()))
        # Without low-level fusion the graph would be left in several older forms.
        with dask.config.set({"optimization.fuse.active": True}):
            self._graph = dict(x.__dask_optimize__(x.__dask_graph__(), self._keys))
        self._are_shared = has_p2p_rechunk(self._graph)
        # The graph's order varies between processes, and a key must mean one task in all of them.
        self._places = {key: place for place, key in enumerate(sorted(self._graph, key=str))}

    def block(self, index: int, tasks: Tasks, token: str, copy: int = 0) -> GraphNode | TaskRef:
        """An argument that makes the block inside its user's task, so that it is never stored.

        What it needs is added to `tasks`, once for each `token` and `copy`.
        """

        def renamed(key: Hashable) -> Hashable:
            if self._is_stored(key):
                return key
            return f"{key_split(key)}-{token}", copy, self._places[key]

        def copied(key: Hashable) -> GraphNode:
            node = self._graph[key]
            if self._is_stored(key):
                return node
            return node.substitute({k: renamed(k) for k in node.dependencies}, key=renamed(key))

        last = self._keys[index]
        needed = [last] if self._is_stored(last) else list(self._graph[last].dependencies)
        while needed:
            key = needed.pop()
            if key in self._graph and renamed(key) not in tasks:
                tasks[renamed(key)] = copied(key)
                needed += self._graph[key].dependencies
        return TaskRef(last) if self._is_stored(last) else copied(last)

    def are_local(self) -> bool:
        """Whether a block takes only a few tasks, or its share: not, say, a mean of all blocks."""
        most = max(_FEW_TASKS, 4 * len(self._graph) // len(self._keys))
        for index in (0, -1):
            self.block(index, tasks := Tasks(), "")
            if len(tasks) > most:
                return False
        return True

    def _is_stored(self, key: Hashable) -> bool:
        return self._are_shared or key not in self._graph or isinstance(self._graph[key], DataNode)


def has_p2p_rechunk(graph: Tasks) -> bool:
    """It knows its tasks by key, and hands out each block only once, so it cannot be copied."""
    return any(type(node).__module__.startswith("distributed.shuffle") for node in graph.values())


def merge_in_tree(
    tasks: Tasks, keys: Sequence[Any], name: str, row: int = 0, width: int = _MOST_MERGED
) -> TaskRef:
    """Add tasks that merge the states under `keys`, in order, in a tree fixed by their number."""
    numbers = itertools.count()
    while len(keys) > 1:
        groups = [keys[start : start + width] for start in range(0, len(keys), width)]
        keys = [(name, row, next(numbers)) for _ in groups]
        for key, group in zip(keys, groups, strict=True):
            tasks[key] = Task(key, merged, *map(TaskRef, group))
    return TaskRef(keys[0])


def merged(first: Any, *others: Any) -> Any:
    for other in others:
        first = first.merge(other)
    return first


def add_task(tasks: Tasks, key: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    tasks[key] = Task(key, function, *arguments)
    return key


def add_shared(tasks: Tasks, key: str, value: Any) -> TaskRef:
    """A value that many tasks need, stored once."""
    tasks[key] = DataNode(key, value)
    return TaskRef(key)
