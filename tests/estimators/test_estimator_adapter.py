from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, logit

from evenhand import InputError
from evenhand.core.tasks import BinaryTask
from evenhand.estimators.estimator_adapter import HARD_PROBABILITY, EstimatorAdapter

CLASSES = ["no", "yes"]
LOGITS = np.array([-2.0, 0.5])


@pytest.mark.parametrize(("pos_label", "sign"), [("yes", 1), ("no", -1)])
@pytest.mark.parametrize(
    ("method", "outputs", "expected"),
    [
        ("predict_proba", expit(np.column_stack([-LOGITS, LOGITS])), LOGITS),
        ("decision_function", 30 * LOGITS, 30 * LOGITS),
        ("predict", CLASSES, np.sign(LOGITS) * logit(HARD_PROBABILITY)),
    ],
)
def test_binary_logits_are_those_of_pos_label(method, outputs, expected, pos_label, sign):
    estimator = SimpleNamespace(**{method: lambda _: outputs})
    adapter = EstimatorAdapter(estimator, CLASSES).match_classes(CLASSES[::-1], pos_label)
    assert adapter.compute_logits(None, 2, BinaryTask()) == pytest.approx(sign * expected)
    assert adapter.compute_scores(None, 2) == pytest.approx(expit(sign * expected))


def test_match_classes_rejects_subset_unless_allowed():
    estimator = SimpleNamespace(predict_proba=lambda _: [[0.1, 0.2, 0.3, 0.4]])
    adapter = EstimatorAdapter(estimator, list("abcd"))
    with pytest.raises(InputError, match="has 4 classes"):
        adapter.match_classes(list("dba"), None)
    matched = adapter.match_classes(list("dba"), None, allow_subset=True)
    assert matched.compute_scores(None, 1).tolist() == [[0.4, 0.2, 0.1]]
