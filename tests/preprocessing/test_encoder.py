import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.models.explainer import make_synthetic_background
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.preprocessing.encoder import Encoder, fit_encoder

DEFAULTS = EncodingParameters()


def make_numeric_features(values):
    return Features({"x": np.asarray(values, float)})


def fit_numeric_encoder(values, labels=None):
    return fit_encoder(make_numeric_features(values), labels, DEFAULTS)


def make_categorical_features(*values):
    names = list(dict.fromkeys(value for value in values if value))
    codes = [names.index(value) if value else -1 for value in values]
    return Features({"x": Categories(np.array(codes), names)})


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.floats(-1e9, 1e9, width=32) | st.sampled_from([0.0, 1.0, np.nan]), min_size=1),
    st.integers(1, 12),
    st.booleans(),
)
def test_numeric_round_trip_preserves_values(values, repeat_count, has_labels):
    values = np.tile(values, repeat_count)
    encoder = fit_numeric_encoder(values, (values > 0).astype(np.int8) if has_labels else None)
    loaded = Encoder.model_validate_json(json.dumps(encoder.to_bundle().meta, allow_nan=False))
    dense = encoder.to_dense(encoder.encode(make_numeric_features(values)))
    decoded = loaded.decode(loaded.from_dense(dense))
    scale = np.abs(np.nan_to_num(values)).max()
    np.testing.assert_allclose(decoded.columns["x"], values, atol=1e-9 * max(scale, 1))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(["a", "b", "NA", "?", "ü", None]), min_size=1, max_size=80))
def test_categorical_round_trip_pools_only_rare_categories(values):
    features = make_categorical_features(*values)
    encoder = fit_encoder(features, None, DEFAULTS)
    decoded = encoder.decode(encoder.encode(features)).columns["x"]
    expected = [v if v is None or values.count(v) >= 5 else "(other)" for v in values]
    assert [decoded.values[code] if code >= 0 else None for code in decoded.codes] == expected


def test_modes_match_mixture_components():
    rng = np.random.default_rng(0)
    (bimodal,) = fit_numeric_encoder(np.r_[rng.normal(0, 1, 2000), rng.normal(50, 5, 2000)]).columns
    (unimodal,) = fit_numeric_encoder(rng.normal(7, 3, 4000)).columns
    assert bimodal.mode_means == pytest.approx([0, 50], abs=0.3)
    assert bimodal.mode_scales == pytest.approx([1, 5], rel=0.05)
    assert unimodal.mode_means == pytest.approx([7], abs=0.2)


def test_encoded_value_is_scaled_z_score_centred_on_mode_rank():
    encoder = fit_numeric_encoder(np.r_[np.linspace(-1, 1, 500), np.linspace(98, 102, 500)])
    (column,) = encoder.columns
    first, last = column.mode_means[0], column.mode_means[-1]
    features = make_numeric_features([first, first + column.mode_scales[0] / 2, last])
    first_centre, shifted, last_centre = encoder.encode(features).value[:, 0]
    frequency = column.frequencies[0]
    assert first_centre == pytest.approx(12**0.5 * (frequency / 2 - 0.5))
    assert shifted - first_centre == pytest.approx(frequency / 2)
    assert last_centre > 0


def test_bin_edges_follow_label_changes_and_ignore_noise():
    rng = np.random.default_rng(1)
    values = rng.normal(size=5000)
    labels = ((values > 0.5) & (values < 0.7)).astype(np.int8)
    (informative,) = fit_numeric_encoder(values, labels).columns
    (noisy,) = fit_numeric_encoder(values, rng.integers(2, size=5000)).columns
    assert np.abs(np.subtract.outer([0.5, 0.7], informative.edges)).min(1).max() < 0.01
    assert noisy.edges == []


def test_fit_is_invariant_to_row_order():
    values = np.random.default_rng(2).exponential(size=900).round(1)
    forward, backward = (fit_numeric_encoder(v, v > 1) for v in (values, values[::-1]))
    assert forward == backward


def test_out_of_distribution_counts_unseen_categories_and_distant_numbers():
    encoder = fit_encoder(make_categorical_features(*["a"] * 9, *["b"] * 9), None, DEFAULTS)
    features = make_categorical_features("A", "new", "new", "b")
    assert encoder.count_out_of_distribution(features) == {"x": 2}
    encoder = fit_numeric_encoder(np.arange(100))
    features = make_numeric_features([-20, 50, 130, 1e6])
    assert encoder.count_out_of_distribution(features) == {"x": 2}


def test_out_of_distribution_excludes_rare_zero_of_count():
    counts = np.r_[np.zeros(6), np.tile(np.arange(1, 9), 100)]
    encoder = fit_numeric_encoder(counts, counts > 4)
    assert encoder.count_out_of_distribution(make_numeric_features([0, 1])) == {}


def test_outlier_is_not_stored():
    encoder = fit_numeric_encoder(np.r_[np.random.default_rng(3).normal(size=500), 987654])
    assert encoder.columns[0].high < 4
    assert max(encoder.columns[0].mode_means) < 4


def test_nearly_empty_column_stores_no_values():
    features = make_numeric_features([98765.43, *[np.nan] * 39])
    encoder = fit_encoder(features, None, DEFAULTS)
    background = make_synthetic_background(encoder.encode(features), seed=0)
    assert "98765" not in encoder.model_dump_json()
    assert not background.value.any()


@pytest.mark.parametrize(("column_count", "mode_count"), [(1, 2), (501, 1)])
def test_wide_table_has_one_mode_per_column(column_count, mode_count):
    column = np.random.default_rng(0).normal(np.repeat([0, 50], 50))
    features = Features({f"x{j}": column for j in range(column_count)})
    encoder = fit_encoder(features, None, EncodingParameters(max_modes=2))
    assert {len(each.mode_means) for each in encoder.columns} == {mode_count}
