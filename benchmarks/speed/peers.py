"""`TableEncoder` compared with RDT, and `explain` with shap at equal error."""

import numpy as np

from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.probes import split_table
from benchmarks.speed.timing import ResultRow, format_duration, time_call
from evenhand import FairClassifier, TableEncoder
from evenhand.core.models.explainer import Explainer
from evenhand.core.preprocessing.encoder import EncodedFeatures

EXACT_ROWS, TIMED_ROWS = 8, 2000
# shap's settings by increasing cost: background rows, and permutation pairs.
SHAP_SETTINGS = ((16, 1), (64, 1), (64, 4), (64, 16))


def time_encoder(context: BenchmarkContext) -> list[ResultRow]:
    """Time both encoders. Ours also bins by label and encodes categories; RDT gets only numbers."""
    from rdt.transformers import ClusterBasedNormalizer

    X, y, _ = split_table(context.adult_table)

    def normalise_columns() -> None:
        for name in X.select_dtypes("number"):
            ClusterBasedNormalizer().fit_transform(X[[name]], name)

    our_seconds = time_call(lambda: TableEncoder().fit(X, y).transform(X))
    job, peer_name = "`TableEncoder`, fit and transform, Adult", "RDT's ClusterBasedNormalizer"
    return [_make_row(job, our_seconds, peer_name, time_call(normalise_columns, 1))]


def time_explain(context: BenchmarkContext) -> list[ResultRow]:
    import shap

    X, y, groups = split_table(context.adult_table)
    model = FairClassifier(max_parity_gap=0.02, keep=["race"]).fit(X, y, sensitive_features=groups)
    exact_frame, timed_frame = X[:EXACT_ROWS], X[:TIMED_ROWS]
    encoded = model._encoder.encode(model.schema_.apply(exact_frame))
    predict_logits, rows, background = _make_shap_inputs(model._component.explainer, encoded)
    exact = shap.ExactExplainer(predict_logits, background)(rows, silent=True).values

    def compute_rmse(values: np.ndarray) -> float:
        return float(np.sqrt(np.mean((values - exact) ** 2)))

    our_error = compute_rmse(model.explain(exact_frame)[model.schema_.names].to_numpy())
    our_seconds = time_call(lambda: model.explain(timed_frame)) / len(timed_frame)

    def time_shap(background_size: int, pair_count: int) -> tuple[float, float]:
        explainer = shap.PermutationExplainer(predict_logits, background[:background_size], seed=0)

        def run_shap() -> np.ndarray:
            return explainer(
                rows, max_evals=pair_count * (2 * rows.shape[1] + 1), silent=True
            ).values

        return compute_rmse(run_shap()), time_call(run_shap, 1) / len(rows)

    # Between two settings shap's time is interpolated; it is not extrapolated.
    errors, times = np.log(sorted(time_shap(*setting) for setting in SHAP_SETTINGS)).T
    peer_seconds = np.exp(np.interp(np.log(our_error), errors, times))
    job = f"`explain`, 1,000 rows of Adult, at a root-mean-square error of {our_error:.4f}"
    return [_make_row(job, 1000 * our_seconds, "shap's PermutationExplainer", 1000 * peer_seconds)]


def _make_row(job: str, our_seconds: float, peer_name: str, peer_seconds: float) -> ResultRow:
    return {
        "Job": job,
        "Measured": format_duration(our_seconds),
        "Peer": f"{peer_name}: {format_duration(peer_seconds)}",
        "Times as fast": f"{peer_seconds / our_seconds:.1f}",
    }


def _make_shap_inputs(explainer: Explainer, rows: EncodedFeatures):
    """Return the model as a function of indices of encoded values, the fastest form for shap."""
    combined = EncodedFeatures.concat([rows, explainer.background])
    pairs = np.stack([combined.index.ravel(), combined.value.ravel()], 1)
    unique_pairs, pair_indices = np.unique(pairs, axis=0, return_inverse=True)
    bin_indices, values = unique_pairs[:, 0].astype(np.int32), unique_pairs[:, 1].copy()

    def predict_logits(matrix: np.ndarray) -> np.ndarray:
        indices = matrix.astype(int)
        return explainer.model.predict_logits_float32(
            EncodedFeatures(bin_indices[indices], values[indices])
        )

    return predict_logits, *np.split(
        pair_indices.reshape(combined.index.shape).astype(float), [len(rows)]
    )
