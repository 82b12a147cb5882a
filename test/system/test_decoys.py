"""No name in the install script, a function or a view can be captured by an ordinary role."""

import psycopg
import pytest
from calls import MEMBERS, create_samples, every_call
from decoys import (
    NAMED_ALONE,
    decoys_in_use,
    plant_decoys,
    plant_overloads,
    plant_temporary_decoys,
)

# These build SQL of their own.
THROUGH_A_VIEW = [
    """face_topk('public.sample_view', '[1,2,3]', 2, max_distance => 9, per => 'person',
                 filter => '{"id": [1, 2, 3], "person": "1"}')""",
    "face_topk_batch(NULL::public.sample_view, '[[1,2,3]]', 2)",
    "face_pairs('public.sample_view', 0.03, within => 'person')",
    "face_cluster('public.sample_view', 0.03, filter => '{\"person\": \"1\"}')",
    "face_cmc('public.sample_view', label => 'person')",
    "face_check('public.sample_view'::pg_catalog.regclass)",
]


@pytest.fixture
def bare(cluster, empty_database):
    with cluster.connect(empty_database) as connection:
        connection.execute("CREATE SCHEMA shared")
        yield connection


def test_no_function_runs_with_its_owners_rights(db):
    definers = f"SELECT proname FROM pg_proc WHERE prosecdef AND oid IN {MEMBERS}"
    assert db.execute(definers).fetchall() == []


def test_every_body_in_sql_is_bound_or_has_a_safe_path(db):
    loose = f"""
        SELECT proname FROM pg_proc JOIN pg_language l ON l.oid = prolang
         WHERE pg_proc.oid IN {MEMBERS} AND lanname NOT IN ('c', 'internal') AND prosqlbody IS NULL
           AND 'search_path=pg_catalog, pg_temp' = ANY (proconfig) IS NOT TRUE
        """
    assert db.execute(loose).fetchall() == []


def test_install_among_decoys(bare):
    plant_decoys(bare, "shared")
    plant_temporary_decoys(bare)
    bare.execute("CREATE EXTENSION facevec SCHEMA shared")
    assert decoys_in_use(bare) == []


@pytest.mark.parametrize("device_setting", ["cpu", "off"])
def test_calls_among_decoys(bare, device_setting):
    db = bare
    db.execute("CREATE EXTENSION facevec SCHEMA shared; SET search_path = shared")
    if db.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
        db.execute("CREATE EXTENSION vector")
    create_samples(db)
    db.execute("CREATE VIEW public.sample_view AS SELECT * FROM public.sample_faces OFFSET 0")
    db.execute(f"SET facevec.device = {device_setting}")
    calls = [*every_call(db), *(f"SELECT * FROM shared.{call}" for call in THROUGH_A_VIEW)]
    if device_setting == "off":
        calls = [call for call in calls if "facevec_prewarm" not in call]
    plant_decoys(db, "shared")
    plant_overloads(db, "shared", NAMED_ALONE - {""})
    plant_temporary_decoys(db)
    db.execute("SET search_path = shared, pg_catalog")

    failures = []
    for call in [*calls, "ALTER TABLE public.sample_faces DROP COLUMN embedding CASCADE"]:
        try:
            with db.transaction(force_rollback=True):
                db.execute(call)
        except psycopg.Error as error:
            failures.append(f"{call}: {error}")
    assert len(calls) > 90
    assert not failures, "\n".join(failures)


def test_decoys_catch_a_careless_lookup(bare):
    plant_decoys(bare, "public")
    with pytest.raises(psycopg.Error, match="a decoy ran"):
        bare.execute("SELECT FROM pg_type WHERE oid = 'int'::regtype")
    bare.execute("CREATE VIEW careless AS SELECT FROM pg_type WHERE oid = 'int'::regtype")
    assert decoys_in_use(bare)
