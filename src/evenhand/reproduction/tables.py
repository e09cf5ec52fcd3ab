"""The page's Markdown tables. A table without results is formatted as an empty string."""

from collections.abc import Iterable, Sequence

from evenhand.reproduction import paper_values
from evenhand.reproduction.claims import Claim
from evenhand.reproduction.configurations import VARIANTS
from evenhand.reproduction.paper_values import PLAIN
from evenhand.reproduction.plan import TRADE_OFF_SETTINGS
from evenhand.reproduction.results import (
    METHOD_NAMES,
    STUDY_NAMES,
    Mean,
    Results,
    count_collapsed,
)
from evenhand.reproduction.sweeps import LossSetting

ACCURACY_LABELS = {"attribute_accuracy": "Acc a", "accuracy": "Acc y"}


def format_claims_table(claims: Iterable[Claim]) -> str:
    return _format_markdown(["Claim", "Reproduced", "Evidence"], claims)


def format_variants_table(results: Results) -> str:
    return _format_markdown(
        ["Change", *ACCURACY_LABELS.values(), "Spread of z", "Models with one decision for all"],
        (
            [
                variant,
                *(f"{Mean.from_values(records[metric]):%}" for metric in ACCURACY_LABELS),
                f"{records['spread'].mean():.2g}",
                f"{count_collapsed(records)} of {len(records)}",
            ]
            for variant in VARIANTS
            if len(records := results.select_records("sweep", change=variant))
        ),
    )


def format_table_1(results: Results) -> str:
    if not (recipes := results.list_recipes("table_1")):
        return ""
    rows: list[list[object]] = []
    for number, (setting, published) in enumerate(paper_values.TABLE_1.items(), start=1):
        accuracies = _format_accuracies(results, recipes, setting)
        rows.append([number, *_format_terms(setting), *published, *accuracies])
    header = ["Row", "L_rec", "λ3", "L_adv", "L_local", *_format_accuracy_headers(recipes)]
    return _format_markdown(header, rows)


def format_table_2(results: Results) -> str:
    if not (recipes := results.list_recipes("table_2")):
        return ""
    return _format_markdown(
        ["λ3", "K", *_format_accuracy_headers(recipes)],
        (
            [
                f"{lambda_3:g}",
                neighbours,
                *published,
                *_format_accuracies(results, recipes, LossSetting(lambda_3), neighbours=neighbours),
            ]
            for lambda_3, by_neighbours in paper_values.TABLE_2.items()
            for neighbours, published in by_neighbours.items()
        ),
    )


def format_trade_off_table(results: Results, studies: Sequence[str]) -> str:
    """Format a table whose cells hold the accuracy in percent above the parity gap."""

    def format_row(study: str, recipe: str) -> list[str]:
        cells = [STUDY_NAMES[study], recipe]
        for setting in (*TRADE_OFF_SETTINGS, PLAIN):
            accuracy = results.compute_sweep_mean("accuracy", recipe, setting, study=study)
            gap = results.compute_sweep_mean("parity_gap", recipe, setting, study=study)
            marker = _format_collapse_marker(results, recipe, setting, study=study)
            cells.append(f"{accuracy:%}<br>{gap:.3f}{marker}")
        majority = results.compute_sweep_mean("majority", recipe, PLAIN, study=study)
        return [*cells, f"{100 * majority.value:.1f}"]

    lambda_headers = [f"λ3 = {setting.lambda_3:g}" for setting in TRADE_OFF_SETTINGS]
    return _format_markdown(
        ["Study", "Recipe", *lambda_headers, "L_y alone", "Majority"],
        (format_row(study, recipe) for study in studies for recipe in results.list_recipes(study)),
    )


def format_cluster_table(results: Results, study: str) -> str:
    rows = []
    for method, percentages in paper_values.CLUSTER_PERCENTAGES[study].items():
        records = results.select_records("cluster", study=study, method=method)
        for cluster_count, clusters in records.groupby("clusters") if len(records) else []:
            measured = ", ".join(
                f"{Mean.from_values(100 * fractions):.2f}"
                for _, fractions in clusters.groupby("rank")["share"]
            )
            published = ", ".join(f"{value:.2f}" for value in percentages.get(cluster_count, ()))
            rows.append([METHOD_NAMES[method], cluster_count, published or "–", measured])
    return _format_markdown(["Method", "Clusters", "Paper", "Ours, largest cluster first"], rows)


def format_table_3(results: Results) -> str:
    rows = []
    for study in results.reconstructed_studies:
        for method, published in paper_values.TABLE_3[study].items():
            records = results.select_reconstruction(study, method)
            gaps = [
                f"{Mean.from_values(records[f'{prefix}delta_fi']):.2f} "
                f"({records[f'{prefix}noise'].mean():.2f})"
                for prefix in ("", "end_to_end_")
            ]
            accuracy = Mean.from_values(100 * records["accuracy"])
            changed = Mean.from_values(records["changed"])
            names = STUDY_NAMES[study], METHOD_NAMES[method]
            rows.append([*names, f"{published:.2f}", f"{accuracy:.2f}", *gaps, f"{changed:%}"])
    header = ["Study", "Rows", "Accuracy, paper", "Accuracy, ours", "ΔFI of f at X̂ (noise)"]
    return _format_markdown([*header, "ΔFI of f(AE(x)) (noise)", "Entries changed, %"], rows)


def format_status_table(results: Results) -> str:
    """Format the run time in minutes, or "not run", by experiment and recipe."""

    def format_cell(experiment: str) -> str:
        if experiment not in results.cpu_seconds:
            return ""
        if not results.has_experiment(experiment):
            return "not run"
        gpu = f" on {results.gpus[experiment]}" if experiment in results.gpus else ""
        stale_marker = " ‡" if experiment in results.stale_experiments else ""
        return f"{results.cpu_seconds[experiment] / 60:.1f}{gpu}{stale_marker}"

    names = dict.fromkeys(experiment.split("/")[1] for experiment in results.cpu_seconds)
    return _format_markdown(
        ["Experiment", *(f"`{recipe}`" for recipe in results.recipes)],
        (
            [f"`{name}`", *(format_cell(f"{recipe}/{name}") for recipe in results.recipes)]
            for name in names
        ),
    )


def _format_markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def _format_terms(setting: LossSetting) -> list[str]:
    flags = setting.rec, setting.adv, setting.local
    rec, adv, local = ("yes" if is_enabled else "no" for is_enabled in flags)
    return [rec, f"{setting.lambda_3:g}", adv, local]


def _format_accuracy_headers(recipes: Sequence[str]) -> list[str]:
    sources = ("paper", *recipes)
    return [f"{label}, {source}" for source in sources for label in ACCURACY_LABELS.values()]


def _format_accuracies(
    results: Results, recipes: Sequence[str], setting: LossSetting, **filters: int
) -> list[str]:
    cells = []
    for recipe in recipes:
        acc_a = results.compute_sweep_mean("attribute_accuracy", recipe, setting, **filters)
        acc_y = results.compute_sweep_mean("accuracy", recipe, setting, **filters)
        marker = _format_collapse_marker(results, recipe, setting, **filters)
        cells += [f"{acc_a:%}", f"{acc_y:%}{marker}"]
    return cells


def _format_collapse_marker(
    results: Results, recipe: str, setting: LossSetting, **filters: object
) -> str:
    records = results.select_sweep(recipe, setting, **filters)
    return " †" if 2 * count_collapsed(records) > len(records) else ""
