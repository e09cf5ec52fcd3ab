"""A second Python process that calls functions for a run. `python -m` starts this module as one.

Unlike a process pool's worker, it neither imports the caller's `__main__` nor outlives a killed
caller: it exits when its standard input, the connection to the caller, is closed.
"""

import gc
import logging
import os
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from logging.handlers import BufferingHandler
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from evenhand.core.utils.garbage_collection import raise_gc_threshold, release_unused_memory
from evenhand.core.utils.mapped_file import MappedFile, find_mapped_file, map_file


class CallSerializer(ForkingPickler):
    """A connection's pickler that sends a view of a `MappedFile` as a path and an offset."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is MappedFile:
            return map_file, (value.filename,)
        if type(value) is np.ndarray and (file := find_mapped_file(value)) is not None:
            offset = value.ctypes.data - file.ctypes.data
            return np.ndarray, (value.shape, value.dtype, file, offset, value.strides)
        return NotImplemented


class Worker:
    """A process that imports `module_names` at once, and then takes one call at a time."""

    def __init__(self, module_names: Sequence[str], thread_count: int = 1) -> None:
        self._is_stopped = False
        self._connection, other_end = Pipe()
        with other_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *module_names],
                stdin=other_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ
                | {
                    "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                    "OMP_NUM_THREADS": str(thread_count),
                },
            )

    def call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Return the result of `function`, and repeat its warnings, log records and exception.

        If the process has died or a value cannot be sent, `function` runs in this process.
        """
        try:
            self._connection.send_bytes(CallSerializer.dumps((function, arguments, options)))
            result, error, caught_warnings, records = self._connection.recv()
        except Exception:  # `function`'s own exception arrives as `error`.
            if self._is_stopped:
                raise
            self._process.kill()
            return function(*arguments, **options)
        for warning in caught_warnings:
            warnings.warn_explicit(*warning)
        for record in records:
            if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
                logger.handle(record)
        if error:
            raise error
        return result

    def stop(self) -> None:
        """Kill the process. A call in progress raises an exception."""
        self._is_stopped = True
        self._process.kill()
        self._process.wait()


@raise_gc_threshold()
def _serve_calls(module_names: Sequence[str]) -> None:
    connection = Connection(sys.stdin.fileno())
    for name in module_names:
        import_module(name)
    gc.freeze()
    handler = BufferingHandler(capacity=sys.maxsize)
    logging.getLogger().addHandler(handler)
    while True:
        function, arguments, options = connection.recv()
        result = error = None
        with warnings.catch_warnings(record=True) as caught:
            try:
                result = function(*arguments, **options)
            except Exception as exception:
                exception.add_note("".join(traceback.format_tb(exception.__traceback__)))
                error = exception
        caught_warnings = [(w.message, w.category, w.filename, w.lineno) for w in caught]
        connection.send((result, error, caught_warnings, handler.buffer))
        handler.flush()
        del arguments, options, result
        gc.collect(1)  # Reference cycles would keep this call's rows during the next.
        release_unused_memory()


if __name__ == "__main__":
    _serve_calls(sys.argv[1:])
