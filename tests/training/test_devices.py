"""Training on an accelerator: on CUDA if available, and always on PyTorch's `meta` device.

`meta` computes nothing, so it shows only that tensors stay on the device and that no step
synchronises with it.
"""

import runpy
import traceback
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch._dynamo  # `meta` imports it midway, and it must see the real `torch.Generator`.
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import evenhand
from evenhand import EvenhandWarning, FairClassifier, FairRepresentation, Reconstructor
from evenhand.core.nn import cuda_graphs, optimisation
from evenhand.core.parameters.disentanglement import PUBLISHED, DisentanglementParameters
from evenhand.core.training.classifier import step_one, step_two
from evenhand.core.training.disentanglement import published
from evenhand.core.training.reconstruction import trainer as reconstruction
from evenhand.core.training.representation import fitting

aten = torch.ops.aten
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def is_in_checkpoint():
    """Return whether the caller is step I's checkpoint, which reads its loss a few times a fit."""
    return any(f.f_code.co_name == "update_checkpoint" for f, _ in traceback.walk_stack(None))


class DeviceMonitor(TorchDispatchMode):
    """Records each operation that mixes devices, or synchronises during a training step."""

    def __init__(self):
        super().__init__()
        self.violations, self.step_count, self.in_step = set(), 0, False

    def track_steps(self, step_count, title):
        self.in_step = True
        for step in range(step_count):
            self.step_count += 1
            yield step
        self.in_step = False

    def record_violation(self, violation):
        package_frames = [
            frame for frame in traceback.extract_stack() if "evenhand/core" in frame.filename
        ]
        self.violations.add(f"{violation}: {package_frames[-1].line if package_frames else ''}")

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        # CUDA too accepts a scalar from the CPU.
        device_types = {t.device.type for t in tensors if t.is_meta or t.ndim}
        target = kwargs.get("device")
        if len(device_types) > 1:
            self.record_violation("mixes devices")
        if operation is aten._local_scalar_dense.default and args[0].is_meta and is_in_checkpoint():
            return 0.0
        if operation is aten._to_copy.default and target and target != args[0].device:
            is_blocking = args[0].is_meta or not kwargs.get("non_blocking")
            if self.in_step and is_blocking:
                self.record_violation("blocking copy")
            if args[0].is_meta:
                placeholder = np.random.default_rng(0).uniform(-0.5, 0.5, args[0].shape)
                return torch.as_tensor(placeholder, dtype=args[0].dtype)
        is_indexing = operation in (aten.index.Tensor, aten.index_put_.default)
        has_mask = is_indexing and any(t.dtype == torch.bool for t in tensors[1:])
        if self.in_step and has_mask:
            self.record_violation("boolean indexing synchronises")
        return operation(*args, **kwargs)


@pytest.fixture
def monitor(monkeypatch):
    """Redirect training to `meta`, where `.item()` and `if tensor:` already raise."""
    monitor, cpu_generator = DeviceMonitor(), torch.Generator

    def wrap_factory(factory):
        """Make the device copy of `factory` visible to the dispatcher."""
        return lambda data, *, device=None, **options: factory(data, **options).to(device)

    monkeypatch.setattr(optimisation, "track_steps", monitor.track_steps)
    monkeypatch.setattr(torch, "Generator", lambda device: cpu_generator())
    for name in ("tensor", "as_tensor"):
        monkeypatch.setattr(torch, name, wrap_factory(getattr(torch, name)))
    for module in (step_one, step_two, fitting, published, reconstruction):
        monkeypatch.setattr(module, "resolve_device", lambda device: "meta")
    return monitor


@pytest.fixture(scope="module")
def loans():
    script = Path(__file__).parents[1] / "fixtures" / "make_model.py"
    return runpy.run_path(script)["make_loans"](3000, seed=0)


def fit_estimator(estimator, loans, **settings):
    estimator.set_params(pos_label="repaid", **settings)
    with warnings.catch_warnings(action="ignore", category=EvenhandWarning):
        return estimator.fit(
            select_features(loans), loans["outcome"], sensitive_features=loans["sex"]
        )


def select_features(loans):
    return loans.drop(columns=["sex", "outcome"])


SHORT_SCHEDULE = {"max_steps": 5, "small_table": 0}
# The paper's values of the parameters that the classifier has.
PUBLISHED_NETWORK = {
    k: v for k, v in PUBLISHED.items() if k in DisentanglementParameters.model_fields
}
ESTIMATORS = {
    "every term": FairClassifier(
        max_odds_gap=0.05, max_explanation_gap=0.05, test_size=0, disentanglement=SHORT_SCHEDULE
    ),
    "published": FairClassifier(
        max_parity_gap=0.05,
        disentanglement=PUBLISHED_NETWORK | SHORT_SCHEDULE | {"adversary_steps": 1},
    ),
    "representation": FairRepresentation(representation={"max_steps": 3}),
    "published representation": FairRepresentation(
        recipe="published", disentanglement={"max_steps": 2, "adversary_steps": 1}
    ),
    "reconstruction": Reconstructor(
        reconstruction={"steps": 2, "classifier_steps": 2, "noise_margin": 0}
    ),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_training_steps_stay_on_device_without_synchronising(monitor, loans, name):
    with monitor:
        fit_estimator(ESTIMATORS[name], loans)
    assert monitor.step_count > 2
    assert monitor.violations == set()


def test_device_monitor_records_violations(monitor):
    on_device = torch.ones(3, device="meta")
    with monitor:
        for _ in monitor.track_steps(1, ""):
            on_device.cpu()
            on_device[torch.arange(2)]
            with pytest.raises(RuntimeError):
                on_device.sum().item()
    assert monitor.violations == {"blocking copy: ", "mixes devices: "}


CLASSIFIER_SETTINGS = {
    "additive term": {},
    "network only": {"disentanglement": {"small_table": 0}},
    "selection rate": {"selection_rate": 0.3},
    "costs": {"costs": (1, 2)},
    "explanations": {"max_explanation_gap": 0.1},
    "monotone": {"monotonic_cst": {"income": 1}},
}


@needs_cuda
@pytest.mark.parametrize("name", CLASSIFIER_SETTINGS)
def test_cuda_predictions_match_cpu(loans, name):
    estimator = FairClassifier(max_parity_gap=0.05, **CLASSIFIER_SETTINGS[name])
    on_cpu, on_cuda = (
        fit_estimator(estimator, loans, device=device).predict(select_features(loans))
        for device in ("cpu", "cuda")
    )
    assert np.ptp(pd.Series(on_cuda == "repaid").groupby(loans["sex"]).mean()) < 0.07
    assert (on_cpu == on_cuda).mean() > 0.9
    accuracies = [(decisions == loans["outcome"]).mean() for decisions in (on_cpu, on_cuda)]
    assert np.ptp(accuracies) < 0.02


GRAPH_ESTIMATORS = {
    "every term": FairClassifier(max_odds_gap=0.05, max_explanation_gap=0.05),
    "selection rate": FairClassifier(
        selection_rate=0.3, max_score_gap=0.05, disentanglement={"small_table": 0}
    ),
    "dropout": FairClassifier(disentanglement=PUBLISHED_NETWORK | {"max_steps": 40}),
    "representation": FairRepresentation(),
    "reconstruction": Reconstructor(reconstruction={"noise_margin": 0}),
    "max_drift": Reconstructor(reconstruction={"noise_margin": 0, "max_drift": 0.2}),
}


@needs_cuda
@pytest.mark.parametrize("name", GRAPH_ESTIMATORS)
def test_cuda_graph_training_matches_eager_training(loans, monkeypatch, name):
    def fit_and_transform(seed=0):
        estimator = fit_estimator(GRAPH_ESTIMATORS[name], loans, device="cuda", random_state=seed)
        return pd.DataFrame(estimator.transform(select_features(loans)))

    from_graphs, other_seed = fit_and_transform(), fit_and_transform(seed=1)
    monkeypatch.setattr(cuda_graphs, "WARM_UP_STEP_COUNT", np.inf)
    assert from_graphs.equals(fit_and_transform())
    assert not from_graphs.equals(other_seed)


@needs_cuda
@pytest.mark.parametrize("estimator_class", [FairClassifier, evenhand.FairRegressor])
def test_cuda_predictions_match_cpu_for_other_tasks(loans, estimator_class):
    X = select_features(loans).drop(columns="hours")
    y = loans["hours"] + 4 * loans["debts"]
    if estimator_class is FairClassifier:
        y = pd.qcut(y, 3, labels=False)
    with warnings.catch_warnings(action="ignore", category=EvenhandWarning):
        scores = [
            estimator_class(device=device).fit(X, y, sensitive_features=loans["sex"]).score(X, y)
            for device in ("cpu", "cuda")
        ]
    assert np.ptp(scores) < 0.03


@needs_cuda
@pytest.mark.parametrize("estimator_class", [FairClassifier, FairRepresentation, Reconstructor])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_model_loads_regardless_of_training_device(
    loans, tmp_path, monkeypatch, estimator_class, device
):
    trained = fit_estimator(estimator_class(), loans, device=device)
    trained.save(tmp_path / "model")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: device == "cpu")
    loaded = evenhand.load(tmp_path / "model")
    before, after = (
        model.transform(select_features(loans).dropna()) for model in (trained, loaded)
    )
    assert np.array_equal(before, after)
