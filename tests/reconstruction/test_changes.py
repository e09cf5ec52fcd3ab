import numpy as np
import pytest

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.evaluation import changes
from evenhand.core.evaluation.changes import (
    compute_change_mask,
    describe_changes,
    measure_unseen_pairs,
)
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.preprocessing.encoder import fit_encoder

BEFORE = Features(
    {"age": np.array([30, 40, np.nan, 50]), "job": Categories(np.array([0, 1, -1, 1]), ["a", "b"])}
)
AFTER = Features(
    {"age": np.array([36, 38, np.nan, 50]), "job": Categories(np.array([1, 0, -1, 1]), ["B", "a"])}
)


def test_change_mask_ignores_missing_values_codes_and_spelling():
    assert compute_change_mask(BEFORE, AFTER).T.tolist() == [[1, 1, 0, 0], [0, 0, 0, 1]]


def test_describe_changes_by_column_and_group():
    table = describe_changes(BEFORE, AFTER, np.array([0, 1, 1, -1]), ["x", "y", "z"])
    table = table.set_index(["column", "group"])
    assert table.loc["age", "(all)"].tolist() == [4, 2, 0.5, 1, 1, 2]
    assert table.loc["age", "y"].tolist() == [2, 1, 0.5, 0, 1, -2]
    assert table.loc["job"].changed.tolist() == [1, 0, 0, 0]
    assert np.isnan(table.loc["age", "z"].share)


def test_unseen_pairs_fraction():
    def make_features(first, second):
        columns = {"first": first, "second": second}
        return Features({k: Categories(np.array(v), ["a", "b"]) for k, v in columns.items()})

    train = make_features([0, 0, 1], [0, 1, 1])
    encoder = fit_encoder(train, None, EncodingParameters(min_cell_rows=1))
    encoded_train, encoded = (
        encoder.encode(train),
        encoder.encode(make_features([0, 1, 1, 1, 0], [0, 0, 1, 0, 1])),
    )
    assert measure_unseen_pairs(encoder, encoded_train, encoded) == pytest.approx(2 / 5)
    assert measure_unseen_pairs(encoder, encoded_train, encoded_train) == 0


@pytest.mark.parametrize(("max_pairs", "expected"), [(6, 1), (5, 0.5), (0, 0.5)])
def test_unseen_pairs_checks_nearest_columns_of_wide_table(monkeypatch, max_pairs, expected):
    def make_features(*rows):
        return Features({str(j): Categories(c, ["a", "b"]) for j, c in enumerate(np.array(rows).T)})

    # No row starts and ends with a 1, and none has a 0 followed by a 1 in the middle.
    train = make_features([0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [1, 1, 1, 0], [0, 1, 1, 1])
    encoder = fit_encoder(train, None, EncodingParameters(min_cell_rows=1))
    encoded = encoder.encode(make_features([1, 0, 0, 1], [0, 0, 1, 0]))
    monkeypatch.setattr(changes, "MAX_PAIRS", max_pairs)
    assert measure_unseen_pairs(encoder, encoder.encode(train), encoded) == expected
