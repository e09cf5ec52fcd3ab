"""Resolve the version of each artifact that a run reads, and detect stale artifacts.

Kedro loads the newest version of each dataset independently, which after a crash pairs one run's
encoder with another run's model. Here every artifact stores the `NodeFingerprint` of its node,
and is read only if the current run computes the same fingerprint.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline
from pydantic_core import to_jsonable_python

from evenhand.core.exceptions import InputError
from evenhand.core.utils.digests import hash_lines, hash_source
from evenhand.datasets.artifact import ArtifactDataset, NodeFingerprint
from evenhand.datasets.source import SourceDataset
from evenhand.hooks.sources import SOURCE_NAMES, snapshot_source


def find_artifacts(catalog: DataCatalog) -> dict[str, ArtifactDataset]:
    """Return the `ArtifactDataset` entries of `catalog`, by name."""
    return {name: entry for name, entry in catalog.items() if isinstance(entry, ArtifactDataset)}


def select_upstream_nodes(project: Pipeline, requested: Pipeline) -> Pipeline:
    """Return the nodes of `requested` and all their ancestors in `project`."""
    return (project + requested).to_nodes(*(node.name for node in requested.nodes))


@dataclass
class LineagePlan:
    """The versions that a run loads and saves, and the results of its staleness check."""

    versions: dict[str, str]
    fingerprints: dict[str, NodeFingerprint] = field(default_factory=dict)  # of the run's outputs
    data_digests: dict[str, str] = field(default_factory=dict)
    # The upstream nodes that must run again. The reason is None if only an ancestor is stale.
    stale_reasons: dict[Node, str | None] = field(default_factory=dict)
    # Why versions that --load-versions selected would otherwise be stale.
    waived_reasons: list[str] = field(default_factory=list)


class LineagePlanner:
    """Assigns a version to each artifact of the `requested` nodes and their ancestors."""

    def __init__(self, catalog: DataCatalog, project: Pipeline, requested: Pipeline) -> None:
        self.catalog = catalog
        self.artifacts = find_artifacts(catalog)
        self.requested = requested
        self.graph = select_upstream_nodes(project, requested)
        self._producers = {name: node for node in self.graph.nodes for name in node.outputs}
        source_names = [name for name in SOURCE_NAMES if name in self.graph.inputs()]
        self.file_sources = {
            name: source
            for name in source_names
            if isinstance(source := catalog[name], SourceDataset)
        }
        self._source_digests = {name: snapshot_source(catalog, name) for name in source_names}

    def create_plan(
        self,
        run_id: str,
        manifest: Mapping[str, str],
        load_versions: Mapping[str, str],
        only_missing_outputs: bool,
    ) -> LineagePlan:
        """Return the plan. The last two parameters are the `kedro run` options of those names."""
        # Kedro itself applies the version of a versioned input table.
        load_versions = {n: v for n, v in load_versions.items() if n not in self._source_digests}
        plan = LineagePlan({**manifest, **self._expand_load_versions(load_versions)})
        for node in self.graph.nodes:
            output_names = [name for name in node.outputs if name in self.artifacts]
            if node in self.requested.nodes:
                if output_names:
                    self._plan_outputs(node, output_names, plan, run_id, only_missing_outputs)
            elif self.graph.node_dependencies[node] & plan.stale_reasons.keys():
                plan.stale_reasons[node] = None
            else:
                for name in output_names:
                    self._check_artifact(node, name, plan, allow_outdated=bool(load_versions))
        return plan

    def _expand_load_versions(self, load_versions: Mapping[str, str]) -> dict[str, str]:
        """Add to `load_versions` the versions of the other artifacts of the runs that it names."""
        loadable_names = self.artifacts.keys() & self.graph.all_inputs()
        versions: dict[str, str] = {}
        for name, version in sorted(load_versions.items(), key=lambda item: item[1]):
            if name not in loadable_names or name in self.requested.all_outputs():
                raise InputError(
                    f"--load-versions names {name}, which this run does not load from an earlier "
                    "one. Use --pipelines or --from-inputs to start after the node that saves it."
                )
            record = self.artifacts[name].read_record(version)
            if record is None:
                newest = ", ".join(self.artifacts[name].list_complete_versions()[:5]) or "none"
                raise InputError(f"{name} has no complete version {version}. The newest: {newest}.")
            versions |= record.versions
        return versions | dict(load_versions)

    def _list_unstored_ancestors(self, node: Node) -> list[Node]:
        """Return the ancestors that reach `node` only through datasets that are not artifacts."""
        names = [n for n in node.inputs if n in self._producers and n not in self.artifacts]
        parents = {self._producers[name] for name in names}
        return [*parents, *(n for parent in parents for n in self._list_unstored_ancestors(parent))]

    def _compute_fingerprint(self, node: Node, versions: Mapping[str, str]) -> NodeFingerprint:
        """Return the fingerprint of `node`. It covers the nodes that compute its memory inputs."""
        nodes = {node, *self._list_unstored_ancestors(node)}
        input_names = sorted({name for each_node in nodes for name in each_node.inputs})
        module_names = {each_node.func.__module__ for each_node in nodes}
        if self.file_sources.keys() & input_names:
            module_names.add(SourceDataset.__module__)
        return NodeFingerprint(
            code=hash_lines(sorted(map(hash_source, module_names))),
            parameters={
                name.removeprefix("params:"): to_jsonable_python(self.catalog.load(name))
                for name in input_names
                if name.startswith("params:")
                and name != "params:scheduler"  # It changes no result.
            },
            files={
                key: digest
                for name in input_names
                for key, digest in self._source_digests.get(name, {}).items()
            },
            inputs={name: versions.get(name) for name in input_names if name in self.artifacts},
        )

    def _plan_outputs(
        self, node: Node, names: list[str], plan: LineagePlan, run_id: str, allow_reuse: bool
    ) -> None:
        """Assign `run_id` to the outputs `names` of `node`, unless a version can be reused."""
        fingerprint = self._compute_fingerprint(node, plan.versions)
        version = self._find_reusable_version(names, fingerprint, plan) if allow_reuse else None
        plan.versions |= dict.fromkeys(names, version or run_id)
        plan.fingerprints |= dict.fromkeys(names, fingerprint)
        plan.data_digests |= fingerprint.files

    def _find_reusable_version(
        self, names: list[str], fingerprint: NodeFingerprint, plan: LineagePlan
    ) -> str | None:
        """Return a version with `fingerprint`: the current one, or one that a killed run saved."""
        saved_versions = self.artifacts[names[0]].list_complete_versions()
        for version in (plan.versions.get(names[0]), *saved_versions):
            records = (self.artifacts[name].read_record(version) for name in names)
            if all(record and record.fingerprint == fingerprint for record in records):
                return version
        return None

    def _check_artifact(
        self, node: Node, name: str, plan: LineagePlan, allow_outdated: bool
    ) -> None:
        """Record in `plan` whether the output `name` of the upstream `node` is stale.

        `allow_outdated` waives changes of parameters, code and data, but never a mix of lineages.
        It leaves an optional artifact without a version if the loaded run has none.
        """
        version = plan.versions.get(name)
        record = self.artifacts[name].read_record(version)
        is_skippable = allow_outdated and self.artifacts[name].is_optional
        if record is None and version is None and is_skippable:
            return
        if record is None:
            reason = "is missing or was altered" if version else "was made by no finished run"
            plan.stale_reasons[node] = f"{name} {reason}"
            return
        stored, current = record.fingerprint, self._compute_fingerprint(node, plan.versions)
        if is_skippable and stored.inputs != current.inputs:
            del plan.versions[name]
            return
        plan.data_digests |= stored.files
        conflicts = [
            f"another version of {key}" for key in _diff_keys(stored.inputs, current.inputs)
        ]
        if len({plan.versions.get(other) for other in node.outputs if other in self.artifacts}) > 1:
            conflicts.append("outputs that now come from different runs")
        changes = [
            f"another value of {k}" for k in _diff_keys(stored.parameters, current.parameters)
        ]
        if stored.code != current.code:
            changes.append("other source code")
        # An artifact that records no data digest depends on the data only through its inputs.
        if stored.files and stored.files != current.files:
            run_reads_source = self.requested.inputs() & self._source_digests.keys()
            reason = f"other data than {', '.join(current.files)}"
            (conflicts if run_reads_source else changes).append(reason)
        if conflicts or changes:
            reason = f"{name} was made with {' and '.join(conflicts + changes)}"
            if allow_outdated and not conflicts:
                plan.waived_reasons.append(reason)
            else:
                plan.stale_reasons[node] = reason


def _diff_keys(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted keys at which the nested mappings `old` and `new` differ."""
    for key in sorted(old.keys() | new.keys()):
        old_value, new_value = old.get(key), new.get(key)
        if isinstance(old_value, Mapping) and isinstance(new_value, Mapping):
            yield from _diff_keys(old_value, new_value, f"{prefix}{key}.")
        elif old_value != new_value:
            yield prefix + key
