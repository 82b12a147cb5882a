"""The processes of one throwaway server."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.cluster import Cluster


def status(pid: int) -> dict[str, str]:
    """The lines of /proc/PID/status; none if the process is gone."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return {}


def kilobytes(pid: int, line: str) -> int:
    return int(status(pid)[line].split()[0])


def service_pid(cluster: Cluster, name: str) -> int | None:
    """A service is a grandchild of the postmaster."""
    postmaster = (cluster.data / "postmaster.pid").read_text().split()[0]
    for folder in Path("/proc").glob("[0-9]*"):
        process = status(int(folder.name))
        alive = process.get("Name") == name and not process["State"].startswith("Z")
        if alive and status(int(process["PPid"])).get("PPid") == postmaster:
            return int(folder.name)
    return None


def engine_pid(cluster: Cluster) -> int | None:
    return service_pid(cluster, "facevec-engine")


def writable_memory(pid: int) -> Iterator[bytes]:
    """Only root may read it."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and end - start < 1 << 30 and "nvidia" not in line:
                with contextlib.suppress(OSError):
                    yield os.pread(memory.fileno(), end - start, start)


def wait_until(condition: Callable[[], object], seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.01)
