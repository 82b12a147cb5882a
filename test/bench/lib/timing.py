"""Client-to-client timing, with as little Python as possible inside the clock."""

import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import psycopg
from psycopg import pq

Input = TypeVar("Input")
BINARY = 1
statement_numbers = itertools.count()


@dataclass(frozen=True)
class Timing:
    """In milliseconds. With fewer than 100 runs, p99 is close to the slowest."""

    median: float
    p99: float
    runs: int

    @staticmethod
    def of(seconds: Iterable[float]) -> "Timing":
        samples = np.fromiter(seconds, float) * 1000
        return Timing(float(np.median(samples)), float(np.percentile(samples, 99)), len(samples))


def measure(
    call: Callable[[Input], object], inputs: Iterable[Input], seconds: float = 0.5
) -> Timing:
    """Calls once an input, for `seconds` and at least 5 runs. The first sixth only warms up."""
    samples: list[float] = []
    deadline = time.perf_counter() + seconds * 1.2
    for value in inputs:
        start = time.perf_counter()
        call(value)
        end = time.perf_counter()
        samples.append(end - start)
        if end > deadline and len(samples) > 5:
            break
    return Timing.of(samples[len(samples) // 6 :])


def once(call: Callable[[], object]) -> Timing:
    """For work that is long, or that changes what it would time next."""
    return measure(lambda _: call(), [None])


class Statement:
    """A prepared statement with binary parameters and results. Call it with its parameters."""

    def __init__(self, db: psycopg.Connection[Any], query: str) -> None:
        # With statements of its own, psycopg deallocates all after a DROP or a ROLLBACK.
        db.prepare_threshold = None
        self.db = db
        self.name = f"bench_{next(statement_numbers)}".encode()
        self.checked(db.pgconn.prepare(self.name, query.encode()), pq.ExecStatus.COMMAND_OK)

    def __call__(self, *parameters: bytes) -> pq.abc.PGresult:
        formats = [BINARY] * len(parameters)
        result = self.db.pgconn.exec_prepared(self.name, parameters, formats, BINARY)
        return self.checked(result, pq.ExecStatus.TUPLES_OK)

    @staticmethod
    def checked(result: pq.abc.PGresult, usual: pq.ExecStatus) -> pq.abc.PGresult:
        if result.status not in (usual, pq.ExecStatus.COMMAND_OK):
            raise RuntimeError(result.error_message.decode())
        return result


def column(result: pq.abc.PGresult, name: str, dtype: str) -> np.ndarray:
    """A result column of fixed width, such as ">i8" for bigint."""
    index = [result.fname(i) for i in range(result.nfields)].index(name.encode())
    values = (result.get_value(row, index) or b"" for row in range(result.ntuples))
    return np.frombuffer(b"".join(values), dtype)
