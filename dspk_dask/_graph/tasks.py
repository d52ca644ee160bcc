"""A graph that is written task by task."""

from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from dspk_dask._graph.chunks import Chunks
from dspk_dask._types import Block

Tasks = dict[Any, GraphNode]


def add_task(tasks: Tasks, key: Any, function: Callable[..., Any], *arguments: Any) -> TaskRef:
    tasks[key] = Task(key, function, *arguments)
    return TaskRef(key)


def add_shared(tasks: Tasks, key: Any, value: Any) -> TaskRef:
    """A value that many tasks need, stored once."""
    tasks[key] = DataNode(key, value)
    return TaskRef(key)


def array_of(
    tasks: Tasks, name: str, chunks: Chunks, meta: Block, inputs: Sequence[Any] = ()
) -> da.Array:
    """The array whose blocks have the keys `(name, *index)`. The tasks may refer to `inputs`."""
    return da.Array(HighLevelGraph.from_collections(name, tasks, inputs), name, chunks, meta=meta)
