"""What a search costs beyond the warm figure, and against the release before."""

import functools
import itertools

from harness.binary import array_value

from bench.bench_search import main_table
from bench.lib import Bench, Statement, Timing, once, scenario, time_search, topk_query
from bench.lib.lines import Call, by_turns
from bench.lib.release import beside_1_0

FIRST_SEARCHES = 100
# What counts as no change.
NOISE = 1.05


@scenario
def new_connection(bench: Bench) -> None:
    """The first searches of a backend, which has yet to touch the table's shared buffers."""
    table = main_table(bench)
    warm = time_search(bench, table)
    with bench.cluster.connect() as db:
        search = Statement(db, topk_query(table))
        probes = table.parameters(table.probes(FIRST_SEARCHES))
        seconds = [once(functools.partial(search, probe)).median / 1000 for probe in probes]
    figure = f"{table.gallery}, a connection's first {FIRST_SEARCHES} searches"
    bench.report.slowdown(figure, Timing.of(seconds), "an old connection", warm, None)


@scenario
def release_1_0(bench: Bench) -> None:
    """One probe, a large k and a batch, by turns with release 1.0."""
    table = main_table(bench)
    time_search(bench, table)
    probes = table.parameters(table.probes(1000))
    batch = f"SELECT * FROM face_topk_batch('{table.name}', $1::facevec[], 10)"
    batches = [table.binary(table.probes(1024)) for _ in range(4)]
    with beside_1_0(bench, table) as (old, _):
        for k in 10, 10_000:
            calls = [Statement(each.db, topk_query(table, k)) for each in (bench, old)]
            ours, theirs = by_turns(calls, probes, seconds=2)
            bench.report.slowdown(f"{table.gallery}, k = {k:,}", ours, "release 1.0", theirs, NOISE)

        def batch_search(each: Bench) -> Call:
            search = Statement(each.db, batch)
            element_type = each.value("SELECT 'facevec'::regtype::oid")
            arrays = itertools.cycle([array_value(element_type, values) for values in batches])
            return lambda _: search(next(arrays))

        ours, theirs = by_turns([batch_search(bench), batch_search(old)], [b""], seconds=3)
        bench.report.slowdown(f"{table.gallery}, 1,024 probes", ours, "release 1.0", theirs, NOISE)
        old.assert_path()
