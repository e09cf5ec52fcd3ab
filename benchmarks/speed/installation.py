"""A version of Evenhand, installed in an environment of its own and timed in new processes."""

import json
import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Self

from benchmarks.speed.timing import ResourceUsage, time_process

RELEASE_COMMIT = "61c1c87"
RELEASE_VARIABLE = "EVENHAND_RELEASE_PYTHON"  # an interpreter that has that commit installed
CHECKOUT_DIRECTORY = Path(__file__).parents[2]
DEFAULT_TIMEOUT = 180  # seconds


@dataclass(frozen=True)
class Installation:
    python: Path
    project_directory: Path  # where `kedro run` finds its project
    directory: Path  # for outputs, and for the libraries' caches
    environment: dict[str, str]

    @classmethod
    def from_checkout(cls, directory: Path) -> Self:
        directory.mkdir()
        return cls(Path(sys.executable), CHECKOUT_DIRECTORY, directory, dict(os.environ))

    @classmethod
    def from_release(cls, directory: Path) -> Self | None:
        """Return None if `RELEASE_VARIABLE` is not set."""
        if not (python := os.environ.get(RELEASE_VARIABLE)):
            return None
        command = ["git", "archive", RELEASE_COMMIT]
        archive = subprocess.check_output(command, cwd=CHECKOUT_DIRECTORY)
        with tarfile.open(fileobj=BytesIO(archive)) as file:
            file.extractall(directory / "project", filter="data")
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return cls(Path(python).absolute(), directory / "project", directory, environment)

    def time_command(
        self, name: str, *arguments: object, timeout: int = DEFAULT_TIMEOUT
    ) -> ResourceUsage:
        """Time this environment's program `name`."""
        caches = {key: str(self.directory / key) for key in ("NUMBA_CACHE_DIR", "MPLCONFIGDIR")}
        command = [self.python.with_name(name), *arguments]
        return time_process(command, self.project_directory, self.environment | caches, timeout)

    def time_kedro_run(self, output_name: str) -> ResourceUsage:
        output_directory = self.directory / output_name
        return self.time_command("kedro", "run", "--params", f"output={output_directory}")

    @cached_property
    def first_run_usage(self) -> ResourceUsage:
        """The usage of `kedro run` with empty caches, which it fills for the other runs."""
        return self.time_kedro_run("first")

    def run_probe(self, name: str, table_path: Path) -> list[ResourceUsage]:
        """Return the times that the function `name` of `probes.py` measures on a Parquet file."""
        command = [self.python, "-P", Path(__file__).with_name("probes.py"), name, table_path]
        output = subprocess.check_output(command, env=self.environment, timeout=DEFAULT_TIMEOUT)
        return [ResourceUsage(seconds) for seconds in json.loads(output.splitlines()[-1])]
