"""Kedro's project settings."""

from evenhand.datasets.catalog import ZeroCopyCatalog
from evenhand.hooks.configuration import EvenhandConfigLoader, EvenhandContext
from evenhand.hooks.memory import MemoryHooks
from evenhand.hooks.progress import ProgressHooks
from evenhand.hooks.run import LineageHooks
from evenhand.hooks.session import EvenhandSession

HOOKS = (LineageHooks(), MemoryHooks(), ProgressHooks())
SESSION_CLASS = EvenhandSession
CONTEXT_CLASS = EvenhandContext
CONFIG_LOADER_CLASS = EvenhandConfigLoader
DATA_CATALOG_CLASS = ZeroCopyCatalog

# kedro-viz's hooks write one statistics file for all studies, in the working directory.
DISABLE_HOOKS_FOR_PLUGINS = ("kedro-telemetry", "kedro-viz")
