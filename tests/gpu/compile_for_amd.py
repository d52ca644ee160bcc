"""Compile the catalogue with hipcc, for the architecture given as the argument. See `.ci/hip`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.gpu.programs import FILES, programs_of


def compiles(source, names, architecture):
    uses = "".join(f"(const void*)&{name},\n" for name in names)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.hip")
        path.write_text(f"#include <hip/hip_runtime.h>\n{source}const void* used[] = {{{uses}}};")
        options = ["-std=c++17", f"--offload-arch={architecture}", "--cuda-device-only"]
        command = ["hipcc", *options, "-c", path, "-o", path.with_suffix(".o")]
        return subprocess.run(command, env=os.environ | {"HIP_PLATFORM": "amd"}).returncode == 0


def main(architecture):
    from dspk_dask._backends.cuda.sources import name_expression

    failures = 0
    for file in FILES:
        for source, kernels in programs_of(file):
            built = compiles(source, [name_expression(*each) for each in kernels], architecture)
            print(f"{file}: {len(kernels)} instantiations {'built' if built else 'FAILED'}")
            failures += not built
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
