"""Nothing that a role can read of a search depends on how near a hidden face is to its probe."""

import itertools
import re

import psycopg
import pytest
from plans import FACE_SCAN, plan_of
from searching import last_search, use_device

# The two probes are equally far from every visible face. Only the first has hidden ones near it.
NEAR, FAR = "'[0,50]'", "'[0,-50]'"
QUERIES = [
    "SELECT id FROM {t} ORDER BY e <-> {p} LIMIT 3",
    "SELECT id FROM {t} ORDER BY e <-> {p}, id LIMIT 3",
    "SELECT id FROM {t} WHERE id < 1500 ORDER BY e <-> {p}, e <#> {p} LIMIT 3",
    "SELECT min(e <-> {p}) FROM {t}",
    "SELECT id FROM {t} ORDER BY round((e <-> {p})::numeric, 2), id LIMIT 3",
    "SELECT id FROM (SELECT id, e FROM {t} UNION ALL SELECT id, e FROM {t}) u"
    " ORDER BY e <-> {p} LIMIT 3",
    "SELECT id FROM {t} WHERE id % 2 = 0 ORDER BY 1 - (e <-> {p}) DESC LIMIT 3",
    "SELECT id FROM {t} JOIN mine USING (tenant) ORDER BY e <-> {p} LIMIT 3",
    "SELECT n.id FROM (VALUES ({p}::facevec), ({p})) p (e),"
    " LATERAL (SELECT id FROM {t} t ORDER BY t.e <-> p.e LIMIT 2) n",
    "SELECT id FROM face_topk('{t}', {p}, 3)",
    "SELECT id FROM face_topk('{t}', {p}, NULL, max_distance => 5)",
    "SELECT id FROM face_topk_batch('{t}', ARRAY[{p}::facevec, {p}, {p}], 3, per => 'tenant')",
]
# The server's own scan of an ordinary view may test a threshold first, and so count hidden rows.
THRESHOLDS = [
    "SELECT id FROM {t} WHERE e <-> {p} < 5",
    "SELECT EXISTS (SELECT FROM {t} WHERE e <-> {p} < 5)",
    "SELECT id FROM {t} WHERE e <-> {p} < 60 LIMIT 3",
    "SELECT 0 FROM (VALUES ({p}::facevec), ({p})) p (q)"
    " WHERE NOT EXISTS (SELECT FROM {t} WHERE e <-> q < 5)",
    "SELECT id FROM (VALUES ({p}::facevec), ({p})) p (q) JOIN {t} ON e <-> q < 5",
]
SETTINGS = [
    "seq_page_cost = 100",
    "seq_page_cost = 100; SET facevec.device = auto",
    "enable_seqscan = off; SET enable_sort = off",
    "enable_sort = off; SET enable_incremental_sort = off; SET enable_hashjoin = off",
]
ENGINE_POLICIES = [
    "tenant = current_setting('app.tenant')::int",
    "tenant IN (SELECT tenant FROM mine)",
    "owner = current_user OR current_setting('app.tenant') = 'all'",
    "account = uid()",
]
OTHER_POLICIES = ["tenant % 2 = 0", "EXISTS (SELECT FROM mine m WHERE m.tenant + 0 >= t.tenant)"]


@pytest.fixture(params=["", "PARTITION BY RANGE (id)"], ids=["table", "partitions"])
def tenants(request, db, device):
    use_device(db, device)
    db.execute(f"""
        CREATE TABLE t (id int, tenant int, owner text, account uuid, e facevec(2, l2))
            {request.param}""")
    if request.param:
        db.execute("""CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (1500);
                      CREATE TABLE high PARTITION OF t DEFAULT""")
    db.execute("""
        INSERT INTO t SELECT i, i % 2, CASE i % 2 WHEN 0 THEN 'pg_monitor' END,
                             md5((i % 2)::text)::uuid,
                             CASE i % 2 WHEN 0 THEN ARRAY[i, 0] ELSE ARRAY[i % 5, 50] END
          FROM generate_series(1, 2000) i;
        CREATE INDEX ON t USING facevec (e);
        CREATE TABLE mine AS SELECT 0 tenant; GRANT SELECT ON mine TO PUBLIC; ANALYZE;
        CREATE FUNCTION uid() RETURNS uuid STABLE RETURN md5(current_setting('app.tenant'))::uuid;
        SET app.tenant = 0; SET jit = off""")
    db.execute("SET max_parallel_workers_per_gather = 0")  # their shares differ from run to run
    return db


def observed(db, query):
    """The rows, and every figure of the plan but the times."""
    rows = db.execute(query.encode(), prepare=False).fetchall()
    plan = plan_of(db, f"(ANALYZE, BUFFERS, COSTS off, TIMING off, SUMMARY off) {query}")
    plan = re.sub(r"\nPlanning:.*", "", plan, flags=re.S).replace(NEAR, FAR)
    return rows, plan, last_search(db)[:5]


def assert_nothing_tells(db, table, queries):
    for query, setting in itertools.product(queries, SETTINGS):
        with db.transaction(force_rollback=True):
            db.execute(f"SET ROLE pg_monitor; SET {setting}")
            # The first runs fill caches and settle on a generic plan.
            for _ in range(6 if "face_topk" in query else 1):
                db.execute(query.format(t=table, p=FAR).encode(), prepare=False)
            near, far = (observed(db, query.format(t=table, p=probe)) for probe in (NEAR, FAR))
            assert near == far, (query, setting)
            assert not any(row[0] % 2 for row in near[0] if type(row[0]) is int)


@pytest.mark.parametrize("policy", ENGINE_POLICIES + OTHER_POLICIES)
def test_policies(tenants, device, policy):
    tenants.execute(f"""GRANT SELECT ON t TO PUBLIC; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
                        CREATE POLICY own ON t USING ({policy})""")
    assert_nothing_tells(tenants, "t", QUERIES + THRESHOLDS)

    tenants.execute("SET ROLE pg_monitor; SET seq_page_cost = 100")
    plan = plan_of(tenants, "(ANALYZE) " + QUERIES[0].format(t="t", p=NEAR))
    assert (f"Device: {device}" in plan) == (policy in ENGINE_POLICIES)
    assert "Candidates" not in plan
    tenants.execute(
        f"RESET ROLE; DROP INDEX t_e_idx; SET ROLE pg_monitor; SELECT face_topk('t', {NEAR})"
    )
    assert last_search(tenants).path == (device if policy in ENGINE_POLICIES else "sql")


@pytest.mark.parametrize("barrier", ["false", "true"])
@pytest.mark.parametrize(
    "rest", ["WHERE tenant = 0", "WHERE tenant % 2 = 0", "JOIN mine USING (tenant)"]
)
def test_views(tenants, device, barrier, rest):
    tenants.execute(f"""CREATE VIEW v WITH (security_barrier = {barrier})
                            AS SELECT id, tenant, e FROM t {rest}; GRANT SELECT ON v TO PUBLIC""")
    assert_nothing_tells(tenants, "v", QUERIES + (THRESHOLDS if barrier == "true" else []))

    tenants.execute(
        f"SET ROLE pg_monitor; SET seq_page_cost = 100; SELECT face_topk('v', {NEAR}, 7)"
    )
    assert last_search(tenants).path == (device if rest == "WHERE tenant = 0" else "sql")


def test_a_role_that_sees_all_rows_sees_the_counts(tenants):
    tenants.execute("SET seq_page_cost = 100")
    plan = plan_of(tenants, "(ANALYZE) " + QUERIES[0].format(t="t", p=NEAR))
    assert FACE_SCAN in plan and "Rounds: 1" in plan and "Candidates: " in plan


@pytest.mark.parametrize(
    "rest",
    [
        "JOIN (VALUES (1)) one ON leak(secret)",
        "GROUP BY secret HAVING leak(secret)",
        "WHERE leak(secret)",
    ],
)
def test_no_query_passes_for_a_search_function_at_a_barrier(db, rest):
    db.execute("""
        CREATE TABLE secrets AS SELECT n, 'secret ' || n AS secret FROM generate_series(1, 3) n;
        CREATE VIEW first WITH (security_barrier) AS SELECT secret FROM secrets WHERE n * n + 0 = 1;
        GRANT SELECT ON first TO pg_monitor;
        CREATE FUNCTION leak(text) RETURNS boolean LANGUAGE plpgsql STABLE COST 0.0001
            AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$;
        SET ROLE pg_monitor; SELECT '[1]'::facevec""")
    leaked = []
    db.add_notice_handler(lambda notice: leaked.append(notice.message_primary))
    db.execute(f'SELECT secret FROM first AS "*facevec search*" {rest}')
    assert leaked == ["secret 1"]


def test_a_view_that_hides_rows_by_their_distance(tenants):
    tenants.execute("""CREATE VIEW v WITH (security_barrier) AS SELECT id, tenant, e FROM t
                           WHERE e <-> '[1000,0]' < 995; GRANT SELECT ON v TO PUBLIC""")
    assert_nothing_tells(tenants, "v", [query for query in QUERIES if "face_topk" in query])


@pytest.mark.parametrize(
    "grant",
    [
        "GRANT SELECT (id, e) ON t TO PUBLIC",
        "GRANT SELECT ON t TO PUBLIC; CREATE SCHEMA closed; ALTER TABLE t SET SCHEMA closed",
    ],
)
def test_privileges_that_do_not_show_all_rows(tenants, grant):
    tenants.execute(f"""CREATE VIEW v WITH (security_barrier) AS SELECT id, tenant, e FROM t
                           WHERE owner LIKE 'pg%'; GRANT SELECT ON v TO PUBLIC;
                       {grant}""")
    assert_nothing_tells(tenants, "v", [query for query in QUERIES if "face_topk" in query])


@pytest.mark.parametrize(
    "body",
    [
        "SELECT id FROM t JOIN mine USING (tenant) WHERE e <-> p < 5",
        "SELECT id FROM (VALUES (p), (p)) q (f), t JOIN mine USING (tenant) WHERE e <-> f < 5",
        """SELECT id FROM (SELECT DISTINCT id, tenant FROM t WHERE e <-> p < 5) near
             JOIN mine USING (tenant)""",
        """WITH near AS MATERIALIZED (SELECT id, tenant FROM t WHERE e <-> p < 5)
           SELECT id FROM near WHERE tenant = 0""",
        "SELECT min(id) FROM t WHERE e <-> p < 5 GROUP BY owner HAVING bool_and(tenant = 0)",
        "SELECT id + (0 * random())::int FROM t JOIN mine USING (tenant) ORDER BY e <-> p LIMIT 3",
    ],
)
def test_definer_functions_that_hide_rows_after_the_scan_get_no_search(tenants, body):
    """The caller first has the plan made under its own role, and is refused."""
    tenants.execute(f"""
        CREATE FUNCTION helper(p facevec) RETURNS SETOF int LANGUAGE plpgsql
            AS $$ BEGIN RETURN QUERY {body}; END $$;
        CREATE FUNCTION near(p facevec) RETURNS SETOF int LANGUAGE sql SECURITY DEFINER
            AS 'SELECT helper(p)';
        SET plan_cache_mode = force_generic_plan; SET seq_page_cost = 100; SET ROLE pg_monitor""")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        tenants.execute(f"SELECT helper({FAR})")
    tenants.execute(f"SELECT near({FAR}); RESET ROLE")
    assert last_search(tenants).path is None


@pytest.mark.parametrize(
    "body",
    [
        "SELECT id FROM t WHERE tenant = 0 AND e <-> p < 5",
        "SELECT id FROM t WHERE e <-> '[1000,0]' < 995 ORDER BY e <-> p LIMIT 3",
        "SELECT id FROM (VALUES (p), (p)) q (f) JOIN t ON e <-> f < 5 AND tenant = 0",
        "SELECT (SELECT count(*)::int FROM t WHERE tenant = 0 AND e <-> p < 5)",
        "SELECT 0 FROM mine WHERE NOT EXISTS (SELECT FROM t WHERE tenant = 0 AND e <-> p < 5)",
        """SELECT id FROM (SELECT id, tenant FROM t WHERE tenant = 0 ORDER BY e <-> p LIMIT 3) near
             JOIN mine USING (tenant)""",
    ],
)
def test_definer_functions_that_hide_rows_in_the_scan(tenants, device, body):
    tenants.execute(f"""
        CREATE FUNCTION near(p facevec) RETURNS SETOF int LANGUAGE plpgsql SECURITY DEFINER
            AS $$ BEGIN RETURN QUERY {body}; END $$;
        SET plan_cache_mode = force_generic_plan; SET seq_page_cost = 100;
        SELECT near({FAR})""")
    assert last_search(tenants).path == device
    tenants.execute(f"SET ROLE pg_monitor; SELECT near({FAR})")
    near, far = (observed(tenants, f"SELECT near({probe})") for probe in (NEAR, FAR))
    assert near == far


def test_a_plan_that_the_definer_made_for_itself_serves_no_caller(tenants):
    """As in a pool's session. The join would look up each hidden row that is near."""
    tenants.execute("""
        CREATE TABLE shown AS SELECT id FROM t WHERE tenant = 0;
        CREATE INDEX ON shown (id); ANALYZE;
        CREATE FUNCTION helper(p facevec) RETURNS SETOF int LANGUAGE plpgsql AS $$ BEGIN
            RETURN QUERY SELECT id + (0 * random())::int FROM t JOIN shown USING (id)
                          ORDER BY e <-> p LIMIT 3; END $$;
        CREATE FUNCTION near(p facevec) RETURNS SETOF int LANGUAGE sql SECURITY DEFINER
            AS 'SELECT helper(p)';
        SET plan_cache_mode = force_generic_plan; SET seq_page_cost = 100""")
    for _ in range(2):  # The first may be planned again, for the new statistics.
        tenants.execute(f"SELECT helper({FAR})")
    assert last_search(tenants).path is not None
    tenants.execute(f"SET ROLE pg_monitor; SELECT near({FAR})")
    near, far = (observed(tenants, f"SELECT near({probe})") for probe in (NEAR, FAR))
    assert near == far


def test_a_cursor_of_a_definer_function_leaves_no_figures(tenants):
    tenants.execute("""
        CREATE FUNCTION near(p facevec) RETURNS refcursor LANGUAGE plpgsql SECURITY DEFINER AS $$
            DECLARE c refcursor := 'c';
            BEGIN OPEN c FOR SELECT id FROM t ORDER BY e <-> p LIMIT 1; RETURN c; END $$;
        SET seq_page_cost = 100; SET ROLE pg_monitor""")
    with tenants.transaction():
        tenants.execute(f"SELECT near({NEAR}); FETCH ALL c; CLOSE c")
    assert last_search(tenants).path is None
    tenants.execute("RESET ROLE")
    assert last_search(tenants).path is not None


@pytest.mark.parametrize("rest", ["JOIN mine USING (tenant)", "WHERE tenant IN (TABLE mine)"])
@pytest.mark.parametrize("view", ["guarded", "outer_guard"])
def test_a_search_evaluates_nothing_below_a_barriers_join(db, rest, view):
    db.execute(f"""
        CREATE TABLE t AS SELECT i AS id, i AS tenant, format('{{%s,1}}', i) AS doc
          FROM generate_series(1, 3000) i;
        CREATE TABLE mine AS SELECT tenant FROM t; ALTER TABLE mine ADD PRIMARY KEY (tenant);
        INSERT INTO t VALUES (0, 0, 'hidden');
        CREATE VIEW plain AS SELECT id, doc::real[] AS e FROM t {rest};
        CREATE VIEW guarded WITH (security_barrier) AS SELECT id, doc::real[] AS e FROM t {rest};
        CREATE VIEW outer_guard WITH (security_barrier) AS TABLE plain;
        GRANT SELECT ON guarded, outer_guard TO PUBLIC; ANALYZE; SET ROLE pg_monitor;
        SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET max_parallel_workers = 0;
        SET min_parallel_table_scan_size = 0; SET enable_hashjoin = off;
        SET enable_mergejoin = off; SET jit = off""")
    assert db.execute("SELECT id FROM face_topk(%s, '[1,1]', 1)", [view]).fetchall() == [(1,)]


def test_a_distance_between_hashes_waits_for_a_policy(db):
    db.execute("""
        CREATE TABLE t AS SELECT i % 2 AS tenant, (i % 2 * 255)::bigint::facehash AS h
          FROM generate_series(1, 10) i;
        CREATE TABLE mine AS SELECT 0 tenant; GRANT SELECT ON t, mine TO PUBLIC;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON t USING ((SELECT count(*) FROM mine WHERE tenant = t.tenant) > 0);
        SET ROLE pg_monitor""")
    query = "(ANALYZE) SELECT FROM t WHERE h <-> {} < 2"
    for probe in "'00000000000000ff'::facehash", "'000000000000ff00'::facehash":
        assert "loops=10)" in plan_of(db, query.format(probe))


def test_prewarm_tells_nothing_of_hidden_rows(tenants):
    tenants.execute("""
        ALTER TABLE t ADD COLUMN a real[]; GRANT SELECT ON t TO PUBLIC;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (tenant = 0);
        SET ROLE pg_monitor""")
    assert tenants.execute("SELECT facevec_prewarm('t', 'e')").fetchall() == [(0,)]
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="row-level security"):
        tenants.execute("SELECT facevec_prewarm('t', 'a')")


def test_a_definer_s_contradiction_names_nobody(db):
    db.execute("""
        CREATE TABLE f (id int PRIMARY KEY, name text, photo int, e facevec(2, l2));
        INSERT INTO f VALUES (41, 'Secret', 7, '[1,0]'), (42, 'Secret', 7, '[0,1]');
        CREATE FUNCTION people() RETURNS bigint LANGUAGE sql SECURITY DEFINER AS $$
            SELECT count(*) FROM face_cluster('f', 0.1, label => 'name', distinct_in => 'photo') $$;
        SET ROLE pg_monitor""")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="both have label") as raised:
        db.execute("SELECT people()")
    assert not re.search("Secret|41|42", str(raised.value))
