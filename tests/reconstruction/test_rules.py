import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.evaluation.changes import compute_change_mask
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.reconstruction import METHODS
from evenhand.core.training.reconstruction.rules import check_rules, resolve_column_rules

DIRECTIONS = st.sampled_from(["increase", "decrease", "free", "fixed"])


def reconstruct_frames(model, features, method="feature_specific"):
    """Return the original and the reconstructed table, with categories as strings."""
    tables = (features.to_frame(), model.reconstruct(features, method).to_frame())
    return [t.astype(dict.fromkeys(t.select_dtypes("category"), object)) for t in tables]


def compute_deltas(study, before, after):
    ranks = {grade: rank for rank, grade in enumerate(study.grades)}
    old, new = (
        t.assign(grade=t.grade.map(ranks), band=t.band.astype(int))[["age", "pay", "grade", "band"]]
        for t in (before, after)
    )
    return (new - old).fillna(0)


@settings(derandomize=True, max_examples=10, deadline=None, database=None)
@given(st.fixed_dictionaries(dict.fromkeys(["age", "pay", "grade", "band"], DIRECTIONS)))
def test_hard_rules_and_ranges_hold_at_large_beta_4(study, directions):
    rules = directions | {
        "grade": {"direction": directions["grade"], "order": study.grades},
        "years": {"follows": "grade"},
    }
    model = study.fit(rules=rules, beta_4=200, steps=15, classifier_steps=20)
    before, after = reconstruct_frames(model, study.test.dataset.features)
    assert not before.equals(after)

    for name, delta in compute_deltas(study, before, after).items():
        assert directions[name] in ("free", "increase") or delta.max() <= 0
        assert directions[name] in ("free", "decrease") or delta.min() >= 0
    assert before.isna().equals(after.isna())
    train = study.train.dataset.features.to_frame()
    for name in before:
        assigned = after[name][(before[name] != after[name]) & before[name].notna()]
        if name in ("age", "pay"):
            assert assigned.between(train[name].min(), train[name].max()).all()
            assert assigned.equals(assigned.round(0 if name == "age" else 2))
        else:
            assert assigned.isin(train[name]).all()
    complete = after.dropna(subset="years")
    assert (complete.years == 8 + 2 * complete.grade.map(study.grades.index)).all()


def test_free_columns_change_in_both_directions(study, fitted):
    deltas = compute_deltas(study, *reconstruct_frames(fitted, study.test.dataset.features))[
        ["age", "pay", "band"]
    ]
    assert (deltas.min() < 0).all()
    assert (deltas.max() > 0).all()


def test_dependent_columns_without_detection_change_only_with_follows_rule(study):
    fitted = study.fit(detect_dependencies=False)
    features, names = study.test.dataset.features, study.encoder.names
    complete = features.take(~np.isnan(features.columns["years"]))
    pair = [names.index("grade"), names.index("years")]
    assert not compute_change_mask(complete, fitted.reconstruct(complete))[:, pair].any()
    model = study.fit(rules={"years": {"follows": "grade"}})
    changed = compute_change_mask(complete, model.reconstruct(complete))[:, pair]
    assert changed.any()
    assert np.array_equal(*changed.T)


@pytest.mark.parametrize(("weight", "sign"), [("up", 1), ("down", -1)])
def test_direction_weight_penalises_direction_and_leaves_baseline_unchanged(
    study, fitted, weight, sign
):
    model, features = study.fit(rules={"pay": {weight: 1000}}), study.test.dataset.features
    free, penalised = (
        sign * compute_deltas(study, *reconstruct_frames(m, features)).pay for m in (fitted, model)
    )
    assert penalised.clip(lower=0).sum() < free.clip(lower=0).sum() / 4
    baselines = (m.reconstruct(features, "baseline") for m in (fitted, model))
    assert not compute_change_mask(*baselines).any()


def test_sensitive_feature_is_fixed_despite_rule(make_study):
    study = make_study(row_count=900, include_sensitive=True)
    model = study.fit(rules={"team": "free"}, beta_4=200, noise_margin=0)
    for method in METHODS:
        before, after = reconstruct_frames(model, study.test.dataset.features, method)
        assert before.team.equals(after.team)
        assert not before.equals(after)


def test_unseen_categories_and_spelling_are_preserved(study, fitted):
    features = study.test.dataset.features
    jobs = features.columns["job"]
    uppercase = Categories(jobs.codes, [value.upper() for value in jobs.values])
    before, after = reconstruct_frames(fitted, Features(features.columns | {"job": uppercase}))
    assert not before.job.equals(after.job)
    assert set(after.job.dropna()) <= set(uppercase.values)

    unseen = Categories(np.zeros(len(jobs), int), ["astronaut"])
    after = reconstruct_frames(fitted, Features(features.columns | {"job": unseen}))[1]
    assert (after.job == pd.Series("astronaut", after.index)).all()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"agee": "fixed"}, "'agee'.*Did you mean 'age'"),
        ({"grade": {"follows": "yeers"}}, "Did you mean 'years'"),
        ({"age": "fixed", "AGE": "free"}, "name one column"),
        ({"age": "upwards"}, "rules.age.direction"),
        ({"age": {"up": -1}}, "rules.age.up"),
        ({"age": {"order": [1, 2]}}, "column is numeric"),
        ({"job": "increase"}, "'job'.*no order"),
        ({"job": {"up": 2, "down": 1}}, "'job'.*no order"),
        ({"grade": {"order": ["low", "middle", "high"]}}, "lacks 'top'"),
        ({"grade": {"order": ["low", "LOW"]}}, "twice"),
        ({"age": {"follows": "age"}}, "follows a column itself"),
        ({"age": {"follows": "pay", "direction": "increase"}}, "no direction of its own"),
    ],
)
def test_invalid_rule_raises_with_column_name(study, rules, message):
    with pytest.raises(InputError, match=message):
        check_rules(study.train.dataset, study.make_parameters(rules=rules))


def test_rule_may_name_non_feature_column(study):
    rules = study.make_parameters(rules={"team": "fixed", "Pay": {"follows": "team"}}).rules
    resolved = resolve_column_rules(rules, study.train.dataset.metadata)
    assert list(resolved) == study.encoder.names
    assert resolved["pay"].direction == "fixed"
