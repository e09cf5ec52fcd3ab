import runpy
import shutil
from pathlib import Path

import pytest
import yaml
from kedro.io import DataCatalog

from evenhand.core.exceptions import InputError
from evenhand.core.parameters.run import RunParameters
from evenhand.core.parameters.targets import Targets
from evenhand.hooks.configuration import EvenhandConfigLoader, load_parameters, merge_mappings
from evenhand.hooks.lineage import find_artifacts
from evenhand.pipeline_registry import PIPELINE_NAMES, register_pipelines

ROOT = Path(__file__).parents[2]
STUDIES = [
    "adult",
    "bank",
    "communities",
    "communities_income",
    "compas",
    "dropout",
    "dutch",
    "law_school",
    "synthetic",
]
USER_TABLE_PARAMETERS = {
    "source": {"table": "t.csv"},
    "data": {"label": "y", "favourable": 1, "sensitive": "s"},
}


def read_parameters_file(env):
    return yaml.safe_load((ROOT / "conf" / env / "parameters.yml").read_text(encoding="utf-8"))


def test_published_recipe_in_base_environment_has_paper_weights():
    overrides = USER_TABLE_PARAMETERS | {"disentanglement": {"recipe": "published"}}
    network = load_parameters("base", overrides).disentanglement
    assert (network.lambda_1, network.lambda_2, network.lambda_3) == (1, 1, 0.1)


def test_base_parameters_list_paper_symbols_at_defaults():
    base_parameters = read_parameters_file("base")
    assert {"lambda_1", "lambda_2", "lambda_3", "neighbours"} <= base_parameters[
        "disentanglement"
    ].keys()
    assert {*(f"beta_{n}" for n in range(1, 6)), "prototype_size"} <= base_parameters[
        "reconstruction"
    ].keys()
    assert "epsilon" in base_parameters["evaluation"]
    assert RunParameters.from_mapping(
        base_parameters | USER_TABLE_PARAMETERS
    ) == RunParameters.from_mapping(USER_TABLE_PARAMETERS)


def test_parameters_page_matches_generator(capsys):
    runpy.run_path(str(ROOT / "docs/parameters.py"), run_name="__main__")
    page = capsys.readouterr().out
    assert page == (ROOT / "docs/parameters.md").read_text(encoding="utf-8"), "run `make docs`"
    assert "|  |" not in page, "a parameter has no description"


def test_default_study_is_adult():
    parameters = load_parameters("base")
    assert parameters == load_parameters("adult")
    assert parameters.targets.explicit_limits.keys() == {"parity_gap", "explanation_gap"}
    assert parameters.targets.confidence == 0.95
    assert parameters.reconstruction.rules["age"].direction == "increase"


@pytest.mark.parametrize("env", STUDIES)
def test_study_environment_merges_only_with_base(env):
    assert load_parameters(env) == RunParameters.from_mapping(
        merge_mappings(read_parameters_file("base"), read_parameters_file(env))
    )
    assert load_parameters(env).output == f"data/results/{env}"


def test_user_table_gets_no_adult_parameters():
    parameters = load_parameters("base", USER_TABLE_PARAMETERS)
    assert parameters == RunParameters.from_mapping(
        read_parameters_file("base") | USER_TABLE_PARAMETERS
    )
    assert parameters.targets == Targets() and not parameters.reconstruction.rules


def test_environment_without_source_overrides_adult(tmp_path):
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    (tmp_path / "conf/quick").mkdir()
    (tmp_path / "conf/quick/parameters.yml").write_text("targets: {margin: 2}")
    loader = EvenhandConfigLoader(tmp_path / "conf", "quick", {"seed": 4}, base_env="base")
    assert loader.parameters.targets == load_parameters("adult").targets.replace(margin=2)
    assert (loader.parameters.seed, loader.parameters.source.study) == (4, "adult")


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ({"sede": 1}, "sede"),
        ({"seed": -1}, "seed"),
        ({"disentanglment": {"lambda_1": 1}}, "disentanglment"),
        ({"disentanglement": {"lamda_1": 1}}, "disentanglement.lamda_1"),
        ({"reconstruction": {"beta_4": -1}}, "reconstruction.beta_4"),
        ({"targets": {"max_parity_gap": 5}}, "targets.max_parity_gap"),
        ({"source": {"table": "t.csv"}}, "either a study or a table"),
    ],
)
def test_invalid_parameter_error_names_parameter(overrides, name):
    with pytest.raises(InputError, match=name):
        load_parameters("adult", overrides)


def test_unknown_environment_is_rejected():
    with pytest.raises(InputError, match="no environment 'compass'"):
        load_parameters("compass")


def test_stored_outputs_are_versioned_artifacts_without_preview():
    pipelines = register_pipelines()
    config = EvenhandConfigLoader(ROOT / "conf", "adult", base_env="base")["catalog"]
    catalog = DataCatalog.from_config(config)
    project = pipelines["__default__"]
    memory_names = project.all_outputs() - config.keys()
    assert memory_names <= project.all_inputs(), "a final output must be stored"
    outputs = project.all_outputs() - memory_names
    assert outputs <= find_artifacts(catalog).keys()
    assert all(config[name]["versioned"] for name in outputs)
    assert not any(hasattr(catalog[name], "preview") for name in {*outputs, "table", "test_table"})
    assert set(pipelines["__default__"].nodes) == {
        n for s in PIPELINE_NAMES for n in pipelines[s].nodes
    }


def test_embeddings_depend_on_model_and_metrics():
    before_umap = register_pipelines()["__default__"].to_outputs("embeddings").all_outputs()
    assert {"model", "metrics"} <= before_umap


def test_test_rows_reach_only_cross_validation_and_evaluation():
    pipelines = register_pipelines()
    descendants = pipelines["__default__"].from_inputs("test_rows") - pipelines["evaluation"]
    assert [node.outputs for node in descendants.nodes] == [["cross_validation"]]


@pytest.mark.parametrize(
    ("invalid_parameters", "expected_message"),
    [
        ({"target": {}}, "target: there is no such parameter (did you mean targets?)"),
        ({"targets": {"max_parity": 1}}, "(did you mean max_parity_gap?)"),
        ({"reconstruction": {"rules": {"age": {"upp": 1}}}}, "age.upp: there is no such parameter"),
    ],
)
def test_misspelt_parameter_error_suggests_close_name(invalid_parameters, expected_message):
    with pytest.raises(InputError) as raised:
        RunParameters.from_mapping(USER_TABLE_PARAMETERS | invalid_parameters)
    assert expected_message in str(raised.value)


def test_test_table_is_none_without_reading_study(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENHAND_DATA", str(tmp_path))
    config = EvenhandConfigLoader(ROOT / "conf", "compas", base_env="base")["catalog"]
    assert DataCatalog.from_config(config).load("test_table") is None


@pytest.fixture
def load_environment(tmp_path):
    """Return a function that loads an environment with the given files and runtime parameters."""
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    (tmp_path / "conf/custom").mkdir()

    def load(runtime_params, **files):
        for name, text in files.items():
            (tmp_path / f"conf/custom/{name}.yml").write_text(text)
        return EvenhandConfigLoader(tmp_path / "conf", "custom", runtime_params, base_env="base")

    return load


@pytest.mark.parametrize(
    ("reference", "runtime_params", "expected"),
    [
        ("gap,0.07", {}, 0.07),
        ("gap,0.07", {"gap": 0.03}, 0.03),
        ("limits.gap", {"limits": {"gap": 0.04}}, 0.04),
        ("targets.gap", {"targets": {"gap": 0.01, "margin": 2}}, 0.01),
        ("split.test", {"split": {"test": 0.25}}, 0.25),
    ],
)
def test_runtime_params_resolve_in_parameters(
    load_environment, reference, runtime_params, expected
):
    text = f'targets: {{max_parity_gap: "${{runtime_params:{reference}}}"}}'
    parameters = load_environment(runtime_params, parameters=text).parameters
    assert parameters.targets.max_parity_gap == expected
    assert parameters.targets.margin == runtime_params.get("targets", {}).get("margin", 1)
    assert parameters.split.test == runtime_params.get("split", {}).get("test", 0.2)


def test_runtime_params_resolve_in_catalog_without_interpolation(load_environment):
    text = 'extra: {type: json.JSONDataset, filepath: "${runtime_params:path}"}'
    loader = load_environment({"path": "a ${b}.json"}, catalog=text)
    assert loader["catalog"]["extra"]["filepath"] == "a ${b}.json"


def test_unreferenced_or_missing_runtime_params_are_rejected(load_environment):
    text = 'seed: "${runtime_params:trial}"'
    with pytest.raises(InputError, match="trail: there is no such parameter"):
        load_environment({"trial": 1, "trail": 2}, parameters=text)
    with pytest.raises(InputError, match="'trial' not found"):
        load_environment({}, parameters=text)
