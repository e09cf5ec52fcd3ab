"""A small, briefly trained study whose names need escaping in HTML and in Matplotlib."""

import numpy as np
import pandas as pd
import pytest

from evenhand.core.data.assembly import build_dataset
from evenhand.core.data.dataset import Split
from evenhand.core.data.roles import Roles
from evenhand.core.data.splitting import assign_splits
from evenhand.core.evaluation import run
from evenhand.core.evaluation.embeddings import compute_embeddings
from evenhand.core.parameters.data import DataParameters, SplitParameters
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.parameters.reconstruction import ReconstructionParameters
from evenhand.core.parameters.representation import RepresentationParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import split_encoded_dataset
from evenhand.core.preprocessing.encoder import fit_encoder
from evenhand.core.stages.classifier import fit_classifier
from evenhand.core.training.reconstruction.trainer import train_reconstruction
from evenhand.core.training.representation.fitting import train_representation

ROW_COUNT = 1500


def evaluate_run(
    train, test, model, representation, reconstruction, parameters, seed, provenance, targets=None
):
    """Run the five evaluations that are nodes in a run, and assemble their results."""
    targets = targets or Targets()
    return run.assemble_run_metrics(
        train,
        run.evaluate_classifier(model, train, test, targets, parameters, seed),
        run.evaluate_baseline(model, train, test, targets, parameters, seed),
        run.evaluate_selection(model, test, targets),
        run.evaluate_representation(model, representation, train, test, parameters, seed),
        run.evaluate_reconstruction(reconstruction, train, test, parameters, seed),
        provenance,
    )


@pytest.fixture(scope="session")
def study():
    """Return the common arguments of `evaluate_run` and `compute_embeddings`, and `train`."""
    rng = np.random.default_rng(0)
    team = rng.choice(["<script>", "$x$", "_rest"], ROW_COUNT).astype(object)
    team[:12], team[12:52] = "tiny", None
    table = pd.DataFrame(
        {
            "name": [f"person-{row}" for row in range(ROW_COUNT)],
            "$\\pay$": rng.normal(2.0 * (team == "$x$")),
            "<img src=x>": rng.normal(size=ROW_COUNT),
            "job": rng.choice(["cook", "clerk"], ROW_COUNT),
            "team": team,
            "sex": rng.choice(["F", "M"], ROW_COUNT),
        }
    )
    table["hired"] = table["$\\pay$"] + table["<img src=x>"] + rng.normal(0, 0.5, ROW_COUNT) > 0.7
    data = DataParameters(label="hired", favourable="True", sensitive=["team", "sex"])
    roles = Roles.from_table(table, None, data)
    dataset = build_dataset(roles, assign_splits(roles, SplitParameters(test=0.3), seed=0), seed=0)
    train_split = dataset.select_splits(Split.TRAIN)
    encoder = fit_encoder(train_split.features, train_split.labels, EncodingParameters())
    train, validation, test = split_encoded_dataset(dataset, encoder.encode(dataset.features))
    disentanglement = DisentanglementParameters(max_steps=40, small_table=0)
    reconstruction = ReconstructionParameters(steps=20, classifier_steps=30)
    arguments = {
        "test": test,
        "model": fit_classifier(
            encoder, train, validation, Targets(), DecisionParameters(), disentanglement, 0, "cpu"
        ),
        "representation": train_representation(
            train_split, RepresentationParameters(max_steps=15, cells=8), seed=0
        ),
        "reconstruction": train_reconstruction(encoder, train, validation, reconstruction, seed=0),
        "parameters": EvaluationParameters(
            permutations=19, probe_rows=200, umap=True, umap_rows=30
        ),
        "seed": 0,
    }
    return arguments, train


@pytest.fixture(scope="session")
def evaluate(study):
    arguments, train = study
    provenance = {"seed": 0, "data": {"<b>.csv": "0123"}, "parameters": {"split": {"test": 0.3}}}
    defaults = arguments | {"train": train, "provenance": provenance}
    return lambda **overrides: evaluate_run(**defaults | overrides)


@pytest.fixture(scope="session")
def metrics(evaluate):
    return evaluate()


@pytest.fixture(scope="session")
def embeddings(study):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMBA_DISABLE_JIT", "1")
        return compute_embeddings(**study[0])
