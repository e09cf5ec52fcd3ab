"""Progress inside `show_progress`: bars on a terminal, and otherwise a line at intervals."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, Thread
from time import monotonic

from rich.console import Console
from rich.progress import Progress

LINE_INTERVAL_SECONDS = 10.0

_active_progress: ContextVar[Progress | None] = ContextVar("active_progress", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show a bar on standard error for each `track_steps` call in this context."""
    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as progress:
        token, is_finished = _active_progress.set(progress), Event()
        if progress.disable:
            Thread(target=_print_lines, args=(progress, is_finished), daemon=True).start()
        try:
            yield
        finally:
            is_finished.set()
            _active_progress.reset(token)


def _print_lines(progress: Progress, is_finished: Event) -> None:
    """Print the state of every task each `LINE_INTERVAL_SECONDS`, until `is_finished` is set."""
    start_time = monotonic()
    while not is_finished.wait(LINE_INTERVAL_SECONDS):
        states = [
            task.description + (f" {task.completed}/{task.total}" if task.total != 1 else "")
            for task in progress.tasks
        ]
        progress.console.out(f"[{monotonic() - start_time:.0f} s] {', '.join(states)}")


def track_steps(step_count: int, title: str) -> Iterator[int]:
    """Yield `range(step_count)`, advancing a bar named `title` inside `show_progress`."""
    progress = _active_progress.get()
    if progress is None:
        yield from range(step_count)
        return
    task = progress.add_task(title, total=step_count)
    try:
        for step in range(step_count):
            yield step
            progress.advance(task)
    finally:
        progress.remove_task(task)
