"""Load the parameters from conf/, and validate all of them before any node runs."""

import glob
import re
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml
from kedro.config import OmegaConfigLoader
from kedro.framework.context import KedroContext
from omegaconf import OmegaConf
from omegaconf.errors import InterpolationResolutionError

from evenhand.core.exceptions import InputError
from evenhand.core.parameters.disentanglement import drop_default_values
from evenhand.core.parameters.run import RunParameters
from evenhand.core.utils.paths import expand_local_path
from evenhand.core.utils.resources import PACKAGED_CONF

DEFAULT_STUDY = "adult"
SOURCE_DATASET_TYPE = "evenhand.datasets.source.SourceDataset"

_CONFIG_SUFFIXES = (".yml", ".yaml", ".json")
_RUNTIME_REFERENCE = re.compile(r"\$\{runtime_params:\s*([\w.-]+)")


def load_parameters(env: str, overrides: Mapping[str, Any] | None = None) -> RunParameters:
    """Return the parameters that `kedro run --env <env>` would use, without a session."""
    return EvenhandConfigLoader(
        PACKAGED_CONF, env, dict(overrides or {}), base_env="base"
    ).parameters


def merge_mappings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `layers` recursively; later ones override. Unlike OmegaConf, never interpolate."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            are_mappings = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge_mappings(merged[key], value) if are_mappings else value
    return merged


class EvenhandConfigLoader(OmegaConfigLoader):
    """A loader that merges the base, the environment and the runtime parameters, and validates.

    The base names no table. Adult's parameters are added only if neither the parameters nor the
    catalog name a source, so they never apply to another study or to a user's table. The catalog
    reads the validated values through `${parameter:name}`.
    """

    def __init__(
        self,
        conf_source: str | Path,
        env: str | None = None,
        runtime_params: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        # The runtime parameters are not passed on, because OmegaConf would interpolate them.
        super().__init__(conf_source, env, **options)
        self._runtime_values = runtime_params or {}
        self._register_runtime_params_resolver()
        run_env = env or self.default_run_env
        base = self._read_parameters(self.base_env)
        if isinstance(block := base.get("disentanglement"), Mapping):
            # The base file lists the default recipe's values, which must not override the paper's.
            base["disentanglement"] = drop_default_values(block)
        layers = [
            base if run_env == self.base_env else self._read_parameters(run_env),
            self._select_overrides(self.base_env, run_env),
        ]
        source = merge_mappings(*layers).get("source")
        if not isinstance(source, Mapping) or not (source.get("study") or source.get("table")):
            if self._has_custom_table(run_env, self.base_env):
                layers.insert(0, {"output": f"data/results/{run_env}"})
            else:
                layers.insert(0, self._read_parameters(DEFAULT_STUDY))
        self.parameters = RunParameters.from_mapping(merge_mappings(base, *layers))
        self["parameters"] = dict(self.parameters)
        self.runtime_params = runtime_params or {}

    def __getitem__(self, key: str) -> dict[str, Any]:
        # Resolvers are global, so each loader registers its own before it reads.
        OmegaConf.register_resolver(
            "parameter", lambda name: attrgetter(name)(self.parameters), replace=True
        )
        config = super().__getitem__(key)
        if key == "catalog":
            # Kedro would resolve `~` as a directory inside the project.
            for entry in config.values():
                is_evenhand_type = isinstance(entry, dict) and str(entry.get("type")).startswith(
                    "evenhand."
                )
                if is_evenhand_type and entry.get("filepath"):
                    entry["filepath"] = expand_local_path(entry["filepath"])
        return config

    def _read_parameters(self, env: str) -> dict[str, Any]:
        directory = self._get_conf_env_path(env)
        if not self._fs.isdir(directory):
            raise InputError(f"There is no environment {env!r}: {directory} is not a directory.")
        patterns = self.config_patterns["parameters"]
        try:
            return self.load_and_merge_dir_config(directory, patterns, "parameters", set())
        except InterpolationResolutionError as error:
            raise InputError(f"Cannot resolve the parameters in {directory}: {error}") from None

    def _has_custom_table(self, *envs: str) -> bool:
        """Return whether the first of `envs` that defines `table` gives it another type.

        The files are parsed without interpolation, which would need the parameters.
        """
        for env in envs:
            for pattern in self.config_patterns["catalog"]:
                for path in self._fs.glob(f"{glob.escape(self._get_conf_env_path(env))}/{pattern}"):
                    if not path.endswith(_CONFIG_SUFFIXES):
                        continue
                    entries = yaml.safe_load(self._fs.read_text(path, encoding="utf-8"))
                    if isinstance(entries, dict) and isinstance(entries.get("table"), dict):
                        return bool(entries["table"].get("type") != SOURCE_DATASET_TYPE)
        return False

    def _get_runtime_value(self, variable: str, *default_value: Any) -> Any:
        """Resolve `${runtime_params:variable}`, without interpolating the value itself."""
        value: Any = self._runtime_values
        for key in variable.split("."):
            if not isinstance(value, Mapping) or key not in value:
                return super()._get_runtime_value(variable, *default_value)
            value = value[key]
        return value

    def _select_overrides(self, *envs: str) -> dict[str, Any]:
        """Return the runtime parameters, less those that only feed `${runtime_params:...}`.

        An unknown name that no configuration file references stays, and fails validation.
        """
        overrides = self._runtime_values
        for env in envs:
            for path in self._fs.find(self._get_conf_env_path(env)):
                if path.endswith(_CONFIG_SUFFIXES):
                    text = self._fs.read_text(path, encoding="utf-8")
                    for name in _RUNTIME_REFERENCE.findall(text):
                        if not RunParameters.has_parameter(name):
                            overrides = _remove_key(overrides, name)
        return overrides


def _remove_key(values: Mapping[str, Any], dotted_key: str) -> dict[str, Any]:
    """Return `values` without `dotted_key` and the mappings that this leaves empty."""
    key, _, child_key = dotted_key.partition(".")
    remaining = {name: value for name, value in values.items() if name != key}
    if child_key and key in values:
        child = values[key]
        if not isinstance(child, Mapping) or (child := _remove_key(child, child_key)):
            remaining[key] = child
    return remaining


class EvenhandContext(KedroContext):
    """A context that passes the validated parameter blocks to the nodes.

    Kedro's own validation evaluates the nodes' type hints, which would import all of `core`.
    """

    @property
    def params(self) -> dict[str, Any]:
        return self.config_loader["parameters"]
