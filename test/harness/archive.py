"""A primary that archives its WAL in small segments, and a standby that has only the archive."""

import contextlib
from collections.abc import Iterator
from typing import Any

from harness.cluster import Cluster


@contextlib.contextmanager
def archiving_primary(settings: dict[str, Any]) -> Iterator[Cluster]:
    primary = Cluster(settings)
    archive = primary.folder / "archive"
    archive.mkdir()
    archive.chmod(0o777)
    primary.run("pg_resetwal", "--wal-segsize=1", primary.data)
    store = f"cp %p {archive}/next && mv {archive}/next {archive}/%f"
    primary.configure({"archive_mode": "on", "archive_command": store, "min_wal_size": "2MB"})
    with primary:
        yield primary


def archive_standby(primary: Cluster, settings: dict[str, Any]) -> Cluster:
    restoring = {
        "restore_command": f"cp {primary.folder}/archive/%f %p 2> /dev/null",
        "wal_retrieve_retry_interval": "20ms",
        "archive_mode": "off",
    }
    standby = Cluster(settings | restoring, primary)
    (standby.data / "postgresql.auto.conf").write_text("")  # it names the primary
    return standby
