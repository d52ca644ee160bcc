"""The one way to launch a kernel."""

from collections.abc import Callable
from functools import cache
from typing import Any

from dspk_dask._backends.cuda.catalogue import family_module, spelled
from dspk_dask._backends.cuda.device import cupy
from dspk_dask._backends.cuda.signature import parameters_of
from dspk_dask._backends.cuda.sources import COMPILER_OPTIONS, name_expression, source_of
from dspk_dask._backends.cuda.tuning import THREADS

MAX_GRID = (2**31 - 1, 65_535, 65_535)


class Kernel:
    """One compiled instantiation, which checks its arguments against its declaration."""

    def __init__(self, source: str, name: str, template_arguments: tuple[str, ...] = ()) -> None:
        self.name = name_expression(name, template_arguments)
        self.parameters = parameters_of(source, name, template_arguments)
        module = cupy.RawModule(code=source, options=COMPILER_OPTIONS, name_expressions=[self.name])
        self.function = module.get_function(self.name)

    def launch(
        self, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any, shared_bytes: int = 0
    ) -> None:
        """Queue the kernel on the current stream. An empty grid does nothing."""
        if len(arguments) != len(self.parameters):
            names = ", ".join(parameter.name for parameter in self.parameters)
            raise TypeError(f"{self.name} takes ({names}), not {len(arguments)} arguments")
        try:
            converted = tuple(p.convert(a) for p, a in zip(self.parameters, arguments, strict=True))
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        if any(size > limit for size, limit in zip(grid, MAX_GRID, strict=False)):
            raise ValueError(f"{self.name}: the grid {grid} exceeds CUDA's limit of {MAX_GRID}")
        # CuPy would round an empty grid up to one block.
        if 0 not in grid:
            grid, block = tuple(map(int, grid)), tuple(map(int, block))
            self.function(grid, block, converted, shared_mem=int(shared_bytes))


def kernels_of(family: str) -> Callable[..., Kernel]:
    """`kernel(name, *template_arguments, generated="")` for one family of the catalogue.

    A kernel is compiled on first use. `generated` is CUDA code made at run time, such as a user's
    operator. It follows the kernel's file, and the template arguments may name what it defines.
    """

    def kernel(name: str, *template_arguments: object, generated: str = "") -> Kernel:
        return _compiled(family, name, spelled(template_arguments), generated)

    return kernel


@cache
def _compiled(family: str, name: str, arguments: tuple[str, ...], generated: str) -> Kernel:
    listed = family_module(family).KERNELS[name]
    if not generated and arguments not in listed.instantiations:
        raise LookupError(f"{name_expression(name, arguments)} is not in the {family} catalogue")
    return Kernel(source_of(family, listed.file, generated), name, arguments)


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)


def thread_per_item(items: int) -> tuple[tuple[int], tuple[int]]:
    """The grid and the block for a kernel in which each of `THREADS` threads takes one item."""
    return (blocks_for(items, THREADS),), (THREADS,)
