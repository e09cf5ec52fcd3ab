"""Timing of calls and commands, and the formatting of results."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ResultRow = dict[str, str]

REPEATS = 3

# A child's peak memory starts at its parent's, so a small launcher process starts it. The kernel
# keeps only one process's peak, so the total of several is sampled, with mapped files counted once.
_LAUNCHER = """
import contextlib, json, os, psutil, signal, subprocess, sys, threading, time
totals = [0]
def sample_memory():
    while not time.sleep(0.2):
        with contextlib.suppress(psutil.Error, AttributeError):
            usages = [each.memory_info() for each in psutil.Process().children(recursive=True)]
            shared = [usage.shared for usage in usages]
            totals.append(sum(usage.rss for usage in usages) - sum(shared) + max(shared, default=0))
threading.Thread(target=sample_memory, daemon=True).start()
start = time.perf_counter()
child = subprocess.Popen(sys.argv[2:], stdout=subprocess.DEVNULL)
signal.signal(signal.SIGALRM, lambda *_: os.kill(child.pid, signal.SIGKILL))
signal.alarm(int(sys.argv[1]))
_, status, usage = os.wait4(child.pid, 0)
is_finished = signal.alarm(0) > 0
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([time.perf_counter() - start, max(peak, *totals) / 1e9, is_finished, peak / 1e9]))
sys.exit(is_finished and status != 0)
"""


class ResourceUsage(NamedTuple):
    """Wall-clock time, and the peak memory of all a command's processes together."""

    seconds: float
    gigabytes: float | None = None
    is_finished: bool = True
    largest_process_gigabytes: float | None = None

    def __str__(self) -> str:
        duration = format_duration(self.seconds)
        if not self.is_finished:
            return f"unfinished after {self.seconds:.0f} s"
        return f"{duration}, {format_memory(self.gigabytes)}" if self.gigabytes else duration


def time_call(function: Callable[[], Any], repeats: int = REPEATS) -> float:
    """Return the shortest time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def time_process(
    arguments: Sequence[object], directory: Path, environment: Mapping[str, str], timeout: int
) -> ResourceUsage:
    """Run a program in `directory`, including its start-up. Kill it after `timeout` seconds."""
    process = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, str(timeout), *map(str, arguments)],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise RuntimeError(f"{arguments[0]} failed:\n{process.stderr[-2000:]}")
    return ResourceUsage(*json.loads(process.stdout))


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def format_memory(gigabytes: float) -> str:
    return f"{gigabytes * 1000:.0f} MB" if gigabytes < 1 else f"{gigabytes:.3g} GB"


def format_boolean(is_met: bool) -> str:
    return "yes" if is_met else "no"
