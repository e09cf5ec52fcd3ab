"""Repeated people and protected attributes, through the estimators and `evenhand run`."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import evenhand
from evenhand.commands.main import main

QUICK_CLASSIFIER = {"max_steps": 150, "small_table": 0}
QUICK_RUN = {
    "disentanglement": QUICK_CLASSIFIER,
    "representation": {"max_steps": 10},
    "reconstruction": {"steps": 10, "classifier_steps": 20, "noise_margin": 0.0},
    "evaluation": {"umap": False, "permutations": 19, "sample_rows": 50},
}

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


@pytest.fixture(scope="module")
def panel():
    """Return 300 people with 8 rows each, a random label, and one person with a unique town."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(300, 6)).round(5)).add_prefix("x")
    people = people.assign(
        customer_id=[f"C{70_000 + index}" for index in range(300)],
        email=[f"person{index}@example.test" for index in range(300)],
        town=["Solitude", *rng.choice(["north", "south"], 299)],
        race=rng.choice(["White", "Black"], 300),
        sex=rng.choice(["F", "M"], 300),
        outcome=rng.integers(0, 2, 300),
    )
    return people.loc[people.index.repeat(8)].reset_index(drop=True)


def run_command(table, directory, *options):
    table.to_csv(directory / "table.csv", index=False)
    (directory / "config.yml").write_text(yaml.safe_dump(QUICK_RUN))
    arguments = ["run", directory / "table.csv", "--label", "outcome", "--sensitive", "sex"]
    arguments += ["--config", directory / "config.yml", "--out", directory / "out", *options]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return directory / "out"


def test_run_neither_stores_nor_memorises_people(panel, tmp_path):
    output = run_command(panel, tmp_path, "--favourable", "1", "--max-parity-gap", "1")
    metrics = json.loads((output / "metrics.json").read_bytes())
    assert metrics["study"]["people"] == 300
    assert metrics["model"]["accuracy"]["low"] < 0.5
    assert "race" not in evenhand.load(output).schema_.names
    for name in ("model/evenhand.json", "metrics.json", "report.html"):
        text = (output / name).read_text(encoding="utf-8")
        assert not any(value in text for value in ("C700", "example.test", "Solitude"))
    stored_numbers = []
    json.loads((output / "model/evenhand.json").read_bytes(), parse_float=stored_numbers.append)
    input_values = panel.filter(like="x").to_numpy().ravel()
    assert np.isin(np.array(stored_numbers, float).round(9), input_values).sum() <= 2


@pytest.mark.parametrize(
    ("values", "favourable"),
    [([1, 0], "0"), (["default", "repaid"], "repaid"), ([False, True], "true"), ([2, 1], "1")],
)
def test_loaded_run_predicts_label_values(values, favourable, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"income": rng.normal(size=400), "sex": rng.choice(["F", "M"], 400)})
    table["outcome"] = np.array(values)[(table["income"] > 0).astype(int)]
    output = run_command(table, tmp_path, "--favourable", favourable, "--max-parity-gap", "1")
    model = evenhand.load(output)
    assert model.pos_label_ == values[1]
    assert model.score(table, table["outcome"]) > 0.9


def test_entity_ids_give_same_model_as_detected_identifier(panel):
    X, y, sex = panel.drop(columns=["sex", "outcome"]), panel["outcome"], panel["sex"]
    parameters = {"max_parity_gap": 1.0, "disentanglement": QUICK_CLASSIFIER}
    with pytest.warns(evenhand.EvenhandWarning, match="belong to 300 people"):
        detected = evenhand.FairClassifier(**parameters).fit(X, y, sensitive_features=sex)
    explicit = evenhand.FairClassifier(**parameters).fit(
        X.drop(columns=["customer_id", "email"]),
        y,
        sensitive_features=sex,
        entity_ids=X["customer_id"].tolist(),
    )
    np.testing.assert_array_equal(detected.predict_proba(X), explicit.predict_proba(X))


def test_certificate_counts_people(panel):
    def compute_certified_gap(table, entity_ids):
        model = evenhand.FairRepresentation(cells=2, representation={"max_steps": 10})
        model.fit(table[["x0"]], sensitive_features=table["sex"], entity_ids=entity_ids)
        return model.certified_gap_

    # McDiarmid's term alone is about 0.26 for 90 people, and 0.09 for their 720 rows.
    assert (
        compute_certified_gap(panel, panel["customer_id"])
        > 0.25
        > compute_certified_gap(panel, np.arange(len(panel)))
    )


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("FairClassifier", {"disentanglement": {"max_steps": 5, "small_table": 0}}),
        ("FairRepresentation", {"representation": {"max_steps": 5}}),
        ("Reconstructor", {"reconstruction": {"steps": 5, "classifier_steps": 5}}),
    ],
)
def test_estimator_uses_protected_column_only_when_kept(name, parameters, panel):
    table = panel[::8]
    for keep, expected in ((None, ["x0"]), (["race"], ["x0", "race"])):
        model = getattr(evenhand, name)(keep=keep, **parameters)
        model.fit(table[["x0", "race"]], table["outcome"], sensitive_features=table["sex"])
        assert model.schema_.names == expected


@pytest.mark.parametrize("seed", range(4))
def test_model_of_random_label_is_never_met_and_warns_after_loading(seed, panel, tmp_path):
    table = panel[::8]
    model = evenhand.FairClassifier(
        max_parity_gap=1.0, test_size=0.3, disentanglement=QUICK_CLASSIFIER, random_state=seed
    ).fit(table[["x0", "x1"]], table["outcome"], sensitive_features=table["sex"])
    assert model.verdict_ == "inconclusive"
    model.save(tmp_path / "model")
    with pytest.warns(evenhand.EvenhandWarning, match="of no use"):
        evenhand.load(tmp_path / "model").predict(table)


def test_table_encoder_stores_no_identifier(panel, tmp_path):
    evenhand.TableEncoder().fit(panel).save(tmp_path / "detected")
    evenhand.TableEncoder().fit(panel[["town"]], entity_ids=panel["email"]).save(tmp_path / "named")
    evenhand.TableEncoder().fit(panel.set_index("email")[["town"]]).save(tmp_path / "indexed")
    for name in ("detected", "named", "indexed"):
        text = (tmp_path / name / "evenhand.json").read_text(encoding="utf-8")
        assert "north" in text
        assert not any(value in text for value in ("C700", "example.test", "Solitude"))
