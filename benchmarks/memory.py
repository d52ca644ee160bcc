"""Peak memory, measured in a fresh process."""

import subprocess
import sys

from benchmarks.harness import Line

# Unlike ru_maxrss, VmHWM does not inherit the parent's peak.
_REPORT = """
import pathlib, resource, sys
status = pathlib.Path("/proc/self/status")
if status.exists():
    print(int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024)
else:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def peak_megabytes(code: str, *arguments: object) -> float:
    """The peak resident memory of a Python program, which finds `arguments` in `sys.argv[1:]`."""
    command = [sys.executable, "-c", f"{code}\n{_REPORT}", *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return int(output.split()[-1]) / 1e6


def flat_memory(job: str, code: str, short: object, long: object) -> Line:
    """`code` with the argument `long`, which is ten times the work, beside `short`."""
    peak_megabytes(code, short)  # Compiling takes memory too.
    peaks = peak_megabytes(code, long), peak_megabytes(code, short)
    return Line(f"peak memory: {job}", "a tenth of the work", *peaks, 1.25, at_most=True, unit="MB")
