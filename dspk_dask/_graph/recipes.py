"""The tasks that make an array's blocks, for graphs that must make a block more than once.

Dask keeps a result until its last use, so a block that many tasks need stays in memory. A copy of
its tasks under new keys makes it again instead. (`dask.graph_manipulation.clone` copies blockwise
layers, but does not look inside the tasks of a slice, a rechunk or a scan.)
"""

from collections.abc import Collection, Hashable
from typing import Any

import dask
import dask.array as da
from dask.core import flatten
from dask.task_spec import DataNode, GraphNode, TaskRef
from dask.tokenize import tokenize
from dask.utils import key_split

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._graph.chunks import indices_of
from dspk_dask._graph.tasks import Tasks, add_task, array_of

_FEW_TASKS = 8
_FIRST_PASS = "dspk-first-pass"


class Recipes:
    """Data in the graph or on a cluster is only referred to, as are the layers named in `kept`."""

    def __init__(self, x: da.Array, kept: Collection[str] = ()) -> None:
        self._keys = list(flatten(x.__dask_keys__()))
        # Without low-level fusion the graph would be left in several older forms.
        with dask.config.set({"optimization.fuse.active": True}):
            graph = dict(x.__dask_optimize__(x.__dask_graph__(), self._keys))
        self._graph = {key: node for key, node in graph.items() if not (kept and key[0] in kept)}
        self._are_shared = _has_p2p_rechunk(self._graph)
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


def _has_p2p_rechunk(graph: Tasks) -> bool:
    """It knows its tasks by key, and hands out each block only once, so it cannot be copied."""
    return any(type(node).__module__.startswith("distributed.shuffle") for node in graph.values())


def as_first_pass(result: Any) -> Any:
    """A small lazy result, from tasks that nothing else shares. Anything else is returned as it is.

    No block is then kept for a second pass. Nor does that pass wait, as it would after `bind`: the
    threaded scheduler would run all of it before reading anything that it is combined with.
    """
    if not is_lazy(result):
        return result
    earlier = {name for name in result.dask.layers if str(name).startswith(_FIRST_PASS)}
    recipes, tasks, token = Recipes(result, earlier), Tasks(), tokenize(result)
    name = f"{_FIRST_PASS}-{token}"
    for number, index in enumerate(indices_of(result.chunks)):
        add_task(tasks, (name, *index), _unchanged, recipes.block(number, tasks, token))
    return array_of(tasks, name, result.chunks, result._meta, [result])


def _unchanged(block: Any) -> Any:
    return block
