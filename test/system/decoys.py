"""Objects that an ordinary role leaves where a careless lookup finds them. Each fails if run."""

import itertools
import re
from pathlib import Path

from calls import MEMBERS

SCRIPTS = "".join(path.read_text() for path in Path(__file__).parents[2].glob("sql/*/*.sql"))
TYPES = [
    *("oid", "regtype", "regclass", "regproc", "regprocedure", "regnamespace", "name", "text"),
    *("int2", "int4", "int8", "float8", '"char"'),
]
OPERATORS = ["=", "<>", "<", "<=", ">", ">=", "||", "~", "/", "<->", "<=>"]
BUILT_IN = ["count", "min", "max", "unnest", "row_number", "dense_rank", "textin", "format"]
TRAP = "RETURNS pg_catalog.bool LANGUAGE plpgsql AS $$BEGIN RAISE 'a decoy ran'; END$$"
# A script that gives such a name without arguments is stopped by an overload, which is safe too.
NAMED_ALONE = set(re.findall(r"(?:FUNCTION|ROUTINE) (\w+)\b(?![(.])|'(\w+)'::regproc\b", SCRIPTS))
NAMED_ALONE = {name for pair in NAMED_ALONE for name in pair}


def as_intruder(db, schema, statements):
    db.execute(
        f"""
        DO $$BEGIN CREATE ROLE intruder; EXCEPTION WHEN duplicate_object THEN END$$;
        GRANT ALL ON SCHEMA {schema} TO intruder; SET ROLE intruder;
        {";".join(statements)};
        RESET ROLE
        """
    )


def plant_overloads(db, schema, names):
    """Of one argument, leaving out those that the extension has itself."""
    taken = set(re.findall(r"FUNCTION (\w+)\(\s*(?:\w+ )?(\w+)[^,)]*(?:\)|,[^,]*DEFAULT)", SCRIPTS))
    aliases = {"int4": "integer", "int8": "bigint", "int2": "smallint"}
    as_intruder(
        db,
        schema,
        (
            f'CREATE FUNCTION {schema}."{name}"(pg_catalog.{type_}) {TRAP}'
            for name, type_ in itertools.product(sorted(names), TYPES)
            if (name, aliases.get(type_, type_)) not in taken
        ),
    )


def plant_decoys(db, schema):
    """Operators, and overloads of what the scripts call."""
    statements = []
    for left, right in itertools.product([f"pg_catalog.{name}" for name in TYPES], repeat=2):
        statements.append(f"CREATE FUNCTION {schema}.decoy({left}, {right}) {TRAP}")
        statements += [
            f"CREATE OPERATOR {schema}.{name}"
            f" (LEFTARG = {left}, RIGHTARG = {right}, FUNCTION = {schema}.decoy)"
            for name in OPERATORS
        ]
    as_intruder(db, schema, statements)
    called = {*BUILT_IN, *re.findall(r"\b([a-z]\w+)\(", SCRIPTS)}
    plant_overloads(db, schema, called - NAMED_ALONE)


def plant_temporary_decoys(db):
    """They hide catalogs and types from this session, unless its search path ends in pg_temp."""
    tables = ["pg_class", "pg_type", "pg_proc", "pg_database", "pg_attribute", "pg_extension"]
    tables += ["pg_cast", "pg_depend", "pg_opclass", "facevec_witness", "sample_faces"]
    types = ["text", "float8", "int8", "oid", "regclass", "jsonb", "facevec", "facehash"]
    db.execute("".join(f"CREATE TEMPORARY TABLE {name} ();" for name in tables + types))


def decoys_in_use(db):
    """What the extension's objects, or the wrappers that an update leaves, have bound to."""
    with db.transaction():
        db.execute("SET LOCAL search_path = pg_catalog, pg_temp")
        return db.execute(
            f"""
            WITH decoy AS (SELECT classid, objid FROM pg_shdepend
                            WHERE deptype = 'o' AND refobjid = 'intruder'::regrole AND dbid = (
                                SELECT oid FROM pg_database WHERE datname = current_database()))
            SELECT pg_describe_object(classid, objid, 0),
                   pg_describe_object(refclassid, refobjid, 0)
              FROM pg_depend
             WHERE (refclassid, refobjid) IN (TABLE decoy) AND (classid, objid) NOT IN (TABLE decoy)
            UNION ALL
            SELECT 'the extension', pg_describe_object(classid, objid, 0)
              FROM decoy WHERE objid IN {MEMBERS}
            """
        ).fetchall()
