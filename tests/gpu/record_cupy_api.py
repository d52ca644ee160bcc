"""Write the stand-in's table from the installed CuPy, which needs no GPU for this.

python -m tests.gpu.record_cupy_api
"""

import inspect
import re
import warnings
from functools import reduce
from pathlib import Path

import numpy as np

TABLE = Path(__file__).parent / "stand_in" / "cupy" / "api.txt"
NAMESPACES = ("", "ndarray", "ufunc", "linalg", "fft", "lib.stride_tricks")


def parameters_of(function):
    """A parameter list in which `=` marks an optional parameter."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        # Cython puts the signature, with its C types, on the first line of the docstring.
        parts = re.search(r"\((.*)\)", function.__doc__.partition("\n")[0])[1].split(",")
        pairs = (part.partition("=") for part in parts if part.strip())
        return " ".join(name.split()[-1] + optional for name, optional, _ in pairs)
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else None)
        for p in signature.parameters.values()
    ]
    return re.sub(r"[(),]|None", "", str(inspect.Signature(bare)))


def describe(cupy, ours, theirs):
    if isinstance(ours, cupy.ufunc):
        return "ufunc"
    if ours is theirs:
        return "numpy"
    if inspect.ismodule(ours) or inspect.isclass(ours):
        return None
    if isinstance(theirs, np.ufunc):
        return "function *operands out= dtype= order= casting="
    return f"function {parameters_of(ours)}".strip() if callable(ours) else "attribute"


def table_of(cupy):
    """One line for each public name that CuPy shares with NumPy."""
    lines = []
    with warnings.catch_warnings(action="ignore"):
        for namespace in NAMESPACES:
            path = namespace.split(".") if namespace else []
            ours, theirs = reduce(getattr, path, cupy), reduce(getattr, path, np)
            for name in sorted(set(dir(ours)) & set(dir(theirs))):
                if not name.startswith("_") and hasattr(theirs, name):
                    kind = describe(cupy, getattr(ours, name), getattr(theirs, name))
                    lines += [f"{'.'.join([*path, name])} {kind}"] if kind else []
    return lines


if __name__ == "__main__":
    import cupy

    header = f"# Written by tests.gpu.record_cupy_api from CuPy {cupy.__version__}."
    TABLE.write_text("\n".join([header, *table_of(cupy), ""]))
