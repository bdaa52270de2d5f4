"""Time and peak memory of a whole process. A child inherits the peak, so call from a small one."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

CONVLOOM = (sys.executable, "-m", "convloom")


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def measured(command):
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{output}")
    return Run(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, output)
