"""How often two seeds give a declined applicant different principal reasons."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from benchmarks.credit import make_credit_table
from benchmarks.studies import Study, build_study, is_available, is_smoke_test, prepare_study
from evenhand.core.data.dataset import Split
from evenhand.core.models.classifier import Classifier
from evenhand.core.parameters.run import RunParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.scoring.reasons import ReasonLister
from evenhand.core.stages.preprocessing import prepare_splits

TITLES, SEEDS = ("HMDA", "Bank", "Synthetic credit"), range(4)
REASON_COUNT, MAX_DECLINES = 4, 600
AVERAGE_REFERENCE = "Against the average applicant, as in 0.3"
METHODS: dict[str, dict] = {
    AVERAGE_REFERENCE: {},
    "Against the best tenth, `min_ratio: 0`, ungrouped": {"group_related": False, "min_ratio": 0},
    "Against the best tenth, ungrouped": {"group_related": False},
    "Default": {},
}


def load_study(title: str) -> Study:
    if title != "Synthetic credit":
        return prepare_study(title, 0)
    data = {"label": "repaid", "favourable": True, "sensitive": "group"}
    return build_study(make_credit_table(20_000, 0), None, RunParameters(data=data))


def resplit_study(study: Study, seed: int) -> Study:
    """Split the non-test rows again and leave a tenth out, as a run's seed also moves its split."""
    dataset, rng = study.non_test, np.random.default_rng(seed)
    splits = rng.choice(list(Split), len(dataset), p=[0.8, 0.1, 0.1]).astype(dataset.splits.dtype)
    rows = prepare_splits(replace(dataset, splits=splits), study.parameters.encoding)
    return Study(study.parameters.replace(seed=seed), *rows)


def compute_reversed_fraction(
    lister: ReasonLister, classifier: Classifier, declined: EncodedFeatures, listed: np.ndarray
) -> float:
    """Return the fraction approved once the `listed` reasons take a reference row's values."""
    is_replaced = np.zeros(declined.index.shape, bool)
    for members in lister.reasons:  # Without the user's groups, a factor is a column.
        is_replaced[:, members] = np.isin(listed, members).any(1)[:, None]
    reference = classifier.reason_basis.reference
    reference = reference.take(np.arange(len(declined)) % len(reference))
    changed = EncodedFeatures(
        np.where(is_replaced, reference.index, declined.index),
        np.where(is_replaced, reference.value, declined.value),
    )
    return classifier.explainer.model.predict(changed).decisions.mean()


def evaluate_table(title: str) -> list[dict]:
    study = load_study(title)
    schema, features = study.train.dataset.metadata.schema_, study.test.dataset.features
    classifiers = [
        Classifier.from_fair_model(resplit_study(study, seed).fit_classifier(Targets()), {}, None)
        for seed in (SEEDS[:2] if is_smoke_test() else SEEDS)
    ]
    models = [classifier.explainer.model for classifier in classifiers]
    is_declined = np.array([m.predict(m.encoder.encode(features)).decisions == 0 for m in models])
    row_indices = np.flatnonzero(is_declined.sum(0) > 1)
    row_indices = row_indices[:: len(row_indices) // MAX_DECLINES + 1]
    is_declined, features = is_declined[:, row_indices], features.take(row_indices)
    encodings = [model.encoder.encode(features) for model in models]
    attributions = [c.explainer.explain(e) for c, e in zip(classifiers, encodings, strict=True)]

    rows = []
    for method, overrides in METHODS.items():
        lists, counts, fractions = [], [], []
        for classifier, encoded, values, mask in zip(
            classifiers, encodings, attributions, is_declined, strict=True
        ):
            stored = replace(classifier, reason_basis=None)
            stored = stored if method == AVERAGE_REFERENCE else classifier
            saved_model = SavedModel(schema, {"classifier": stored})
            lister = ReasonLister.from_saved_model(saved_model, REASON_COUNT, overrides)
            listed = lister.rank_reasons(values, mask)[0]
            lists.append(np.sort(listed, axis=1))
            counts.append((listed[mask] >= 0).sum(1).mean())
            declined = encoded.take(np.flatnonzero(mask))
            fractions.append(compute_reversed_fraction(lister, classifier, declined, listed[mask]))
        differences = [
            (lists[i] != lists[j]).any(1)[is_declined[i] & is_declined[j]].mean()
            for i, j in combinations(range(len(lists)), 2)
        ]
        rows.append(
            {
                "Table": title,
                "Reasons": method,
                "Declines whose reasons differ (%)": 100 * np.mean(differences),
                "Reasons per decline": f"{np.mean(counts):.1f}",
                "Declines reversed (%)": 100 * np.mean(fractions),
            }
        )
    return rows


def make_tables() -> dict[str, pd.DataFrame]:
    rows = [row for title in TITLES if is_available(title) for row in evaluate_table(title)]
    return {"reasons": pd.DataFrame(rows)}
