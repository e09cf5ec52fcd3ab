"""Spellings in `y`, `pos_label` on Pipeline steps, and people in the index, in fit and audit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from evenhand import EvenhandWarning, FairRepresentation, InputError, Reconstructor, audit
from evenhand.estimators.audited_model import AuditedModel
from evenhand.estimators.labels import read_class_labels

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")

RNG = np.random.default_rng(0)
PERSON = np.arange(600) // 6
SEX = pd.Series(np.where(PERSON % 2, "F", "M"), name="sex")
X = pd.DataFrame({"income": RNG.normal(size=600), "debt": RNG.normal(size=600)})
Y = (X["income"] + RNG.logistic(size=600) > 0).astype(int)
MODEL = LogisticRegression().fit(X, Y)
PERSONAL_TEXT = "declined, Jane Doe has HIV"


def run_audit(rows=X, y=None, model=MODEL, sensitive_features=SEX, **options):
    return audit(model, rows, y, sensitive_features=sensitive_features, explain=False, **options)


def test_fit_and_audit_reject_groups_from_another_slice(make_classifier):
    for call in (run_audit, make_classifier(pos_label=1).fit):
        with pytest.raises(InputError, match="sensitive_features from 300 to 599"):
            call(X[:300], Y[:300], sensitive_features=SEX[300:])


@pytest.mark.parametrize("pos_label", ["yes", "Y", " YES", True, 1])
def test_spellings_are_one_class_named_by_most_frequent(pos_label):
    y = ["yes", "Y", "yes", "N", "no", "N", None, "Yes "]
    _, labels, classes, favourable = read_class_labels(y, pos_label)
    assert (labels.tolist(), classes, favourable) == (
        [1, 1, 1, 0, 0, 0, -1, 1],
        ["N", "yes"],
        "yes",
    )


def test_case_and_whitespace_variants_are_one_class():
    assert read_class_labels(["paid", "Paid ", "paid", "late"], "PAID").values.tolist() == [
        1,
        1,
        1,
        0,
    ]
    with pytest.raises(InputError, match="only one class"):
        read_class_labels(["yes", "Yes"] * 5, "yes")


def test_letter_codes_stay_two_classes():
    assert read_class_labels(["F", "N", "N"], "N").values.tolist() == [0, 1, 1]


@pytest.mark.parametrize("dtype", [int, bool])
def test_audit_reads_yes_and_no_for_numeric_classes(dtype):
    model = LogisticRegression().fit(X, Y.astype(dtype))
    spellings = np.where(Y, RNG.choice(["Y", "yes"], 600), RNG.choice(["N", "No"], 600))
    actual = run_audit(y=spellings, model=model, pos_label="yes").gaps
    pd.testing.assert_frame_equal(actual, run_audit(y=Y).gaps)


@pytest.mark.parametrize(
    "call",
    [
        lambda y: read_class_labels(y, "yes"),
        lambda y: read_class_labels(y.replace("no", "yes"), None),
        lambda y: read_class_labels(y[:4], "yes"),
        lambda y: run_audit(y=y),
        lambda y: run_audit(model=LogisticRegression().fit(X, y)),
        lambda y: run_audit(model=LogisticRegression().fit(X, y), pos_label="paid"),
    ],
    ids=["multiclass", "binary", "one class", "audit", "no pos_label", "unknown pos_label"],
)
def test_error_quotes_no_rare_outcome(call):
    with pytest.raises(InputError) as error:
        call(Y.map({0: "no", 1: "yes"}).mask(Y.index < 4, PERSONAL_TEXT))
    assert "Jane" not in str(error.value)


def test_multiclass_audit_withholds_name_of_rare_class():
    y = Y.map({0: "no", 1: "yes"}).mask(Y.index < 4, PERSONAL_TEXT)
    metrics = run_audit(y=y, model=LogisticRegression().fit(X, y), task="multiclass").metrics
    assert "Jane" not in str(metrics) and "(rare class 1)" in str(metrics)


@pytest.mark.parametrize("step", [Reconstructor, FairRepresentation])
def test_pos_label_of_earlier_step_is_favourable(step):
    nested = make_column_transformer((step(pos_label=0), ["income"]))
    nested.transformers_ = nested.transformers
    for first in (step(pos_label=0), nested):
        assert AuditedModel.from_model(make_pipeline(first, MODEL), None).favourable == 0
    assert AuditedModel.from_model(make_pipeline(step(), MODEL), None).favourable == 1


def test_steps_with_different_pos_labels_are_rejected():
    pipeline = make_pipeline(Reconstructor(pos_label=0), FairRepresentation(pos_label=1), MODEL)
    with pytest.raises(InputError, match="do not agree"):
        AuditedModel.from_model(pipeline, None)
    assert AuditedModel.from_model(pipeline, 0).favourable == 0


def test_keep_accepts_set(make_classifier, tmp_path):
    model = make_classifier(pos_label=1, keep={"race"})
    model.fit(X.assign(race=RNG.choice(["a", "b"], 600)), Y, sensitive_features=SEX)
    assert "race" in model.schema_.names
    model.save(tmp_path / "model")


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(PERSON, name="customer_id"),
        pd.MultiIndex.from_arrays([np.arange(600) % 6, PERSON], names=["month", "customer_id"]),
    ],
    ids=["index", "level"],
)
def test_identifier_in_index_groups_rows(make_classifier, index):
    rows, y, sex = (argument.set_axis(index) for argument in (X, Y, SEX))
    with pytest.warns(EvenhandWarning, match="'customer_id', the rows belong to 100 people"):
        model = make_classifier(pos_label=1).fit(rows, y, sensitive_features=sex)
    explicit = make_classifier(pos_label=1).fit(X, Y, sensitive_features=SEX, entity_ids=PERSON)
    assert np.array_equal(model.predict_proba(X), explicit.predict_proba(X))
    expected = run_audit(y=Y, entity_ids=PERSON).gaps
    pd.testing.assert_frame_equal(run_audit(rows, y, sensitive_features=sex).gaps, expected)
    pd.testing.assert_frame_equal(run_audit(X, y, sensitive_features=sex).gaps, expected)


def test_index_of_months_groups_no_rows():
    rows = X.set_axis(pd.Index(np.arange(600) % 6, name="month"))
    pd.testing.assert_frame_equal(run_audit(rows).gaps, run_audit().gaps)


def test_audit_detects_people_in_array():
    rows, model = X.to_numpy()[PERSON], LogisticRegression().fit(X.to_numpy(), Y)
    expected = run_audit(rows, model=model, entity_ids=PERSON).gaps
    pd.testing.assert_frame_equal(run_audit(rows, model=model).gaps, expected)
