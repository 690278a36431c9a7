"""Timing a whole process."""

import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float
    output: str


def time_module(module: str, *arguments: object) -> Timing:
    """Run `python -m module` from start to exit. Needs Linux, for the peak memory."""
    # Peers run as published, without the allocator setting that importing our runner leaves in the environment.
    environment = {name: value for name, value in os.environ.items() if name != "THP_MEM_ALLOC_ENABLE"}
    # A process inherits its parent's peak, so a small one stands between.
    command = [sys.executable, __file__, sys.executable, "-m", module, *map(str, arguments)]
    return Timing(*json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True).stdout))


if __name__ == "__main__":
    started = time.perf_counter()
    output = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds, peak_kb = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(json.dumps([seconds, peak_kb * 1024 / 1e9, output]))
