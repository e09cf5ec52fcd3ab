"""`python -m evenhand`, outside a Kedro project."""

import shutil
import subprocess
import sys

import pytest

from evenhand.core.utils.resources import PACKAGED_CONF


def run_module(directory, *arguments):
    command = [sys.executable, "-m", "evenhand", *arguments]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("conf_source", ["settings", "settings.tar.gz"])
def test_conf_source_is_used(conf_source, tmp_path):
    shutil.copytree(PACKAGED_CONF, tmp_path / "settings")
    (tmp_path / "settings/local/parameters.yml").write_text('output: "${runtime_params:name}"')
    shutil.make_archive(tmp_path / "settings", "gztar", tmp_path, "settings")
    options = ["--conf-source", conf_source, "--pipelines", "ingestion", "--params", "name=mine"]
    run_module(tmp_path, *options)
    assert list(tmp_path.glob("mine/private/cohort.safetensors/*/cohort.safetensors"))


def test_packaged_configuration_is_the_default(tmp_path):
    run_module(tmp_path, "--env", "synthetic", "--pipelines", "ingestion")
    assert (tmp_path / "data/results/synthetic/private/manifest.json").is_file()


def test_command_name_selects_the_evenhand_command(tmp_path):
    assert "--reasons" in run_module(tmp_path, "predict", "--help")
