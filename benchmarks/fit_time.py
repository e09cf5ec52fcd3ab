"""The time of `FairClassifier.fit` on Adult, compared with OxonFair on the same threads."""

import warnings
from functools import partial

import joblib
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.speed.timing import format_boolean, format_duration, time_call
from benchmarks.studies import CLASSIFIER_SEEDS, is_smoke_test, prepare_study
from evenhand import FairClassifier
from evenhand.core.data.dataset import Dataset

PARITY_GAP = 0.02
# By title: the targets, and the largest allowed ratio of Evenhand's time to OxonFair's.
CASES = {
    "Parity 0.02": ({"max_parity_gap": PARITY_GAP}, 1 / 2.5),
    "Parity 0.02, explanation 0.04": (
        {"max_parity_gap": PARITY_GAP, "max_explanation_gap": 0.04},
        2.5,
    ),
}


def time_fits(dataset: Dataset, seed: int) -> dict[str, float]:
    """Return the seconds of one fit per case and of OxonFair's. Evenhand also parses the text."""
    features, labels, groups = dataset.features.to_frame(), dataset.labels, dataset.groups
    X = features.astype(dict.fromkeys(features.select_dtypes("category"), "str"))
    fits = {
        title: partial(
            FairClassifier(**targets, keep=["race"], random_state=seed).fit,
            X,
            labels,
            sensitive_features=groups,
        )
        for title, (targets, _) in CASES.items()
    }
    # The bound does not affect OxonFair's search, so its margin is irrelevant here.
    fits["OxonFair"] = partial(
        peers.fit_oxonfair, features, labels, groups, "parity_gap", PARITY_GAP, seed
    )
    with warnings.catch_warnings(action="ignore"):
        return {title: time_call(fit, repeats=1) for title, fit in fits.items()}


def make_tables() -> dict[str, pd.DataFrame]:
    """Return median times over the seeds. The fits run one at a time, so use an idle machine."""
    dataset, rows = prepare_study("Adult", 0).non_test, []
    seeds = CLASSIFIER_SEEDS[:1] if is_smoke_test() else CLASSIFIER_SEEDS
    time_fits(dataset, 0)  # The first call imports modules.
    original_thread_count = torch.get_num_threads()
    for thread_count in sorted({1, joblib.cpu_count()}):
        torch.set_num_threads(thread_count)
        with threadpool_limits(thread_count):
            times = pd.DataFrame(time_fits(dataset, seed) for seed in seeds).median()
        for title, (_, max_ratio) in CASES.items():
            ratio = times[title] / times["OxonFair"]
            rows.append(
                {
                    "Targets": title,
                    "Threads": thread_count,
                    "Evenhand": format_duration(times[title]),
                    "OxonFair, parity only": format_duration(times["OxonFair"]),
                    "Result": _format_time_ratio(ratio),
                    "Target": _format_time_ratio(max_ratio),
                    "Met": format_boolean(ratio <= max_ratio),
                }
            )
    torch.set_num_threads(original_thread_count)
    return {"fit-time": pd.DataFrame(rows)}


def _format_time_ratio(ratio: float) -> str:
    return f"{1 / ratio:.2f} times as fast" if ratio < 1 else f"{ratio:.2f} times its time"
