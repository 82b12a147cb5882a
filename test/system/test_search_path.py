"""Functions give the same answers whatever the caller's search_path holds."""

import re

import pytest
from harness.cluster import Cluster

SET_UP = """
    CREATE SCHEMA ext; CREATE EXTENSION facevec SCHEMA ext; CREATE SCHEMA app;
    CREATE TABLE app.faces AS
    SELECT id, id / 4 AS person, id % 2 AS owner, ARRAY[sin(id), cos(id), id / 4] AS reals,
           ARRAY[sin(id), cos(id), id / 4]::ext.facevec(3, l2) AS embedding,
           'P5 2 2 255 '::bytea || int4send(hashint4(id)) AS photo
      FROM generate_series(1, 40) id;
    ALTER TABLE app.faces ADD PRIMARY KEY (id), ADD hash ext.facehash, ALTER reals TYPE text;
    UPDATE app.faces SET hash = ext.face_phash(photo);
    CREATE INDEX ON app.faces USING facevec (embedding);
    CREATE TABLE app.enrolled (site int DEFAULT 1, embedding ext.facevec(3, l2));
    CREATE TABLE app.ruled (LIKE app.enrolled);
    CREATE RULE idle AS ON INSERT TO app.ruled DO ALSO NOTHING;
    CREATE VIEW app.apart AS VALUES (1, 2);
    CREATE VIEW app.viewed AS SELECT id, person, owner, embedding, reals::real[] FROM app.faces;
"""

# A trap with the name and argument types of every operator and function that it can imitate, and
# an empty table with the name of every catalog.
TRAPS = """
    CREATE SCHEMA trap;
    DO $do$
    DECLARE
        entry record;
    BEGIN
        FOR entry IN
            SELECT oid, proname, oidvectortypes(proargtypes) AS arguments,
                   pg_get_function_result(oid) AS result FROM pg_proc
             WHERE pronamespace::regnamespace::text IN ('pg_catalog', 'ext')
        LOOP
            BEGIN
                EXECUTE format('CREATE FUNCTION trap.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L',
                               entry.proname, entry.arguments, entry.result,
                               format('BEGIN RAISE ''trapped by %s''; END', entry.proname));
            EXCEPTION WHEN feature_not_supported OR invalid_function_definition THEN NULL;
            END;
        END LOOP;
        FOR entry IN
            SELECT oprname, oprleft::regtype, oprright::regtype, pg_proc.proname
              FROM pg_operator JOIN pg_proc ON pg_proc.oid = oprcode
              JOIN pg_proc trap ON (trap.proname, trap.proargtypes, trap.pronamespace) =
                                   (pg_proc.proname, pg_proc.proargtypes, 'trap'::regnamespace)
             WHERE oprkind = 'b' AND pg_proc.proargtypes[0] = oprleft
               AND pg_proc.proargtypes[1] = oprright
        LOOP
            EXECUTE format(
                'CREATE OPERATOR trap.%s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = trap.%I)',
                entry.oprname, entry.oprleft, entry.oprright, entry.proname);
        END LOOP;
        FOR entry IN SELECT relname FROM pg_class WHERE relkind = 'r' AND oid < 16384 LOOP
            EXECUTE format('CREATE TABLE trap.%I ()', entry.relname);
        END LOOP;
        FOR entry IN
            SELECT typname FROM pg_type WHERE typtype = 'b' AND typname !~ '^_'
               AND typnamespace::regnamespace::text IN ('pg_catalog', 'ext')
        LOOP
            EXECUTE format('CREATE TYPE trap.%I AS ()', entry.typname);
        END LOOP;
    END $do$
"""

VECTOR = "'[1,0,3]'::ext.facevec"
PHOTOS = "ARRAY(SELECT photo FROM app.faces ORDER BY id)"
OPTIONS = """col => 'embedding', filter => '{"owner": [1]}'"""
CALLS = [
    *(
        f"SELECT * FROM {call}"
        for table in ("app.faces", "app.viewed")
        for call in (
            f"ext.face_topk('{table}', {VECTOR}, 3, {OPTIONS}, per => 'person')",
            f"ext.face_topk(NULL::{table}, '[1,0,3]', max_distance => 2, {OPTIONS})",
            f"ext.face_topk_batch('{table}', ARRAY[{VECTOR}], {OPTIONS})",
            f"ext.face_pairs('{table}', 2, {OPTIONS}, within => 'person')",
            f"ext.face_cluster('{table}', 2, {OPTIONS})",
            f"ext.face_cmc('{table}', NULL, 'person')",
            f"ext.face_evaluate('{table}', NULL, 'person', '{{1, 2}}')",
            f"ext.face_threshold('{table}', NULL, 'person')",
            f"ext.face_check('{table}', 'ip')",
        )
    ),
    f"SELECT * FROM ext.face_topk('app.viewed', {VECTOR}, col => 'reals')",
    "SELECT * FROM ext.face_topk('app.faces', 'ffff0000ffff0000'::ext.facehash, col => 'hash')",
    f"SELECT id FROM app.faces ORDER BY embedding OPERATOR(ext.<->) {VECTOR} LIMIT 3",
    f"SELECT * FROM ext.face_enroll(ROW(NULL, {VECTOR})::app.enrolled, -1)",
    """SELECT * FROM ext.face_enroll_json(NULL::app.ruled, '{"embedding": [1,0,3]}', -1)""",
    "SELECT * FROM ext.face_cluster('app.faces', 2, col => 'embedding', apart => 'app.apart')",
    "SELECT (SELECT pid FROM ext.facevec_progress)",
    "SELECT ext.avg(embedding), ext.sum(embedding), ext.variance(embedding) FROM app.faces",
    f"""SELECT ext.face_score(v, v), ext.face_similarity(v, v), ext.face_dims(v), ext.face_norm(v),
               ext.face_normalize(v), ext.face_from_bytes('abcd'), v::real[], v::pg_catalog.jsonb
          FROM (SELECT {VECTOR}) one(v)""",
    """SELECT ext.face_ahash(photo), ext.face_dhash(photo), ext.face_phash(photo),
              ext.face_image(photo), ext.face_image_info(photo) FROM app.faces ORDER BY id""",
    f"SELECT ext.face_ahashes({PHOTOS}), ext.face_dhashes({PHOTOS}), ext.face_phashes({PHOTOS})",
    f"""SELECT ext.face_reconstruct(m, ext.face_project(m, ext.eigenface_image(m, 0))),
               ext.face_project(m, {PHOTOS}), ext.eigenface_info(m), ext.eigenface_spectrum(m)
          FROM (SELECT ext.eigenfaces(photo, 2 ORDER BY id) FROM app.faces) model(m)""",
    """SELECT ext.face_project_agg(m, photo ORDER BY id)
         FROM (SELECT ext.eigenfaces(photo, 2 ORDER BY id) FROM app.faces) model(m), app.faces""",
    "SELECT ext.facevec_stop() IS NULL, ext.facevec_prewarm('app.faces', 'embedding')",
    "SELECT col, rows, progress, (ext.facevec_last_search()).path FROM ext.facevec_caches",
    "SELECT device FROM ext.facevec_devices",
    "SELECT ext.facevec_evict('app.faces')",
    """BEGIN; SELECT ext.facevec_prewarm('app.faces', 'embedding');
       ALTER TABLE app.faces DROP embedding CASCADE; ROLLBACK""",
]


@pytest.fixture(scope="module")
def server():
    with Cluster({"facevec.device": "cpu", "enable_sort": "off", "jit": "off"}) as cluster:
        with cluster.connect() as db:
            db.execute(SET_UP)
            db.execute(TRAPS)
        yield cluster


def answers(server, path):
    with server.connect() as db:
        db.execute(f"SET search_path = {path}")
        return [db.execute(call).fetchall() for call in CALLS[:-1]] + [bool(db.execute(CALLS[-1]))]


@pytest.mark.parametrize("path", ["''", "trap, pg_catalog", "trap, ext, app, pg_catalog"])
def test_answers_do_not_depend_on_the_path(server, path):
    expected = answers(server, "ext")
    assert all(expected) and answers(server, path) == expected


def test_the_traps_are_armed(server):
    with server.connect() as db:
        db.execute("SET search_path = trap, pg_catalog")
        for expression in ("1 = 1", "1.5::pg_catalog.float8 <= 2::real", "count(*)", "abs(1)"):
            with pytest.raises(Exception, match="trapped by|not an aggregate"):
                db.execute(f"SELECT {expression}")


def test_every_function_is_called(server):
    with server.connect() as db:
        names = db.execute(
            """SELECT proname FROM pg_proc WHERE pronamespace = 'ext'::regnamespace
                  AND proname ~ '^(face_|eigenface)'
                  AND NOT 'internal'::regtype = ANY (proargtypes || prorettype)"""
        ).fetchall()
    assert {name for (name,) in names} <= set(re.findall(r"ext\.(\w+)\(", " ".join(CALLS)))
