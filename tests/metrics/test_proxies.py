"""Proxy scores are computed from raw values."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from evenhand.core.metrics.proxies import encode_proxies, find_raw_proxies


def score_column(values, groups, entities=None):
    (proxy,) = find_raw_proxies(pd.DataFrame({"x": values}), groups, 0, entities)
    return proxy["auc"]


def convert_to_dates(values):
    return pd.Series(pd.Timestamp("1980-01-01") + pd.to_timedelta((400 * values).round(), "D"))


CONVERSIONS = {
    "float": lambda values: values,
    "decreasing": lambda values: -values,
    "outlier": lambda values: np.r_[1e15, values[1:]],
    "infinite": lambda values: np.r_[np.inf, values[1:]],
    "text": lambda values: [f"{value:.4f}" for value in values],
    "decimal comma": lambda values: [f"{value:.4f}".replace(".", ",") for value in values],
    "currency": lambda values: [f"${50_000 + 9000 * value:,.0f}" for value in values],
    "categorical dtype": lambda values: pd.Categorical(values),
    "datetime": convert_to_dates,
    "day-first text": lambda values: convert_to_dates(values).dt.strftime("%d/%m/%Y"),
}


@pytest.mark.parametrize("row_count", [100, 3000])
@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_monotone_proxy_matches_rank_auc(conversion, row_count):
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=row_count)
    values = rng.normal(1.66 * groups)
    actual = score_column(CONVERSIONS[conversion](values), groups)["value"]
    assert actual == pytest.approx(roc_auc_score(groups, values), abs=0.5 / row_count**0.5)


def test_non_monotone_proxy_matches_auc_of_best_transform():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=2000)
    values = rng.normal(0, 1 + 4 * groups)
    expected = roc_auc_score(groups, np.abs(values))
    assert score_column(values, groups)["value"] == pytest.approx(expected, abs=0.02)


def test_missingness_is_scored_as_proxy():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=2000)
    is_missing = rng.random(2000) < 0.1 + 0.7 * groups
    actual = score_column(np.where(is_missing, np.nan, rng.normal(size=2000)), groups)["value"]
    assert actual == pytest.approx(roc_auc_score(groups, is_missing), abs=0.02)


@pytest.mark.parametrize("prefix", ["", "area "])
def test_proxy_with_many_unordered_values_is_detected(prefix):
    rng = np.random.default_rng(0)
    codes = rng.integers(400, size=6000)
    probabilities = rng.choice([0.1, 0.9], 400)[codes]
    groups = (rng.random(6000) < probabilities).astype(int)
    actual = score_column([f"{prefix}{10_000 + code}" for code in codes], groups)["value"]
    assert actual == pytest.approx(roc_auc_score(groups, probabilities), abs=0.02)


@pytest.mark.parametrize(("people_count", "rows_per_person"), [(40, 1), (400, 1), (60, 12)])
def test_uninformative_columns_score_one_half(people_count, rows_per_person):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(people_count, 150))).join(
        pd.DataFrame(rng.choice(list("abcdefgh"), (people_count, 150))).add_prefix("category_")
    )
    entities = np.repeat(np.arange(people_count), rows_per_person)
    proxies = find_raw_proxies(
        people.iloc[entities], entities % 2, 0, entities if rows_per_person > 1 else None
    )
    aucs = pd.DataFrame([proxy["auc"] for proxy in proxies])
    assert aucs["value"].mean() == pytest.approx(0.5, abs=0.02)
    assert ((aucs["low"] <= 0.5) & (aucs["high"] >= 0.5)).mean() >= 0.915


@pytest.mark.parametrize("value", [None, np.nan, 1.0, "a", True, pd.NaT])
def test_constant_column_scores_one_half(value):
    assert score_column([value] * 100, np.arange(100) % 2)["value"] == 0.5


def test_proxy_minimum_counts_people():
    entities = np.repeat(np.arange(8), 12)
    assert find_raw_proxies(pd.DataFrame({"x": entities}), entities % 2, 0, entities) == []


def test_encode_proxies_keeps_only_informative_columns_and_encodes_held_out_rows():
    rng = np.random.default_rng(0)
    codes = rng.integers(100, size=2000)
    table = pd.DataFrame({"noise": rng.normal(size=2000), "area": [f"a{code}" for code in codes]})
    encoded = encode_proxies(table, np.where(np.arange(2000) < 1500, codes % 2, -1), seed=0)
    assert encoded.shape == (2000, 1)
    assert roc_auc_score(codes[1500:] % 2, encoded[1500:, 0]) == 1
