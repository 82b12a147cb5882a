"""No overload that is new since 1.0 takes a call away from another, ours or anyone else's."""

import itertools

import pytest
from harness.cluster import Cluster
from harness.releases import has_history, installed_1_0

NEIGHBOURS = ["vector", "pg_trgm", "btree_gist", "cube", "intarray"]
OPERANDS = [
    *(
        "'[1,2]'",
        "'2'",
        "'{1,2}'",
        "'0000000000000003'",
        "NULL",
        "2",
        "2::bigint",
        "2.5",
        "point(1, 2)",
    ),
    *(f"'{{1,2}}'::{type}[]" for type in ("real", "float8", "smallint", "int", "numeric")),
    *(f"'[1,2]'::{type}" for type in ("text", "varchar", "jsonb", "facevec", "face")),
    *("'[1,2]'::vector", "'[1,2]'::halfvec", "'0x1'::facehash", "ARRAY['[1,2]'::facevec]"),
]
BINARY = [
    *(f"{{}} {operator} {{}}" for operator in ("<=>", "<->", "<#>", "*", "||", "=", "+")),
    *(f"{name}({{}}, {{}})" for name in ("face_similarity", "face_score", "l2_distance")),
    "cosine_distance({}, {})",
]
UNARY = ["vector_norm", "vector_dims", "l2_normalize", "face_norm", "face_dims", "avg", "length"]
CALLS = [
    *(form.format(*pair) for form in BINARY for pair in itertools.product(OPERANDS, repeat=2)),
    *(f"{name}({operand})" for name in UNARY for operand in OPERANDS),
]
SET_UP = """
    CREATE DOMAIN face AS facevec(2);
    CREATE FUNCTION cosine_distance(float8[], float8[]) RETURNS text RETURN 'the user''s own';
    CREATE FUNCTION answer(call text) RETURNS text LANGUAGE plpgsql AS $$
    DECLARE
        result text;
    BEGIN
        EXECUTE format('SELECT format(''%%s %%s'', pg_typeof(r), r) FROM (SELECT %s) t (r)', call)
           INTO result;
        RETURN result;
    EXCEPTION WHEN OTHERS THEN
        RETURN NULL;
    END $$;
"""


def answers(db, calls):
    found = db.execute("SELECT c, answer(c) FROM unnest(%s::text[]) c", [list(calls)])
    return {call: answer for call, answer in found if answer}


def changed_on_purpose(call, with_pgvector):
    """|| of a vector and a literal gave text; with no pgvector, the user's function was alone."""
    operands = call.split(" || ")
    untyped = [each for each in OPERANDS if "::" not in each and each[0] in "'N"]
    if len(operands) == 2:
        vectors = [each for each in operands if each.endswith(("::facevec", "::face"))]
        return len(vectors) == 1 and bool(set(operands) & set(untyped))
    alone = {f"cosine_distance({a}, {b})" for a, b in itertools.product(untyped, repeat=2)}
    return call in alone and not with_pgvector


@pytest.mark.alone
@pytest.mark.skipif(not has_history(), reason="release 1.0 is built from a git checkout")
def test_calls_of_1_0_give_the_same_answers():
    with Cluster({"log_min_messages": "fatal"}) as server:
        with installed_1_0():
            with server.connect() as db:
                available = {row[0] for row in db.execute("TABLE pg_available_extensions")}
                for name in ["facevec", *(name for name in NEIGHBOURS if name in available)]:
                    db.execute(f"CREATE EXTENSION {name}")
                db.execute(SET_UP)
                link = "SELECT facevec_link_pgvector()" if "vector" in available else "SELECT"
                db.execute(link)
                before = answers(db, CALLS)
            server.stop()
        server.start()
        assert len(before) > 600
        with server.connect() as db:
            for step in ("ALTER EXTENSION facevec UPDATE", link):
                db.execute(step)
                after = answers(db, before)
                changed = {
                    call: (answer, after.get(call))
                    for call, answer in before.items()
                    if after.get(call) != answer and not changed_on_purpose(call, link != "SELECT")
                }
                assert not changed, "\n".join(map(str, changed.items()))
