"""`evenhand compare`: the metrics.json of several runs or audits, side by side."""

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from evenhand.core.evaluation.results import Verdict
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.parameters.audit import AuditParameters
from evenhand.core.reporting.audit_tables import describe_group, flatten_records
from evenhand.core.reporting.compatibility import ReportMetrics, add_missing_keys
from evenhand.core.reporting.disparities import format_findings
from evenhand.core.reporting.groupings import list_groupings
from evenhand.core.reporting.summary import LINE_WIDTH

MEASURE_TITLES = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "r2": "R²",
    "rmse": "RMSE",
    "selection_rate": "Selection rate",
    "expected_cost": "Expected cost",
    "calibration_error": "Calibration error",
    **{key: metric.title for key, metric in METRICS.items()},
}
GROUP_FIGURE_TITLES = {"selection_rate": "selection rate", "mean_prediction": "mean prediction"}
MAX_CELL_WIDTH = 28


class ComparedResult(TypedDict):
    name: str
    kind: Literal["run", "audit"]
    verdict: Verdict
    rows: int
    findings: list[str]


class ComparedFigure(TypedDict):
    title: str
    estimates: list[Estimate | None]  # one for each result


class ResultComparison(TypedDict):
    """The metrics.json of a comparison."""

    kind: Literal["comparison"]
    results: list[ComparedResult]
    notes: list[str]
    measures: list[ComparedFigure]
    groups: list[ComparedFigure]
    parameters: dict[str, list[Any]]  # those that differ; None where a result has no such one


def compare_directories(directories: Sequence[Path]) -> ResultComparison:
    """Return the figures of each of `directories`, and the parameters that differ between them."""
    results = list(map(_read_metrics, directories))
    models: list[Mapping[str, Any]] = [metrics["model"] for metrics in results]
    parameters = _align([_list_parameters(metrics) for metrics in results])
    return {
        "kind": "comparison",
        "results": [
            {
                "name": name,
                "kind": metrics["kind"],
                "verdict": metrics["verdict"],
                "rows": metrics["model"]["rows"],
                "findings": format_findings(metrics),
            }
            for name, metrics in zip(_name_directories(directories), results, strict=True)
        ],
        "notes": _format_notes(results),
        "measures": _list_figures(
            {title: model.get(key) for key, title in MEASURE_TITLES.items()} for model in models
        ),
        "groups": _list_figures(map(_list_group_figures, results)),
        "parameters": {
            name: values
            for name, values in sorted(parameters.items())
            if _is_different(name, values, results)
        },
    }


def render_comparison(comparison: ResultComparison) -> str:
    """Return the comparison as one HTML file without scripts or network requests."""
    loader = PackageLoader("evenhand.core.reporting")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters.update(number="{:,.3f}".format, thousands="{:,}".format)
    template = environment.get_template("side_by_side.html")
    return template.render(comparison=comparison, format_parameter=_format_parameter)


def build_comparison_tables(comparison: ResultComparison) -> dict[str, pd.DataFrame]:
    """Return the comparison's tables by sheet name."""
    names = [result["name"] for result in comparison["results"]]
    tables = {"Results": flatten_records(comparison["results"])}
    for sheet, figures in (("Measures", comparison["measures"]), ("Groups", comparison["groups"])):
        tables[sheet] = flatten_records(
            {"(figure)": row["title"], **dict(zip(names, row["estimates"], strict=True))}
            for row in figures
        )
    rows = [[name, *map(_format_parameter, row)] for name, row in comparison["parameters"].items()]
    return tables | {"Parameters": pd.DataFrame(rows, columns=["(parameter)", *names])}


def format_comparison(comparison: ResultComparison) -> str:
    """Return the verdicts, the measures and the parameters that differ, as plain text."""
    results = comparison["results"]
    rows = [["", *(r["name"] for r in results)], ["Verdict", *(r["verdict"] for r in results)]]
    rows.append(["Rows judged", *(f"{result['rows']:,}" for result in results)])
    template = "{value:,.3f} ({low:,.3f} to {high:,.3f})"
    for row in comparison["measures"]:
        cells = [template.format_map(each) if each else "-" for each in row["estimates"]]
        rows.append([row["title"], *cells])
    heading = "Parameters that differ" + ("" if comparison["parameters"] else ": none")
    rows += [[text, *[""] * len(results)] for text in ("", heading)]
    for name, values in comparison["parameters"].items():
        texts = list(map(_format_parameter, values))
        texts = [t if len(t) <= MAX_CELL_WIDTH else f"{t[: MAX_CELL_WIDTH - 3]}..." for t in texts]
        rows.append([f"  {name}", *texts])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [line for note in comparison["notes"] for line in textwrap.wrap(note, LINE_WIDTH)]
    lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    # Names come from the user's table, so control characters must not reach the terminal.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _read_metrics(directory: Path) -> ReportMetrics:
    try:
        metrics = json.loads((directory / "metrics.json").read_bytes())
        if metrics["kind"] in ("run", "audit"):
            return add_missing_keys(metrics)
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        pass
    raise InputError(
        f"{directory} holds no metrics.json of a run or an audit. Name directories that were "
        "given as --out to `evenhand run` or `evenhand audit`."
    )


def _name_directories(directories: Sequence[Path]) -> list[str]:
    """Return the shortest distinct endings of the paths. A repeated path gets a number."""
    paths = [directory.resolve().parts for directory in directories]
    length = 1
    while len({path[-length:] for path in paths}) < len(set(paths)):
        length += 1
    names = [Path(*path[-length:]).as_posix() for path in paths]
    return [f"{n} ({index})" if names.count(n) > 1 else n for index, n in enumerate(names, 1)]


def _align(mappings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return {key: [mapping.get(key) for mapping in mappings] for key in keys}


def _list_figures(mappings: Iterable[Mapping[str, Any]]) -> list[ComparedFigure]:
    aligned = _align(list(mappings))
    return [{"title": title, "estimates": row} for title, row in aligned.items() if any(row)]


def _list_group_figures(metrics: ReportMetrics) -> dict[str, Estimate | None]:
    model = metrics["model"]
    figures: dict[str, Estimate | None] = {}
    titles = GROUP_FIGURE_TITLES | {
        f"rate_{result['name']}": f"rate of {result['name']}" for result in model.get("classes", [])
    }
    for view in list_groupings(model, metrics["study"]["sensitive"]):
        for group in (describe_group(each, model) for each in view.groups):
            name = f"{', '.join(view.columns)}: {group['group']}"
            figures |= {f"{name}, {title}": group.get(key) for key, title in titles.items()}
    return figures


def _list_parameters(metrics: ReportMetrics) -> dict[str, Any]:
    """Return the provenance by dotted name, with an audit's parameters named as a run's are."""
    provenance: dict[str, Any] = dict(metrics["provenance"])
    parameters = dict(provenance.pop("parameters", {}))
    if metrics["kind"] == "audit":
        names = parameters.keys() & {"grouping", "reference_groups"}
        parameters["targets"] = {name: parameters.pop(name) for name in names}
        names = parameters.keys() & AuditParameters.model_fields.keys()
        parameters["data"] = {name: parameters.pop(name) for name in names}
    # The limits and the grouping that applied, whether they were named or are the defaults.
    parameters["targets"] = {
        **parameters.get("targets", {}),
        **{METRICS[each["measure"]].parameter_name: each["limit"] for each in metrics["targets"]},
        "grouping": metrics["model"]["grouping"],
    }
    digests = ", ".join(digest[:12] for digest in provenance.pop("data", {}).values())
    return _flatten({**provenance, **parameters, "hash of the data": digests})


def _flatten(mapping: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for key, value in mapping.items():
        is_block = isinstance(value, Mapping)
        leaves |= _flatten(value, f"{prefix}{key}.") if is_block else {f"{prefix}{key}": value}
    return leaves


def _is_different(name: str, values: list[Any], results: Sequence[ReportMetrics]) -> bool:
    """Return whether `values` differ. An audit's lack of a training parameter is no difference."""
    if not name.startswith(("data.", "targets.")) and any(r["kind"] == "run" for r in results):
        pairs = zip(values, results, strict=True)
        values = [value for value, result in pairs if result["kind"] == "run" or value is not None]
    values = [None if value == [] or value is False else value for value in values]
    return any(value != values[0] for value in values)


def _format_parameter(value: Any) -> str:
    if value is None:
        return "-"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _format_notes(results: Sequence[ReportMetrics]) -> list[str]:
    """Return what makes the figures of `results` not directly comparable."""
    aspects: dict[str, list[Any]] = {
        "tasks": [metrics["model"]["task"] for metrics in results],
        "sensitive columns": [metrics["study"]["sensitive"] for metrics in results],
        "groupings": [metrics["model"]["grouping"] for metrics in results],
        "weighting": [metrics["model"]["weighted"] for metrics in results],
    }
    names = [name for name, values in aspects.items() if any(v != values[0] for v in values)]
    if not names:
        return []
    return [f"These results differ in their {', '.join(names)}, so they measure different things."]
