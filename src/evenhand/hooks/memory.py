"""Return unused memory to the operating system between nodes."""

import gc
from typing import Any

from kedro.framework.hooks import hook_impl

from evenhand.core.utils.garbage_collection import release_unused_memory

# The datasets that grow with the table, and are the first such input of their nodes.
LARGE_DATASETS = ("table", "cohort", "train_rows")
MIN_COLLECTED_ROWS = 100_000


class MemoryHooks:
    @hook_impl
    def before_dataset_loaded(self, dataset_name: str) -> None:
        if dataset_name in LARGE_DATASETS:
            release_unused_memory()

    @hook_impl
    def after_node_run(self, inputs: dict[str, Any]) -> None:
        """Free the reference cycles that hold a node's rows. A command rarely collects garbage."""
        if any(len(inputs.get(name, ())) >= MIN_COLLECTED_ROWS for name in LARGE_DATASETS):
            gc.collect(1)
