"""A call of every function, and a read of every view, that the installed extension has."""

import io

import numpy as np
from PIL import Image

MEMBERS = """
    (SELECT objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
      WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e' AND extname = 'facevec')
    """
VECTOR = "'[1,2,3]'"
PHOTO = "(SELECT photo FROM public.sample_photos ORDER BY id LIMIT 1)"
MODEL = "(SELECT model FROM public.sample_model)"
TABLE = "'public.sample_faces'"

# An argument's value is looked up by function and type, then by name, then by type.
BY_FUNCTION = {
    ("eigenmodel_in", "cstring"): f"pg_catalog.textout({MODEL}::pg_catalog.text)",
    ("eigenmodel_from_bytea", "bytea"): MODEL,
    ("facehash_distance", "anyelement"): "pg_catalog.int8send(255)",
    ("facehash_from_probe", "anyelement"): "pg_catalog.int8send(255)",
    ("face_enroll_json", "anyelement"): "NULL::public.sample_faces",
    ("facehash_in", "cstring"): "'0123456789abcdef'",
    ("facevec_typmod_in", "_cstring"): "'{3}'",
    ("face_from_bytes", "bytea"): r"'\x0000803f'",
    ("face_enroll", "anyelement"): f"ROW(0, 'ada', {VECTOR})::public.sample_faces",
}
BY_NAME = {
    "gallery": TABLE,
    "relation": TABLE,
    "max_distance": "0.25",
    "fields": """'{"id": 0, "embedding": [1,2,3]}'""",
    "solver": "'auto'",
}
POLYMORPHIC = {"gallery": "NULL::public.sample_faces", "probes": "'[[1,2,3],[3,2,1]]'"}
BY_TYPE = {
    **dict.fromkeys(["facevec", "text", "varchar", "cstring", "jsonb", "json"], VECTOR),
    **dict.fromkeys(["anycompatible", "face_probe", "face_operand"], VECTOR),
    **dict.fromkeys(["_float4", "_float8", "_int2", "_int4", "_int8", "_numeric"], "'{1,2,3}'"),
    **dict.fromkeys(["int2", "int4", "int8", "float4", "float8", "numeric", "oid"], "3"),
    "anyarray": "ARRAY[1, 2, 3]",
    "anyelement": "ARRAY[1, 2, 3]::pg_catalog.int2[]",
    "regclass": TABLE,
    "bool": "false",
    "bit": "x'0123456789abcdef'",
    "facehash": "'0123456789abcdef'",
    "bytea": PHOTO,
    "_bytea": f"ARRAY[{PHOTO}]",
    "eigenmodel": MODEL,
}
# Optional in the signature, but needed.
NEEDED = {"label": "'person'", "thresholds": "'{0.1, 0.5}'", "fpir": "0.5"}


def create_samples(db):
    """The tables that the calls read."""
    random = np.random.default_rng(0)
    db.execute(
        """
        CREATE TABLE public.sample_faces (
            id int PRIMARY KEY, person text, embedding facevec(3, l2));
        INSERT INTO public.sample_faces
            SELECT i, i % 20, ARRAY[sin(i % 20), cos(i % 20), i / 1000.0]
              FROM generate_series(1, 60) i;
        CREATE TABLE public.sample_photos (id int PRIMARY KEY, photo bytea);
        """
    )
    for number in range(8):
        file = io.BytesIO()
        Image.fromarray(random.integers(256, size=(8, 8), dtype=np.uint8)).save(file, "PNG")
        db.execute("INSERT INTO public.sample_photos VALUES (%s, %s)", [number, file.getvalue()])
    db.execute(
        "CREATE TABLE public.sample_model AS"
        " SELECT eigenfaces(photo, 3) model FROM public.sample_photos"
    )


def argument(function, name, type_name, qualified_type):
    value = BY_FUNCTION.get((function, type_name))
    if type_name.startswith("any"):
        return value or POLYMORPHIC.get(name) or BY_TYPE[type_name]
    if function == "eigenfaces" and name == "photo":
        return name
    # A type with no sample here is one that names a table.
    value = value or BY_NAME.get(name) or BY_TYPE.get(type_name, TABLE)
    return f"({value})::{qualified_type}"


def every_call(db):
    """{statement: whether its result must never change}. Run each in a transaction to roll back."""
    functions = db.execute(
        f"""
        SELECT proname, pronamespace::regnamespace::text, prokind = 'a',
               provolatile = 'i' AND prorettype <> 'bytea'::regtype, pronargdefaults,
               ARRAY(SELECT ARRAY[coalesce(proargnames[place], ''), typname,
                                  typnamespace::regnamespace || '.' || quote_ident(typname)]
                       FROM unnest(proargtypes) WITH ORDINALITY a (type, place)
                       JOIN pg_type ON oid = type ORDER BY place)
          FROM pg_proc
         WHERE oid IN {MEMBERS} AND NOT 'internal'::regtype = ANY (proargtypes || prorettype)
           AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
           AND (proname !~ 'link_pgvector' OR 'vector' IN (SELECT extname FROM pg_extension))
         ORDER BY proname, proargtypes::text
        """
    ).fetchall()
    calls = {}
    for function, schema, aggregate, constant, optional, arguments in functions:
        required = len(arguments) - optional
        values = [argument(function, *each) for each in arguments[:required]]
        values += [
            f"{name} => {NEEDED[name]}" for name, *_ in arguments[required:] if name in NEEDED
        ]
        call = f'SELECT {schema}."{function}"({", ".join(values)})::pg_catalog.text'
        calls[f"{call} FROM public.sample_photos" if aggregate else call] = (
            constant and not aggregate
        )
    views = f"""
        SELECT relnamespace::regnamespace || '.' || relname FROM pg_class
         WHERE relkind = 'v' AND oid IN {MEMBERS} ORDER BY 1
        """
    return calls | {f"SELECT * FROM {view}": False for (view,) in db.execute(views)}
