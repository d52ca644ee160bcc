"""Compiling for the emulator with g++, through a cache that processes can share."""

import fcntl
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
UNWRITTEN = 0x7FFDA5C3
"""The word that fills fresh device memory. A kernel that reads it is stopped."""

_COMMON = ["-std=c++17", "-fPIC", "-shared", "-pipe", "-fno-exceptions", f"-I{HERE}"]
_RUNTIME = ["-O2", "-fno-semantic-interposition", "-Wl,-Bsymbolic-functions", "-U_FORTIFY_SOURCE"]
_KERNEL = [
    *("-O1", "-g1", "-nostdlib", "-w", "-fwhole-program", "-fno-threadsafe-statics"),
    *("-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno", "-fno-stack-protector"),
    # These passes could move or invent accesses, which would then be blamed on the kernel.
    *("-fno-tree-loop-im", "-fno-tree-cselim", "-fno-ipa-reference", "-fno-ipa-modref"),
    *("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"),
    "-fsanitize=bounds-strict,alignment,shift-exponent,integer-divide-by-zero",
    "-fsanitize=signed-integer-overflow,float-cast-overflow",
    "-fno-sanitize-recover=all",
]

# The two constructs that no macro can express. Both replacements keep the line numbers.
_DYNAMIC_SHARED = re.compile(
    r"extern\s+__shared__\s+(?:(?:__align__|alignas)\(\w+\)\s+)?([^;]*?)\s+(\w+)\[\];"
)
_LAUNCH_BOUNDS = re.compile(r"__launch_bounds__\(((?:[^()]|\([^()]*\))*)\)([^{]*\{)")


class CompileError(Exception):
    pass


def runtime_library():
    source = (HERE / "runtime.cpp").read_text()
    return _library(source, [*_RUNTIME, f"-DSIMT_UNWRITTEN={UNWRITTEN}"])


def kernel_library(source, name_expression):
    source = _DYNAMIC_SHARED.sub(r"auto* const \2 = (\1*)simt::dynamic_shared();", source)
    source = _LAUNCH_BOUNDS.sub(r"\2 simt::limit_threads(\1);", source)
    entry = f'#define SIMT_KERNEL ::{name_expression}\n#include "entry.h"\n'
    # Since version 12, g++ can fill unset local variables with a pattern that spoils results.
    dirty = ["-ftrivial-auto-var-init=pattern"] if int(_version().split(".")[0]) >= 12 else []
    return _library(f'#include "device.h"\n{source}\n{entry}', _KERNEL + dirty)


@cache
def _version():
    return subprocess.check_output(["g++", "-dumpfullversion", "-dumpversion"], text=True)


@cache
def _headers():
    return [path.read_text() for path in sorted(HERE.glob("*.h"))]


def _cache_folder():
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dspk-emulator"
    folder = Path(os.environ.get("DSPK_EMULATOR_CACHE") or default)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _library(source, flags):
    key = hashlib.sha256(repr((source, flags, _headers(), _version())).encode()).hexdigest()
    library = _cache_folder() / f"{key[:32]}.so"
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            partial = library.with_suffix(".partial")
            command = ["g++", *_COMMON, *flags, "-xc++", "-", "-lgcc", "-o", partial]
            result = subprocess.run(command, input=source, capture_output=True, text=True)
            if result.returncode:
                raise CompileError(result.stderr[:4000])
            partial.replace(library)
    return library
