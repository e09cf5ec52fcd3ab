import gzip

import numpy as np
import pandas as pd
import pytest

from evenhand.core.exceptions import InputError
from evenhand.core.studies import columns
from evenhand.core.studies.loading import COMPAS_COLUMNS, load_study


@pytest.fixture
def write_data_file(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENHAND_DATA", str(tmp_path))

    def write(path, content):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(content.encode() if isinstance(content, str) else content)

    return write


def test_adult_is_bundled_with_its_official_split(write_data_file):
    train, test = load_study("adult")
    assert (len(train), len(test)) == (32_561, 16_281)
    assert "fnlwgt" not in train and list(train) == list(test)
    assert set(train["income"]) == set(test["income"]) == {"<=50K", ">50K"}
    assert (train["workclass"] == "?").sum() == 1_836
    assert test["age"].dtype == np.int64


def test_compas_filters_rows_and_omits_names_and_scores(write_data_file):
    rows = pd.DataFrame(
        {
            "name": "a name",
            "decile_score": 3,
            **dict.fromkeys(COMPAS_COLUMNS, 0),
            "age": [20, 21, 22, 23, 24],
            "race": ["Caucasian", "African-American", "Other", "Caucasian", "Caucasian"],
            "days_b_screening_arrest": [-30, 30, 0, 31, None],
        }
    )
    write_data_file(
        "compas/compas-scores-two-years.csv.gz", gzip.compress(rows.to_csv(index=False).encode())
    )
    table, test = load_study("compas")
    assert list(table) == COMPAS_COLUMNS and test is None
    assert table["age"].tolist() == [20, 21]


def test_dutch_codes_stay_text_and_bank_has_semicolons(write_data_file):
    write_data_file("dutch/dutch.csv", "sex,age\nmale,7\n")
    write_data_file("bank/bank-additional-full.csv", '"age";"y"\n33;"no"\n')
    assert load_study("dutch")[0].to_dict("list") == {"sex": ["male"], "age": ["7"]}
    assert load_study("bank")[0].to_dict("list") == {"age": [33], "y": ["no"]}


def test_communities_drops_identifiers_and_reads_missing_values(write_data_file):
    assert len(columns.COMMUNITIES.split()) == 128
    write_data_file(
        "communities/communities.data", ",".join(["1", "?", "?", "Town", "1", "?"] + ["0.5"] * 122)
    )
    table, _ = load_study("communities")
    assert (table.columns[0], table.columns[-1]) == ("population", "ViolentCrimesPerPop")
    assert table.isna().sum().sum() == 1 and table["racepctblack"].tolist() == [0.5]


def test_dropout_header_without_byte_order_mark_or_tab(write_data_file):
    write_data_file("dropout/data.csv", '\ufeffCourse;"Daytime\t";Target\r\n171;1;Dropout\r\n')
    assert list(load_study("dropout")[0]) == ["Course", "Daytime", "Target"]


def test_law_school_complete_rows_with_scaled_label(write_data_file):
    write_data_file("law_school/lawschool.csv", "race,ugpa,bar1\n7,3,P\n7,2,\nNA,2,P\n3,4,F\n")
    table, _ = load_study("law_school")
    assert table.to_numpy().tolist() == [["White", 0.75, "P"], ["Other", 1.0, "F"]]


def test_missing_file_error_names_url_and_path(write_data_file):
    with pytest.raises(InputError, match=r"lacks dutch/dutch.csv.*https://.*DIRECTORY/dutch/dutch"):
        load_study("dutch")


def test_truncated_copy_is_rejected(write_data_file):
    write_data_file("dutch/dutch.csv.gz", gzip.compress(b"sex,age\n" + b"male,7\n" * 500)[:-12])
    with pytest.raises(InputError, match="not a complete copy"):
        load_study("dutch")


def test_unknown_study_error_lists_studies():
    with pytest.raises(InputError, match=r"adult, compas, dutch, bank, communities, .*, synthetic"):
        load_study("adlut")


def test_synthetic_rows_follow_the_papers_generator():
    train, test = load_study("synthetic", seed=3)
    assert (train.shape, test.shape) == ((1_000, 52), (50_000, 52))
    for cause, copies in (("r", "u_r_"), ("y", "u_yo_")):
        mean = test.filter(like=copies).mean(axis=1).groupby(test[cause])
        assert mean.mean().tolist() == pytest.approx([0, 1], abs=0.03)
        assert mean.var().tolist() == pytest.approx([1 + 1 / 25] * 2, abs=0.04)
    assert test["y"].corr(test["r"]) == pytest.approx(0, abs=0.015)


@pytest.mark.parametrize("bias", [0, 0.25, 0.5, 1])
def test_bias_sets_label_rate_gap(bias):
    # A biased label is w > 0, with w ~ N(r, 2): its rate is 0.5 in one group, 0.760 in the other.
    train, _ = load_study("synthetic", bias=bias, rows=40_000, test_rows=10)
    rates = train.groupby("r")["y"].mean()
    assert rates[1] - rates[0] == pytest.approx(0.26 * bias, abs=0.015)


def test_synthetic_rows_are_determined_by_seed():
    first, repeated, other = (load_study("synthetic", seed, test_rows=10)[0] for seed in (0, 0, 1))
    assert first.equals(repeated) and not first.equals(other)
