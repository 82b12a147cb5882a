"""Runs the README and the docs as a reader would: each page in order, in a new database."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from calls import MEMBERS
from harness.cluster import SUPERUSER, Cluster, program

ROOT = Path(__file__).parents[2]
PAGES = sorted(str(p.relative_to(ROOT)) for p in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)


def words_in(files):
    """Whole words, and pairs joined by a dot. SQL's comments do not count."""
    text = re.sub(r"-- .*", "", "\n".join(file.read_text() for file in files))
    return {*re.findall(r"\w+", text), *re.findall(r"\w+\.\w+", text)}


def public_names(db):
    """The extension's views, and its functions that serve no type, cast, operator or the like."""
    names = db.execute(
        f"""
        SELECT relname FROM pg_class WHERE relkind = 'v' AND oid IN {MEMBERS}
         UNION
        SELECT proname FROM pg_proc p
         WHERE oid IN {MEMBERS} AND NOT 'internal'::regtype = ANY (proargtypes || prorettype)
           AND (proname !~ '^(facevec|facehash|eigenmodel)_' OR NOT EXISTS (
                   SELECT FROM pg_depend WHERE refclassid = p.tableoid AND refobjid = p.oid))
        """
    )
    return {name for (name,) in names}


@pytest.fixture(scope="module")
def cluster():
    """Not the shared one: pages create roles and change settings."""
    with Cluster() as server:
        yield server


def run(command, cluster, db, **options):
    environment = os.environ | {
        "PGHOST": str(cluster.folder),
        "PGPORT": str(cluster.port),
        "PGUSER": SUPERUSER,
        "PGDATABASE": db.info.dbname,
    }
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sql")])
def test_statements_run(page, cluster, db):
    script = "\n".join(blocks(page, "sql"))
    available = {name for (name,) in db.execute("SELECT name FROM pg_available_extensions")}
    needed = set(re.findall(r"CREATE EXTENSION (?:IF NOT EXISTS )?(\w+)", script))
    if "vector" in needed - available:
        pytest.skip("pgvector is not installed")
    if "facevec" in needed:
        db.execute("DROP EXTENSION facevec")
    try:
        run([program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", "-f-"], cluster, db, input=script)
    finally:
        db.execute("ALTER SYSTEM RESET ALL")
        db.execute("SELECT pg_reload_conf()")


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg", "sqlalchemy", "django"])
def test_driver_snippet_finds_the_face(driver, cluster, db):
    pytest.importorskip(driver)
    pytest.importorskip("pgvector")
    page = "docs/drivers.md"
    (snippet,) = (s for s in blocks(page, "python") if s.startswith(f"# {driver}"))
    db.execute("\n".join(blocks(page, "sql")))
    assert run([sys.executable, "-c", snippet], cluster, db).split() == ["7", "0.0"]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / page).read_text())
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


def test_reference_names_every_function_and_setting(db):
    db.execute("LOAD 'facevec'")
    settings = db.execute("SELECT name FROM pg_settings WHERE name LIKE 'facevec.%'").fetchall()
    names = public_names(db) | {name for (name,) in settings}
    assert {"face_topk", "facevec_prewarm", "facevec_caches", "facevec.device", "avg"} <= names
    assert "facevec_in" not in names
    assert names - words_in(ROOT.glob("docs/reference/*.md")) == set()


def test_every_function_has_a_regress_or_pgtap_test(db):
    tests = [*ROOT.glob("sql/*.sql"), *ROOT.glob("test/pgtap/*.sql")]
    assert public_names(db) - words_in(path for path in tests if "--" not in path.name) == set()
