import os
import signal
from pathlib import Path

from kedro.io import AbstractDataset


def evaluate_weights(rows, weights, provenance):
    metrics = {"rows": rows, "weights": weights, "provenance": provenance}
    return metrics, {f"seed-{rows['seed']}.txt": weights["id"], "last.txt": weights["id"]}


class DirectoryDataset(AbstractDataset):
    def __init__(self, filepath):
        self.directory = Path(filepath)

    def save(self, data):
        self.directory.mkdir()
        for name, text in data.items():
            (self.directory / name).write_text(text)
            if os.environ.get("TOY_MODE") == "kill":
                os.kill(os.getpid(), signal.SIGKILL)

    def load(self):
        return {path.name: path.read_text() for path in self.directory.iterdir()}

    def _describe(self):
        return {}
