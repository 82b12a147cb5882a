"""Lets one of the tests that run in parallel have the installation and the devices to itself."""

import contextlib
import fcntl
import functools
import os
from collections.abc import Iterator


@functools.cache
def lock(name: str) -> int:
    return os.open(os.path.join(os.environ["FACEVEC_STAGE"], name), os.O_CREAT | os.O_RDWR)


def take(mode: int) -> None:
    fcntl.flock(lock("running"), fcntl.LOCK_UN)
    # Without a queue, one that waits to be alone would be overtaken for ever.
    fcntl.flock(lock("queue"), fcntl.LOCK_EX)
    fcntl.flock(lock("running"), mode)
    fcntl.flock(lock("queue"), fcntl.LOCK_UN)


@contextlib.contextmanager
def turn(alone: bool) -> Iterator[None]:
    """Every test runs in one."""
    take(fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
    try:
        yield
    finally:
        fcntl.flock(lock("running"), fcntl.LOCK_UN)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """For a part of a test's turn."""
    take(fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(lock("running"), fcntl.LOCK_SH)
