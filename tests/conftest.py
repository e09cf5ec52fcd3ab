import logging
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evenhand.core.data.assembly import build_dataset
from evenhand.core.data.roles import Roles
from evenhand.core.data.splitting import assign_splits
from evenhand.core.parameters.data import DataParameters, SplitParameters


@pytest.fixture(autouse=True, scope="module")
def restore_process_state():
    """Restore logging and `sys.path`, which Kedro configures for the whole process."""
    root, package = logging.getLogger(), logging.getLogger("evenhand")
    before = root.handlers[:], package.level, sys.path[:]
    yield
    root.handlers[:], level, sys.path[:] = before
    package.setLevel(level)


@pytest.fixture(autouse=True, scope="session")
def disable_worker_process():
    """Keep the nodes in the test's process, where its patches apply."""
    from evenhand.hooks import runner

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "_get_thread_count", lambda: 1)
        yield


@pytest.fixture(scope="session")
def kedro_run():
    """Return a function that calls `kedro run` in this process and working directory."""
    from click.testing import CliRunner
    from kedro.framework.cli.project import run
    from kedro.framework.project import configure_project

    def invoke(package, *arguments):
        configure_project(package)
        return CliRunner().invoke(run, list(map(str, arguments)))

    return invoke


@pytest.fixture(scope="session")
def snapshot():
    """Return a function that reads every file in a directory; private/ only if `private`."""

    def read_files(directory, private=False):
        files = {path.relative_to(directory): path for path in Path(directory).rglob("*")}
        return {
            name.as_posix(): path.read_bytes()
            for name, path in files.items()
            if path.is_file() and (private or name.parts[0] != "private")
        }

    return read_files


@pytest.fixture(scope="session")
def sample_frame_shapley():
    """Return a function that samples the Shapley values of any function of a DataFrame."""
    from evenhand.core.evaluation.shapley_sampling import sample_shapley
    from evenhand.core.evaluation.value_functions import build_coalition_frame

    def compute_attributions(predict_logits, frame, background, seed):
        def make_value_function(indices):
            background_rows = background.iloc[indices]
            return lambda masks: (
                predict_logits(build_coalition_frame(frame, background_rows, masks))
                .reshape(-1, len(masks))
                .T
            )

        return sample_shapley(make_value_function, frame.shape, len(background), seed).attributions

    return compute_attributions


@pytest.fixture
def applicants():
    """Return 120 past decisions, with a column of each type."""
    rng = np.random.default_rng(0)
    row_count = 120
    return pd.DataFrame(
        {
            "age": rng.integers(18, 70, row_count),
            "salary": rng.uniform(900, 90_000, row_count).round(2),
            "city": rng.choice(["Zürich", "São Paulo", "NA", "None", "?"], row_count),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 900, row_count), "D"),
            "sex": rng.choice(["Female", "Male"], row_count),
            "hired": rng.choice(["yes", "no"], row_count),
        }
    )


@pytest.fixture
def make_dataset():
    """Return a function that builds the dataset of a table, given `DataParameters` fields."""

    def build(table, test_table=None, seed=0, **parameters):
        data = DataParameters(
            **{"label": "hired", "favourable": "yes", "sensitive": "sex"} | parameters
        )
        roles = Roles.from_table(table, test_table, data)
        return build_dataset(roles, assign_splits(roles, SplitParameters(), seed), seed)

    return build


@pytest.fixture
def assert_same_features():
    def assert_equal(actual, expected):
        assert [name.lower() for name in actual.columns] == list(expected.columns)
        for actual_column, expected_column in zip(
            actual.columns.values(), expected.columns.values(), strict=True
        ):
            if isinstance(expected_column, np.ndarray):
                np.testing.assert_array_equal(actual_column, expected_column)
            else:
                keys = [
                    np.array([*column.keys, ""])[column.codes].tolist()
                    for column in (actual_column, expected_column)
                ]
                assert keys[0] == keys[1]

    return assert_equal
