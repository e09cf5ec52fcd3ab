"""Saving and loading estimators: round trips, corrupt files and privacy."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import evenhand
from evenhand import FairRepresentation, InputError, Reconstructor
from evenhand.core.parameters.run import RunParameters
from evenhand.core.persistence.directory import (
    METADATA_FILENAME,
    WEIGHTS_FILENAME,
    load_model,
    save_model,
)
from evenhand.core.persistence.saved_model import select_run_parameters

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


@pytest.fixture
def model_directory(fitted_estimators, tmp_path):
    fitted_estimators["classifier"].save(tmp_path / "model")
    return tmp_path / "model"


def read_files(model_directory):
    return {path.name: path.read_bytes() for path in model_directory.iterdir()}


def test_save_and_load_round_trip(estimator, new_rows, tmp_path):
    estimator.save(tmp_path / "first")
    loaded = evenhand.load(str(tmp_path / "first"))
    assert type(loaded) is type(estimator) and loaded.get_params() == estimator.get_params()
    assert loaded.feature_names_in_.tolist() == new_rows.columns.tolist()
    expected = pd.DataFrame(estimator.transform(new_rows))
    assert pd.DataFrame(loaded.transform(new_rows)).equals(expected)
    loaded.save(tmp_path / "second")
    assert read_files(tmp_path / "second") == read_files(tmp_path / "first")


def test_loaded_classifier_keeps_classes_frontier_and_explanations(
    fitted_estimators, model_directory, new_rows
):
    model, loaded = fitted_estimators["classifier"], evenhand.load(model_directory.parent)
    assert loaded.predict(new_rows).tolist() == model.predict(new_rows).tolist()
    assert loaded.frontier_.equals(model.frontier_)
    assert loaded.explain(new_rows).equals(model.explain(new_rows))
    with pytest.raises(InputError, match="holds no representation, only: classifier"):
        FairRepresentation.load(model_directory)


@pytest.mark.parametrize("recipe", ["default", "published"])
def test_representation_of_run_has_run_parameters(fitted_estimators, tmp_path, recipe):
    network = {"recipe": recipe, "lambda_1": 0.7, "max_steps": 7}
    data = {"label": "outcome", "favourable": "repaid", "sensitive": "sex"}
    parameters = RunParameters.from_mapping({"data": data, "seed": 5, "disentanglement": network})
    stored = {"run": select_run_parameters(parameters.model_dump(mode="json"))}
    fitted_estimators["representation"].save(tmp_path)
    save_model(replace(load_model(tmp_path), estimator=stored), tmp_path)
    loaded = FairRepresentation.load(tmp_path)
    assert (loaded.recipe, loaded.random_state) == (recipe, 5)
    expected = {"lambda_1": 0.7} | ({"max_steps": 7} if recipe == "published" else {})
    assert loaded.disentanglement == expected


def edit_metadata(model_directory, modify):
    metadata = json.loads((model_directory / METADATA_FILENAME).read_text())
    modify(metadata)
    (model_directory / METADATA_FILENAME).write_text(json.dumps(metadata))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-40])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda path: edit_metadata(path, lambda d: d.update(format_version=99)),
            "newer Evenhand.*version 99",
        ),
        (
            lambda path: edit_metadata(
                path, lambda d: d["model"]["classifier"].update(verdict="met")
            ),
            "checksum",
        ),
        (
            lambda path: edit_metadata(path, lambda d: d.pop("sha256")),
            "damaged: 'sha256' is missing",
        ),
        (lambda path: (path / METADATA_FILENAME).write_text("[]"), "damaged"),
        (lambda path: truncate_file(path / METADATA_FILENAME), "damaged"),
        (lambda path: truncate_file(path / WEIGHTS_FILENAME), "damaged.*checksum"),
        (lambda path: (path / WEIGHTS_FILENAME).unlink(), "damaged.*weights.safetensors"),
        (lambda path: (path / METADATA_FILENAME).unlink(), "There is no model in"),
    ],
)
def test_load_rejects_newer_or_corrupt_model(model_directory, corrupt, message):
    corrupt(model_directory)
    with pytest.raises(InputError, match=message):
        evenhand.load(model_directory)


def test_load_accepts_crlf_line_endings(fitted_estimators, model_directory):
    path = model_directory / METADATA_FILENAME
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert evenhand.load(model_directory).frontier_.equals(
        fitted_estimators["classifier"].frontier_
    )


def test_save_overwrites_only_saved_model(fitted_estimators, model_directory):
    fitted_estimators["encoder"].save(model_directory)
    assert isinstance(evenhand.load(model_directory), evenhand.TableEncoder)
    (model_directory / "notes.txt").write_text("mine")
    before = read_files(model_directory)
    for path in (model_directory, model_directory.parent, model_directory / "notes.txt"):
        with pytest.raises(InputError, match=r"holds other files|a file has that name"):
            fitted_estimators["classifier"].save(path)
    assert read_files(model_directory) == before


def test_failed_save_preserves_existing_model(fitted_estimators, model_directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    before = read_files(model_directory)
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        fitted_estimators["encoder"].save(model_directory)
    assert read_files(model_directory) == before and list(model_directory.parent.iterdir()) == [
        model_directory
    ]


def test_saved_model_contains_no_rare_value(model_builder, loans, tmp_path):
    table = loans.table.astype({"debts": object})
    table.loc[:2, "job"] = "Zeppelinist"
    table.loc[3, "debts"] = "ask Quixote"
    table.loc[4:6, "sex"] = "Xenogroup"
    table.loc[7:10, "income"] = [987654.32, 876543.21, 12.34, 23.45]
    table.loc[11, "age"] = 117
    saved = model_builder.train_model(table)
    save_model(saved, tmp_path)

    text = (tmp_path / METADATA_FILENAME).read_text()
    assert "nurse" in text
    for content in read_files(tmp_path).values():
        assert not re.search(rb"(?i)zeppelinist|quixote|xenogroup|L0-\d", content)
    arrays = [
        a.ravel() for a in load_file(tmp_path / WEIGHTS_FILENAME).values() if a.dtype.kind == "f"
    ]
    json_numbers = np.array(re.findall(r"(?m) (-?[\d.]+(?:e[-+]\d+)?),?$", text), float)
    stored = np.concatenate([json_numbers, *arrays])
    for extreme in (987654.32, 876543.21, 12.34, 23.45, 117):
        assert not np.isclose(stored, extreme, rtol=1e-7).any()

    explainer = load_model(tmp_path).get_component("classifier").explainer
    background = explainer.model.encoder.decode(explainer.background).to_frame()
    people = saved.schema.apply(table).to_frame()
    assert background.round(2).merge(people.round(2)).empty


def test_saved_rule_order_omits_rare_categories(loans, tmp_path):
    X = loans.X.assign(home=loans.X["home"].mask(loans.X.index < 2, "Wigwam"))
    rule = {"direction": "increase", "order": ["Wigwam", "rents", "owns"]}
    model = Reconstructor(rules={"home": rule}, reconstruction={"steps": 2, "classifier_steps": 2})
    model.fit(X, loans.y == "repaid", sensitive_features=loans.sex).save(tmp_path)
    assert "Wigwam" not in (tmp_path / METADATA_FILENAME).read_text()
    assert evenhand.load(tmp_path).rules["home"]["order"] == ["rents", "owns"]


def test_saved_estimator_uses_declared_keys(model_directory):
    keys = load_model(model_directory).estimator.keys()
    assert keys == {"task", "classes", "pos_label", "inputs", "named", "part", "settings"}


def test_load_warns_about_unknown_stored_parameter(fitted_estimators, model_directory):
    saved = load_model(model_directory)
    stored_parameters = saved.estimator["settings"] | {"removed_option": 3}
    metadata = saved.estimator | {"settings": stored_parameters}
    save_model(replace(saved, estimator=metadata), model_directory)
    with pytest.warns(evenhand.EvenhandWarning, match="does not accept: removed_option"):
        loaded = evenhand.load(model_directory)
    assert loaded.get_params() == fitted_estimators["classifier"].get_params()


INFERENCE_SCRIPT = """
import sys, evenhand, pandas
rows = pandas.read_parquet("rows.parquet")
for name in ("representation", "reconstructor", "encoder", "classifier"):
    model = evenhand.load(name)
    model.transform(rows)
model.predict(rows), model.explain(rows)
encoder = evenhand.TableEncoder()
encoder.inverse_transform(encoder.fit_transform(rows, rows["age"] > 40))
encoder.save("encoder")
print(*sys.modules)
"""


def test_inference_and_table_encoder_import_neither_torch_nor_kedro(
    fitted_estimators, new_rows, tmp_path
):
    for name, estimator in fitted_estimators.items():
        estimator.save(tmp_path / name)
    new_rows.to_parquet(tmp_path / "rows.parquet")
    command = [sys.executable, "-c", INFERENCE_SCRIPT]
    modules = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert not {"torch", "kedro"} & set(modules)
