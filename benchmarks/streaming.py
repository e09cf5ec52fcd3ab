"""The time and the peak memory of `evenhand audit` as a partitioned table grows."""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.speed.timing import time_process
from benchmarks.studies import is_smoke_test

FILE_ROWS, FILE_COUNTS = 2_000_000, (5, 50)
REGIONS = ("north", "east", "south", "west", "centre")
OPTIONS = (
    "--decision=decision --favourable=approved --label=outcome --label-favourable=repaid "
    "--score=score --sensitive=sex --sensitive=race"
)


def write_file(path: Path, row_count: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    is_male = rng.random(row_count, np.float32) < 0.5
    score = 1 / (
        1 + np.exp(-rng.standard_normal(row_count, np.float32) - np.float32(0.3) * is_male)
    )
    categories = {
        "sex": (is_male, ["F", "M"]),
        "race": (4 * rng.random(row_count, np.float32) ** 3, ["A", "B", "C", "D"]),
        "decision": (score > 0.5, ["declined", "approved"]),
        "outcome": (rng.random(row_count, np.float32) < score, ["default", "repaid"]),
    }
    columns = {
        name: pa.DictionaryArray.from_arrays(codes.astype(np.int8), values)
        for name, (codes, values) in categories.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    # Without the Arrow schema, the columns are plain text, as Spark writes them.
    pq.write_table(
        pa.table(columns | {"score": score}), path, use_dictionary=[*columns], store_schema=False
    )


def make_tables() -> dict[str, pd.DataFrame]:
    """Return a row for each size. The memory is the peak of the largest process."""
    rows, file_rows, written_count = [], FILE_ROWS // (100 if is_smoke_test() else 1), 0
    with TemporaryDirectory() as directory:
        table, output = Path(directory, "decisions"), Path(directory, "audit")
        for file_count in FILE_COUNTS:
            for index in range(written_count, written_count := file_count):
                region = REGIONS[index % len(REGIONS)]
                write_file(table / f"region={region}" / f"{index}.parquet", file_rows, index)
            command = [Path(sys.executable).with_name("evenhand"), "audit", table, "--out", output]
            usage = time_process([*command, *OPTIONS.split()], Path(directory), os.environ, 600)
            study = json.loads((output / "metrics.json").read_text())["study"]
            rows.append(
                {
                    "Rows": f"{study['rows_read']:,}",
                    "Seconds": f"{usage.seconds:.0f}",
                    "Largest process (GB)": f"{usage.largest_process_gigabytes:.2f}",
                    "Score resolution": f"{study.get('score_resolution', 0):.5f}",
                }
            )
    return {"streaming": pd.DataFrame(rows)}
