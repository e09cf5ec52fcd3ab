import json
import pickle
import sys
from dataclasses import replace
from types import SimpleNamespace

import joblib
import pytest

from evenhand.core.exceptions import InputError
from evenhand.core.utils import digests
from evenhand.reproduction import dataset_spec, jobs
from evenhand.reproduction.baselines import BASELINES
from evenhand.reproduction.jobs import run_jobs
from evenhand.reproduction.plan import Plan, reproduce
from evenhand.reproduction.reconstruction import RECONSTRUCTION
from evenhand.reproduction.results import Results
from evenhand.reproduction.sweeps import SWEEP
from evenhand.reproduction.tables import format_status_table


@pytest.fixture
def make_jobs(studies, make_parameters, tmp_path):
    def make_jobs(experiment, studies=studies, **overrides):
        return Plan(studies, make_parameters(tmp_path, [], **overrides), 0).make_jobs(experiment)

    return make_jobs


def test_interrupted_run_resumes_with_identical_records(
    studies, make_parameters, tmp_path, monkeypatch
):
    def run_experiments(directory_name, patterns):
        parameters = make_parameters(tmp_path / directory_name, patterns)
        return reproduce(studies, parameters, 0)["records"]

    patterns = "default/compas+direct/compas"
    expected = run_experiments("complete", patterns)
    started_keys, run_job = [], jobs._run_job

    def interrupt_second_job(job):
        started_keys.append(job.cache_key)
        if len(started_keys) == 2:
            raise KeyboardInterrupt
        return run_job(job)

    monkeypatch.setattr(jobs, "_run_job", interrupt_second_job)
    with pytest.raises(KeyboardInterrupt):
        run_experiments("interrupted", patterns)
    assert [path.stem for path in (tmp_path / "interrupted").rglob("*.*")] == started_keys[:1]
    # An incomplete experiment contributes no records.
    assert run_experiments("interrupted", []) == []

    resumed = run_experiments("interrupted", patterns)
    assert len(started_keys) == 4 and started_keys.count(started_keys[0]) == 1
    assert resumed == expected != []
    assert run_experiments("interrupted", []) == expected
    assert len(started_keys) == 4


def test_archived_result_needs_matching_parameters_but_no_cache(
    studies, make_parameters, tmp_path, monkeypatch
):
    def load_archive(**overrides):
        parameters = make_parameters(tmp_path, [], output=str(tmp_path / "empty"), **overrides)
        return reproduce(studies, parameters, 0)

    expected = reproduce(studies, make_parameters(tmp_path, "direct/compas"), 0)
    assert load_archive()["records"] == expected["records"] != []
    assert "‡" not in format_status_table(Results(load_archive()))
    assert load_archive(max_steps=5)["records"] == load_archive(test_rows=300)["records"] == []

    monkeypatch.setitem(vars(SWEEP), "source_digest", "edited")
    assert load_archive()["older_code"] == ["direct/compas"]
    assert format_status_table(Results(load_archive())).count("‡") == 1


def test_records_are_identical_after_pickling_on_another_backend(make_jobs, tmp_path):
    bank_jobs = make_jobs("default/bank")
    run_jobs(bank_jobs, tmp_path / "serial", 1)
    with joblib.parallel_config("threading"):
        run_jobs(pickle.loads(pickle.dumps(bank_jobs[::-1])), tmp_path / "threaded", 2)

    def read_records(job, directory_name):
        return json.loads(job.get_cache_path(tmp_path / directory_name).read_bytes())["records"]

    serial, threaded = (
        [read_records(job, name) for job in bank_jobs] for name in ("serial", "threaded")
    )
    assert serial == threaded
    first_seed, second_seed = ([record["accuracy"] for record in records] for records in serial)
    assert first_seed != second_seed


def test_cache_key_depends_on_dataset_parameters_and_source(make_jobs):
    (job,) = make_jobs("published/bank")
    dataset = job.dataset_spec.dataset

    def replace_dataset(**changes):
        return replace(job, dataset_spec=SimpleNamespace(dataset=replace(dataset, **changes)))

    other_jobs = [
        *make_jobs("published/bank", max_steps=5),
        replace_dataset(labels=1 - dataset.labels),
        replace_dataset(splits=dataset.splits[::-1]),
        replace(job, procedure=replace(job.procedure, function=BASELINES.function)),
    ]
    assert len({job.cache_key, *(other.cache_key for other in other_jobs)}) == 5


@pytest.mark.parametrize("experiment", ["default/bank", "published/bank"])
def test_cache_key_ignores_classifier_settings(studies, make_jobs, experiment):
    bank = studies["bank"]
    disentanglement = bank.disentanglement.replace(lambda_1=7, neighbours=9, epochs=1)
    changed_studies = studies | {"bank": bank.replace(disentanglement=disentanglement)}
    job = make_jobs(experiment, changed_studies, explained_rows=300)[0]
    assert job.cache_key == make_jobs(experiment)[0].cache_key


@pytest.mark.parametrize(
    ("procedure", "edited_file", "is_hashed"),
    [
        (SWEEP, "core/training/disentanglement/losses.py", True),
        (SWEEP, "core/training/representation/trainer.py", True),
        (SWEEP, "core/reporting/style.py", False),
        (BASELINES, "core/preprocessing/encoder.py", True),
        (BASELINES, "core/training/representation/trainer.py", False),
        (RECONSTRUCTION, "core/training/reconstruction/objective.py", True),
        (RECONSTRUCTION, "reproduction/tables.py", False),
    ],
)
def test_source_digest_covers_imported_modules(procedure, edited_file, is_hashed, monkeypatch):
    original_digest, parse_source_file = procedure.source_digest, digests._parse_source_file

    def parse_with_edit(path):
        source_file = parse_source_file(path)
        return source_file._replace(digest="edited") if path.match(edited_file) else source_file

    monkeypatch.setattr(digests, "_parse_source_file", parse_with_edit)
    assert (replace(procedure).source_digest != original_digest) == is_hashed


def test_source_file_digest_ignores_comments_and_layout(tmp_path, monkeypatch):
    sources = [
        "def f(x):\n    return x + 1\n",
        'def f( x ):\n  "Docstring."\n  return x+1  # comment\n',
        "def f(x):\n    return x + 2\n",
    ]
    for index, source in enumerate(sources):
        (package_directory := tmp_path / str(index) / "sample").mkdir(parents=True)
        (package_directory / "module.py").write_text(source)

    def hash_version(index):
        package = SimpleNamespace(__path__=[str(tmp_path / str(index) / "sample")])
        monkeypatch.setitem(sys.modules, "sample", package)
        return digests.hash_source("sample.module")

    original, reformatted, changed = map(hash_version, range(len(sources)))
    assert original == reformatted != changed


def test_unknown_experiment_error_lists_choices(studies, make_parameters, tmp_path):
    with pytest.raises(InputError, match=r"'default/tabel_1'.*published/table_1"):
        reproduce(studies, make_parameters(tmp_path, "default/table_1+default/tabel_1"), 0)
    assert not list(tmp_path.iterdir())


def test_missing_table_fails_only_when_selected(studies, make_parameters, tmp_path, monkeypatch):
    def raise_missing_table(*args, **kwargs):
        raise InputError("No such table.")

    monkeypatch.setattr(dataset_spec, "load_study", raise_missing_table)
    results = reproduce(studies, make_parameters(tmp_path, []), 0)
    assert results["cpu_seconds"]["default/bank"] is None
    with pytest.raises(InputError, match="No such table"):
        reproduce(studies, make_parameters(tmp_path, "default/bank"), 0)


def test_published_recipe_differs_from_direct_in_two_settings(make_jobs):
    published, direct = (
        make_jobs(f"{recipe}/table_1")[0].task.recipe for recipe in ("published", "direct")
    )
    assert (
        published.disentanglement.replace(standardise=False, local_form="norm")
        == direct.disentanglement
        != published.disentanglement
    )
    assert published.encoding == direct.encoding and published.lambda_match == 0
    assert {job.task.seeds for job in make_jobs("direct/changes")} == {(100, 101)}
