"""No face reaches the log, and no counter tells of a face that its reader may not see."""

import re

import psycopg
import pytest
from searching import last_search, use_device

SECRET = "918273"
PROBE = f"'[0.{SECRET},1]'"
PHOTO = rf"'\x47494638{SECRET}'"
# An argument of each type, most of them wrong. Each call's text holds the secret in any case.
ARGUMENTS = {
    "facevec": f"'[0.{SECRET},0,0]'",
    "facevec[]": f"ARRAY[{PROBE}]",
    "facehash": f"'0000000000{SECRET}'",
    "bytea": PHOTO,
    "bytea[]": f"ARRAY[{PHOTO}]",
    "eigenmodel": PHOTO,
    "regclass": "'t'",
    "face_gallery": "'t'",
    "name": "'t'",
    "jsonb": f"'[0.{SECRET}, \"x\"]'",
    "text": f"'[0.{SECRET},x]'",
    "boolean": "true",
}


@pytest.fixture
def table(db):
    db.execute("""
        CREATE TABLE t (id int PRIMARY KEY CHECK (id > 0), e facevec(2, l2) UNIQUE, note text);
        INSERT INTO t VALUES (1, '[5,5]'); GRANT INSERT, SELECT ON t TO pg_monitor""")
    return db


def logged_by(cluster, db, *statements):
    """What the log gains while each statement fails in a session that has called nothing yet."""
    start = cluster.log.stat().st_size
    for statement in statements:
        with cluster.connect(db.info.dbname) as session:
            *steps, last = statement.split("; ")
            for step in steps:
                session.execute(step)
            with pytest.raises(psycopg.Error):
                session.execute(last)
    log = cluster.log.read_bytes()[start:].decode()
    assert log.count("ERROR:") >= len(statements)
    return log


def test_no_function_logs_its_statement(cluster, table):
    """The division fails after the call, if the call itself does not."""
    functions = table.execute("""
        SELECT proname, ARRAY(SELECT format_type(t, NULL) FROM unnest(proargtypes) t)
          FROM pg_proc p JOIN pg_depend ON objid = p.oid AND deptype = 'e'
         WHERE pronargs > 0 AND pronamespace = 'public'::regnamespace
           AND NOT proargtypes::regtype[] && '{internal, cstring, cstring[]}'""").fetchall()
    assert len(functions) > 50

    def argument(kind):
        if kind.startswith("any"):
            return PROBE + "::facevec" if kind == "anycompatible" else f"(2, {PROBE}, '')::t"
        return ARGUMENTS.get(kind, f"ARRAY[0.{SECRET}]" if "[]" in kind else "'1'") + f"::{kind}"

    statements = [
        f"SELECT 1 / (count(f) * 0) /* {SECRET} */ FROM"
        f" (SELECT {name}({', '.join(map(argument, kinds))}) f) s"
        for name, kinds in functions
        if "face_probe" not in kinds
    ]
    log = logged_by(cluster, table, *statements)
    assert re.findall(f".*{SECRET}.*", log) == []


def test_errors_of_the_server_log_no_face(cluster, table):
    table.execute("""
        CREATE TABLE guarded (LIKE t); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        CREATE TABLE noisy (LIKE t); GRANT ALL ON guarded TO pg_monitor;
        CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE WARNING 'row %', NEW;
                        RAISE 'no %', NEW.e::real[] USING HINT = NEW; END $$;
        CREATE TRIGGER shout BEFORE INSERT ON noisy FOR EACH ROW EXECUTE FUNCTION shout();
        CREATE VIEW slow AS SELECT id, e FROM t, pg_sleep(60)""")
    log = logged_by(
        cluster,
        table,
        f"SELECT face_enroll((-1, {PROBE}, '')::t, 0.1)",
        f"SELECT face_enroll((1, {PROBE}, '')::t, 0.1)",
        f"SELECT face_enroll((1, {PROBE}, '')::noisy, 0.1)",
        f"SET ROLE pg_monitor; SELECT face_enroll((1, {PROBE}, '')::guarded, 0.1)",
        f"SET ROLE pg_signal_backend; SELECT face_topk('t', {PROBE})",
        f"SET ROLE pg_signal_backend; SELECT id FROM t ORDER BY e <-> {PROBE}",
        f"SET statement_timeout = 100; SELECT face_topk('slow', {PROBE})",
        f"INSERT INTO t VALUES (2, {PROBE}), (3, {PROBE})",
        f"INSERT INTO t VALUES (-1, ARRAY[0.{SECRET}, 1])",
        f"SELECT face_topk('t', {PROBE}, -1)",
        f"SELECT face_topk('t', {PROBE}, filter => '{{\"id\": \"x\"}}')",
        f"SELECT face_topk_batch('t', '[[0.{SECRET},1],[1]')",
        f"SELECT face_dims('[1]'); SELECT face_topk('missing', {PROBE})",
        f"DO $$ BEGIN EXECUTE $q$ SELECT face_phash({PHOTO}) $q$;\nEND $$",
    )
    assert SECRET not in log
    assert "violates check constraint" in log and "no <withheld>" in log


def test_the_client_gets_the_whole_error_and_other_statements_are_logged(cluster, table):
    with pytest.raises(psycopg.errors.CheckViolation) as error:
        table.execute(f"SELECT face_enroll((-1, {PROBE}, '')::t, 0.1)")
    assert SECRET in error.value.diag.message_detail
    with pytest.raises(psycopg.errors.DivisionByZero):
        table.execute("SELECT 1 / 0 AS surface_area")
    assert "STATEMENT:  SELECT 1 / 0 AS surface_area" in cluster.log.read_text()


def test_a_definer_s_search_leaves_no_trace(db, device):
    use_device(db, device)
    db.execute("""
        CREATE TABLE t (id int PRIMARY KEY, tenant int, share numeric, e facevec(2, l2));
        INSERT INTO t SELECT i, i / 1001, i / 1001, ARRAY[i / 1001 * 100, i % 7]
          FROM generate_series(1, 2000) i;
        CREATE FUNCTION door(p facevec, mine jsonb) RETURNS bigint LANGUAGE sql SECURITY DEFINER
            RETURN (SELECT id FROM face_topk('t', p, 1, max_distance => 1, filter => mine))""")
    db.execute("SET ROLE pg_monitor")
    for mine in ['{"tenant": 0}', '{"share": 0}']:
        buffers = []
        for probe in ["[100,3]", "[100,3]", "[500,3]"]:
            call = f"door((SELECT '{probe}'::facevec), '{mine}')"
            ((plan,),) = db.execute(
                f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT {call}"
            ).fetchone()
            buffers.append(plan["Plan"]["Shared Hit Blocks"])
            assert last_search(db) == (None,) * 6
        assert buffers[1] == buffers[2]
    db.execute("RESET ROLE")
    assert last_search(db).path == "local"


def test_only_a_superuser_turns_the_filter_off(cluster, table):
    fails = f"SELECT face_topk('missing', {PROBE})"
    assert SECRET in logged_by(
        cluster, table, f"SELECT {PROBE}::facevec; SET facevec.filter_log = off; {fails}"
    )
    table.execute(f"SELECT {PROBE}::facevec; SET ROLE pg_monitor")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        table.execute("SET facevec.filter_log = off")


def test_a_long_run_of_brackets_is_filtered_in_one_step(cluster, table):
    """Step by step it would take a quarter of an hour."""
    assert "[[[[" in logged_by(
        cluster, table, f"SELECT {PROBE}::facevec, repeat('[', 5000000)::int"
    )
