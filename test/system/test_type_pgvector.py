"""pgvector's documented operations, and its clients, on a column of either type."""

import re
from pathlib import Path

import numpy as np
import psycopg
import pytest
from plans import FACE_SCAN
from test_search_tables import needs_extension

PAGE = Path(__file__).parents[2] / "docs" / "pgvector.md"

OPERATORS = ["+", "-", "*", "||", "<->", "<#>", "<=>", "<", "<=", "=", "<>", ">=", ">"]
# The table t has the columns a = [1,2,3] and b = [4,5,6]. {T} is their type.
ALIKE = [
    *(f"SELECT a {operator} b FROM t" for operator in OPERATORS),
    *(f"SELECT a {operator} '[3,1,2]' FROM t" for operator in OPERATORS),
    *(f"SELECT {f}(a, b), {f}(a, '[3,1,2]') FROM t" for f in ("cosine_distance", "l2_distance")),
    "SELECT inner_product(a, b), inner_product('[3,1,2]', a), (a <#> b) * -1, 1 - (a <=> b) FROM t",
    "SELECT l2_normalize(a), l2_normalize(a - a), vector_dims(a), vector_norm(a) FROM t",
    "SELECT vector_norm('[3,4]')",
    "SELECT avg(v), sum(v) FROM t, LATERAL (VALUES (a), (b), (NULL)) x (v)",
    "SELECT avg(a), sum(a) FROM t WHERE false",
    "SELECT DISTINCT v FROM t, LATERAL (VALUES (b), (a), (a)) x (v) ORDER BY v",
    "SELECT a::real[], a::text, to_json(a), ARRAY[a, b] FROM t",
    *(f"SELECT '{{1,2}}'::{each}[]::{{T}}" for each in ("int", "real", "float8", "numeric")),
    "SELECT ' [ 1, 2.5e0 ,-3 ] '::{T}, '[1e-46,1]'::{T}, '[1,2]'::{T}(2)",
    *(
        f"SELECT '{text}'::{{T}}"
        for text in ("[]", "[NaN]", "[inf]", "[4e38]", "[1,", "[1,]", "[a]")
    ),
    *(f"SELECT '{array}'::real[]::{{T}}" for array in ("{}", "{NULL}", "{{1},{2}}", "{NaN}")),
    "SELECT '[1,2]'::{T}(3)",
    "SELECT NULL::{T}(0)",
    "SELECT NULL::{T}(16001)",
    "SELECT array_fill(1, '{16001}')::{T}",
    "SELECT '[3e38]'::{T} + '[3e38]'",
    "SELECT '[1e37]'::{T} * '[1e37]'",
    "SELECT a <-> '[1,2]' FROM t",
    "INSERT INTO t VALUES (2, ARRAY[1, 2, 3], '[1,1,1]') RETURNING *",
    "INSERT INTO t VALUES (1, '[7,8,9]') ON CONFLICT (id) DO UPDATE SET a = excluded.a RETURNING a",
    "CREATE UNIQUE INDEX ON t (a)",
    "ALTER TABLE t ADD CHECK (vector_dims(a) = 3)",
    "ALTER TABLE t ALTER a SET STORAGE PLAIN",
    "SELECT pg_column_size(a || b) FROM t",
]
# By the words that name each in the docs. These are alike once pgvector is installed and linked.
NEED_PGVECTOR = {
    "<+>": "SELECT a <+> b FROM t",
    "l1_distance": "SELECT l1_distance(a, b) FROM t",
    "subvector": "SELECT subvector(a, 2, 2) FROM t",
    "binary_quantize": "SELECT binary_quantize(a) FROM t",
    "::halfvec": "SELECT a::halfvec, a::halfvec::{T} FROM t",
    "USING hnsw": "CREATE INDEX ON t USING hnsw (a vector_l2_ops)",
    "ivfflat": "CREATE INDEX ON t USING ivfflat (a vector_l2_ops) WITH (lists = 1)",
}
DIFFERENT = {
    "zero vector": "SELECT a <=> (a - a) FROM t",
    "summed in double": "SELECT '[1e8,1,-1e8]'::{T} <#> '[1,1,1]', '[3e38]'::{T} <-> '[-3e38]'",
    "underflow": "SELECT '[1e-37]'::{T} * '[1e-37]'",
    "one value": "SELECT a * '[2]' FROM t",
    "`1,2,3`": "SELECT '1,2,3'::{T}",
    "`[0,0512]`": "SELECT '[0,0512]'::{T}",
    "`{{1,2}}`": "SELECT '{{1,2}}'::real[]::{T}",
    "`real[]` argument": "CREATE FUNCTION f(real[]) RETURNS int RETURN 1; SELECT f(a) FROM t",
    "::sparsevec": "SELECT a::sparsevec FROM t",
    "pg_stats": """INSERT INTO t SELECT 2, a FROM t; ANALYZE t;
                   SELECT count(most_common_vals) FROM pg_stats WHERE attname = 'a' """,
    "out of line": "SELECT attstorage FROM pg_attribute WHERE attname = 'a'",
}


def outcome(db, statement, type_name):
    """The rows as text, with floats to float32's precision; or the error's SQLSTATE."""
    try:
        with db.transaction(force_rollback=True):
            db.execute(
                f"""CREATE TABLE t (id int PRIMARY KEY, a {type_name}(3), b {type_name}(3));
                    INSERT INTO t VALUES (1, '[1,2,3]', '[4,5,6]')"""
            )
            cursor = db.execute(statement.replace("{T}", type_name))
            while cursor.nextset():
                pass
            rows = cursor.fetchall() if cursor.description else []
            return [[f"{x:.5g}" if isinstance(x, float) else x for x in row] for row in rows]
    except psycopg.Error as error:
        return error.sqlstate


def test_the_docs_list_every_difference(db):
    statements = [*ALIKE, *NEED_PGVECTOR.values(), *DIFFERENT.values()]
    alone = {each: outcome(db, each, "facevec") for each in statements}
    needs_extension(db, "vector")
    theirs = {each: outcome(db, each, "vector") for each in statements}
    db.execute("SELECT facevec_link_pgvector()")
    linked = {each: outcome(db, each, "facevec") for each in statements}

    def differing(ours):
        return {each: (ours[each], theirs[each]) for each in ours if ours[each] != theirs[each]}

    assert not any(str(result).startswith("42") for result in theirs.values())
    assert set(differing(linked)) == set(DIFFERENT.values()), differing(linked)
    assert set(differing(alone)) == {*DIFFERENT.values(), *NEED_PGVECTOR.values()}
    listed = PAGE.read_text().partition("## What differs")[2]
    assert [words for words in DIFFERENT | NEED_PGVECTOR if words not in listed] == []


def test_every_function_and_operator_of_vector_was_tried(db):
    needs_extension(db, "vector")
    names = db.execute(
        """
        SELECT oprname FROM pg_operator WHERE oprleft = 'vector'::regtype
         UNION
        SELECT proname FROM pg_proc p WHERE proargtypes[0] = 'vector'::regtype
           AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = p.tableoid AND refobjid = p.oid)
        """
    )
    tried = set(re.split(r"[\s(,]+", " ".join([*ALIKE, *NEED_PGVECTOR.values()])))
    assert {name for (name,) in names} - tried == set()


def convert(db, table, dimensions, index):
    """The steps of the docs."""
    db.execute("SELECT facevec_link_pgvector()")
    db.execute(f"DROP INDEX IF EXISTS {index}")
    db.execute(f"ALTER TABLE {table} ALTER embedding TYPE facevec({dimensions}, cosine)")
    db.execute(f"CREATE INDEX {index} ON {table} USING facevec (embedding)")


FACES = np.random.default_rng(1).standard_normal((60, 8))


class Embeddings:
    """What LangChain asks of a model. A text is the number of a face."""

    def embed_query(self, text):
        return FACES[int(text)].tolist()

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    async def aembed_query(self, text):
        return self.embed_query(text)

    async def aembed_documents(self, texts):
        return self.embed_documents(texts)


def langchain_answers(store):
    """Adds a face, searches in three ways, and removes it."""
    added = store.add_texts(["59"], [{"odd": 1}])
    scored = store.similarity_search_with_score("59", k=4)
    found = [
        [(document.page_content, round(score, 4)) for document, score in scored],
        [each.page_content for each in store.similarity_search("7", k=3, filter={"odd": 0})],
        [each.page_content for each in store.max_marginal_relevance_search("7", k=3)],
    ]
    store.delete(added)
    assert [len(each) for each in found] == [4, 3, 3]
    return found


def url(cluster, db, driver):
    return (
        f"postgresql+{driver}://{db.info.user}@/{db.info.dbname}"
        f"?host={cluster.folder}&port={cluster.port}"
    )


def fill_and_convert(db, stores, table):
    stores[0].add_texts([str(i) for i in range(50)], [{"odd": i % 2} for i in range(50)])
    before = [langchain_answers(store) for store in stores]
    convert(db, table, 8, "nearest")
    return before


def test_langchain_pgvector(db, cluster):
    langchain = pytest.importorskip("langchain_postgres")
    needs_extension(db, "vector")

    def stores():
        return [
            langchain.PGVector(
                Embeddings(), connection=url(cluster, db, "psycopg"), distance_strategy=strategy
            )
            for strategy in langchain.vectorstores.DistanceStrategy
        ]

    before = fill_and_convert(db, stores(), "langchain_pg_embedding")
    assert [langchain_answers(store) for store in stores()] == before


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_langchain_pgvectorstore(db, cluster, driver):
    langchain = pytest.importorskip("langchain_postgres")
    needs_extension(db, "vector")

    def engine():
        return langchain.PGEngine.from_connection_string(url(cluster, db, driver))

    def stores():
        return [
            langchain.PGVectorStore.create_sync(
                engine(),
                Embeddings(),
                "items",
                metadata_columns=["odd"],
                distance_strategy=strategy,
            )
            for strategy in langchain.v2.indexes.DistanceStrategy
        ]

    engine().init_vectorstore_table("items", 8, metadata_columns=[langchain.Column("odd", "int")])
    before = fill_and_convert(db, stores(), "items")
    assert [langchain_answers(store) for store in stores()] == before


@pytest.mark.parametrize(("operator", "operator_class"), [("<=>", "cosine"), ("<->", "l2")])
def test_deepface_statements(db, operator, operator_class):
    """What DeepFace 0.0.103 sends. It tries to make its index in every process that it starts."""
    needs_extension(db, "vector")
    db.execute("CREATE TABLE embeddings (id serial PRIMARY KEY, embedding vector(8) NOT NULL)")
    index = (
        f"CREATE INDEX its_name ON embeddings USING hnsw (embedding vector_{operator_class}_ops)"
    )
    insert = "INSERT INTO embeddings (embedding) VALUES (%s)"
    search = f"""SELECT id, (embedding {operator} (%s::vector)) AS distance FROM embeddings
                  ORDER BY embedding {operator} (%s::vector) LIMIT %s"""
    arguments = [FACES[59].tolist(), FACES[59].tolist(), 5]
    db.execute(index)
    db.cursor().executemany(insert, [[face] for face in FACES[:59].tolist()])
    before = db.execute(search, arguments).fetchall()

    convert(db, "embeddings", 8, "its_name")
    with pytest.raises(psycopg.errors.DuplicateTable):  # the one error that it expects
        db.execute(index)
    db.execute("SET enable_seqscan = off")
    assert FACE_SCAN in str(db.execute(f"EXPLAIN {search}", arguments).fetchall())
    np.testing.assert_allclose(db.execute(search, arguments).fetchall(), before, rtol=1e-5)
    db.execute(insert, [FACES[59].tolist()])
    assert db.execute(search, arguments).fetchone() == (60, 0)
