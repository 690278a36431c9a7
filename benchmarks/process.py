"""Timing a whole process."""

import os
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
    command = [sys.executable, "-m", module, *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return Timing(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9, output)
