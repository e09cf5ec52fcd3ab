"""Load each study's rows and columns according to its standard protocol.

The label, groups and targets of a study are parameters, set by its Kedro environment.
"""

import zlib
from collections.abc import Callable
from typing import Any

import pandas as pd

from evenhand.core.exceptions import InputError
from evenhand.core.studies import columns, sources
from evenhand.core.studies.synthetic import generate_study

Tables = tuple[pd.DataFrame, pd.DataFrame | None]

COMPAS_COLUMNS = [
    "sex",
    "age",
    "age_cat",
    "race",
    "juv_fel_count",
    "juv_misd_count",
    "juv_other_count",
    "priors_count",
    "c_charge_degree",
    "two_year_recid",
]


def load_study(
    name: str, seed: int = 0, *, bias: float = 0.5, rows: int = 1_000, test_rows: int = 50_000
) -> Tables:
    """Return the table of study `name`, and its official test table or None.

    Adult ships with the package. The other real studies are downloaded once, or read from the
    directory in the environment variable EVENHAND_DATA. Only the synthetic study depends on the
    arguments after `name`.

    Parameters
    ----------
    name : {"adult", "compas", "dutch", "bank", "communities", "dropout", "law_school", "synthetic"}
        The study. The label of "dropout" has three classes, and that of "law_school" is a number.
    seed : int, default=0
        The seed of the generator.
    bias : float, default=0.5
        The strength of the bias in the training labels. The test labels have none.
    rows : int, default=1000
        The number of training rows.
    test_rows : int, default=50000
        The number of test rows.

    Returns
    -------
    table : DataFrame
        The features, the sensitive columns and the label.
    test_table : DataFrame or None
        The same columns, if the study has an official test set.

    Examples
    --------
    >>> import evenhand
    >>> train, test = evenhand.load_study("adult")
    >>> train.shape, test.shape
    ((32561, 14), (16281, 14))
    """
    if name == "synthetic":
        return generate_study(seed, bias, rows, test_rows)
    if name not in LOADERS:
        raise InputError(
            f"There is no study {name!r}. Choose from {', '.join(LOADERS)}, synthetic."
        )
    return LOADERS[name]()


def _read_source(source: sources.Source, **options: Any) -> pd.DataFrame:
    path = sources.locate_source(source)
    try:
        return pd.read_csv(path, keep_default_na=False, **options)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is not a complete copy of {source.url}: {error}") from None


def _load_adult() -> Tables:
    options = {"names": columns.ADULT.split(), "skipinitialspace": True, "comment": "|"}
    train = _read_source(sources.ADULT_TRAIN, **options).drop(columns="fnlwgt")
    test = _read_source(sources.ADULT_TEST, **options).drop(columns="fnlwgt")
    return train, test.assign(income=test["income"].str.removesuffix("."))


def _load_compas() -> Tables:
    # Nothing else is read: the file holds names, and scores that leak the label.
    delay_column = "days_b_screening_arrest"
    table = _read_source(
        sources.COMPAS, usecols=[*COMPAS_COLUMNS, delay_column], na_values={delay_column: [""]}
    )
    is_included = table[delay_column].between(-30, 30) & table["race"].isin(
        ["African-American", "Caucasian"]
    )
    return table.loc[is_included, COMPAS_COLUMNS].reset_index(drop=True), None


def _load_dutch() -> Tables:
    return _read_source(sources.DUTCH, dtype=str), None


def _load_bank() -> Tables:
    return _read_source(sources.BANK, sep=";"), None


def _load_communities() -> Tables:
    names = columns.COMMUNITIES.split()
    # The first five columns identify the community and its cross-validation fold.
    return _read_source(sources.COMMUNITIES, names=names, usecols=names[5:], na_values=["?"]), None


def _load_dropout() -> Tables:
    return _read_source(sources.DROPOUT, sep=";").rename(columns=str.strip), None


def _load_law_school() -> Tables:
    table = _read_source(sources.LAW_SCHOOL, na_values=["", "NA"]).dropna(ignore_index=True)
    race = table["race"].eq(7).map({True: "White", False: "Other"})
    return table.assign(ugpa=table["ugpa"] / 4, race=race), None


LOADERS: dict[str, Callable[[], Tables]] = {
    "adult": _load_adult,
    "compas": _load_compas,
    "dutch": _load_dutch,
    "bank": _load_bank,
    "communities": _load_communities,
    "dropout": _load_dropout,
    "law_school": _load_law_school,
}
