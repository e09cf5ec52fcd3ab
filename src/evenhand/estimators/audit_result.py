"""The result of `evenhand.audit`: its metrics as tables, as text and as the HTML report."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from evenhand.core.evaluation.decisions import RATES
from evenhand.core.evaluation.results import AuditMetrics
from evenhand.core.evaluation.verdict import passes_check
from evenhand.core.io.atomic import StrPath
from evenhand.core.reporting.audit_files import write_results
from evenhand.core.reporting.audit_tables import (
    build_audit_tables,
    build_measure_table,
    describe_group,
    flatten_records,
)
from evenhand.core.reporting.summary import format_summary

ESTIMATE_COLUMNS = ["value", "low", "high"]
# By task, the prefixes of the figures in `AuditResult.groups`.
GROUP_FIGURES = {
    "binary": (*RATES, "impact_ratio"),
    "multiclass": ("rate_", "recall_"),
    "regression": ("mean_", "rmse"),
}


@dataclass(frozen=True, repr=False)
class AuditResult:
    """The result of `audit`. It prints as a summary, and displays as the report in a notebook.

    Attributes
    ----------
    metrics : dict
        The content of metrics.json. The properties return parts of it.

    Examples
    --------
    >>> import evenhand
    >>> from sklearn.linear_model import LogisticRegression
    >>> table = evenhand.load_study("adult")[0].head(2000)
    >>> X, y = table[["age", "education-num"]], table["income"] == ">50K"
    >>> model = LogisticRegression().fit(X, y)
    >>> result = evenhand.audit(model, X, y, sensitive_features=table["sex"], explain=False)
    >>> result.groups["count"].to_dict()
    {'Female': 628, 'Male': 1372}
    >>> result.gaps.columns.tolist()
    ['value', 'low', 'high']
    """

    metrics: AuditMetrics

    @property
    def verdict(self) -> str:
        """The verdict on the targets: "met", "missed" or "inconclusive"."""
        return self.metrics["verdict"]

    @property
    def passed(self) -> bool:
        """Whether every estimate is defined and within its target, as `--check` asks."""
        return passes_check(self.metrics)

    @property
    def gaps(self) -> pd.DataFrame:
        """The task's measures of accuracy and every gap, each with its 95% interval."""
        return build_measure_table(self.metrics)

    @property
    def groups(self) -> pd.DataFrame:
        """A row per group: its count, and each rate or mean with `_low` and `_high` beside it."""
        model = self.metrics["model"]
        groups = [describe_group(group, model) for group in model["groups"]]
        table = pd.DataFrame(
            {"count": [g["count"] for g in groups]}, _make_group_index(model["groups"])
        )
        names = [name for name in groups[0] if name.startswith(GROUP_FIGURES[model["task"]])]
        for name in names:
            estimates = pd.DataFrame(
                [group[name] or {} for group in groups], table.index, ESTIMATE_COLUMNS, float
            )
            table[[name, f"{name}_low", f"{name}_high"]] = estimates
        return table

    @property
    def comparisons(self) -> pd.DataFrame:
        """A row per group against its reference: impact ratio, p-value, shortfall and more."""
        return flatten_records(self.metrics["model"].get("comparisons", []))

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The sheets of tables.xlsx by name, such as "Scoring rates", "Periods" and "Drift"."""
        return build_audit_tables(self.metrics)

    @property
    def importances(self) -> pd.DataFrame:
        """Mean absolute attribution, with a row per group and X's columns."""
        explanations = self.metrics["model"]["explanations"]
        if not explanations:
            return pd.DataFrame()
        rows = [group["importances"] for group in explanations["groups"]]
        return pd.DataFrame(
            rows, _make_group_index(explanations["groups"]), explanations["columns"]
        )

    @property
    def proxies(self) -> pd.DataFrame:
        """Each column's AUC for predicting the group on its own, highest first."""
        proxies = self.metrics.get("proxies", [])
        columns = pd.Index([proxy["column"] for proxy in proxies], name="column")
        return pd.DataFrame([proxy["auc"] for proxy in proxies], columns, ESTIMATE_COLUMNS, float)

    @cached_property
    def html(self) -> str:
        """The report, as a self-contained HTML page."""
        from evenhand.core.reporting.figures import draw_figures
        from evenhand.core.reporting.html import render_report

        return render_report(self.metrics, draw_figures(self.metrics))

    def save(self, path: StrPath) -> None:
        """Write report.html, metrics.json and tables.xlsx.

        Parameters
        ----------
        path : str or path-like
            The output directory.

        Examples
        --------
        >>> result.save("audit-report")
        """
        write_results(self.metrics, self.html, self.tables, path)

    def __repr__(self) -> str:
        return format_summary(self.metrics)

    def _repr_html_(self) -> str:
        # The iframe isolates the report's styles from the notebook, and group names from MathJax.
        page = self.html.replace("<head>", '<head><base href="about:srcdoc">', 1)
        return (
            f'<iframe title="Evenhand audit" sandbox srcdoc="{html.escape(page)}" '
            'style="width: 100%; height: 46rem; border: 0"></iframe>'
        )


def _make_group_index(groups: Sequence[Mapping[str, Any]]) -> pd.Index:
    keys = pd.DataFrame([group["group"] for group in groups])
    return keys.set_index(list(keys.columns)).index
