"""A batch that goes through a query, as under a policy, gives each probe's own answer."""

import numpy as np
import pytest
from searching import last_search, literal, use_device

PROBES = 60
GALLERIES = {
    "policy": "t",
    "view": "own",
    "barrier": "guarded",
    "joined view": "joined",
}


@pytest.fixture
def tenant(db, device):
    """Small integers, so that distances tie at the limit."""
    use_device(db, device)
    db.execute("""
        SELECT setseed(0.5);
        CREATE TABLE t (id int PRIMARY KEY, tenant int, person int, e facevec(3, l2), h facehash);
        INSERT INTO t SELECT i, i % 3, i % 40,
               CASE WHEN i % 50 > 0
                    THEN ARRAY[floor(random() * 9), floor(random() * 9), floor(random() * 9)] END,
               (random() * 1023)::bigint::facehash
          FROM generate_series(1, 3000) i;
        CREATE TABLE mine AS SELECT 1 tenant;
        CREATE VIEW own AS SELECT * FROM t WHERE tenant = 1;
        CREATE VIEW guarded WITH (security_barrier) AS SELECT * FROM t WHERE tenant = 1;
        CREATE VIEW joined AS SELECT * FROM t JOIN mine USING (tenant);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON t USING (tenant = 1);
        GRANT SELECT ON ALL TABLES IN SCHEMA public TO pg_monitor; ANALYZE;
        SET seq_page_cost = 100; SET jit = off""")
    return db


def vectors():
    values = np.random.default_rng(3).integers(-2, 11, (PROBES, 3))
    return [None if number == 5 else literal(value) for number, value in enumerate(values)]


def as_tenant(db, gallery, probes, kind, arguments):
    db.execute("SET ROLE pg_monitor")
    found = db.execute(
        f"SELECT * FROM face_topk_batch({gallery}, %s::{kind}[], {arguments})", [probes]
    ).fetchall()
    one_by_one = db.execute(
        f"""SELECT n, found.* FROM unnest(%s::{kind}[]) WITH ORDINALITY p (probe, n),
                   face_topk({gallery}, probe, {arguments}) found ORDER BY n, rank""",
        [probes],
    ).fetchall()
    assert found == one_by_one and len({row[0] for row in found}) > PROBES // 4


@pytest.mark.parametrize("gallery", GALLERIES.values(), ids=GALLERIES)
def test_each_probe_gets_its_own_rows(tenant, gallery):
    for arguments in [
        "1",
        "7, 'ip'",
        "4, per => 'person'",
        "3, max_distance => 1",
        "NULL, max_distance => 1.5",
        """5, filter => '{"person": [1, 2, 3]}'""",
    ]:
        as_tenant(tenant, f"'{gallery}'", vectors(), "facevec", arguments)
    as_tenant(tenant, f"NULL::{gallery}", vectors(), "facevec", "2")
    as_tenant(tenant, f"'{gallery}'", [f"{n * 17:016x}" for n in range(PROBES)], "facehash", "3")


@pytest.mark.parametrize("gallery", ["t", "own", "guarded"])
def test_probes_share_a_statement(tenant, device, gallery):
    def searches():
        tenant.execute("RESET ROLE")
        query = (
            "SELECT coalesce(sum(searches), 0) FROM facevec_stats WHERE relation = 't'::regclass"
        )
        return tenant.execute(query).fetchall()[0][0]

    # A tie at the limit takes a statement of its own.
    tenant.execute("UPDATE t SET e = ARRAY[random(), random(), random()]")
    before = searches()
    tenant.execute("SET ROLE pg_monitor")
    tenant.execute("SELECT FROM face_topk_batch(%s, %s::facevec[], 1)", [gallery, vectors()])
    assert last_search(tenant).path == device
    assert searches() - before == 2


def test_a_batch_that_is_left_unread_holds_nothing(tenant):
    with tenant.transaction():
        query = "SELECT face_topk_batch('own', %s::facevec[], 2) LIMIT 9"
        assert len(tenant.execute(query, [vectors()]).fetchall()) == 9
        assert tenant.execute("SELECT name FROM pg_cursors WHERE name <> ''").fetchall() == []
        tenant.execute("DROP TABLE t CASCADE")
