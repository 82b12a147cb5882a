"""The queries that real clients send run on the engine, also once their plans are generic."""

import asyncio
import json

import asyncpg
import django
import numpy as np
import pgvector.django
import pgvector.sqlalchemy
import pytest
import sqlalchemy
from django.conf import settings
from django.db import connection, models
from searching import literal
from sqlalchemy.orm import DeclarativeBase, Session, mapped_column
from test_search_tables import needs_extension
from test_type_pgvector import url

CALLS = 20  # psycopg prepares a statement after five, and the server tries five custom plans
ROWS, DIMS, OWNERS = 5000, 128, 4  # too large for the backend to scan by itself
THRESHOLD = 0.5
IDS = np.arange(ROWS)

random = np.random.default_rng(0)
# Each three rows show one person. Every second probe is a stranger's. None matches the first
# rows, from which EXISTS would be answered without the engine.
PEOPLE = random.standard_normal((ROWS, DIMS))
FACES = (PEOPLE[IDS // 3] + 0.4 * random.standard_normal((ROWS, DIMS))).astype(np.float32)
PROBES = PEOPLE[[-call if call % 2 else 50 * call + 500 for call in range(CALLS)]].astype(
    np.float32
)


def nearest(probe, k, kept=True, within=np.inf, metric="cosine"):
    faces = FACES.astype(float)
    distances = {
        "cosine": 1 - faces @ probe / np.linalg.norm(faces, axis=1) / np.linalg.norm(probe),
        "l2": np.linalg.norm(faces - probe, axis=1),
        "ip": -faces @ probe,
    }[metric]
    ids = np.flatnonzero((distances < within) & kept)
    return ids[np.argsort(distances[ids])][:k].tolist()


def assert_served(db, search, expected):
    def engine_searches():
        return db.execute("""SELECT coalesce(sum(searches), 0) FROM facevec_caches
                              WHERE database = current_database()""").fetchone()[0]

    for call, probe in enumerate(PROBES):
        before = engine_searches()
        assert search(probe) == expected(probe), call
        assert engine_searches() > before, f"call {call} did not reach the engine"


def use_pgvector(db):
    needs_extension(db, "vector")
    db.execute("SELECT facevec_link_pgvector()")


def fill(db, table, columns, row):
    with db.cursor().copy(f"COPY {table} ({columns}, embedding) FROM STDIN") as copy:
        for number, face in enumerate(FACES):
            copy.write_row((*row(number), literal(face).replace("{", "[").replace("}", "]")))
    db.execute(f"CREATE INDEX ON {table} USING facevec (embedding); ANALYZE")


@pytest.fixture(params=["facevec", "vector"])
def column(request, db):
    """The type of the table `faces`."""
    if request.param == "vector":
        use_pgvector(db)
    db.execute(
        f"CREATE TABLE faces (id bigint PRIMARY KEY, owner int, embedding {request.param}({DIMS}))"
    )
    fill(db, "faces", "id, owner", lambda number: (number, number % OWNERS))
    return request.param


@pytest.fixture(scope="module")
def django_model():
    settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}})
    django.setup()

    class Face(models.Model):
        id = models.BigIntegerField(primary_key=True)
        owner = models.IntegerField()
        embedding = pgvector.django.VectorField(dimensions=DIMS)

        class Meta:
            app_label = "gallery"
            db_table = "faces"

    return Face


@pytest.mark.parametrize("options", [{}, {"server_side_binding": True, "prepare_threshold": 5}])
def test_django(db, cluster, column, django_model, options):
    connection.settings_dict.update(
        NAME=db.info.dbname,
        USER=db.info.user,
        HOST=str(cluster.folder),
        PORT=cluster.port,
        OPTIONS=options,
    )
    faces = django_model.objects

    def ids(found):
        return [face.id for face in found]

    def cosine(probe):
        return pgvector.django.CosineDistance("embedding", probe)

    def matches(probe):
        return faces.alias(distance=cosine(probe)).filter(distance__lt=THRESHOLD)

    def by_similarity(probe):
        similar = faces.annotate(similarity=1 - cosine(probe))
        return ids(similar.filter(similarity__gt=1 - THRESHOLD).order_by("-similarity")[:2])

    cases = [
        (
            lambda p: ids(faces.order_by(pgvector.django.L2Distance("embedding", p))[:5]),
            lambda p: nearest(p, 5, metric="l2"),
        ),
        (
            lambda p: ids(faces.filter(owner=1).annotate(d=cosine(p)).order_by("d", "id")[5:10]),
            lambda p: nearest(p, 10, IDS % OWNERS == 1)[5:],
        ),
        (
            lambda p: ids(matches(p).order_by("distance")[:2]),
            lambda p: nearest(p, 2, within=THRESHOLD),
        ),
        (by_similarity, lambda p: nearest(p, 2, within=THRESHOLD)),
        (lambda p: matches(p).count(), lambda p: len(nearest(p, ROWS, within=THRESHOLD))),
        (lambda p: matches(p).exists(), lambda p: bool(nearest(p, 1, within=THRESHOLD))),
        (
            lambda p: ids(filter(None, [matches(p).first()])),  # it orders by the primary key
            lambda p: sorted(nearest(p, ROWS, within=THRESHOLD))[:1],
        ),
    ]
    try:
        for search, expected in cases:
            assert_served(db, search, expected)
    finally:
        connection.close()


class Base(DeclarativeBase):
    pass


class Face(Base):
    __tablename__ = "faces"
    id = mapped_column(sqlalchemy.BigInteger, primary_key=True)
    owner = mapped_column(sqlalchemy.Integer)
    embedding = mapped_column(pgvector.sqlalchemy.VECTOR(DIMS))


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_sqlalchemy(db, cluster, column, driver):
    faces, cosine = sqlalchemy.select(Face), Face.embedding.cosine_distance
    cases = [
        (
            lambda p: faces.order_by(Face.embedding.max_inner_product(p)).limit(5),
            lambda p: nearest(p, 5, metric="ip"),
        ),
        (
            lambda p: faces.where(Face.owner.in_([1, 2])).order_by(cosine(p)).limit(5).offset(2),
            lambda p: nearest(p, 7, np.isin(IDS % OWNERS, [1, 2]))[2:],
        ),
        (
            lambda p: faces.filter(cosine(p) < THRESHOLD).order_by(cosine(p)).limit(2),
            lambda p: nearest(p, 2, within=THRESHOLD),
        ),
        (
            lambda p: faces.filter(1 - cosine(p) > 1 - THRESHOLD).order_by(Face.id),
            lambda p: sorted(nearest(p, ROWS, within=THRESHOLD)),
        ),
        (
            lambda p: faces.order_by((1 - cosine(p)).desc()).limit(3),
            lambda p: nearest(p, 3),
        ),
    ]
    engine = sqlalchemy.create_engine(url(cluster, db, driver))
    with Session(engine) as session:
        for query, expected in cases:
            assert_served(db, lambda p, q=query: [f.id for f in session.scalars(q(p))], expected)
    engine.dispose()


@pytest.mark.parametrize("converted", [False, True], ids=["vector", "facevec"])
def test_langchain(db, cluster, converted):
    """Its column declares no length, and another collection has another."""
    langchain = pytest.importorskip("langchain_postgres")
    use_pgvector(db)
    engine = sqlalchemy.create_engine(url(cluster, db, "psycopg"))
    store, other = (
        langchain.PGVector(None, connection=engine, collection_name=name) for name in "ab"
    )
    other.add_embeddings(["other"] * 9, [[1, 2, n] for n in range(9)])
    if converted:
        db.execute("ALTER TABLE langchain_pg_embedding ALTER embedding TYPE facevec")
    (uuid,) = db.execute("SELECT uuid FROM langchain_pg_collection WHERE name = 'a'").fetchone()
    fill(
        db,
        "langchain_pg_embedding",
        "id, collection_id, document, cmetadata",
        lambda number: (number, uuid, "", json.dumps({"owner": number % OWNERS})),
    )

    def search(probe, **options):
        found = store.similarity_search_with_score_by_vector(probe.tolist(), **options)
        return [int(document.id) for document, _ in found]

    assert_served(db, search, lambda p: nearest(p, 4))
    assert_served(
        db,
        lambda p: search(p, k=2, filter={"owner": {"$ne": 1}}),
        lambda p: nearest(p, 2, IDS % OWNERS != 1),
    )
    engine.dispose()


MATCH = """SELECT faces.id, 1 - (faces.embedding <=> query_embedding) AS similarity FROM faces
            WHERE {}
            ORDER BY faces.embedding <=> query_embedding ASC LIMIT least(match_count, 200);"""
BODIES = {
    "sql": MATCH.format("faces.embedding <=> query_embedding < 1 - match_threshold"),
    "sql STABLE": MATCH.format("1 - (faces.embedding <=> query_embedding) > match_threshold"),
    "plpgsql": "BEGIN RETURN QUERY "
    + MATCH.format("1 - (faces.embedding <=> query_embedding) > match_threshold")
    + " END",
}
# How PostgREST calls a function: its arguments come from the request's body.
REMOTE_CALL = """
    SELECT found.id FROM (SELECT $1::json AS json_data) payload,
           LATERAL (SELECT * FROM json_to_record(payload.json_data)
                        AS _ (query_embedding {}, match_threshold float8, match_count int)
                     LIMIT 1) body,
           LATERAL match_faces(query_embedding := body.query_embedding,
                               match_threshold := body.match_threshold,
                               match_count := body.match_count) found"""


@pytest.mark.parametrize("has_policy", [False, True])
def test_match_functions(db, cluster, column, has_policy):
    db.execute("""GRANT SELECT ON faces TO pg_monitor;
                  CREATE POLICY own ON faces USING (
                      (SELECT current_setting('request.jwt.claims')::jsonb->>'sub')::int
                      <> owner)""")
    if has_policy:
        db.execute("ALTER TABLE faces ENABLE ROW LEVEL SECURITY")
    kept = IDS % OWNERS != 2 if has_policy else True
    session = {"role": "pg_monitor", "request.jwt.claims": '{"sub": 2}'}

    def search(probe):
        body = {
            "query_embedding": probe.tolist(),
            "match_threshold": 1 - THRESHOLD,
            "match_count": 2,
        }
        rows = runner.run(client.fetch(REMOTE_CALL.format(column), json.dumps(body)))
        return [row["id"] for row in rows]

    with asyncio.Runner() as runner:
        address = url(cluster, db, "asyncpg").replace("+asyncpg", "")
        client = runner.run(asyncpg.connect(address, server_settings=session))
        for language, body in BODIES.items():
            db.execute(f"""
                CREATE OR REPLACE FUNCTION match_faces(
                    query_embedding {column}({DIMS}), match_threshold float, match_count int)
                RETURNS TABLE (id bigint, similarity float) LANGUAGE {language} AS $${body}$$""")
            assert_served(db, search, lambda p: nearest(p, 2, kept, THRESHOLD))
        runner.run(client.close())
