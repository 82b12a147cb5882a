"""Draws queries for near faces, in every spelling and shape, over a table that keeps changing."""

import random
import re
from typing import NamedTuple

from searching import Connection

DIMS = 4
COLUMNS = """id int, tenant smallint, owner uuid, kind text, code char(4), mood mood, ok boolean,
             day date, seen timestamp, stamped timestamptz, meta jsonb, e {}"""


# By where the probe comes from.
CONSTANT_SHAPES = [
    "within",
    "some",
    "joined",
    "nested",
    "union",
    "grouped",
    "nullable",
    "rescanned",
]
JOINED_SHAPES = ["lateral", "pairs", "exists", "from", "scalar"]
# A probe, a limit, or a number that something is compared with.
VALUE = re.compile(
    r"'\{[^']*'(?=::real)|(?:(?<=LIMIT )|(?<=OFFSET )|(?<=[<>=] )(?<!<< ))-?\d[\d.]*(?![\w:.])"
)


class Query(NamedTuple):
    text: str
    is_ordered: bool  # by its last column, with ties in any order
    has_limit: bool
    must_use_face_scan: bool


def vector(rng: random.Random) -> str:
    """Small integers, so that distances tie."""
    return (
        "'{"
        + ",".join(str(rng.randint(-4, 4)) for _ in range(DIMS - 1))
        + f",{rng.randint(1, 3)}}}'"
    )


def value_of(vector: str, column: str) -> str:
    if column == "facehash":
        return f"(hashtext({vector})::bigint << 52)::facehash"
    return f"{vector}::real[]::{column}"


def insert_rows(db: Connection, rng: random.Random, first: int, count: int, column: str) -> None:
    """Every column is NULL now and then; a few vectors are zero, tiny or huge."""
    db.execute("SELECT setseed(%s)", [rng.random()])
    values = [
        "(random() * 6)::int",
        "md5((random() * 4)::int::text)::uuid",
        "(ARRAY['a', 'b', 'B', ''])[1 + (random() * 3)::int]",
        "(ARRAY['x', 'y '])[1 + random()::int]",
        "(enum_range(NULL::mood))[1 + (random() * 2)::int]",
        "random() < 0.7",
        "date '2024-03-08' + (random() * 5)::int",
        "timestamp '2024-03-10' + (random() * 12)::int * interval '30 min'",
        "timestamptz '2024-03-09 20:00Z' + (random() * 24)::int * interval '1 hour'",
        "jsonb_build_object('n', (random() * 50)::int)",
        f"""ARRAY(SELECT round(random() * 8 - 4) * scale FROM generate_series(1, {DIMS}))
                ::real[]::{column}""",
    ]
    if column == "facehash":
        values[-1] = "((random() * 4095)::bigint << 52)::facehash"
    extremes = (
        "" if column.startswith("halfvec") else "WHEN 2 THEN 1e-25 WHEN 3 THEN 1e20 WHEN 4 THEN 1e8"
    )
    db.execute(f"""
        INSERT INTO t
        SELECT id, {", ".join(f"CASE WHEN random() > 0.02 THEN {value} END" for value in values)}
          FROM generate_series({first}, {first + count - 1}) id,
               LATERAL (SELECT CASE id % 97 WHEN 1 THEN 0 {extremes} ELSE 1 END) s(scale)""")


def create_tables(db: Connection, rng: random.Random, column: str, is_partitioned: bool) -> None:
    db.execute(
        "CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad'); SET TimeZone = 'America/New_York'"
    )
    columns = COLUMNS.format(column)
    if is_partitioned:
        reordered = ", ".join(reversed(columns.split(", ")))
        db.execute(f"""
            CREATE TABLE t ({columns}) PARTITION BY RANGE (id);
            CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (200);
            CREATE TABLE t2 ({reordered});
            ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (200) TO (210);
            CREATE TABLE t3 PARTITION OF t DEFAULT""")
    else:
        db.execute(f"CREATE TABLE t ({columns})")
    insert_rows(db, rng, 0, 600, column)
    db.execute("""
        CREATE INDEX ON t USING facevec (e); CREATE INDEX ON t (id);
        CREATE TABLE p AS SELECT id, tenant, e FROM t
            WHERE id % 97 IN (1, 7, 30, 55) OR id < 25 AND id > 4;
        CREATE TABLE teams AS SELECT tenant, tenant % 2 AS side FROM generate_series(0, 5) tenant;
        ANALYZE""")


def change_rows(db: Connection, rng: random.Random, step: int, column: str) -> None:
    some = f"id % 23 = {rng.randrange(23)}"
    insert_rows(db, rng, 1000 + 10 * step, 10, column)
    db.execute(
        rng.choice(
            [
                f"DELETE FROM t WHERE {some} AND id % 3 = 0",
                f"UPDATE t SET tenant = (tenant + 1) % 7, ok = NOT ok WHERE {some}",
                f"UPDATE t SET e = {value_of(vector(rng), column)} WHERE {some}",
                "VACUUM t",
            ]
        )
    )


def condition(rng: random.Random, depth: int = 2) -> str:
    if depth and rng.random() < 0.4:
        left, right = condition(rng, depth - 1), condition(rng, depth - 1)
        return rng.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"])
    compare = rng.choice(["=", "<>", "<", "<=", ">", ">="])
    n = rng.randrange(8)
    moment = rng.choice(
        [
            f"date '2024-03-{8 + n}'",
            f"timestamp '2024-03-10 0{n}:{rng.choice(['00', '30'])}'",
            f"timestamptz '2024-03-10 0{n + 2}:00Z'",
            "timestamptz 'infinity'",
            "date '-infinity'",
        ]
    )
    return rng.choice(
        [
            f"t.tenant {compare} {n}",
            f"{n}::bigint {compare} t.tenant",
            f"t.tenant {compare} (SELECT nullif({n}, 7))",
            f"t.id {compare} {rng.randrange(400)}",
            f"t.tenant {rng.choice(['IN', 'NOT IN'])} ({n}, 2, {rng.choice(['3', 'NULL'])})",
            f"""t.tenant {rng.choice(["= ANY", "<> ALL", "< ANY"])}
                 (ARRAY(SELECT generate_series(3, {n})))""",
            f"(t.tenant IN (SELECT tenant FROM teams WHERE side = {n % 2}) OR t.id < 0)",
            f"t.owner {compare} md5('{n}')::uuid",
            f"t.kind {compare} {rng.choice(['$$a$$', '$$B$$::name', '$$$$::varchar'])}",
            f"t.code {compare} 'y'",
            f"t.mood {compare} 'calm'",
            "t.ok",
            f"t.ok IS {rng.choice(['', 'NOT'])} {rng.choice(['TRUE', 'FALSE', 'UNKNOWN'])}",
            f"t.{rng.choice(['tenant', 'kind', 'e'])} IS {rng.choice(['', 'NOT'])} NULL",
            f"t.{rng.choice(['day', 'seen', 'stamped'])} {compare} {moment}",
            f"t.meta->>'n' {compare} '{n}'",
            f"(SELECT {n} > 3)",
        ]
    )


def key(rng: random.Random, probe: str, column: str) -> tuple[str, bool, float]:
    """An expression, whether it falls with the distance, and a value that few rows reach."""
    a, b = rng.sample(["t.e", probe], 2)
    spellings = [
        (f"({a} <=> {b})", False, 0.1),
        (f"({a} <-> {b})", False, 2),
        (f"({a} <#> {b})", False, -25),
    ]
    if column.startswith("facevec"):
        spellings += [
            (f"face_similarity({a}, {b})", True, rng.choice([0.9, -1])),
            (f"face_score({a}, {b})", False, -50),
        ]
    if not column.endswith("[]"):
        spellings += [
            (f"inner_product({a}, {b})", True, 25),
            (f"cosine_distance({a}, {b})", False, 0.1),
        ]
    if column == "facehash":
        spellings = [(f"({a} <-> {b})", False, 2)]
    text, falls, near = rng.choice(spellings)
    # pgvector has infinite distances. Whether a plan that ends early meets one is a matter of luck.
    decimal = "numeric" if column.startswith("vector") else "numeric(60, 1)"
    return rng.choice(
        [
            (text, falls, near),
            (text, falls, near),
            (f"(1 - {text})", not falls, 1 - near),
            (f"(-{text})", not falls, -near),
            (f"({text} * -2 + (SELECT 1e15::float8))", not falls, 1e15 - 2 * near),
            (f"({text} / 3 - 0.1)", falls, near / 3 - 0.1),
            rng.choice(
                [
                    (f"{text}::real", falls, near),
                    (f"(1 - {text})::numeric", not falls, 1 - near),
                    (f"round((1 - {text})::numeric, {rng.randint(-1, 3)})", not falls, 1 - near),
                    (f"(round({text} * 10) / 10)", falls, near),
                    (f"(2 - {text}::{decimal}::float8)", not falls, 2 - near),
                ]
            ),
        ]
    )


def threshold(rng: random.Random, text: str, falls: bool, near: float) -> str:
    limit = rng.choice(
        [repr(near)] * 8 + [f"(SELECT {near!r}::real)", "'NaN'::float8", "(SELECT NULL::float8)"]
    )
    equal = rng.choice(["", "="])
    if rng.random() < 0.5:
        return f"{text} {'>' if falls else '<'}{equal} {limit}"
    return f"{limit} {'<' if falls else '>'}{equal} {text}"


def draw(rng: random.Random, column: str) -> Query:
    probe_type = "facevec" if column.endswith("[]") else column.split("(")[0]
    constant = value_of(rng.choice([vector(rng)] * 12 + ["'{0,0,0,0}'"]), probe_type)
    constant = rng.choice([constant] * 5 + [f"(SELECT {constant})", f"(SELECT NULL::{probe_type})"])
    shape = rng.choice(["order"] * 6 + CONSTANT_SHAPES + JOINED_SHAPES)
    probe = f"p.e::{probe_type}" if shape in JOINED_SHAPES else constant
    text, falls, near = key(rng, probe, column)
    order = text + (" DESC" if falls else "") + rng.choice(["", "", " NULLS FIRST", " NULLS LAST"])
    where = condition(rng) if rng.random() < 0.6 else "true"
    within = threshold(rng, text, falls, near)
    limit = f"LIMIT {rng.choice([1, 3, 10, 40])}" + rng.choice(["", "", " OFFSET 5"])
    maybe_within = rng.choice(["true", "true", within])
    outer = rng.choice(["true", "t.id <> p.id", "t.tenant = p.tenant"])
    is_plain = where == "true"

    if shape == "order":
        limit = rng.choice([limit] * 5 + [""])
        ties = rng.choice(["", ", t.id"])
        columns = "t.id, t.tableoid, t.xmin" if ties or not limit else "0"
        query = f"""SELECT {columns}, {text} FROM t WHERE {where} AND {maybe_within}
                     ORDER BY {order}{ties} {limit}"""
        return Query(query, True, bool(limit), is_plain and bool(limit))
    if shape == "joined":
        query = f"""SELECT t.id, {text} FROM t JOIN teams USING (tenant)
                     WHERE side = 1 AND {where} AND {maybe_within} ORDER BY {order}, t.id {limit}"""
        return Query(query, True, True, False)
    if shape == "from":
        query = f"""SELECT p.id, t.id, {text} FROM t, p
                     WHERE p.id IN ({rng.choice(["7", "7, 9, 98"])})
                       AND {where} AND {outer} ORDER BY {order}, 1, 2 {limit}"""
        return Query(query, True, True, False)
    nearest = f"FROM t WHERE {where} AND {maybe_within} ORDER BY {order}, t.id {limit}"
    matches = f"FROM t WHERE {where} AND {within}"
    others = {
        "some": [
            f"SELECT count(*) FROM (SELECT {matches} {limit}) s",
            f"SELECT EXISTS (SELECT {matches})",
            f"SELECT count(DISTINCT id) FROM (SELECT t.id {matches} LIMIT 900) s JOIN t USING (id)",
        ],
        "nested": [
            f"WITH n AS MATERIALIZED (SELECT t.id {nearest}) SELECT * FROM n, n again",
            f"SELECT p.id FROM p WHERE p.id NOT IN (SELECT t.id {nearest})",
            f"(SELECT t.id {nearest}) EXCEPT (SELECT t.id {matches})",
        ],
        "union": [
            f"""SELECT * FROM (SELECT t.id, {text} AS k FROM t UNION ALL SELECT -t.id, {text}
                 FROM t) u
                 ORDER BY {order.replace(text, "k")}, id {limit}""",
            f"""SELECT t.id FROM (SELECT id, e FROM t UNION ALL SELECT -id, e FROM p) t
                 WHERE {maybe_within} ORDER BY {order}, t.id {limit}""",
        ],
        "grouped": [
            f"SELECT DISTINCT ON (t.tenant) t.id {matches} ORDER BY t.tenant, {order}, t.id",
            f"SELECT t.kind, count(*), min({text}) {matches} GROUP BY ROLLUP (t.kind)",
            f"SELECT {text}, count(*) FROM t WHERE {where} GROUP BY 1 ORDER BY {order} {limit}",
            f"SELECT DISTINCT {text} FROM t WHERE {where} ORDER BY {order} {limit}",
            f"SELECT t.id, rank() OVER (ORDER BY {order}), count(*) OVER () {nearest}",
            f"SELECT t.id, rank() OVER (ORDER BY {order}), generate_series(1, t.id % 2) {nearest}",
            f"SELECT {'max' if falls else 'min'}({text}) FROM t WHERE {where}",
        ],
        "nullable": [
            f"""SELECT p.id, n.id, n.k FROM p FULL JOIN (SELECT t.id, coalesce({text}, 7)
                 AS k {matches}) n
                    ON n.id = p.id""",
            f"""SELECT p.id, t.id FROM p LEFT JOIN t ON t.id = p.id + 1
                 ORDER BY {order}, 1, 2 {limit}""",
            f"""SELECT t.id, p.id FROM t LEFT JOIN p ON p.id = t.id AND {within}
                 ORDER BY {order}, 1, 2 {limit}""",
        ],
        "rescanned": [
            f"""SELECT p.id, ARRAY(SELECT t.id FROM t
                 WHERE {maybe_within} AND (t.id < 0 OR t.tenant IN (
                    SELECT tenant FROM teams WHERE side = p.id % 2))
                        ORDER BY {order}, t.id {limit}) FROM p""",
            f"""SELECT p.id, n.id FROM p, LATERAL (SELECT t.id FROM t WHERE t.tenant = p.tenant
                    AND {where} ORDER BY {order}, t.id {limit}) n""",
        ],
        "scalar": [
            f"""SELECT p.id, (SELECT t.id FROM t WHERE {where} AND {outer}
                 ORDER BY {order}, t.id LIMIT 1) FROM p""",
            f"SELECT p.id, (SELECT count(*) {matches} AND {outer}) FROM p",
            f"SELECT p.id, s.* FROM p, teams, LATERAL (SELECT count(*) {matches}) s WHERE side = 1",
            f"""SELECT p.id, t.id FROM teams LEFT JOIN p USING (tenant)
                 LEFT JOIN t ON {within} AND side = 1""",
        ],
    }
    if shape in others:
        return Query(rng.choice(others[shape]), False, False, False)
    query = {
        "within": f"SELECT t FROM t WHERE {where} AND {within}",
        "lateral": f"""SELECT p.id, n.* FROM p LEFT JOIN LATERAL (
                           SELECT t.id, {text} FROM t WHERE {where} AND {outer} AND {maybe_within}
                            ORDER BY {order}, t.id {limit}) n ON true""",
        "pairs": f"""SELECT p.id, t.id FROM p {rng.choice(["", "LEFT"])} JOIN t
                         ON {within} AND {where} AND {outer}""",
        "exists": f"""SELECT p.id FROM p WHERE {rng.choice(["", "NOT"])}
                      EXISTS (SELECT FROM t WHERE {within} AND {where} AND {outer})""",
    }[shape]
    return Query(query, False, False, is_plain and (shape == "within" or outer == "true"))


def with_parameters(text: str) -> tuple[str, str]:
    """The query with parameters for its values, and the arguments of EXECUTE."""
    values: list[str] = []

    def parameter(match: re.Match[str]) -> str:
        # An expression must be the same in ORDER BY as in the select list.
        if not (match[0].startswith("'") and match[0] in values):
            values.append(match[0])
            return f"${len(values)}"
        return f"${values.index(match[0]) + 1}"

    text = VALUE.sub(parameter, text)
    return text, f"({', '.join(values)})" if values else ""
