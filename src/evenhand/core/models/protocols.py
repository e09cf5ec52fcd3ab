"""What evaluation requires of a model, whether it is one of our networks or a user's estimator."""

from typing import NamedTuple, Protocol

import numpy as np


class Predictions(NamedTuple):
    """One entry per row. A user's estimator may decide by something other than its logits.

    `decisions` are int8: 1 if favourable and 0 if not, or the class index, and -1 if the model
    gives no decision. For regression they are floats in the label's unit, and NaN if missing.
    """

    decisions: np.ndarray
    logits: np.ndarray  # (rows, *Task.output_shape)


class ScoreModel[Rows](Protocol):
    """A fitted binary classifier of a table of type `Rows`."""

    def predict_logits(self, rows: Rows, /) -> np.ndarray:
        """Return the (rows,) log-odds of the favourable outcome."""
        ...

    def predict(self, rows: Rows, /) -> Predictions:
        """Return the decisions together with the logits."""
        ...
