"""The NumPy model, compared with the PyTorch network that it is exported from."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from evenhand.core.models.decision import DecisionRule
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.mlp import CHUNK_SIZE, EMBEDDINGS, NetworkConfig
from evenhand.core.nn.layers import EnsembleRng, Inputs
from evenhand.core.nn.network import EnsembleNetwork

FIXTURES = Path(__file__).parents[1] / "fixtures"
CONFIGS = [
    NetworkConfig(),
    NetworkConfig(hidden=(5, 7), latent_size=1, head=(), outputs=3, standardise=True),
    NetworkConfig(head=(4, 6), standardise=True),
]


@pytest.fixture(scope="module")
def model_and_rows(make_rows):
    encoder, encoded = make_rows()
    network = EnsembleNetwork(encoder, NetworkConfig(), EnsembleRng([0, 1, 2]))
    return network.to_model([0.25, 0.0, 0.75]), encoded


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
def test_numpy_forward_pass_matches_pytorch(make_rows, config, dtype, tolerance):
    encoder, encoded = make_rows(CHUNK_SIZE + 3, missing_fraction=0.1)
    network = EnsembleNetwork(encoder, config, EnsembleRng([0, 1]))
    network.freeze_body(Inputs.from_encoded(encoded))
    model = network.to_model([0.5, 0.5])
    encoded.value[0] *= 1e300

    network = EnsembleNetwork.from_model(model).to(getattr(torch, dtype))
    inputs = Inputs.from_encoded(encoded, dtype=getattr(torch, dtype))
    for actual, expected in (
        (model.predict_outputs(encoded, dtype), network(inputs)),
        (model.predict_member_latents(encoded, dtype), network.compute_latent(inputs)),
    ):
        np.testing.assert_allclose(actual, expected.numpy(), rtol=0, atol=tolerance, strict=True)


def test_to_model_drops_members_of_weight_zero(model_and_rows):
    model, encoded = model_and_rows
    network = EnsembleNetwork(model.encoder, model.config, EnsembleRng([0, 1, 2]))
    logits = network(Inputs.from_encoded(encoded)).detach().numpy()[..., 0]
    assert model.predict_latent(encoded).shape == (len(encoded), model.latent_size) == (200, 16)
    np.testing.assert_allclose(model.predict_logits(encoded), [0.25, 0, 0.75] @ logits, atol=1e-6)


def test_predict_accepts_zero_rows(model_and_rows):
    model, encoded = model_and_rows
    assert model.predict(encoded.take(slice(0))).decisions.shape == (0,)
    assert model.predict_latent(encoded.take(slice(0))).shape == (0, 16)


def test_predict_applies_stored_decision_rule(model_and_rows):
    model, encoded = model_and_rows
    rule = DecisionRule(float(np.median(model.predict_logits(encoded))))
    loaded = EnsembleModel.from_bundle(replace(model, decision_rule=rule).to_bundle())
    assert loaded.decision_rule == rule
    assert loaded.predict(encoded).decisions.mean() == 0.5


def test_from_bundle_defaults_absent_decision_rule(model_and_rows):
    bundle = model_and_rows[0].to_bundle()
    del bundle.meta["decision_rule"]
    assert EnsembleModel.from_bundle(bundle).decision_rule == DecisionRule(0.0)


def test_from_bundle_rejects_weights_of_wrong_shape(model_and_rows):
    bundle = model_and_rows[0].to_bundle()
    bundle.arrays[EMBEDDINGS] = bundle.arrays[EMBEDDINGS][1:]
    with pytest.raises(ValueError, match=f"weight {EMBEDDINGS} has shape"):
        EnsembleModel.from_bundle(bundle)


def test_inference_imports_neither_torch_nor_kedro():
    script = """
import sys
from evenhand.core.persistence.directory import load_model

components = load_model(sys.argv[1]).components
explainer = components["classifier"].explainer
encoded = explainer.background
explainer.model.predict(encoded)
explainer.explain(encoded)
components["representation"].transform(explainer.model.encoder.decode(encoded))
components["reconstruction"].reconstruct(explainer.model.encoder.decode(encoded))
print(sorted({"torch", "kedro"} & sys.modules.keys()))
"""
    command = [sys.executable, "-c", script, FIXTURES / "format_2" / "model"]
    assert subprocess.check_output(command, text=True).strip() == "[]"
