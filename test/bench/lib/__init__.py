"""What benchmarks are written with. A scenario is a function in a module test/bench/bench_*.py:

@scenario
def one_probe(bench: Bench) -> None:
    '''The first line is shown by --list.'''
    table = bench.table(Isotropic(bench.rows(gpu=5_000_000, cpu=500_000), 256))
    ours = time_search(bench, table)
    bench.report.compare(table.gallery, ours, time_peers(bench, table), {"NumPy": 6})
"""

from bench.lib.clients import run_clients
from bench.lib.galleries import (
    DlibLike,
    FaceLike,
    Gallery,
    Hashes,
    Isotropic,
    Mbf,
    Mfn,
    NearDuplicates,
    RealMbf,
)
from bench.lib.peers import time_fast_scan, time_peers, time_pgvector
from bench.lib.searches import check_answers, time_batch, time_search, topk_query
from bench.lib.session import Bench, scenario
from bench.lib.tables import Table
from bench.lib.timing import Statement, Timing, measure, once

__all__ = [
    "Bench",
    "DlibLike",
    "FaceLike",
    "Gallery",
    "Hashes",
    "Isotropic",
    "Mbf",
    "Mfn",
    "NearDuplicates",
    "RealMbf",
    "Statement",
    "Table",
    "Timing",
    "check_answers",
    "measure",
    "once",
    "run_clients",
    "scenario",
    "time_batch",
    "time_fast_scan",
    "time_peers",
    "time_pgvector",
    "time_search",
    "topk_query",
]
