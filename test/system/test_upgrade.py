"""A database of release 1.0 meets this library, and is updated with all that it stores."""

import itertools
import os
import re

import psycopg
import pytest
from calls import MEMBERS, create_samples, every_call
from decoys import TRAP, as_intruder, decoys_in_use, plant_decoys, plant_temporary_decoys
from harness.catalog import catalog
from harness.cluster import Cluster
from harness.faces import checked_search
from harness.releases import has_history, installed_1_0
from test_backups import PATH, contents, fill, pg_upgrade

pytestmark = pytest.mark.skipif(not has_history(), reason="1.0 is built from a git checkout")

UPDATE = "ALTER EXTENSION facevec UPDATE"
STORED_QUERIES = {
    "by_name": "face_topk('sample_faces', '[0,1,0]'::facevec, 3)",
    "by_name_with_options": """face_topk('public.sample_faces', ARRAY[0, 1, 0.1]::float8[], k => 2,
                                         filter => '{"person": ["3", "4"]}', per => 'person')""",
    "by_name_of_hashes": "face_topk('photos', 81985529216486895::bigint, 3)",
    "by_oid": "face_topk('sample_faces'::regclass, '[0,1,0]', 3)",
    "by_type": "face_topk(NULL::sample_faces, '[0,1,0]', 3)",
    "batch": "face_topk_batch('sample_faces', ARRAY['[0,1,0]', NULL, '[1,0,0]']::facevec[], 2)",
    "batch_of_hashes": "face_topk_batch('photos', ARRAY[-1, 255]::bigint[], 2)",
    "batch_by_type": "face_topk_batch(NULL::sample_faces, '[[0,1,0],[1,0,0]]', 2)",
    "pairs": "face_pairs('sample_faces', 0.03)",
    "clusters": "face_cluster('sample_faces', 0.03, min_faces => 3)",
    "cmc": "face_cmc('sample_faces', label => 'person', max_rank => 3)",
    "rates": "face_evaluate('sample_faces', label => 'person', thresholds => '{0.01, 0.1}')",
    "threshold": "face_threshold('sample_faces', label => 'person', fpir => 0.5)",
    "spectrum": "eigenface_spectrum((SELECT model FROM sample_model))",
}
# Their rows are free to change.
STORED_REPORTS = {
    "findings": "face_check('sample_faces')",
    "caches": "facevec_caches",
    "listed_caches": "facevec_list_caches()",
    "devices": "facevec_devices",
    "progress": "facevec_progress",
    "last_search": "facevec_last_search()",
    "last_training": "facevec_last_training()",
}
SEARCH_1_0 = "face_topk(text, anycompatible, bigint, text, float8, text, jsonb, text)"


def connect(server, database):
    db = server.connect(database)
    db.execute(PATH)
    return db


def install(db):
    db.execute('CREATE SCHEMA "Face Ext"; CREATE EXTENSION facevec SCHEMA "Face Ext"')


def store_queries(db):
    for name, source in (STORED_QUERIES | STORED_REPORTS).items():
        db.execute(f"CREATE VIEW {name} AS SELECT * FROM {source}")
    for name, source in STORED_QUERIES.items():
        if db.info.server_version >= 170000:  # there 1.0 found no table without its schema
            source = re.sub(r"\('(?=\w+')", "('public.", source)
        db.execute(f"CREATE MATERIALIZED VIEW {name}_kept AS SELECT * FROM {source}")
    db.execute(
        """
        CREATE FUNCTION door(p facevec) RETURNS bigint
            RETURN (SELECT id FROM face_topk('sample_faces', p, 1));
        CREATE VIEW through_function AS SELECT door('[0,1,0]')
        """
    )


def answers(db):
    for name in STORED_REPORTS:
        db.execute(f"TABLE {name}")
    names = [*STORED_QUERIES, *(f"{name}_kept" for name in STORED_QUERIES), "through_function"]
    found = {
        name: db.execute(f"SELECT t::text FROM {name} t ORDER BY 1").fetchall() for name in names
    }
    assert all(found.values())
    return found


def rolled_back(db, statement):
    with db.transaction(force_rollback=True):
        cursor = db.execute(statement)
        return cursor.description and cursor.fetchall()


def link_pgvector(db):
    db.execute("CREATE EXTENSION vector SCHEMA public; SELECT facevec_link_pgvector()")


def has_pgvector(db):
    return db.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount


class Old:
    """A server whose template databases were filled by 1.0, and what 1.0 answered there."""

    def __init__(self, server):
        self.server = server
        with server.connect() as admin:
            admin.execute("CREATE ROLE clerk; CREATE ROLE app")
            for name in ("bare", "filled", "linked"):
                admin.execute(f"CREATE DATABASE {name}")
        with connect(server, "bare") as db:
            install(db)
            assert db.execute("SELECT '1.0' IN (SELECT extversion FROM pg_extension)").fetchone()[0]
        with connect(server, "filled") as db:
            fill(db)
            create_samples(db)
            store_queries(db)
            self.answers = answers(db)
            self.calls = every_call(db)
            self.results = {call: rolled_back(db, call) for call in self.calls}
        self.contents = contents(server, "filled")
        with connect(server, "linked") as db:
            install(db)
            if has_pgvector(db):
                link_pgvector(db)
                db.execute(
                    """
                    CREATE TABLE theirs AS SELECT i id, ARRAY[sin(i), cos(i)]::vector(2) embedding
                      FROM generate_series(1, 100) i;
                    CREATE INDEX ON theirs USING facevec (embedding);
                    CREATE VIEW nearest AS SELECT id FROM face_topk('theirs', '[1,0]'::vector, 3)
                    """
                )

    def copy(self, template):
        name = f"copy_{os.urandom(4).hex()}"
        with self.server.connect() as admin:
            admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return connect(self.server, name)

    def restored(self, db):
        dump = self.server.folder / "dump"
        self.server.run("pg_dump", "-d", self.server.dsn(db.info.dbname), "-Fc", "-f", dump)
        target = self.copy("template0")
        self.server.run("pg_restore", "-d", self.server.dsn(target.info.dbname), "-e", dump)
        return target


@pytest.fixture(scope="module")
def old():
    with Cluster({"facevec.device": "cpu", "autovacuum": "off"}) as server:
        with installed_1_0():
            made = Old(server)
            server.stop()
        server.start()
        yield made
        assert "terminated by signal" not in server.log.read_text()


def assert_same_catalog(updated, fresh):
    ours, theirs = catalog(updated), catalog(fresh)
    assert len(theirs) > 500
    differences = [f"updated: {row}" for row in ours - theirs]
    differences += [f"fresh:   {row}" for row in theirs - ours]
    if differences:
        pytest.fail("\n".join(sorted(differences, key=lambda row: row[9:])[:20]))


def test_before_the_update_all_works_or_asks_for_it(old):
    statements = [
        *old.calls,
        *(f"TABLE {name}" for name in STORED_QUERIES | STORED_REPORTS),
        f"SELECT fmgr_c_validator(oid) FROM pg_proc WHERE probin > '' AND oid IN {MEMBERS}",
        "SET enable_seqscan = off; CREATE TABLE t AS"
        " SELECT id FROM faces ORDER BY embedding <-> (SELECT avg(unit) FROM faces) LIMIT 3",
        "INSERT INTO photos SELECT id + 100, photo FROM photos",
        "ANALYZE",
        "REINDEX TABLE faces",
        "ALTER TABLE wide DROP COLUMN embedding",
    ]
    with old.copy("filled") as db:
        assert len(old.calls) > 90
        for statement in statements:
            try:
                result = rolled_back(db, statement)
            except psycopg.Error as error:
                assert UPDATE in str(error), statement
            else:
                assert not old.calls.get(statement) or result == old.results[statement], statement


def test_update_gives_the_catalog_of_a_fresh_install(old):
    with old.copy("template0") as fresh, old.copy("bare") as updated:
        install(fresh)
        updated.execute(UPDATE)
        assert_same_catalog(updated, fresh)


def test_stored_objects_survive_the_update_and_a_restore(old):
    with old.copy("filled") as db:
        db.execute(UPDATE)
        for name in STORED_QUERIES:
            db.execute(f"REFRESH MATERIALIZED VIEW {name}_kept")
        assert answers(db) == old.answers
        assert contents(old.server, db.info.dbname) == old.contents
        with old.restored(db) as restored:
            assert answers(restored) == old.answers
            assert contents(old.server, restored.info.dbname) == old.contents
            assert checked_search(restored, "sample_faces") == "cpu"


def test_only_wrappers_are_left_of_functions_in_use(old):
    with old.copy("template0") as fresh, old.copy("filled") as db:
        install(fresh)
        notices = []
        db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        db.execute(UPDATE)
        kept = "SELECT oid::regprocedure::text, proname, probin FROM pg_proc WHERE proname ~ '_1_0'"
        wrappers = db.execute(kept).fetchall()
        for each in (db, fresh):
            each.execute("SET client_min_messages = warning; DROP SCHEMA public CASCADE")
        for signature, name, library in wrappers:
            assert library is None
            named = [text for text in notices if f" {name.removesuffix('_text')} for " in text]
            assert named and "view public." in named[0]
            db.execute(f"DROP FUNCTION {signature}")
        assert_same_catalog(db, fresh)


def test_grants_survive_the_update_and_a_restore(old):
    calls = [f"SELECT * FROM {STORED_QUERIES[name]}" for name in ("by_name", "clusters", "cmc")]
    with old.copy("filled") as db:
        db.execute(
            f"""
            GRANT USAGE ON SCHEMA "Face Ext" TO PUBLIC;
            GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC;
            REVOKE ALL ON FUNCTION {SEARCH_1_0}, face_cluster, face_cmc, face_enroll FROM PUBLIC;
            GRANT ALL ON FUNCTION {SEARCH_1_0}, face_cluster, face_cmc TO clerk;
            """
        )
        db.execute(UPDATE)
        may_enrol = "SELECT has_function_privilege('app', 'face_enroll_json'::regproc, 'EXECUTE')"
        assert db.execute(may_enrol).fetchall() == [(False,)]
        with old.restored(db) as restored:
            for each in (db, restored):
                for call in [*calls, "TABLE by_name", "TABLE clusters"]:
                    each.execute("SET ROLE clerk")
                    assert each.execute(call).fetchall()
                    each.execute("SET ROLE app")
                    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="function"):
                        each.execute(call)


def test_update_opens_nothing_that_was_closed(old):
    names = f"""
        SELECT proname, has_function_privilege(%(role)s, oid, 'EXECUTE') FROM pg_proc
         WHERE oid IN {MEMBERS}
         UNION SELECT relname, has_table_privilege(%(role)s, oid, 'SELECT') FROM pg_class
                WHERE oid IN {MEMBERS} AND relkind = 'v'
        """
    with old.copy("bare") as db:
        for kind in ("FUNCTIONS", "TABLES"):
            db.execute(f'REVOKE ALL ON ALL {kind} IN SCHEMA "Face Ext" FROM PUBLIC')
            db.execute(f'GRANT ALL ON ALL {kind} IN SCHEMA "Face Ext" TO clerk')
        closed = {name for name, _ in db.execute(names, {"role": "app"})}
        db.execute(UPDATE)
        with old.restored(db) as restored:
            for each, role in itertools.product((db, restored), ("app", "clerk")):
                rights = each.execute(names, {"role": role})
                wrong = {
                    name for name, may in rights if name in closed and may != (role == "clerk")
                }
                assert wrong == set(), role


def test_update_among_decoys(old):
    options = "bigint, text, float8, text, jsonb, text"
    with old.copy("filled") as db:
        plant_decoys(db, '"Face Ext"')
        searches = [
            f'CREATE FUNCTION "Face Ext".{name}({table}, {probe}, {options}) {TRAP}'
            for name in ("face_topk", "face_topk_batch", "face_topk_1_0_text")
            for table, probe in (("regclass", "text"), ("text", "facevec"), ("regclass", "facevec"))
        ]
        as_intruder(db, '"Face Ext"', searches)
        plant_temporary_decoys(db)
        db.execute(UPDATE)
        assert decoys_in_use(db) == []
        db.execute("DROP TABLE pg_temp.text; SET search_path = public")
        assert answers(db) == old.answers


def test_pg_upgrade_before_and_after_the_update(old):
    with old.server.connect() as admin:
        for (name,) in admin.execute("SELECT datname FROM pg_database WHERE datname ~ '^copy_'"):
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
    with old.copy("filled") as db:
        db.execute(UPDATE)
        updated = db.info.dbname
    with Cluster() as new:
        try:
            pg_upgrade(old.server, new)
        finally:
            old.server.start()
        for name in (updated, "filled"):
            with connect(new, name) as db:
                db.execute(UPDATE)
                assert answers(db) == old.answers
                assert checked_search(db, "faces") == "cpu"


def test_update_with_pgvector_linked(old):
    with old.copy("template0") as fresh, old.copy("linked") as db:
        if not has_pgvector(db):
            pytest.skip("pgvector is not installed")
        db.execute(UPDATE)
        ordered = "SELECT id FROM theirs ORDER BY embedding <=> '[1,0]' LIMIT 3"
        with old.restored(db) as restored:
            for each in (db, restored):
                each.execute("SET enable_seqscan = off")
                assert "Seq Scan" not in str(each.execute(f"EXPLAIN {ordered}").fetchall())
                assert each.execute(ordered).fetchall() == [(33,), (77,), (58,)]
                assert each.execute("TABLE nearest").fetchall() == [(33,), (77,), (58,)]
        db.execute("DROP VIEW nearest; DROP TABLE theirs; SELECT facevec_link_pgvector()")
        db.execute("DROP FUNCTION IF EXISTS face_topk_1_0, face_topk_1_0_text")
        install(fresh)
        link_pgvector(fresh)
        assert_same_catalog(db, fresh)
