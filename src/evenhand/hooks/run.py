"""The hooks that pin each run's artifact versions, and publish the results of a finished run."""

import platform
import warnings
from importlib.metadata import version
from typing import Any

from kedro.framework.hooks import hook_impl
from kedro.framework.project import pipelines
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline

from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.parameters.run import RunParameters
from evenhand.datasets.artifact import ArtifactDataset, LineageRecord
from evenhand.hooks.lineage import (
    LineagePlan,
    LineagePlanner,
    find_artifacts,
    select_upstream_nodes,
)
from evenhand.hooks.output_directory import OutputDirectory
from evenhand.hooks.rebuild_command import format_rebuild_command

PROVENANCE_PACKAGES = (
    "evenhand", "captum", "kedro", "kedro-datasets", "matplotlib", "numpy", "pandas",
    "scikit-learn", "scipy", "torch", "umap-learn",
)  # fmt: skip


class LineageHooks:
    """Stateless hooks. The plan is stored on the datasets, which ParallelRunner's workers get."""

    @hook_impl
    def after_catalog_created(self, catalog: DataCatalog, load_versions: dict | None) -> None:
        """Pin the last finished run's versions, for loads outside a run, as in a notebook."""
        artifacts = find_artifacts(catalog)
        versions = _get_output_directory(artifacts).read_manifest() | (load_versions or {})
        for name in artifacts.keys() & versions.keys():
            artifacts[name].pin_version(versions[name])

    @hook_impl
    def before_pipeline_run(
        self, run_params: dict[str, Any], pipeline: Pipeline, catalog: DataCatalog
    ) -> None:
        """Raise InputError for stale inputs or conflicting files, or else pin all versions."""
        planner = LineagePlanner(catalog, pipelines["__default__"], pipeline)
        artifacts = planner.artifacts
        if not artifacts.keys() & pipeline.datasets():
            return
        output_directory = _get_output_directory(artifacts)
        output_directory.recover()
        output_directory.check_conflicts(
            [artifact.publish for artifact in artifacts.values() if artifact.publish],
            [path for source in planner.file_sources.values() for path in source.list_files()],
        )
        plan = planner.create_plan(
            run_params["run_id"],
            output_directory.read_manifest(),
            run_params["load_versions"] or {},
            run_params["only_missing_outputs"],
        )
        if plan.stale_reasons:
            reasons = "".join(f"\n  - {reason}" for reason in plan.stale_reasons.values() if reason)
            # A node that saves no artifact may belong to two pipelines, so it selects neither.
            nodes = [
                node
                for node in (*plan.stale_reasons, *pipeline.nodes)
                if artifacts.keys() & node.outputs
            ]
            command = format_rebuild_command(nodes, pipelines, run_params)
            raise InputError(f"Stale inputs:{reasons}\nRebuild them with:\n  {command}")
        for reason in plan.waived_reasons:
            warnings.warn(f"Loading an old version: {reason}.", EvenhandWarning, stacklevel=1)

        provenance = _build_provenance(RunParameters.from_mapping(catalog.load("parameters")), plan)
        catalog.save("provenance", provenance)
        for name in artifacts.keys() & planner.graph.all_outputs():
            artifacts[name].is_skipped = name not in plan.versions
            if name in plan.versions:
                artifacts[name].pin_version(plan.versions[name])
        for name, fingerprint in plan.fingerprints.items():
            artifacts[name].pending_record = LineageRecord(
                fingerprint=fingerprint, versions=plan.versions, provenance=provenance
            )

    @hook_impl
    def after_pipeline_run(
        self, run_params: dict[str, Any], pipeline: Pipeline, catalog: DataCatalog
    ) -> None:
        """Make the run's versions current, and publish the results if the run has all of them."""
        artifacts = find_artifacts(catalog)
        outputs = [artifacts[name] for name in artifacts.keys() & pipeline.all_outputs()]
        if not outputs or (record := outputs[0].pending_record) is None:
            return
        graph = select_upstream_nodes(pipelines["__default__"], pipeline)
        lineage_names = graph.all_outputs() & artifacts.keys() & record.versions.keys()
        public = {
            name: artifact
            for name, artifact in artifacts.items()
            if artifact.publish and (name in lineage_names or not artifact.is_optional)
        }
        is_complete = public.keys() <= lineage_names
        _get_output_directory(artifacts).commit_run(
            run_params["run_id"],
            record.provenance,
            {name: record.versions[name] for name in sorted(lineage_names)},
            {str(entry.publish): entry.get_path() for entry in public.values() if is_complete},
        )


def _get_output_directory(artifacts: dict[str, ArtifactDataset]) -> OutputDirectory:
    return OutputDirectory(next(iter(artifacts.values())).private_directory.parent)


def _build_provenance(parameters: RunParameters, plan: LineagePlan) -> dict[str, Any]:
    """Return the run's inputs. There is no timestamp, so a rerun's metrics.json is identical."""
    package_versions = {name: version(name) for name in PROVENANCE_PACKAGES}
    return {
        "seed": parameters.seed,
        "data": plan.data_digests,
        "parameters": parameters.to_provenance(),
        "versions": {"python": platform.python_version()} | package_versions,
    } | ({"old_versions": plan.waived_reasons} if plan.waived_reasons else {})
