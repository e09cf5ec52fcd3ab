import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit, softmax

from evenhand.commands.main import main
from evenhand.core.models.classifier import Classifier
from evenhand.core.parameters.run import RunParameters
from evenhand.core.persistence.directory import save_model
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.stages.classifier import fit_classifier
from evenhand.core.stages.dataset import prepare_dataset, read_roles
from evenhand.core.stages.preprocessing import prepare_splits

MODEL_BUILDER = runpy.run_path(Path(__file__).parents[1] / "fixtures" / "make_model.py")
GRADES = ["high", "low", "medium"]
LABEL_SETTINGS = {
    "binary": {"label": "outcome", "favourable": "repaid"},
    "multiclass": {"label": "grade"},
    "regression": {"label": "limit"},
}
SCORE_COLUMNS = {
    "binary": ["old_score"],
    "multiclass": [f"old_{grade}" for grade in GRADES],
    "regression": ["old_limit"],
}


@pytest.fixture(scope="session")
def make_table():
    """Return a factory of loans with a label and an existing model's scores for every task."""

    def make(row_count, seed):
        table, rng = MODEL_BUILDER["make_loans"](row_count, seed), np.random.default_rng(seed + 100)
        income = table["income"].fillna(30_000)
        signal = 3 * (np.log(income) - 10.3) + (table["hours"] - 35) / 8 - 0.7 * table["debts"]
        signal += rng.normal(0, 0.3, row_count)
        noisy = signal + rng.normal(size=row_count)
        table = table.drop(columns="id").assign(
            savings=(income * rng.lognormal(-1, 0.1, row_count)).round(),
            grade=np.select([noisy > 0.5, noisy < -1.5], GRADES[:2], GRADES[2]),
            limit=20_000 + 2000 * noisy,
            old_score=expit(signal),
            old_limit=20_000 + 2000 * signal,
        )
        logits = np.column_stack([signal - 0.5, -1.5 - signal, 0 * signal])
        table[SCORE_COLUMNS["multiclass"]] = softmax(logits, axis=1)
        return table

    return make


@pytest.fixture(scope="session")
def train_model(make_table, tmp_path_factory):
    """Return a function that gives the directory of a model for a task, trained once."""

    @cache
    def train(task="binary", is_correction=False):
        score_columns = SCORE_COLUMNS[task] if is_correction else []
        data = LABEL_SETTINGS[task] | {"task": task, "sensitive": "sex", "score": score_columns}
        parameters = RunParameters.from_mapping(
            {"data": data, "targets": {"max_parity_gap": 0.1}, "disentanglement": {"max_steps": 30}}
        )
        table = make_table(1500, seed=0)
        features = ["age", "job", "hours", "income", "savings", "debts", "home", "opened"]
        table = table[[*features, "sex", data["label"], *score_columns]]
        dataset = prepare_dataset(read_roles(table, None, parameters.data), parameters.split, 0)
        *rows, _ = prepare_splits(dataset, parameters.encoding)
        model = fit_classifier(
            *rows, parameters.targets, parameters.decision, parameters.disentanglement, 0, "cpu"
        )
        metadata, directory = dataset.metadata, tmp_path_factory.mktemp("models") / "model"
        estimator = {
            "task": task,
            "classes": metadata.classes or [],
            "pos_label": data.get("favourable"),
            "score_columns": metadata.score_columns,
        }
        components = {"classifier": Classifier.from_fair_model(model, {}, None)}
        save_model(SavedModel(metadata.schema_, components, estimator), directory)
        return directory

    return train


@pytest.fixture
def invoke_command():
    return lambda *args: CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
def run_predict(invoke_command, tmp_path):
    """Return a function that gives the output of `predict`, or its message if it exits with 2."""

    def run(model_directory, table, *options):
        paths = tmp_path / "in.parquet", tmp_path / "out.parquet"
        table.to_parquet(paths[0])
        result = invoke_command("predict", model_directory, paths[0], "--out", paths[1], *options)
        if result.exit_code == 2:
            return result.stderr
        output = pd.read_parquet(paths[1])
        output.attrs = {"out": result.stdout, "err": result.stderr}
        return output

    return run
