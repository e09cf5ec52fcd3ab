import numpy as np
import pandas as pd
import pytest

from evenhand.core.data.groups import read_sensitive
from evenhand.core.exceptions import InputError

NON_RESPONSES = """\
Sex Not Available|Race Not Available|Decline To Self Identify|Decline to self-identify
I do not wish to answer|I don\u2019t want to answer|I don't wish to disclose my gender
Information not provided by applicant in mail, Internet, or telephone application
Free Form Text Only|No co-applicant|Don't know|DON'T KNOW/REFUSED|Not reported|Unreported
Unknown/Other|Other/Unknown|Other or unknown|Unknown/Invalid|Race/ethnicity unknown|Unknown race
Prefer not to say.|prefer_not_to_disclose|I'd rather not say|Chose not to answer|NotSpecified
Patient Refused|Patient declined to answer|Declined to state|Unable to obtain|Did not respond
No answer|No response|Non-response|No data available|None given|Not sure|Missing data|Withheld
9 - Not stated|N/A - not asked|Veteran status unknown|Hispanic origin not reported|XNA
Not on file|Opted out|Unassigned|Not Set|-- Select --|Please select|Select one...|(not set)
Choose not to disclose|Did not self-identify|Unknown if Hispanic|Keine Angabe|Not applicable"""
GROUPS = """\
Not Hispanic or Latino|No disability|None|Non-binary|Not married|Other|No|No religion|NA|Joint
No, I do not have a disability|I don't have a disability|I am not a protected veteran
No known disability|Asian, not specified|Asian - unspecified|Christian (denomination not stated)
Prefer to self-describe|I do not identify as male or female|Not listed|Missing limb|Unmarried
Unemployed|Unable to work|Undocumented|Not identified as disabled|Two or more races
Unspecified Asian|DK|No record|None known|No disability reported
Some other race|Questioning/unsure|Non-resident alien|None of the above|Indeterminate|65 or older"""
AGES = list(range(18, 71)) * 20


def split_examples(text):
    return text.replace("\n", "|").split("|")


def read_column(values, **options):
    return read_sensitive(pd.DataFrame({"s": values}), ["s"], **options)["s"]


def find_unknown_values(values, **options):
    return set(pd.Series(values)[read_column(values, **options).isna()])


def test_non_responses_are_unknown_and_similar_groups_are_not():
    non_responses, groups = split_examples(NON_RESPONSES), split_examples(GROUPS)
    assert find_unknown_values(non_responses + groups) == set(non_responses)


@pytest.mark.parametrize(
    ("non_responses", "groups"),
    [
        (
            "Möchte ich nicht sagen|Weiß nicht|Ohne Angabe|Nicht bekannt",
            "Divers|Keine Behinderung|Ohne Konfession|Nicht verheiratet|Weiß",
        ),
        (
            "Je préfère ne pas répondre|Ne sait pas/Refus|Inconnue|NON RENSEIGNE",
            "Non binaire|Sans religion|Réfugié|Autre",
        ),
        (
            "Prefiero no decirlo|No sabe/No contesta|Desconocida|Sin especificar",
            "No binario|Sin discapacidad|No sabe leer ni escribir|Prefiero describirme",
        ),
        (
            "Prefiro não informar|Nao informado|Ignorado|Sem declaração|Desconhecido",
            "Não binário|Sem religião|Não sabe ler|Parda",
        ),
        (
            "Preferisco non rispondere|Non specificato|Sconosciuto|Non so",
            "Non binario|Nessuna religione|Non sposato|Altro",
        ),
        (
            "Zeg ik liever niet|Wil niet zeggen|Weet niet|Niet opgegeven",
            "Geen religie|Niet-westers|Niet gehuwd|Anders",
        ),
    ],
    ids=["de", "fr", "es", "pt", "it", "nl"],
)
def test_non_responses_in_other_languages_are_unknown(non_responses, groups):
    expected = split_examples(non_responses)
    assert find_unknown_values(expected + split_examples(groups)) == set(expected)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["<25", "25-34", ">74", "8888", "9999", "NA"], {"8888", "9999", "NA"}),
        (["F", "M", "99", "-1"], {"99", "-1"}),
        (["1", "2", "Refused", "NA"], {"Refused", "NA"}),
        ([1, 2, 99, 999, -1, -9], {99, 999, -1, -9}),
        ([1, 2, 9], {9}),
        ([*range(1, 15), 98, 99], {98, 99}),
        ([-1, 1, -9], {-9}),
        ([-1, 1], set()),
        ([-1, 0], set()),
        ([1, 99], set()),
        ([1, 2, 6, 8, 9], set()),
        ([111, 222, 333], set()),
        ([60, 70, 88, 99], set()),
    ],
)
def test_sentinel_codes_are_unknown(values, expected):
    assert find_unknown_values(values) == expected


@pytest.mark.parametrize("dtype", [None, "str", "category"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*AGES, 8888, 9999, 999, -1, -9], {8888, 9999, 999, -1, -9}),
        ([*AGES, *[99] * 30], {99}),
        ([*AGES, *range(71, 91), *[99] * 100], {99}),
        ([*AGES, 88, 99], set()),
        ([*AGES, 88, 99, 999], {999}),
        ([*range(18, 99), *[99] * 50], set()),
        ([25, 35, 45, 55, 70, 88, 99] * 50, set()),
        ([*range(0, 90_000, 500), *[9999] * 50], set()),
        ([*range(0, 9000, 500), 9999], set()),
        ([*range(-3, 60), -999], {-999}),
        ([*range(-200, 200, 7), -1, -9, -99], set()),
    ],
)
def test_sentinels_in_cut_column_are_unknown(values, expected, dtype):
    bands = read_column(pd.Series(values, dtype=dtype), cut={"s": [40]})
    assert set(pd.Series(values)[bands.isna()]) == expected
    assert bands.cat.categories.tolist() == ["<40", ">=40"]


@pytest.mark.parametrize("seed", range(20))
def test_cut_of_random_measurements_drops_only_added_sentinels(seed):
    rng = np.random.default_rng(seed)
    ages = rng.normal(50, 20, 500).clip(0, 99).round()
    incomes = np.r_[rng.lognormal(8, 1, 500).round(), 9999]
    assert not find_unknown_values(incomes, cut={"s": [3000]})
    assert find_unknown_values(np.r_[ages, 999, -1], cut={"s": [40]}) == {999, -1}


@pytest.mark.filterwarnings("error")
def test_cut_column_may_hold_mostly_non_responses():
    values = ["Prefer not to say"] * 5 + ["30", "50"]
    assert find_unknown_values(values, cut={"s": [40]}) == {"Prefer not to say"}


@pytest.mark.parametrize(
    ("values", "merge", "expected"),
    [
        (["F", "Not reported", "Refused"], {"Not reported": ["Not reported"]}, "F|Not reported|"),
        (["F", "Unknown", "Refused"], {"Unknown": ["Unknown"]}, "F|Unknown|"),
        (
            ["F", "Unknown", "Refused"],
            {"No answer": ["unknown", "refused"]},
            "F" + "|No answer" * 2,
        ),
        (["F", "Unknown", "U"], {"unknown": ["unknown", "u"]}, "F||"),
        ([1, 2, 99], {"99": [99]}, "1|2|99"),
        ([-1, 0, 1], {"unknown": [-1]}, "|0|1"),
        ([-1, 0, 1], {"-1": [-1]}, "-1|0|1"),
    ],
)
def test_merge_maps_any_value_to_group_or_unknown(values, merge, expected):
    groups = read_column(values, merge={"s": merge})
    assert "|".join(groups.astype(object).fillna("")) == expected


def test_merge_names_raw_values_of_cut_column():
    merge = {"unknown": [0], "no age": [8888, "Refused"], ">=40": [999]}
    values = ["30", "50", "0", "8888", "Refused", "999", "9999"]
    groups = read_column(values, cut={"s": [40]}, merge={"s": merge})
    assert "|".join(groups.astype(object).fillna("")) == "<40|>=40||no age|no age|>=40|"


def test_symmetric_codes_of_category_column_are_groups():
    assert not find_unknown_values([-1, 0, 1], categorical_columns=["s"])


def test_rare_free_text_does_not_reach_group_limit():
    values = ["F", "M"] * 1000 + [f"Other: name {index}" for index in range(600)]
    assert read_column(values).notna().all()


@pytest.mark.parametrize(
    "options", [{"merge": {"s": {"x": ["Other: ask Zed"]}}}, {"cut": {"s": [40]}}]
)
def test_error_message_omits_value_of_single_row(options):
    with pytest.raises(InputError) as error:
        read_column(["Other: ask Zed Rarename", "F", "F", "M", "M"], **options)
    assert "Rarename" not in str(error.value)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("M|F|X|U|NA", {"U", "NA"}),
        ("Male|Female|u", {"u"}),
        ("Y|N|U|NA", {"U", "NA"}),
        ("White|Black or African American|Other|U|NA", {"U", "NA"}),
        ("EU|APAC|NA", set()),
        ("R|S|U", set()),
        ("A|B|F|M|U", set()),
    ],
)
def test_abbreviations_are_unknown_only_beside_known_answers(values, expected):
    assert find_unknown_values(split_examples(values)) == expected
