"""Release 1.0 as a peer, on a server of its own beside this build's."""

import contextlib
from collections.abc import Iterator

from harness.releases import has_history, installed_1_0

from bench.lib.galleries import NoData
from bench.lib.session import Bench, bench_cluster
from bench.lib.tables import Table, heap_bytes


@contextlib.contextmanager
def beside_1_0(bench: Bench, table: Table) -> Iterator[tuple[Bench, Table]]:
    """With a copy of the table. It has loaded its programs before their files are put away."""
    if not has_history():
        raise NoData("release 1.0 is built from git history, and there is none")
    for other in [other for other in bench.tables.values() if other is not table]:
        bench.drop(other)
    cluster = bench_cluster(
        bench.cluster.folder.parent,
        bench.device,
        shared_preload_libraries="facevec",
        shared_buffers=f"{max(heap_bytes(table.gallery) * 3 // 2 >> 20, 128)}MB",
    )
    with contextlib.ExitStack() as stack:
        with installed_1_0(with_cuda=bench.on_gpu):
            old = Bench(stack.enter_context(cluster), bench.device, bench.scale, bench.report)
            stack.enter_context(old.db)
            copy = type(table)(cluster, table.name, table.gallery, old.arrays)
            old.map_buffers(copy)
            old.db.execute("SELECT facevec_prewarm(%s::regclass)", [copy.name])
        yield old, copy
