"""The time and the peak GPU memory of each task that uses a device, with random models up to LLaMA-3-8B's shape.

python -m benchmarks.gpu [SHAPE [PART...]]

Each part runs in a process of its own, twice: the first time loads the model. Without a GPU the shape is `tiny`.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from tests.gpu.parts import PARTS, SHAPES, Setup, lacking_package

_SECONDS_A_PART = 600


def measure(shape: str, name: str, folder: Path) -> list[str]:
    """Return a part's seconds at its first and its second run, and its peak memory."""
    setup = Setup(SHAPES[shape], folder)
    cells = []
    for _ in range(2):
        start = time.perf_counter()
        try:
            PARTS[name](setup)
        except ModuleNotFoundError as error:
            return [lacking_package(error)]
        cells.append(f"{time.perf_counter() - start:.1f} s")
    return [*cells, f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if torch.cuda.is_available() else ""]


def main(shape: str = "llama-3-8b" if torch.cuda.is_available() else "tiny", *names: str) -> int:
    machine = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU"
    print(f"{machine}, torch {torch.__version__}, {shape}\n")
    print("| Part | With loading | Warm | Peak GPU memory |\n|---|---|---|---|", flush=True)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in names or PARTS:
            command = [sys.executable, "-m", "benchmarks.gpu", "--part", shape, name, folder]
            try:
                done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=_SECONDS_A_PART)
                cells = json.loads(done.stdout.splitlines()[-1])
            except subprocess.SubprocessError as error:
                cells = [f"FAILED: {type(error).__name__}"]
                failures += 1
            print(f"| {' | '.join([name, *cells])} |", flush=True)
    return failures


if __name__ == "__main__":
    if sys.argv[1:2] == ["--part"]:
        print(json.dumps(measure(sys.argv[2], sys.argv[3], Path(sys.argv[4]))))
    else:
        sys.exit(bool(main(*sys.argv[1:])))
