"""`evenhand run` with `--task` and `--score`, through to the saved model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import evenhand
from evenhand.commands.main import main

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")

FAST_PARAMETERS = {
    "disentanglement": {"max_steps": 15, "small_table": 0},
    "representation": {"max_steps": 10, "lambda_1": 1.0},
    "reconstruction": {"steps": 10, "classifier_steps": 20},
    "evaluation": {"umap": False, "permutations": 19, "sample_rows": 50},
}


@pytest.fixture(autouse=True)
def staff(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEDRO_LOGGING_CONFIG", str(Path(__file__).parents[2] / "conf/logging.yml"))
    rng = np.random.default_rng(0)
    is_male, skill = rng.random(1600) < 0.5, rng.normal(size=1600)
    hours = 38 + is_male + rng.normal(size=1600)
    estimate = 50_000 + 8000 * skill + 2000 * (hours - 38)
    table = pd.DataFrame(
        {"skill": skill, "hours": hours, "sex": np.where(is_male, "m", "f"), "estimate": estimate}
    ).round(2)
    table.assign(pay=(estimate + rng.normal(0, 5000, 1600)).round()).to_csv(
        "staff.csv", index=False
    )
    Path("fast.yml").write_text(yaml.safe_dump(FAST_PARAMETERS))
    return table


def invoke_run(options):
    command = f"run staff.csv --label pay --sensitive sex --config fast.yml --out out {options}"
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def test_multiclass_run_predicts_bands_in_order(staff):
    result = invoke_run("--task multiclass --cut pay=45000,55000 --drop estimate")
    assert result.exit_code == 0, result.output
    model = evenhand.load("out")
    assert model.classes_.tolist() == ["<45000", "45000 to <55000", ">=55000"]
    assert model.predict(staff[:2].assign(skill=[-2, 2])).tolist() == ["<45000", ">=55000"]


def test_regression_run_with_score_starts_from_that_score(staff):
    result = invoke_run("--task regression --score estimate --candidate 0")
    assert result.exit_code == 0, result.output
    model, rows = evenhand.load("out"), staff.query("-2 < skill < 2")
    assert model.schema_.names == ["skill", "hours"]
    np.testing.assert_allclose(model.predict(rows), rows["estimate"], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--task multiclass or regression"),
        ("--favourable high", "--task regression"),
        ("--task multiclass", "--task regression"),
        ("--task regression --favourable 1", "--favourable does not apply"),
        ("--task regression --selection-rate 0.3", "--selection-rate does not apply"),
        ("--task multiclass --monotone skill=increasing", "--monotone does not apply"),
        ("--task regression --max-odds-gap 0.1", "--max-odds-gap does not apply"),
    ],
)
def test_inapplicable_option_is_rejected_by_name(options, message):
    result = invoke_run(options)
    assert result.exit_code == 2
    assert message in result.output
