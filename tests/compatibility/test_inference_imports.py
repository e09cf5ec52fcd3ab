"""Loading and applying a saved model must import neither PyTorch nor Kedro."""

import subprocess
import sys

SCRIPT = """
import sys
from pathlib import Path

import pandas as pd

import evenhand
from evenhand.commands.main import main


def check_imports(operation):
    imported = {"torch", "kedro"} & set(sys.modules)
    assert not imported, f"{operation} imported {imported}"


release, output_directory = map(Path, sys.argv[1:])
applicants = pd.read_csv(release / "applicants.csv")
for directory, methods in {
    "run": ["predict", "explain"],
    "estimators/FairClassifier": ["predict", "predict_proba", "explain", "transform"],
    "estimators/FairRepresentation": ["transform"],
    "estimators/Reconstructor": ["transform"],
    "estimators/TableEncoder": ["transform"],
}.items():
    estimator = evenhand.load(release / directory)
    for method in methods:
        assert len(getattr(estimator, method)(applicants)) == len(applicants)
        check_imports(f"{method} of {directory}")

loans = pd.read_csv(release / "loans.csv")
evenhand.TableEncoder().fit_transform(loans.drop(columns="outcome"), loans["outcome"])
check_imports("TableEncoder.fit_transform")

for command, *options in (["predict", "--reasons", "2"], ["encode"], ["reconstruct"]):
    output_path = output_directory / f"{command}.csv"
    paths = [release / "run", release / "applicants.csv", "--out", output_path]
    main([command, *map(str, paths), *options], standalone_mode=False)
    assert output_path.is_file()
    check_imports(f"evenhand {command}")
"""


def test_inference_imports_neither_torch_nor_kedro(release, tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, release, tmp_path], capture_output=True, check=False
    )
    assert result.returncode == 0, result.stderr.decode(errors="replace")
