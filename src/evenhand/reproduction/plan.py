"""The jobs of each named experiment, and the function that runs the selected experiments."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from evenhand.core.exceptions import InputError
from evenhand.core.nn.optimisation import resolve_device
from evenhand.core.parameters.reproduction import ReproductionParameters
from evenhand.core.parameters.run import RunParameters
from evenhand.reproduction import paper_values
from evenhand.reproduction.archive import ExperimentResult, combine_source_digests
from evenhand.reproduction.baselines import BASELINES, BaselineConfig
from evenhand.reproduction.configurations import (
    RECIPES,
    VALIDATION_SEED,
    VARIANTS,
    make_reconstruction_parameters,
    make_training_config,
    make_variant_config,
)
from evenhand.reproduction.dataset_spec import DatasetSpec
from evenhand.reproduction.jobs import Job, run_jobs
from evenhand.reproduction.reconstruction import RECONSTRUCTION, ReconstructionConfig
from evenhand.reproduction.sweeps import SWEEP, LossSetting, SweepConfig

FIGURE_2_STUDIES = ("adult", "compas")
FIGURE_3_STUDIES = ("bank", "communities", "communities_income")
STUDIES = ("synthetic", *FIGURE_2_STUDIES, *FIGURE_3_STUDIES, "dutch")
FIXED_SPLIT_STUDIES = ("adult",)
TRADE_OFF_SETTINGS = tuple(map(LossSetting, paper_values.LAMBDAS))
# FairClassifier's parity targets, for comparison with the paper's sweep of λ3.
CONSTRAINED_SETTINGS = tuple(LossSetting(1.0, bound=bound) for bound in (0.01, 0.05, 0.1))


def reproduce(
    studies: Mapping[str, RunParameters],
    parameters: ReproductionParameters,
    seed: int,
    device: str = "cpu",
) -> dict[str, Any]:
    """Run and archive the experiments in `parameters.run`, and return all archived results."""
    plan = Plan(studies, parameters, seed, resolve_device(device))
    cache_directory = Path(parameters.output) / "cache"
    archive_directory = Path(parameters.docs) / "reproduction" / "results"
    jobs = {name: plan.make_jobs(name) for name in plan.experiments}
    selected = [name for name in plan.select_experiments() if jobs[name][0].procedure.is_installed]
    run_jobs([job for name in selected for job in jobs[name]], cache_directory, parameters.workers)
    for name in selected:
        ExperimentResult.from_cache(jobs[name], cache_directory).save(jobs[name], archive_directory)

    results = {
        name: result
        for name in jobs
        if (result := ExperimentResult.from_archive(jobs[name], archive_directory))
    }
    synthetic = studies["synthetic"]
    return {
        "parameters": parameters.model_dump(mode="json", exclude={"output", "docs", "workers"}),
        "seed": seed,
        "training_rows": synthetic.source.synthetic.rows,
        "recipes": {
            recipe: make_training_config(recipe, synthetic.encoding).model_dump(by_alias=True)
            for recipe in RECIPES
        },
        "cpu_seconds": dict.fromkeys(jobs)
        | {name: result.seconds for name, result in results.items()},
        "gpus": {name: result.device for name, result in results.items() if result.device != "cpu"},
        "older_code": [
            name
            for name, result in results.items()
            if result.source_digest != combine_source_digests(jobs[name])
        ],
        "records": [record for result in results.values() for record in result.records],
    }


class Plan:
    """The experiments by name. Jobs on the same dataset share a `DatasetSpec`, so it loads once."""

    def __init__(
        self,
        studies: Mapping[str, RunParameters],
        parameters: ReproductionParameters,
        seed: int,
        device: str = "cpu",
    ) -> None:
        self.studies, self.parameters, self.device = studies, parameters, device
        self.seeds = tuple(range(seed, seed + parameters.seeds))
        self._dataset_specs: dict[tuple[str, int, float], DatasetSpec] = {}
        # The longest experiments come first, which balances the workers' load.
        factories: dict[str, Callable[[str], list[Job]]] = {}
        for study in paper_values.TABLE_3:
            factories[f"default/rebuild_{study}"] = partial(self._make_reconstruction_jobs, study)
        for study in FIGURE_2_STUDIES:
            factories[f"default/peers_{study}"] = partial(self._make_baseline_jobs, study)
        for recipe in RECIPES:
            factories[f"{recipe}/table_1"] = partial(self._make_table_1_jobs, recipe)
            factories[f"{recipe}/table_2"] = partial(self._make_table_2_jobs, recipe)
            factories[f"{recipe}/figure_4"] = partial(self._make_figure_4_jobs, recipe)
            for study in FIGURE_2_STUDIES + FIGURE_3_STUDIES:
                factories[f"{recipe}/{study}"] = partial(self._make_trade_off_jobs, recipe, study)
        factories["direct/changes"] = self._make_variant_jobs
        self._job_factories = factories

    @property
    def experiments(self) -> list[str]:
        return list(self._job_factories)

    def make_jobs(self, experiment: str) -> list[Job]:
        return self._job_factories[experiment](experiment)

    def select_experiments(self) -> list[str]:
        """Return the experiments that match a pattern in `reproduction.run`."""
        patterns = self.parameters.run
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in self.experiments):
                raise InputError(
                    f"reproduction.run: no experiment matches {pattern!r}. "
                    f"Choose from {', '.join(self.experiments)}."
                )
        return [
            name
            for name in self.experiments
            if any(fnmatchcase(name, pattern) for pattern in patterns)
        ]

    def _make_table_1_jobs(self, recipe: str, experiment: str) -> list[Job]:
        settings = tuple(paper_values.TABLE_1)
        return self._make_sweep_jobs(experiment, recipe, "synthetic", settings, probe_raw=True)

    def _make_table_2_jobs(self, recipe: str, experiment: str) -> list[Job]:
        """Return jobs for each K except 4, which Table 1 covers."""
        settings = tuple(map(LossSetting, paper_values.TABLE_2))
        make_jobs = partial(self._make_sweep_jobs, experiment, recipe, "synthetic", settings)
        neighbour_counts = sorted(paper_values.TABLE_2[0.0].keys() - {paper_values.NEIGHBOURS})
        return [job for count in neighbour_counts for job in make_jobs(neighbours=count)]

    def _make_figure_4_jobs(self, recipe: str, experiment: str) -> list[Job]:
        """Return jobs for each bias except 0.5, which Table 1 covers."""
        return [
            job
            for bias in paper_values.BIASES
            if bias != paper_values.BIAS
            for job in self._make_sweep_jobs(
                experiment, recipe, "synthetic", TRADE_OFF_SETTINGS, bias=bias
            )
        ]

    def _make_trade_off_jobs(self, recipe: str, study: str, experiment: str) -> list[Job]:
        constrained = CONSTRAINED_SETTINGS if recipe == "default" else ()
        settings = (*TRADE_OFF_SETTINGS, paper_values.PLAIN, *constrained)
        return self._make_sweep_jobs(experiment, recipe, study, settings)

    def _make_variant_jobs(self, experiment: str) -> list[Job]:
        """Return a job for each variant, on synthetic data that no other experiment uses."""
        seeds = tuple(VALIDATION_SEED + seed for seed in self.seeds)
        tasks = [
            SweepConfig(
                recipe=make_variant_config(variant, max_steps=self.parameters.max_steps),
                settings=(paper_values.FULL,),
                seeds=seeds,
                probe_rows=self.parameters.probe_rows,
                device=self.device,
                tags={"change": variant},
            )
            for variant in VARIANTS
        ]
        dataset_spec = self._get_dataset_spec("synthetic", seeds[0])
        return [Job(experiment, SWEEP, task, dataset_spec) for task in tasks]

    def _make_sweep_jobs(
        self,
        experiment: str,
        recipe: str,
        study: str,
        settings: tuple[LossSetting, ...],
        neighbours: int = paper_values.NEIGHBOURS,
        bias: float = paper_values.BIAS,
        probe_raw: bool = False,
    ) -> list[Job]:
        encoding = self.studies[study].encoding
        make_task = partial(
            SweepConfig,
            recipe=make_training_config(recipe, encoding, neighbours, self.parameters.max_steps),
            settings=settings,
            probe_rows=self.parameters.probe_rows if study == "synthetic" else 0,
            probe_raw=probe_raw,
            device=self.device,
            tags={"recipe": recipe, "study": study, "neighbours": neighbours, "bias": bias},
        )
        # Seeds that share a dataset train as one ensemble, without which the paper's schedule
        # would be too slow.
        shares_dataset = recipe != "default" or study in FIXED_SPLIT_STUDIES
        seed_groups = [self.seeds] if shares_dataset else [(seed,) for seed in self.seeds]
        return [
            Job(
                experiment,
                SWEEP,
                make_task(seeds=seeds),
                self._get_dataset_spec(study, seeds[0], bias),
            )
            for seeds in seed_groups
        ]

    def _make_baseline_jobs(self, study: str, experiment: str) -> list[Job]:
        encoding = self.studies[study].encoding
        make_task = partial(BaselineConfig, encoding=encoding, tags={"study": study})
        if self.parameters.max_steps:
            make_task = partial(make_task, steps=self.parameters.max_steps)
        return [
            Job(experiment, BASELINES, make_task(seed=seed), self._get_dataset_spec(study, seed))
            for seed in self.seeds
        ]

    def _make_reconstruction_jobs(self, study: str, experiment: str) -> list[Job]:
        parameters, study_parameters = self.parameters, self.studies[study]
        tasks = [
            ReconstructionConfig(
                seed=seed,
                encoding=study_parameters.encoding,
                parameters=make_reconstruction_parameters(
                    study_parameters.reconstruction, parameters.max_steps
                ),
                beta_4=parameters.beta_4,
                explained_rows=parameters.explained_rows,
                umap_rows=parameters.umap_rows if seed == self.seeds[0] else 0,
                tags={"study": study},
            )
            for seed in self.seeds
        ]
        return [
            Job(experiment, RECONSTRUCTION, task, self._get_dataset_spec(study, task.seed))
            for task in tasks
        ]

    def _get_dataset_spec(
        self, study: str, seed: int, bias: float = paper_values.BIAS
    ) -> DatasetSpec:
        held_out_row_count = self.parameters.probe_rows + self.parameters.test_rows
        dataset_spec = DatasetSpec(self.studies[study], seed, bias, held_out_row_count)
        return self._dataset_specs.setdefault((study, seed, bias), dataset_spec)
