"""The installations, tables and runs that several jobs need, each created once."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from benchmarks.speed.generated import generate_table
from benchmarks.speed.installation import DEFAULT_TIMEOUT, Installation
from benchmarks.speed.probes import GROUP, LABEL
from benchmarks.speed.timing import ResourceUsage
from benchmarks.studies import SMOKE_ROW_COUNT, is_smoke_test, prepare_study
from evenhand.core.io.writers import write_table

SMALL_SHAPE = 1000, 12
SMOKE_COLUMN_COUNT = 30


@dataclass
class BenchmarkContext:
    directory: Path
    _run_usages: dict[Path, ResourceUsage] = field(default_factory=dict)

    @cached_property
    def current(self) -> Installation:
        return Installation.from_checkout(self.directory / "current")

    @cached_property
    def installations(self) -> list[Installation]:
        """This checkout, and then the earlier release if it is available."""
        release = Installation.from_release(self.directory / "release")
        return [self.current, release] if release else [self.current]

    @cached_property
    def adult_table(self) -> pd.DataFrame:
        """Adult's non-test rows, with categories as strings."""
        dataset = prepare_study("Adult", 0).non_test
        X = dataset.features.to_frame()
        X = X.astype(dict.fromkeys(X.select_dtypes("category"), "str"))
        return X.assign(**{LABEL: dataset.labels, GROUP: dataset.groups})

    def write_generated_table(
        self, shape: tuple[int, int], task: str = "binary", extension: str = "csv"
    ) -> Path:
        """Return the path of a table of `shape`, which a smoke test shrinks."""
        path = self.directory / f"{task}_{shape[0]}_{shape[1]}.{extension}"
        if is_smoke_test():
            shape = min(shape[0], SMOKE_ROW_COUNT), min(shape[1], SMOKE_COLUMN_COUNT)
        if not path.exists():
            write_table(generate_table(*shape, task), path)
        return path

    def time_run(
        self,
        installation: Installation,
        table_path: Path,
        options: tuple[object, ...] = ("--favourable", 1),
        timeout: int = DEFAULT_TIMEOUT,
    ) -> ResourceUsage:
        """Time a warm `evenhand run`, once. Its output directory is named after the table."""
        _ = installation.first_run_usage
        output_directory = installation.directory / table_path.stem
        if output_directory not in self._run_usages:
            arguments = "--label", LABEL, "--sensitive", GROUP, "--out", output_directory, *options
            self._run_usages[output_directory] = installation.time_command(
                "evenhand", "run", table_path, *arguments, timeout=timeout
            )
        return self._run_usages[output_directory]

    def time_scoring_command(
        self, installation: Installation, name: str, table_path: Path, *options: object
    ) -> ResourceUsage:
        """Time `evenhand <name>` on a table, with the model of `time_run` on that table."""
        model_directory, output_path = (
            installation.directory / table_path.stem,
            self.directory / "out.csv",
        )
        arguments = model_directory, table_path, "--out", output_path, *options
        return installation.time_command("evenhand", name, *arguments)
