"""One connection that searches, writes, vacuums and alters at random."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import psycopg
from harness.binary import facevecs
from psycopg import errors, pq

OPERATORS = {"cosine": "<=>", "l2": "<->", "ip": "<#>"}
TEXT, BINARY = 0, 1
HANG_SECONDS = 120


@dataclass(frozen=True)
class Shape:
    name: str
    rows: int
    dims: int
    indexed: bool
    percent: int  # of the operations; the sequential scan beside each search bounds the sizes


TABLES = [
    Shape("plain", 400, 12, False, 49),
    Shape("indexed", 400, 33, True, 49),
    Shape("large", 8000, 96, False, 1),
    Shape("large_indexed", 8000, 64, True, 1),
]
TABLES_BY_SHARE = [table for table in TABLES for _ in range(table.percent)]


def create_tables(db: psycopg.Connection[Any]) -> None:
    for table in TABLES:
        db.execute(
            f"""
            CREATE TABLE {table.name}
                   (id int PRIMARY KEY, visits int, embedding facevec({table.dims}));
            INSERT INTO {table.name}
            SELECT id, 0, array_agg(random() - 0.5)
              FROM generate_series(1, {table.rows}) id, generate_series(1, {table.dims}) GROUP BY id
            """
        )
        if table.indexed:
            db.execute(f"CREATE INDEX ON {table.name} USING facevec (embedding)")
            plan = db.execute(
                f"EXPLAIN {comparison(table, 'index', 'l2', 10)}".replace(
                    "$1", f"'{[1] * table.dims}'"
                )
            ).fetchall()
            assert str(plan).count("Face Scan") == str(plan).count("Seq Scan") == 1, plan


@functools.cache
def comparison(table: Shape, form: str, metric: str, k: int) -> str:
    """Gives facevec's rows and a sequential scan's in one statement, so under one snapshot."""
    distance = f"embedding {OPERATORS[metric]} $1::facevec"
    where = "WHERE visits = 0" if form == "filtered" else ""
    searches = {
        "filtered": f"face_topk('{table.name}', $1::facevec, {k}, '{metric}',"
        """ filter => '{"visits": 0}')""",
        "one": f"face_topk('{table.name}', $1::facevec, {k}, '{metric}')",
        "batch": f"face_topk_batch('{table.name}', array_fill($1::facevec, '{{9}}'), {k},"
        f" '{metric}') WHERE probe = 9",
        "index": f"(SELECT id, {distance} distance FROM {table.name} ORDER BY 2 LIMIT {k}) found",
    }
    return f"""
        SELECT ARRAY(SELECT (id::int, distance) FROM {searches[form]}),
               ARRAY(SELECT (id, distance)
                       FROM (SELECT id, {distance} distance FROM {table.name} {where} OFFSET 0) scan
                      ORDER BY distance, id LIMIT {k})
    """


class Client:
    def __init__(self, dsn: str, seed: int) -> None:
        self.dsn = dsn
        self.random = np.random.default_rng(seed)
        self.tally: Counter[str] = Counter()
        self.connect()

    def connect(self) -> None:
        options = f"-c synchronous_commit={self.pick('on', 'off')}"
        self.db = psycopg.connect(
            self.dsn, autocommit=True, application_name="stress", options=options
        )
        self.prepared: dict[str, bytes] = {}

    def pick(self, *choices: Any) -> Any:
        return choices[int(self.random.random() * len(choices))]

    def run(self, query: str, *parameters: bytes) -> pq.abc.PGresult:
        """The first parameter is a vector, and any other is text."""
        if not parameters:
            return self.checked(self.db.pgconn.exec_(query.encode()))
        if query not in self.prepared:
            name = f"s{self.random.integers(1 << 62)}".encode()
            self.checked(self.db.pgconn.prepare(name, query.encode()))
            self.prepared[query] = name
        formats = [BINARY, TEXT][: len(parameters)]
        return self.checked(
            self.db.pgconn.exec_prepared(self.prepared[query], parameters, formats, BINARY)
        )

    @staticmethod
    def checked(result: pq.abc.PGresult) -> pq.abc.PGresult:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result)
        return result

    def vector(self, table: Shape) -> bytes:
        return facevecs(self.random.random((1, table.dims)) - 0.5).tobytes()

    def search(self, table: Shape) -> None:
        form = self.pick("one", "one", "filtered", "batch", "index" if table.indexed else "one")
        query = comparison(table, form, self.pick(*OPERATORS), self.pick(1, 10, 10, 50))
        result = self.run(query, self.vector(table))
        assert result.get_value(0, 0) == result.get_value(0, 1), f"wrong answer: {query}"
        self.tally["searches"] += 1

    def write(self, table: Shape) -> None:
        upsert = f"""INSERT INTO {table.name} (embedding, id, visits) VALUES ($1, $2, 0)
                     ON CONFLICT (id) DO UPDATE SET embedding = excluded.embedding"""
        visit = f"UPDATE {table.name} SET visits = 1 - visits WHERE embedding <> $1 AND id = $2"
        delete = f"DELETE FROM {table.name} WHERE embedding <> $1 AND id = $2"
        row = b"%d" % self.random.integers(table.rows)
        self.run(self.pick(upsert, upsert, upsert, visit, delete), self.vector(table), row)
        self.tally["writes"] += 1

    def transaction(self, table: Shape) -> None:
        """Searches under an aging snapshot, or of the transaction's own writes."""
        isolation = self.pick("REPEATABLE READ", "READ COMMITTED")
        self.run(f"BEGIN ISOLATION LEVEL {isolation}")
        for step in range(6):
            if step == 2 and isolation == "READ COMMITTED":
                self.write(table)
            self.search(table)
        self.run(self.pick("COMMIT", "ROLLBACK"))

    def vacuum(self, table: Shape) -> None:
        self.run(f"VACUUM (SKIP_LOCKED) {table.name}")
        self.tally["vacuums"] += 1

    def alter(self, table: Shape) -> None:
        rewrite = f"ALTER TABLE {table.name} ALTER embedding TYPE facevec({table.dims}) USING "
        self.run(
            self.pick(
                f"{rewrite} embedding * -1",
                f"BEGIN; {rewrite} embedding * 2; ROLLBACK",
                f"ALTER TABLE {table.name} SET (fillfactor = {self.pick(70, 100)})",
                f"ALTER TABLE {table.name} ALTER visits SET DEFAULT {self.pick(0, 1)}",
                f"VACUUM FULL {table.name}",
                f"REINDEX TABLE {table.name}",
            )
        )
        self.tally["alters"] += 1

    def step(self, reads: bool = True, writes: bool = True) -> None:
        """Raises an error on a wrong answer, a hang, or a failure that no fault explains."""
        table = self.pick(*TABLES_BY_SHARE)
        chance = self.random.uniform(0 if writes else 0.13, 1 if reads else 0.13)
        actions = {0.0005: self.alter, 0.003: self.vacuum, 0.03: self.transaction, 0.13: self.write}
        if not reads:
            actions[0.03] = self.write
        try:
            next((action for upto, action in actions.items() if chance < upto), self.search)(table)
        except psycopg.Error as error:
            self.recover(error)

    def recover(self, error: psycopg.Error) -> None:
        message = str(error)
        if self.db.pgconn.status == pq.ConnStatus.BAD or "administrator command" in message:
            self.tally["terminated"] += 1
            self.db.close()
            self.connect()
            return
        if "user request" in message:
            self.tally["cancelled"] += 1
        elif "conflict with recovery" in message:
            self.tally["recovery conflicts"] += 1
        elif isinstance(error, errors.DeadlockDetected):
            self.tally["deadlocks"] += 1
        elif isinstance(error, errors.SystemError | errors.OutOfMemory) and "engine" in message:
            self.tally["refused"] += 1  # a forced device raises an error rather than fall back
        else:
            raise AssertionError(f"unexpected error: {message}")
        if self.db.pgconn.transaction_status != pq.TransactionStatus.IDLE:
            try:
                self.run("ROLLBACK")
            except psycopg.Error as another:
                self.recover(another)
