"""A run on a sample of a large table, and its figures on all the held-out rows."""

import json
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

import evenhand
from evenhand.core.evaluation.decisions import compare_decisions
from evenhand.core.evaluation.models import count_dataset_groups, evaluate_predictions
from evenhand.core.evaluation.results import RunStudy
from evenhand.core.io import limits
from evenhand.core.io.chunks import ChunkedTable
from evenhand.core.io.readers import read_table
from evenhand.core.models.protocols import Predictions
from evenhand.core.parameters.data import DataParameters, SplitParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.stages.dataset import prepare_dataset
from evenhand.core.stages.preprocessing import prepare_splits
from evenhand.core.streaming.held_out import predict_held_out_rows
from evenhand.core.streaming.people import hash_people
from evenhand.core.streaming.sampling import find_held_out_rows, read_sampled_roles

pytestmark = [
    pytest.mark.usefixtures("small_chunks"),
    pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning"),
]


def sample_roles(path, sample_rows=2000, test_table=None, **values):
    data = DataParameters(**{"label": "repaid", "favourable": [1], "sensitive": ["group"]} | values)
    table = ChunkedTable.open(path, data.required_columns, data)
    return read_sampled_roles(table, test_table, data, 0.2, 0, sample_rows)


def test_sample_keeps_small_group_whole_and_weights_restore_shares(loans_directory):
    roles, table = sample_roles(loans_directory), read_table(loans_directory)
    counts = roles.sensitive["group"].value_counts()
    assert counts["small"] == (table["group"] == "small").sum() < 100
    assert len(roles) == pytest.approx(2000, rel=0.06)
    shares = pd.Series(roles.weights).groupby(roles.sensitive["group"]).sum() / roles.weights.sum()
    assert shares.to_dict() == pytest.approx(
        table["group"].value_counts(normalize=True).to_dict(), rel=0.1
    )


def test_people_in_several_files_stay_on_one_side(loans_directory, tmp_path, monkeypatch):
    table = read_table(loans_directory).head(2000).assign(customer_id=np.arange(2000))
    table.to_parquet(tmp_path / "0.parquet")
    table.astype({"customer_id": "str"}).to_parquet(tmp_path / "1.parquet")
    roles = sample_roles(tmp_path)
    training, test = np.split(roles.entities, [len(roles.features)])
    assert set(np.bincount(roles.entities)) == {2} and not set(training) & set(test)
    monkeypatch.setattr(limits, "MAX_ROWS", 799)
    monkeypatch.setattr("evenhand.core.io.chunks.PREVIEW_ROWS", 500)
    with pytest.raises(evenhand.InputError, match=r"Set split\.test to 0\.199"):
        sample_roles(tmp_path, 500)


def test_test_table_replaces_held_out_rows(loans_directory, make_loans):
    roles = sample_roles(loans_directory, test_table=make_loans(300, 1))
    description = roles.metadata.sample.description
    assert (description.held_out_rows, description.test_rows) == (0, 300)


@dataclass
class ScaledScores:
    """A model that multiplies the existing model's output by `factor`."""

    encoder: Encoder
    task: str
    factor: float

    def predict(self, encoded):
        if self.task == "regression":
            return Predictions(self.factor * encoded.scores, encoded.scores)
        if self.task == "multiclass":
            logits = np.log(encoded.scores) + np.array([self.factor, 0, 0])
            return Predictions(logits.argmax(1).astype(np.int8), logits)
        logits = 4 * self.factor * encoded.scores - 2
        return Predictions((logits > 0).astype(np.int8), logits)


@pytest.mark.parametrize(
    "values",
    [
        {"score": ["p"], "weight": "weight"},
        {"score": ["p"], "id": "customer_id"},
        {"score": ["p"], "label": "amount", "cut": {"amount": [0.5]}, "favourable": [">=0.5"]},
        {"score": ["p_0", "p_1", "p_2"], "label": "grade", "task": "multiclass", "favourable": []},
        {"score": ["p"], "label": "amount", "task": "regression", "favourable": []},
    ],
)
def test_held_out_figures_equal_those_of_loaded_rows(make_loans, tmp_path, values):
    table, rng = make_loans(6000, 0), np.random.default_rng(1)
    p = table["p"]
    table = table.assign(
        weight=rng.integers(0, 4, len(p)),
        amount=p + rng.normal(0, 0.2, len(p)),
        grade=rng.binomial(2, p),
        **{"p_0": (1 - p) ** 2, "p_1": 2 * p * (1 - p), "p_2": p**2},
    )
    if "id" in values:
        table["customer_id"] = rng.integers(0, 3000, len(p))
    table.head(1).to_parquet(tmp_path / "0.parquet")
    table.tail(-1).to_parquet(tmp_path / "1.parquet", row_group_size=1000)

    def evaluate(sample_rows):
        roles = sample_roles(tmp_path, sample_rows, **values)
        dataset = prepare_dataset(roles, SplitParameters(), 0)
        encoder, _, _, test = prepare_splits(dataset, EncodingParameters())
        selected, baseline = (ScaledScores(encoder, dataset.metadata.task, k) for k in (0.9, 1))
        return SimpleNamespace(selected=selected, baseline=baseline), test

    def measure(selected, baseline, both):
        dataset, (after, before) = both
        task, counts = dataset.metadata.make_task(), count_dataset_groups(dataset)
        change = compare_decisions(before.decisions, after.decisions, dataset.labels, counts, task)
        evaluations = [
            evaluate_predictions(each, rows, Targets(), None)
            for rows, (each,) in (selected, baseline)
        ]
        keys = ("accuracy", "auc", "log_loss", "parity_gap", "odds_gap", "r2", "mean_gap")
        estimates = [each.get(key) for each in evaluations for key in keys]
        estimates += [change["accuracy_change"], change.get("r2_change")]
        counts = [(group["count"], group["people"]) for group in change["groups"]]
        return [value for each in estimates if each for value in each.values()], counts

    estimates, counts = measure(*predict_held_out_rows(*evaluate(2000)))
    model, test = evaluate(6000)  # This sample is the whole table.
    after, before = model.selected.predict(test.encoded), model.baseline.predict(test.encoded)
    expected = measure(*((test.dataset, each) for each in ([after], [before], [after, before])))
    assert counts == expected[1]
    assert estimates == pytest.approx(expected[0], abs=1e-9 if "id" in values else 5e-3)


def test_run_beyond_limit_tests_on_all_held_out_rows(
    run_command, loans_directory, tmp_path, monkeypatch
):
    table = read_table(loans_directory)
    monkeypatch.setattr(limits, "MAX_ROWS", 5000)
    monkeypatch.setattr("evenhand.core.io.chunks.PREVIEW_ROWS", 500)
    monkeypatch.setattr("evenhand.core.streaming.sampling.DEFAULT_SAMPLE_ROWS", 1500)
    output = run_command(loans_directory, tmp_path / "out", "--drop=p")
    text = (tmp_path / "out" / "metrics.json").read_text()
    metrics = json.loads(text)
    held_out = table[find_held_out_rows(hash_people(table, []), 0.2, 0)]
    decisions = evenhand.load(tmp_path / "out" / "model").predict(held_out)
    assert metrics["model"]["rows"] == len(held_out)
    assert metrics["model"]["selection_rate"]["value"] == pytest.approx(np.mean(decisions == 1))
    assert f"all {len(held_out):,} held-out rows" in output and str(loans_directory) not in text
    TypeAdapter(RunStudy).validate_python(metrics["study"], extra="forbid")
