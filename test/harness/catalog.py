"""A database's catalog in a form that does not depend on how or where it was made."""

import json
import re
from typing import Any

import psycopg

FIRST_USER_OID = 16384
# These describe data and files, not definitions.
CATALOGS_OF_DATA = ["pg_statistic", "pg_statistic_ext_data", "pg_largeobject"]
COLUMNS_OF_DATA = [
    *("relfilenode", "relpages", "reltuples", "relallvisible", "relallfrozen"),
    *("relfrozenxid", "relminmxid"),
]
# Places in the script, and the place in the log that 15.20 notes for each column.
PLACES = re.compile(r"(:\w*location |:stmt_len |:\w*list_start |:\w*list_end |pg_attver=)-?\d+")


def catalog(db: psycopg.Connection[Any]) -> set[str]:
    """Every catalog row written since initdb, with names in place of OIDs."""
    tables = db.execute(
        """
        SELECT relname, EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'oid')
          FROM pg_class c
         WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind = 'r' AND NOT relisshared
           AND relname <> ALL (%s)
        """,
        [CATALOGS_OF_DATA],
    ).fetchall()
    names: dict[str, str] = {}
    rows = []
    for table, has_oid in tables:
        if has_oid and table != "pg_enum":
            describe = f"SELECT oid::text, pg_describe_object(tableoid, oid, 0) FROM {table}"
            names |= dict(db.execute(f"{describe} WHERE oid >= {FIRST_USER_OID}").fetchall())
        written = f"""
            SELECT to_jsonb(t) - %s::text[] FROM {table} t
             WHERE age(xmin) < (SELECT age(xmin) FROM pg_database WHERE datname = 'postgres')
            """
        rows += [f"{table} {json.dumps(row)}" for (row,) in db.execute(written, [COLUMNS_OF_DATA])]

    def named(text: str) -> str:
        return re.sub(r"\d{5,}", lambda oid: names.get(oid[0], oid[0]), text)

    # Twice, because the name of a TOAST table holds an OID.
    return {named(named(PLACES.sub("", row))) for row in rows}
