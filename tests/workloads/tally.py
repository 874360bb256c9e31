"""A Python workload's own count and clock of the probed calls that it makes."""

import contextlib
import time

import job

_times = {}


@contextlib.contextmanager
def call(function):
    """Counts and times the one call of `function` that its block makes."""
    start = time.monotonic()
    yield
    _times.setdefault(function, []).append(time.monotonic() - start)


def results():
    for function, times in _times.items():
        job.result(function=function, count=len(times), seconds=sum(times))
