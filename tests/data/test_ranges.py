"""Range checks of a table, and detection of incomplete rows."""

import warnings

import numpy as np
import pandas as pd
import pytest

from evenhand import EvenhandWarning, FairRepresentation, InputError, TableEncoder
from evenhand.core.columns.column_format import ColumnFormat
from evenhand.core.columns.flags import FlagCounts
from evenhand.core.data.ranges import Scale
from evenhand.core.scoring.inputs import build_parser

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


def make_incomes(row_count, sigma=1.0, seed=0):
    return pd.DataFrame({"x": np.random.default_rng(seed).lognormal(10.8, sigma, row_count)})


def make_numbers(column_count, row_count=1000):
    values = np.random.default_rng(0).normal(50, 10, (row_count, column_count))
    return pd.DataFrame(values).add_prefix("x")


def fit_parser(training):
    fitted = TableEncoder().fit(training)
    schema = fitted.schema_.record_missingness(fitted.schema_.apply(training))
    return build_parser(schema, fitted._encoder)


def find_incomplete(parser, table):
    return parser.read(table).is_incomplete.tolist()


@pytest.mark.parametrize("factor", [1 / 12, 12, 1000])
@pytest.mark.parametrize("row_count", [18, 500])
def test_rescaled_wide_column_is_rejected(factor, row_count):
    parser, table = fit_parser(make_incomes(5000)), make_incomes(row_count, seed=1)
    assert not any(find_incomplete(parser, table))
    with pytest.raises(InputError, match="'x' lies mostly outside"):
        parser.read(table * factor)


@pytest.mark.parametrize("factor", [1 / 12, 12, 1000])
@pytest.mark.parametrize(("sigma", "changed_count"), [(0.5, 200), (1.0, 200), (1.0, 400)])
def test_unit_change_in_minority_of_rows_warns(factor, sigma, changed_count):
    parser, table = fit_parser(make_incomes(5000, sigma)), make_incomes(1000, sigma, seed=1)
    table.iloc[-changed_count:] *= factor
    with pytest.warns(EvenhandWarning, match=r"'x' may mix two units: in \d+ of 1,000 rows"):
        assert not any(find_incomplete(parser, table))
    with warnings.catch_warnings(action="error"):
        parser.read(table, check_ranges=False)


@pytest.mark.parametrize("sigma", [0.5, 1.0, 2.5])
@pytest.mark.parametrize("row_count", [30, 300, 30_000])
def test_table_from_training_distribution_does_not_warn(sigma, row_count):
    parser = fit_parser(make_incomes(1000, sigma))
    with warnings.catch_warnings(action="error"):
        for seed in range(1, 11):
            parser.read(make_incomes(row_count, sigma, seed))


def test_rejection_inside_trimmed_range_names_central_range():
    parser = fit_parser(make_incomes(5000))
    expected = r"within 6,000 to 9,000, and most nonzero training magnitudes are about 1\d,000 to"
    with pytest.raises(InputError, match=expected):
        parser.read(pd.DataFrame({"x": np.linspace(6100, 8900, 20)}))


@pytest.mark.parametrize("seed", range(10))
def test_extreme_training_rows_and_constant_columns_are_scored(seed):
    training = make_incomes(1000, sigma=1.5, seed=seed).assign(y=lambda table: table["x"] / 3)
    parser = fit_parser(training)
    largest, smallest = training.nlargest(3, "x"), training.nsmallest(2, "x")
    for table in (largest, smallest, training.assign(x=training["x"].max())):
        assert not any(find_incomplete(parser, table))


def test_subset_without_dominant_code_is_scored():
    training = pd.DataFrame({"x": [1] * 950 + list(range(10, 110, 2))})
    assert not any(find_incomplete(fit_parser(training), training.tail(50)))


def test_distinct_values_add_up_over_batches():
    parser = fit_parser(make_incomes(1000))
    flag_counts, batch = FlagCounts(), pd.DataFrame({"x": [3.0]})
    for _ in range(20):
        flag_counts.update(parser.parse(batch).flag_counts)
    parser.check(flag_counts, ColumnFormat())
    flag_counts.update(parser.parse(batch + 1).flag_counts)
    with pytest.raises(InputError, match="in 21 of 21 rows"):
        parser.check(flag_counts, ColumnFormat())


def test_counter_may_continue_but_not_change_unit():
    parser = fit_parser(pd.DataFrame({"x": np.arange(1000) // 20 + 1}))
    for first, last in ((50, 300), (400, 420)):
        assert not any(find_incomplete(parser, pd.DataFrame({"x": np.arange(first, last)})))
    for first in (1, 20):
        with pytest.raises(InputError, match="mostly outside"):
            parser.read(pd.DataFrame({"x": np.arange(first, 51) * 12}))


def test_scale_stores_no_training_value():
    values = make_incomes(200)["x"].round().to_numpy()
    scale = Scale.from_values(values)
    assert not np.isin([*scale.quantiles, *scale.tails, *scale.limits], values).any()
    assert scale.limits[0] <= values.min() and values.max() <= scale.limits[1]


def test_value_far_below_positive_range_is_reported():
    encoder = TableEncoder().fit(make_incomes(1000, sigma=0.5))
    with pytest.warns(EvenhandWarning, match="1 cell.*unlike the training rows"):
        encoder.transform(pd.DataFrame({"x": [3000, 15_000, 50_000]}))


@pytest.mark.parametrize(("rate", "expected_count"), [(0, 3), (0.03, 4), (0.1, 5), (0.7, 5)])
def test_missing_count_limit_follows_training_rates(rate, expected_count):
    complete = make_numbers(5)
    parser = fit_parser(complete.mask(np.random.default_rng(1).random(complete.shape) < rate))
    table = complete.head(6).mask(np.arange(5) < np.arange(6)[:, None])
    assert find_incomplete(parser, table) == [count >= expected_count for count in range(6)]


@pytest.mark.parametrize(
    ("row_count", "sparse_count", "expected"),
    [
        (1000, 4, True),
        (1000, 5, True),
        (1000, 20, True),
        (1000, 50, False),
        (10_000, 99, True),
        (10_000, 100, False),
    ],
)
def test_sparse_row_is_scored_only_if_frequent_in_training(row_count, sparse_count, expected):
    training = make_numbers(8, row_count)
    training.iloc[:sparse_count, 1:] = np.nan
    assert find_incomplete(fit_parser(training), training.head(1)) == [expected]


def test_empty_training_rows_do_not_make_sparse_rows_ordinary():
    training = make_numbers(8)
    training.iloc[:60] = np.nan
    table = training.head(2).assign(x0=[50, np.nan])
    assert find_incomplete(fit_parser(training), table) == [True, True]


def test_row_of_missing_markers_gets_no_result():
    values = np.random.default_rng(0).choice(["a", "none", "?"], (1000, 3))
    parser = fit_parser(pd.DataFrame(values, columns=list("cde")))
    table = pd.DataFrame([["?"] * 3, ["?", "?", "a"], ["none"] * 3], columns=list("cde"))
    assert find_incomplete(parser, table) == [True, False, False]


def test_fit_transform_encodes_every_training_row():
    X = make_numbers(3, row_count=200)
    X.iloc[0] = np.nan
    representation = FairRepresentation(representation={"max_steps": 5})
    assert np.isfinite(representation.fit_transform(X, sensitive_features=X.index % 2)).all()
    assert np.isnan(representation.transform(X.head(1))).all()


def test_totals_row_gets_no_result():
    training = make_numbers(4).assign(city=["a", "b"] * 500)
    parser, table = fit_parser(training), training.head(10)
    table.loc[10] = table.sum(numeric_only=True)
    assert find_incomplete(parser, table) == [False] * 10 + [True]
    assert find_incomplete(parser, table.tail(1)) == [True]


@pytest.mark.parametrize("column_count", [1, 2, 3])
def test_row_with_one_far_value_is_scored(column_count):
    training = make_numbers(column_count)
    assert find_incomplete(fit_parser(training), training.head(1).assign(x0=1e9)) == [False]


def test_table_with_every_column_rescaled_is_rejected():
    training = make_numbers(3)
    with pytest.raises(InputError, match="mostly outside"):
        fit_parser(training).read(training * 10)


def test_text_in_complete_number_column_is_rejected():
    training = make_numbers(3)
    table = training.head(3).assign(x0=["agree", None, "agree"])
    with pytest.raises(InputError, match="'x0' must hold numbers"):
        fit_parser(training).read(table)
    assert find_incomplete(fit_parser(training), table.head(1)) == [False]
    training.iloc[:50, 0] = np.nan
    assert find_incomplete(fit_parser(training), table) == [False] * 3
