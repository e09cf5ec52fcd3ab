"""Index alignment between arguments, and the accepted forms of `entity_ids`."""

import numpy as np
import pandas as pd
import pytest

from evenhand import InputError
from evenhand.estimators.alignment import check_alignment
from evenhand.estimators.arguments import (
    read_entity_ids,
    read_frame,
    read_sensitive_features,
)

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"x": RNG.normal(size=40), "sex": RNG.choice(["F", "M"], 40), "id": np.arange(40) // 2}
)
SPLIT, OTHER_SPLIT = (TABLE.sample(20, random_state=seed) for seed in (0, 1))


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda column: column, "sensitive_features"),
        (lambda column: column.to_frame(), "sensitive_features"),
        (lambda column: {"id": SPLIT["id"], "sex": column}, r"sensitive_features\['sex'\]"),
        (lambda column: [SPLIT["id"].to_numpy(), column], r"sensitive_features\[1\]"),
    ],
    ids=["series", "frame", "dict", "list"],
)
@pytest.mark.parametrize(
    ("column", "cause"),
    [(OTHER_SPLIT["sex"], "different index labels"), (SPLIT["sex"][::-1], "the same index in")],
    ids=["other split", "reordered"],
)
def test_check_alignment_rejects_conflicting_index(wrap, name, column, cause):
    with pytest.raises(InputError, match=f"X and {name} have {cause}"):
        check_alignment(X=SPLIT, sensitive_features=wrap(column))


def test_check_alignment_compares_other_arguments_when_X_has_default_index():
    with pytest.raises(InputError, match="y and entity_ids have different index labels"):
        check_alignment(X=SPLIT.reset_index(), y=SPLIT["x"], entity_ids=OTHER_SPLIT["id"])


def test_check_alignment_rejects_multiindex_of_other_split():
    with pytest.raises(InputError, match="different index labels"):
        check_alignment(X=SPLIT.set_index("sex", append=True), y=OTHER_SPLIT["x"])


@pytest.mark.parametrize(
    "X",
    [SPLIT.reset_index(drop=True), SPLIT.set_index("sex"), SPLIT.set_index("sex", append=True)],
    ids=["reset", "text labels", "appended level"],
)
def test_check_alignment_accepts_relabelled_rows(X):
    check_alignment(X=X, y=SPLIT["x"])


@pytest.mark.parametrize("wrap", [dict, lambda columns: list(columns.values())])
def test_sensitive_columns_are_combined_by_position(wrap):
    columns = {"sex": SPLIT["sex"], "id": SPLIT["id"].reset_index(drop=True)}
    pd.testing.assert_frame_equal(read_sensitive_features(wrap(columns)), SPLIT[["sex", "id"]])


def test_read_frame_rejects_dict_of_misaligned_series():
    with pytest.raises(InputError, match=r"X\['x'\] and X\['id'\] have the same index"):
        read_frame({"x": SPLIT["x"], "id": SPLIT["id"].sort_index()})


@pytest.mark.parametrize(
    "convert", [pd.Series, pd.Index, pd.DataFrame, list, np.array, lambda s: s.to_numpy()[:, None]]
)
def test_read_entity_ids_returns_one_value_per_row(convert):
    assert read_entity_ids(convert(SPLIT["id"])).tolist() == SPLIT["id"].tolist()


@pytest.mark.parametrize("values", ["id", SPLIT[[]]], ids=["name", "no column"])
def test_read_entity_ids_rejects_other_shapes(values):
    with pytest.raises(InputError, match="one identifier per row"):
        read_entity_ids(values)


@pytest.mark.parametrize("convert", [pd.DataFrame, pd.MultiIndex.from_frame, np.array])
def test_read_entity_ids_combines_several_columns(convert):
    keys = pd.DataFrame({"household": [1, 1, 2, 1, None], "member": list("abaaa")})
    assert read_entity_ids(convert(keys)).fillna(-1).tolist() == [0, 1, 2, 0, -1]


def slice_arguments(starts):
    names = ("X", "y", "sensitive_features")
    pairs = zip(names, starts, strict=True)
    return {name: TABLE["x"][start : start + 20] for name, start in pairs if start is not None}


@pytest.mark.parametrize(
    "starts", [(0, 0, 20), (0, None, 20), (20, 20, 0), (20, 0, 20), (20, 0, 0), (0, 20, 0)]
)
def test_check_alignment_rejects_ranges_with_different_starts(starts):
    with pytest.raises(InputError, match="may be different splits"):
        check_alignment(**slice_arguments(starts))


@pytest.mark.parametrize("starts", [(0, 20, 20), (0, 20, None), (20, 20, 20)])
def test_check_alignment_accepts_reset_X_beside_the_range_of_y(starts):
    check_alignment(**slice_arguments(starts))


@pytest.mark.parametrize("X", [SPLIT, TABLE[20:].rename_axis("row_id")], ids=["shuffled", "named"])
def test_check_alignment_accepts_series_built_from_array(X):
    check_alignment(X=X, y=X["x"], sensitive_features=pd.Series(X["sex"].to_numpy()))


@pytest.mark.parametrize("has_second_level", [False, True])
def test_check_alignment_rejects_default_index_beside_its_permutation(has_second_level):
    shuffled = TABLE.sample(frac=1, random_state=0)
    X = shuffled.set_index("id", append=True) if has_second_level else shuffled
    with pytest.raises(InputError, match="X and sensitive_features have the same index in"):
        check_alignment(X=X, y=X["x"], sensitive_features=TABLE["sex"])
    check_alignment(X=X, y=X["x"], sensitive_features=shuffled["sex"])
