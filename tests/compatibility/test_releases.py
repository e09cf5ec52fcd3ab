"""The run directory and the estimators saved in each released format must load unchanged."""

import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import evenhand
from evenhand.commands.main import main
from evenhand.core.persistence.directory import FORMAT_VERSION, load_model
from evenhand.core.utils.resources import PACKAGED_CONF

ESTIMATOR_NAMES = ["FairClassifier", "FairRepresentation", "Reconstructor", "TableEncoder"]
ESTIMATOR_OUTPUTS = [
    ("FairClassifier", "predict"),
    ("FairClassifier", "predict_proba"),
    ("FairClassifier", "explain"),
    ("FairClassifier", "transform"),
    ("FairRepresentation", "transform"),
    ("Reconstructor", "transform"),
    ("TableEncoder", "transform"),
]

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


def assert_matches_recording(actual, release, file_name, tolerance=1e-8):
    expected = pd.read_csv(release / "expected" / file_name)
    actual = pd.DataFrame(actual).rename(columns=str)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=0, atol=tolerance)


@pytest.fixture
def runtime_params(release, tmp_path, monkeypatch):
    """Copy the released run, and return the parameters with which it was made."""
    shutil.copytree(release / "run", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    paths = {"source": {"table": str(release / "loans.csv")}, "output": str(tmp_path / "run")}
    return yaml.safe_load((release / "config.yml").read_bytes()) | paths


@pytest.fixture
def catalog(runtime_params):
    from kedro.framework.project import configure_project, settings

    configure_project("evenhand")
    with settings.SESSION_CLASS.create(
        conf_source=str(PACKAGED_CONF), env="base", runtime_params=runtime_params
    ) as session:
        yield session.load_context().catalog


@pytest.mark.parametrize(("name", "method"), ESTIMATOR_OUTPUTS)
def test_estimator_output_matches_recording(release, name, method):
    estimator = evenhand.load(release / "estimators" / name)
    output = getattr(estimator, method)(pd.read_csv(release / "applicants.csv"))
    # Attributions are computed in float32.
    assert_matches_recording(
        output, release, f"{name}.{method}.csv", 1e-4 if method == "explain" else 1e-8
    )


@pytest.mark.parametrize("release", range(4, FORMAT_VERSION + 1), indirect=True)
@pytest.mark.parametrize("name", ["multiclass", "regression", "correction"])
def test_task_output_matches_recording(release, name):
    existing = evenhand.load(release / "estimators/FairClassifier")
    arguments = {"estimator": existing} if name == "correction" else {}
    estimator = evenhand.load(release / "tasks" / name, **arguments)
    predict = getattr(estimator, "predict_proba", estimator.predict)
    assert_matches_recording(
        predict(pd.read_csv(release / "applicants.csv")), release, f"{name}.csv"
    )


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_estimator_settings_and_attributes_match_recording(release, name):
    estimator = evenhand.load(release / "estimators" / name)
    expected = json.loads((release / "expected" / f"{name}.json").read_bytes())
    assert type(estimator) is getattr(evenhand, name)
    settings = expected["settings"]
    if "stop_early" in (settings.get("disentanglement") or {}):  # Formats 1 and 2 are migrated.
        del settings["disentanglement"]["stop_early"], settings["disentanglement"]["tracking_rate"]
        settings["disentanglement"]["lambda_3"] = 0.8
    assert {key: estimator.get_params()[key] for key in settings} == settings
    for attribute, value in expected["attributes"].items():
        assert np.asarray(getattr(estimator, attribute)).tolist() == value


@pytest.mark.parametrize("directory", ["estimators/FairClassifier", "run"])
def test_classifier_loads_without_warning_and_refits(release, directory):
    with warnings.catch_warnings(action="error"):
        loaded = evenhand.load(release / directory)
    loans = pd.read_csv(release / "loans.csv")
    X = loans[loaded.feature_names_in_]
    is_favourable = loaded.predict_proba(X)[:, 1] > loaded.threshold_
    np.testing.assert_array_equal(loaded.predict(X) == loaded.pos_label_, is_favourable)
    refitted = evenhand.FairClassifier(**loaded.get_params())
    # A run of format 1 has the classes 0 and 1.
    refitted.fit(
        X,
        loaded.classes_[(loans["outcome"] == "repaid").astype(int)],
        sensitive_features=loans["sex"],
    )
    assert refitted.verdict_ is not None


@pytest.mark.parametrize(
    ("command", "options"), [("predict", ["--reasons", "2"]), ("encode", []), ("reconstruct", [])]
)
def test_command_output_matches_recording(release, command, options, tmp_path):
    paths = [release / "run", release / "applicants.csv", "--out", tmp_path / "output.csv"]
    result = CliRunner().invoke(main, [command, *map(str, paths), *options])
    assert result.exit_code == 0, result.output
    assert_matches_recording(pd.read_csv(tmp_path / "output.csv"), release, f"run.{command}.csv")


def test_catalog_loads_row_artifacts(release, catalog):
    splits = [catalog.load(f"{split}_rows") for split in ("train", "validation", "test")]
    assert [len(split) for split in splits] == [504, 56, 140]
    dataset, encoded = catalog.load("cohort"), catalog.load("encoded_rows")
    loans = pd.read_csv(release / "loans.csv")
    np.testing.assert_array_equal(dataset.labels, loans["outcome"] == "repaid")
    np.testing.assert_array_equal(dataset.features.columns["income"], loans["income"])
    encoded_again = catalog.load("encoder").encode(dataset.features)
    np.testing.assert_array_equal(encoded_again.index, encoded.index)
    np.testing.assert_allclose(encoded_again.value, encoded.value, atol=1e-12)
    assert catalog.load("reconstructed_table").shape == loans.shape


def test_catalog_loads_models_that_reproduce_recorded_metrics(release, catalog):
    metrics, test = catalog.load("metrics"), catalog.load("test_rows")
    assert metrics == json.loads((release / "run/metrics.json").read_bytes())
    fair_model, reconstruction = catalog.load("fair_model"), catalog.load("reconstruction")
    for model, block in (
        (fair_model.selected, metrics["model"]),
        (fair_model.baseline, metrics["baseline"]),
        (reconstruction.classifier, metrics["reconstruction"]["original"]),
    ):
        is_correct = model.predict(test.encoded).decisions == test.dataset.labels
        accuracy = np.average(is_correct, weights=test.dataset.weights)
        assert accuracy == pytest.approx(block["accuracy"]["value"])
    assert catalog.load("representation").certified_gap == metrics["certificate"]["certified_gap"]
    assert len(catalog.load("frontier")) == len(metrics["selection"]["candidates"])
    assert catalog.load("model").schema == load_model(release / "run").schema
    assert len(catalog.load("embeddings"))
    assert catalog.load("report") == (release / "run/report.html").read_text(encoding="utf-8")


def test_load_versions_evaluates_released_artifacts(release, runtime_params, kedro_run, tmp_path):
    released_manifest = json.loads((release / "run/private/manifest.json").read_bytes())
    version = released_manifest["fair_model"]
    runtime_params["evaluation"]["umap"] = False
    (tmp_path / "run.yml").write_text(yaml.safe_dump({"run": {"params": runtime_params}}))
    result = kedro_run(
        "evenhand",
        *("--config", "run.yml", "--conf-source", PACKAGED_CONF, "--env", "base"),
        *("--pipelines", "evaluation", "--load-versions", f"fair_model:{version}"),
    )
    assert result.exit_code == 0, result.output
    manifest = json.loads((tmp_path / "run/private/manifest.json").read_bytes())
    assert manifest["fair_model"] == version
    assert manifest["metrics"] != released_manifest["metrics"]
    actual, expected = (
        json.loads((root / "run/metrics.json").read_bytes()) for root in (tmp_path, release)
    )
    for block in ("model", "baseline"):
        for metric in ("accuracy", "parity_gap", "impact_ratio", "opportunity_gap"):
            assert actual[block][metric] == pytest.approx(expected[block][metric])
    applicants = pd.read_csv(release / "applicants.csv")
    np.testing.assert_allclose(
        evenhand.load(tmp_path / "run").predict_proba(applicants)[:, 1],
        pd.read_csv(release / "expected/run.predict.csv")["probability"],
        atol=1e-8,
    )


@pytest.mark.parametrize("release", [2], indirect=True, ids="format_{}".format)
def test_load_versions_ignores_cross_validation_of_later_run(runtime_params, kedro_run, tmp_path):
    version = json.loads((tmp_path / "run/private/manifest.json").read_bytes())["fair_model"]
    runtime_params["evaluation"]["umap"] = False
    runtime_params["targets"] = {"max_parity_gap": 1.0}
    (tmp_path / "run.yml").write_text(yaml.safe_dump({"run": {"params": runtime_params}}))
    for options in (
        ["--to-outputs", "cross_validation"],
        ["--pipelines", "evaluation", "--load-versions", f"fair_model:{version}"],
    ):
        options += ["--config", "run.yml", "--conf-source", PACKAGED_CONF, "--env", "base"]
        result = kedro_run("evenhand", *options)
        assert result.exit_code == 0, result.output
    metrics = json.loads((tmp_path / "run/metrics.json").read_bytes())
    assert metrics["cross_validation"] is None and metrics["model"]["rows"] == 140
