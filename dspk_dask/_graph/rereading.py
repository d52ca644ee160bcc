"""A first pass that makes its own blocks, so that none is kept for the second.

`dask.graph_manipulation.clone` does this for blockwise layers, but it does not look inside the
tasks of a slice, a rechunk or a scan. Nor does the second pass wait, as it would after `bind`: the
threaded scheduler would then run all of it before reading anything that it is combined with.
"""

from collections import Counter
from typing import Any

import dask
import dask.array as da
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task
from dask.tokenize import tokenize

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._graph.recipes import has_p2p_rechunk

_NAME = "dspk-first-pass"


def as_first_pass(result: Any) -> Any:
    """A small lazy result, from tasks that nothing else shares. Anything else is returned as it is.

    Blocks that are persisted or stored in the graph stay shared, as do earlier first passes.
    """
    if not is_lazy(result):
        return result
    token, keys = tokenize(result), list(flatten(result.__dask_keys__()))
    with dask.config.set({"optimization.fuse.active": True}):  # Else old-style tasks remain.
        graph = da.optimize(result.dask, keys)
    if has_p2p_rechunk(graph):
        return result
    graph = _under_short_names(graph)
    earlier = {name for name in result.dask.layers if str(name).startswith(_NAME)}

    renamed: dict[Any, Any] = {}
    waiting = list(keys)
    while waiting:
        key = waiting.pop()
        name, *index = key if isinstance(key, tuple) else (key,)
        if key not in renamed and name not in earlier and isinstance(graph.get(key), Task | Alias):
            renamed[key] = (f"{name}-{token}", *index)
            waiting.extend(graph[key].dependencies)
    tasks = {new: graph[key].substitute(renamed, key=new) for key, new in renamed.items()}

    name = f"{_NAME}-{token}"
    for key in keys:
        output: Any = (name, *key[1:])
        tasks[output] = Alias(output, renamed.get(key, key))
    layers = HighLevelGraph.from_collections(name, tasks, [result])
    return da.Array(layers, name, result.chunks, meta=result._meta)


def _under_short_names(graph: dict[Any, Any]) -> dict[Any, Any]:
    """A fused task takes the key of its alias; fusing it again would otherwise double its name."""
    users = Counter(key for node in graph.values() for key in node.dependencies)
    fused = {
        key: graph[node.target]
        for key, node in graph.items()
        if isinstance(node, Alias)
        and users[node.target] == 1
        and isinstance(graph.get(node.target), Task)
    }
    return graph | fused
