"""`python probes.py FUNCTION TABLE`: time calls of the Python interface, and print the seconds.

The earlier release runs this file too, so it keeps to Python 3.11 and to the names of both.
"""

import json
import sys
import timeit
import warnings

import pandas as pd

import evenhand

LABEL, GROUP = "outcome", "group"
LARGE_ROW_COUNT, AUDITED_ROW_COUNT = 1_000_000, 1000


def split_table(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    return table.drop(columns=[LABEL, GROUP]), table[LABEL], table[GROUP]


def convert_text_to_categories(X: pd.DataFrame) -> pd.DataFrame:
    return X.astype(dict.fromkeys(X.select_dtypes("str"), "category"))


def time_scoring(model, X: pd.DataFrame) -> list[float]:
    """Return the best times of `predict_proba` on a million resampled rows, and on one row."""
    large, row = X.sample(LARGE_ROW_COUNT, replace=True, random_state=0), X[:1]
    return [
        min(timeit.repeat(lambda: model.predict_proba(large), number=1, repeat=3)),
        min(timeit.repeat(lambda: model.predict_proba(row), number=1, repeat=100)),
    ]


def time_predict_proba(table: pd.DataFrame) -> list[float]:
    X, y, groups = split_table(table)
    model = evenhand.FairClassifier(max_parity_gap=0.02, types={"race": "category"})
    return time_scoring(model.fit(X, y, sensitive_features=groups), X)


def time_audit(table: pd.DataFrame) -> list[float]:
    """Return the time of a process's first audit, which includes importing Evenhand's modules."""
    from lightgbm import LGBMClassifier

    X, y, groups = split_table(table)
    X, test, train = (
        convert_text_to_categories(X),
        slice(AUDITED_ROW_COUNT),
        slice(AUDITED_ROW_COUNT, None),
    )
    model = LGBMClassifier(verbose=-1).fit(X[train], y[train])

    def audit_model() -> None:
        evenhand.audit(model, X[test], y[test], sensitive_features=groups[test])

    return [timeit.timeit(audit_model, "import gc; gc.enable()", number=1)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[sys.argv[1]](pd.read_parquet(sys.argv[2]))))
