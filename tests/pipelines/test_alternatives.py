"""`evenhand run --score`: the search for alternatives, its report and its saved models."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from pydantic import TypeAdapter
from scipy.special import expit

import evenhand
from evenhand.commands.main import main
from evenhand.core.evaluation.alternative_results import AlternativesEvaluation

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")

PROXY = "<b>district</b>"
PARAMETERS = {
    "data": {"label": "repaid", "favourable": 1, "sensitive": "sex"},
    "disentanglement": {"max_steps": 10, "small_table": 0},
    "representation": {"max_steps": 5},
    "reconstruction": {"steps": 5, "classifier_steps": 10},
    "evaluation": {"umap": False, "permutations": 19, "sample_rows": 50, "probe_rows": 100},
}


def make_loans(row_count, seed):
    rng = np.random.default_rng(seed)
    is_male = rng.random(row_count) < 0.5
    income, district = rng.normal(0.6 * is_male), rng.normal(2.0 * is_male - 1)
    return pd.DataFrame(
        {
            "income": income,
            PROXY: district,
            "sex": np.where(is_male, "M", "F"),
            "repaid": (rng.random(row_count) < expit(1.5 * income)).astype(int),
            "p": expit(1.5 * income + 0.3 * district),
        }
    )


def invoke(command):
    result = CliRunner().invoke(main, command.split())
    assert result.exit_code == 0, (result.output, result.exception)
    return " ".join(result.output.split())


def test_run_with_score_publishes_alternatives_and_next_run_removes_them(tmp_path, monkeypatch):
    monkeypatch.setenv("KEDRO_LOGGING_CONFIG", str(Path(__file__).parents[2] / "conf/logging.yml"))
    monkeypatch.chdir(tmp_path)
    loans, test = make_loans(800, 0), make_loans(150, 1)
    loans.to_csv("loans.csv", index=False)
    test.to_csv("test.csv", index=False)
    Path("fast.yml").write_text(yaml.safe_dump(PARAMETERS | {"alternatives": {"proxies": 1}}))
    command = "run loans.csv --test test.csv --score p --config fast.yml --out out"
    output = invoke(command)

    search = json.loads(Path("out/metrics.json").read_bytes())["alternatives"]
    assert TypeAdapter(AlternativesEvaluation).validate_python(search) == search
    existing, *others = search["models"]
    is_selected = test["p"] > 0.5
    assert search["selection_rate"] == pytest.approx((loans["p"] > 0.5).mean())
    assert existing["bad_rate"]["value"] == pytest.approx(1 - test["repaid"][is_selected].mean())
    # 150 test rows cannot bound a cost, although most intervals include zero.
    assert search["found"] == []
    assert "none was found" in output and f"proxies “{PROXY}”" in output
    assert "on 150 test rows at no measurable cost" in output
    assert "memorised" not in output
    report = Path("out/report.html").read_text(encoding="utf-8")
    assert 'id="alternatives"' in report and PROXY not in report
    assert {path.name for path in Path("out/alternatives").iterdir()} == {m["name"] for m in others}

    test[["income"]].to_csv("income.csv", index=False)
    for model, table in ((others[0], "test.csv"), (others[-1], "income.csv")):
        name, expected = model["name"], pytest.approx(model["selection_rate"]["value"])
        output = invoke(f"predict out/alternatives/{name} {table} --out {name}.csv")
        assert model["fitted_to_targets"] or "target in training" not in output
        assert pd.read_csv(f"{name}.csv")["favourable"].mean() == expected
        assert (
            evenhand.load(f"out/alternatives/{name}").predict(pd.read_csv(table)).mean() == expected
        )
    assert isinstance(evenhand.load("out"), evenhand.FairPostProcessor)

    loans.assign(p=0.8 * loans["repaid"] + 0.2 * loans["p"]).to_csv("loans.csv", index=False)
    Path("fast.yml").write_text(yaml.safe_dump(PARAMETERS | {"alternatives": {"enabled": False}}))
    output = invoke(command)
    assert output.index("memorised their outcomes") < output.index("Verdict")
    assert not list(Path("out/alternatives").iterdir())
