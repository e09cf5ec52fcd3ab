"""The Python examples in the documentation must run, and its links must resolve."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page):
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(block, namespace)
    return namespace


def test_readme_example_is_accurate_and_meets_parity_target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = run_examples(ROOT / "README.md")
    test, decisions = namespace["test"], namespace["decisions"]
    rates = test.assign(selected=decisions == ">50K").groupby("sex")["selected"].mean()
    assert (decisions == test["income"]).mean() > 0.845
    assert rates.max() - rates.min() < 0.03


@pytest.mark.filterwarnings("ignore::evenhand.core.exceptions.EvenhandWarning")
def test_python_page_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = run_examples(ROOT / "docs" / "python.md")
    assert namespace["hidden"].certified_gap_ < 0.15
    assert (namespace["reconstructed"]["age"] >= namespace["test"]["age"]).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.filterwarnings("ignore::evenhand.core.exceptions.EvenhandWarning")
def test_existing_model_page_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = run_examples(ROOT / "docs" / "existing-model.md")
    assert namespace["model"].estimator_ is namespace["forest"]
    assert namespace["search"].table["selection_rate"].std() < 0.03
