"""The rule that turns a model's score into a decision."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from evenhand.core.tasks import BinaryTask, Task, parse_task
from evenhand.core.utils.bundle import Bundle


@dataclass(frozen=True)
class DecisionRule:
    """The predictions of `task`. A binary one is favourable above `logit_threshold`."""

    logit_threshold: float = 0.0
    task: Task = field(default_factory=BinaryTask)

    def decide(self, logits: np.ndarray) -> np.ndarray:
        """Return `Task.decide`. For the binary task a NaN logit gives False."""
        return self.task.decide(logits, self.logit_threshold)

    def to_bundle(self) -> Bundle:
        return Bundle({"logit_threshold": self.logit_threshold, "task": self.task.to_json()})

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        task = parse_task(bundle.meta.get("task", {"name": "binary"}))  # Format 3 has none.
        return cls(bundle.meta["logit_threshold"], task)
