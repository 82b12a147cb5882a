"""A seeded random history of one table, during which every search must equal a sequential scan.

    with History(connect, seed, "cpu", index=True) as history:
        history.run(300)

To search on another server pass `connect_reader`, and `catch_up` if it should sometimes be waited
for. A logical subscriber needs `alters=False` and its own `create_table`. After a crash or a
promotion, go on with a new History and `create=False`.
"""

import random
from collections.abc import Callable
from typing import Any

import psycopg
from searching import DISTANCES, METRICS, Connection, last_search, literal, scan_query, use_device

TABLE = "history"
DIMS = 24
WRITERS = 3
READERS = 3
OWNERS = 7


def create_table(db: Connection, index: bool) -> None:
    """Free space lets updates be HOT, and the padding spreads few rows over many pages."""
    db.execute(
        f"CREATE TABLE {TABLE} (id bigint PRIMARY KEY, owner int, e facevec({DIMS}), pad text)"
        " WITH (fillfactor = 70, autovacuum_enabled = off)"
    )
    if index:
        db.execute(f"CREATE INDEX {TABLE}_e ON {TABLE} USING facevec (e)")


def in_transaction(db: Connection) -> bool:
    return db.info.transaction_status != psycopg.pq.TransactionStatus.IDLE


class History:
    """One thread drives all connections, and no step waits for another, so a seed repeats."""

    def __init__(
        self,
        connect: Callable[[], Connection],
        seed: int,
        device: str,
        *,
        index: bool = False,
        connect_reader: Callable[[], Connection] | None = None,
        catch_up: Callable[[], None] | None = None,
        alters: bool = True,
        create: bool = True,
    ) -> None:
        self.random = random.Random(seed)
        self.index = index
        self.catch_up = catch_up
        self.alters = alters
        self.admin = connect()
        self.writers = [connect() for _ in range(WRITERS)]
        self.readers = [(connect_reader or connect)() for _ in range(READERS)]
        self.recent = [self.random_vector()]
        self.searches = 0
        self.log: list[str] = [f"seed {seed}"]
        for db in self.connections():
            self.path = use_device(db, device)
            db.execute("SET client_min_messages = warning")
        for db in self.writers[1:]:
            db.execute("SET synchronous_commit = off")
        if create:
            create_table(self.admin, index)
        self.next_id = self.value(f"SELECT coalesce(max(id), 0) + 1 FROM {TABLE}")
        if catch_up:
            catch_up()

    def __enter__(self) -> "History":
        return self

    def __exit__(self, *_: object) -> None:
        for db in self.connections():
            db.close()

    def connections(self) -> list[Connection]:
        return [self.admin, *self.writers, *self.readers]

    def value(self, query: str) -> Any:
        return self.admin.execute(query).fetchall()[0][0]

    def do(self, db: Connection, statement: str, *values: Any) -> None:
        self.log.append(f"{self.connections().index(db)}: {statement}")
        db.execute(statement, values or None)

    def random_vector(self) -> list[float]:
        return [self.random.gauss(0, 1) for _ in range(DIMS)]

    def new_value(self) -> str | None:
        """Later probes aim at recent values, so a version that the cache missed shows."""
        chance = self.random.random()
        if chance < 0.03:
            return None
        if chance < 0.05:
            return literal([0] * DIMS)
        if chance < 0.15:
            return literal(self.random.choice(self.recent))
        self.recent = [*self.recent[-7:], self.random_vector()]
        return literal(self.recent[-1])

    def insert(self, db: Connection, count: int, options: str = "") -> None:
        self.log.append(f"{self.connections().index(db)}: COPY {count} rows {options}")
        with db.cursor().copy(f"COPY {TABLE} (id, owner, e, pad) FROM STDIN {options}") as copy:
            for number in range(self.next_id, self.next_id + count):
                copy.write_row((number, number % OWNERS, self.new_value(), "x" * 300))
        self.next_id += count

    def search(self, db: Connection) -> None:
        """Both answers come from one statement, and so from one snapshot."""
        metric = self.random.choice(METRICS)
        owner = self.random.choice([None, None, None, self.random.randrange(OWNERS)])
        where = "true" if owner is None else f"owner = {owner}"
        probe = self.random.choice([*self.recent, self.random_vector()])
        arguments = {
            "probe": literal(probe),
            "k": self.random.choice([1, 3, 10, 10, 50, 100_000]),
            "filter": None if owner is None else f'{{"owner": {owner}}}',
        }
        found = f"face_topk('{TABLE}', %(probe)s, %(k)s, '{metric}', filter => %(filter)s)"
        self.compare(db, "(id, distance)::text", found, scan_query(TABLE, metric, where), arguments)

        if self.index and metric != "score":
            distance = DISTANCES[metric].format("e", "%(probe)s::facevec")
            ordered = (
                f"(SELECT {distance} AS distance FROM {TABLE} WHERE {where}"
                " ORDER BY 1 LIMIT %(k)s) s WHERE distance IS NOT NULL"
            )
            db.execute("SET enable_sort = off; SET jit = off")
            plan = db.execute(f"EXPLAIN SELECT * FROM {ordered}", arguments, prepare=False)
            assert "Face Scan" in str(plan.fetchall()), self.log[-40:]
            self.compare(db, "distance", ordered, scan_query(TABLE, metric, where), arguments)
            db.execute("RESET enable_sort")

    def compare(
        self, db: Connection, columns: str, found: str, expected: str, arguments: dict[str, Any]
    ) -> None:
        self.log.append(f"{self.connections().index(db)}: {found} k={arguments['k']}")
        both = db.execute(
            f"SELECT ARRAY(SELECT {columns} FROM {found}),"
            f" ARRAY(SELECT {columns} FROM ({expected}) s)",
            arguments,
            prepare=False,
        ).fetchall()[0]
        story = "\n".join([self.log[0], *self.log[-40:]])
        assert both[0] == both[1], f"{story}\nfound {both[0][:20]}\nexpected {both[1][:20]}"
        assert last_search(db).path == self.path, story
        self.searches += 1

    def write(self) -> None:
        """Each writer changes only its own share of the rows."""
        number = self.random.randrange(WRITERS)
        db = self.writers[number]
        start = self.random.randrange(self.next_id)
        mine = f"mod(id, {WRITERS}) = {number} AND id >= {start}"
        few = f"{mine} AND id < {start + self.random.choice([3, 10, 40])}"
        action = self.random.randrange(8)

        if not in_transaction(db) and self.random.random() < 0.3:
            self.do(db, "BEGIN")
        savepoint = in_transaction(db) and self.random.random() < 0.2
        if savepoint:
            self.do(db, "SAVEPOINT s")
        if action < 3:
            self.insert(db, self.random.choice([1, 1, 5, 120]))
        elif action < 5:
            self.do(db, f"UPDATE {TABLE} SET e = %s WHERE {few}", self.new_value())
        elif action == 5:
            self.do(db, f"UPDATE {TABLE} SET owner = mod(owner + 1, {OWNERS}) WHERE {few}")
        else:
            self.do(db, f"DELETE FROM {TABLE} WHERE {few if action == 6 else mine}")
        if self.random.random() < 0.4:
            self.search(db)
        if savepoint:
            self.do(db, "ROLLBACK TO s")
        if in_transaction(db) and self.random.random() < 0.4:
            self.do(db, self.random.choice(["COMMIT", "COMMIT", "ROLLBACK"]))

    def read(self) -> None:
        db = self.random.choice(self.readers)
        if self.catch_up and self.random.random() < 0.5:
            self.catch_up()
        if not in_transaction(db) and self.random.random() < 0.15:
            self.do(db, "BEGIN ISOLATION LEVEL REPEATABLE READ")
        try:
            self.search(db)
        except psycopg.errors.SerializationFailure:
            self.do(db, "ROLLBACK")
            if not self.on_standby(db):  # where replay may cancel an old snapshot
                raise
        if in_transaction(db) and self.random.random() < 0.15:
            self.do(db, "COMMIT")

    @staticmethod
    def on_standby(db: Connection) -> bool:
        return bool(db.execute("SELECT pg_is_in_recovery()").fetchall()[0][0])

    def end_transactions(self) -> None:
        for db in filter(in_transaction, self.connections()):
            self.do(db, "COMMIT")

    def vacuum(self) -> None:
        """Cutting the table short waits for every lock, so it is done only when none is held."""
        if self.random.random() < 0.3:
            self.end_transactions()
        quiet = not any(map(in_transaction, self.connections()))
        self.do(self.admin, f"VACUUM (TRUNCATE {quiet}) {TABLE}")

    def truncate(self) -> None:
        for _ in range(self.random.choice([1, 2])):
            self.do(self.admin, f"TRUNCATE {TABLE}")
            for _ in range(self.random.choice([1, 2])):
                self.insert(self.admin, 60, self.random.choice(["", "(FREEZE)"]))
                self.search(self.admin)

    def alter(self) -> None:
        change = self.random.randrange(4)
        if change == 0:
            self.do(self.admin, f"ALTER TABLE {TABLE} ALTER e TYPE facevec({DIMS}) USING e * -1")
        elif change == 1:
            self.do(self.admin, f"CLUSTER {TABLE} USING {TABLE}_pkey")
        elif change == 2:
            self.do(self.admin, f"REINDEX TABLE {TABLE}")
        else:
            default = literal(self.random_vector())
            self.do(
                self.admin,
                f"ALTER TABLE {TABLE} DROP e, ADD e facevec({DIMS}) DEFAULT '{default}'",
            )
            if self.index:
                self.do(self.admin, f"CREATE INDEX {TABLE}_e ON {TABLE} USING facevec (e)")
        self.search(self.admin)

    def restructure(self) -> None:
        self.end_transactions()
        self.do(self.admin, "BEGIN")
        if self.alters and self.random.random() < 0.6:
            self.alter()
        else:
            self.truncate()
        self.do(self.admin, self.random.choice(["COMMIT", "ROLLBACK"]))

    def recycle_wal(self) -> None:
        """Ends a segment, and has it reused unless a standby or the archive still needs it."""
        self.do(self.admin, "SELECT pg_switch_wal()")
        self.do(self.admin, "CHECKPOINT")

    def step(self) -> None:
        steps = [self.write, self.read, self.vacuum, self.restructure, self.recycle_wal]
        self.random.choices(steps, weights=[45, 45, 8, 2, 1])[0]()

    def run(self, steps: int) -> None:
        """Ends with no transaction open, after a search by every reader."""
        for _ in range(steps):
            self.step()
        self.end_transactions()
        if self.catch_up:
            self.catch_up()
        for db in self.readers:
            self.search(db)
