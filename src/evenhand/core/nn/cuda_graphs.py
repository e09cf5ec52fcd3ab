"""Training steps as CUDA graphs.

A step is hundreds of tiny kernels, each of which takes longer to launch than to run. CUDA captures
them once, and later steps replay the whole graph.
"""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock

import torch
from torch import Tensor

# The current learning rate as a fraction of the initial one. A graph must read it from a tensor.
LearningRateFactor = float | Tensor
# Takes the learning rate factor, the batch's row indices and any boolean flags.
TrainingStep = Callable[..., None]

# Libraries initialise lazily in the first steps, and a graph must not capture that.
WARM_UP_STEP_COUNT = 2
# PyTorch captures one graph at a time in a process.
_CAPTURE_LOCK = Lock()


def capture_cuda_graph(
    step: TrainingStep, device: str | torch.device, generator: torch.Generator | None = None
) -> TrainingStep:
    """Return `step` on the CPU; on CUDA, a function that replays one graph per set of flags.

    A replay skips the Python code of `step`, which must therefore update its state in place and
    draw random numbers only from `generator`.
    """
    return _GraphedStep(step, generator) if torch.device(device).type == "cuda" else step


@dataclass
class _CapturedGraph:
    """A graph and its static input tensors."""

    learning_rate_factor: Tensor
    row_indices: Tensor
    graph: torch.cuda.CUDAGraph
    call_count: int = 0


class _GraphedStep:
    def __init__(self, step: TrainingStep, generator: torch.Generator | None) -> None:
        self.step, self.generator = step, generator
        self.stream = torch.cuda.Stream()
        self.graphs: dict[tuple[bool, ...], _CapturedGraph] = {}

    def __call__(self, learning_rate_factor: float, row_indices: Tensor, *flags: bool) -> None:
        if flags not in self.graphs:
            self.graphs[flags] = _CapturedGraph(
                row_indices.new_zeros((), dtype=torch.float32),
                torch.empty_like(row_indices),
                torch.cuda.CUDAGraph(),
            )
        captured = self.graphs[flags]
        captured.learning_rate_factor.fill_(learning_rate_factor)
        captured.row_indices.copy_(row_indices)
        with _CAPTURE_LOCK:
            if captured.call_count <= WARM_UP_STEP_COUNT:
                self._warm_up_or_capture(captured, flags)
            if captured.call_count >= WARM_UP_STEP_COUNT:
                captured.graph.replay()
        captured.call_count += 1

    def _warm_up_or_capture(self, captured: _CapturedGraph, flags: tuple[bool, ...]) -> None:
        """Run or capture the step on a side stream, since the default stream cannot capture."""
        arguments = (captured.learning_rate_factor, captured.row_indices, *flags)
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            if captured.call_count < WARM_UP_STEP_COUNT:
                self.step(*arguments)
            else:
                # From 2.16, PyTorch registers the generator itself and deprecates this call.
                if self.generator is not None and torch.__version__ < "2.16":
                    captured.graph.register_generator_state(self.generator)
                # `torch.cuda.graph` would fail whenever another job's thread uses the device.
                captured.graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self.step(*arguments)
                finally:
                    captured.graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
