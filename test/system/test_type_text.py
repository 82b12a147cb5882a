"""Text input: each way that people export a vector, and each fault that must be named."""

import json
from fractions import Fraction

import numpy as np
import psycopg
import pytest

SPELLINGS = [
    "[1,2.5,-3]",
    " [ 1 , 2.5 , -3  ]\r\n",
    "{1,2.5,-3}",
    "[0:2]={1,2.5,-3}",
    '{"1","2.5","-3"}',
    "ARRAY[1, 2.5, -3]",
    "(1.0, 2.5, -3.0)",
    "1,2.5,-3",
    "1;2.5;-3",
    '{"0":1,"1":2.5,"2":-3}',
    '{\n  "2": -3,\n  "0": 1,\n  "1": 2.5\n}',
    r'"{\"0\":1,\"1\":2.5,\"2\":-3}"',
    '[{"0":1,"1":2.5,"2":-3}]',
    "\t1,2.5,-3\t",
    "1; 2.5; -3",
    "[1; 2.5; -3];",
    "1\t2.5\t-3\r\n",
    "   1.0000    2.5000   -3.0000",
    "1\n2.5\n-3\n",
    "1\r\n2.5\r\n-3\r\n\r\n",
    "1\r2.5\r-3",
    "1,\n2.5,\n-3",
    "[\n\t\t1,\n\t\t2.5,\n\t\t-3,\n]",
    "\ufeff[1,2.5,-3]",
    "[1,\u00a02.5,\u202f-3]\u200b",
    "[1\uff0c2.5\uff0c-3]",
    "[1,25e\u22121,\u22123]",
    "[1,2.5,\u20133]",
    '"[1, 2.5, -3]"',
    "'1 2.5 -3'",
    "\u201c[1, 2.5, -3]\u201d",
    '"1","2.5","-3"',
    "['1', '2.5', '-3']",
    r'"[\"1\", \"2.5\", \"-3\"]"',
    r'"[ 1.   2.5\n -3. ]"',
    "[ 1.   2.5\n -3. ]",
    "[[[1,2.5,-3]]]",
    "array([ 1. ,  2.5,\n       -3. ], shape=(3,), dtype=float32)",
    "[array([ 1. ,  2.5, -3. ])]",
    "(array([ 1. ,  2.5, -3. ]),)",
    "np.array([1, 2.5, -3], dtype=np.float32)",
    "array('f', [1.0, 2.5, -3.0])",
    "[np.float32(1.0), np.float32(2.5), np.float32(-3.0)]",
    "[Decimal('1'), Decimal('2.5'), Decimal('-3')]",
    "tensor([[ 1.0000,  2.5000, -3.0000]], device='cuda:0',\n       grad_fn=<DivBackward0>)",
    "[tensor(1., device='cuda:0'), tensor(2.5000, device='cuda:0'), tensor(-3.)]",
    "Parameter containing:\ntensor([ 1.0000,  2.5000, -3.0000], requires_grad=True)",
    "tf.Tensor([ 1.   2.5 -3. ], shape=(3,), dtype=float32)",
    "<tf.Tensor: shape=(3,), dtype=float32, numpy=array([ 1. ,  2.5, -3. ], dtype=float32)>",
    "Array([ 1. ,  2.5, -3. ], dtype=float32)",
    "dlib.vector([1, 2.5, -3])",
    "Float32Array(3) [ 1, 2.5, -3 ]",
    "Float32[1.0, 25.0f-1, -3.0]",
    "{1.0f, 2.5f, -3.0F}",
    "c(1, 2.5, -3)",
    "1.0D+00 2.5D+00 -3.0D+00",
    "1.000000000000000000e+00 2.500000000000000000e+00 -3.000000000000000000e+00\n",
    "[+1,.25E1,-003]",
]

FAULTS = {
    ("22P02", "empty text"): ["", " \n", "\ufeff"],
    ("22000", "at least 1 dimension"): ["[]", "{ }", "[[]]", "array([], dtype=float64)"],
    ("22000", "NaN"): ["[NaN,1]", "1 -nan", "[np.float32(nan)]", "[np.nan]", '["NaN"]'],
    ("22000", "infinite"): ["[1,inf]", "[-Infinity]"],
    ("22003", "out of range"): ["[1e39]", "[1,2,3,-3.5e38]", "1e99999999999999999999"],
    ("22P02", "Element 2 is null"): [
        "[1,null]",
        "{1,NULL}",
        "[1, None]",
        "c(1, NA)",
        '{"0":1,"1":null}',
    ],
    ("22P02", "position 2 is empty"): [
        "[1,,2]",
        "1;;2",
        "1,,",
        "1\t\t2",
        "1\n\n2",
        "[1,]",
        '"1",""',
        '{"0":1,"2":3}',
    ],
    ("22P02", "position 1 is empty"): ["[,1]", ",1", "\t1\t2", '{"1":1}'],
    ("22P02", "position 3 is empty"): ["0.125,-0.5,", "1;2;\r\n", '"1,2,"', "1\t2\t", "1\t2\t\n"],
    ("22P02", ": decimal commas"): [
        "[0,125,-0,0512]",
        "0,0512",
        "{-1,5E-05,0,03}",
        "[0,125, -0,512]",
        '"0,125","-0,512"',
        "np.array([0,125,-0,0512])",
    ],
    ("22P02", "Element 2 is not a"): ["[1,2x]", "[1,a]", "1,2.5.3", "[1,2-3]", "[1,2e]", "1,-"],
    ("22P02", "Element 1 is not a"): ["zeros(3)", "Float32Array(3)", "0x10", "[1_000]"],
    ("22P02", "Element 3 is not a"): ["c(1, 2, z=3)"],
    ("22P02", "shortened"): [
        "[0.1 0.2 ... 0.9]",
        "[0.1, \u2026]",
        "[0.1, 0.2...",
        "[ 1, 2, ... 28 more items ]",
    ],
    ("22P02", "more than one vector"): [
        "[[1,2],[3,4]]",
        "[[1 2]\n [3 4]]",
        "[[1],[2]]",
        "[1,2]\n[3,4]",
        "[1,[2,3]]",
        "1 2\n3 4",
        "1,2\n3,4",
        "[array([1.]), array([2.])]",
    ],
    ("22P02", "decimal comma"): ["[0,5 1,5]", "0,5;1,5", "0,5\t1,5", "0,5\n1,5", "[1 2; 3 4]"],
    ("22P02", "missing closing bracket"): ["[1,2", "[1,", "[", "[1,2)", "array([1], dtype=f"],
    ("22P02", "missing closing quote"): ['"[1,2]'],
    ("22P02", "missing opening bracket"): ["1,2]", "[1,2]]"],
    ("22P02", "text after"): ["[1,2]x", "[1] 0.1 0.2"],
    ("22P02", "an object"): [
        '{"embedding": [1,2]}',
        "[{'embedding': [1,2]}]",
        '{"0":1,"0":2}',
        '{"0":1,"x":2}',
        '{"0":[1]}',
    ],
    ("22P02", "too deeply"): ["[" * 100_000],
    ("54000", "more than 16000"): ["1," * 16_000 + "1", '{"99999999999999999999":1}'],
    ("54000", "longer than 4 MB"): ["1" + " " * (4 << 20)],
}


def parse(db, text):
    return db.execute("SELECT %s::text::facevec::text", [text]).fetchone()[0]


def parse_floats(db, numbers):
    query = "SELECT %s::text::facevec::real[]"
    return np.float32(db.execute(query, [",".join(numbers)], binary=True).fetchone()[0])


def refusal(db, text):
    with pytest.raises(psycopg.Error) as caught:
        parse(db, text)
    return caught.value


def test_spellings_give_the_same_vector(db):
    for text in SPELLINGS:
        assert parse(db, text) == "[1,2.5,-3]", text
    for text in ["7", "[7]", "(7,)", "tensor(7.)"]:
        assert parse(db, text) == "[7]", text


def test_whole_numbers_are_not_taken_for_decimal_commas(db):
    for text in ["[0,125,-0,512]", "[1,2,-3,4]", "[1,2, 3]", "[10, 20, 0, 100]", "[0,0,0,0]"]:
        assert parse(db, text) == text.replace(" ", "")
    random = np.random.default_rng(5)
    for _ in range(200):
        numbers = random.choice(["0", "-0", "5", "-512", "1e-05", "2e+09"], random.integers(1, 7))
        printed = parse(db, " ".join(numbers))
        assert parse(db, printed) == printed


def test_typed_array_in_any_key_order(db):
    values = np.random.default_rng(4).standard_normal(128).astype(np.float32).tolist()
    text = json.dumps({str(i): value for i, value in enumerate(values)}, sort_keys=True)
    query = "SELECT t::facevec::text, t::jsonb::facevec::text FROM CAST(%s AS text) AS t"
    assert db.execute(query, [text]).fetchone() == (parse(db, str(values)),) * 2


def test_jsonb_that_prints_as_gigabytes_is_refused(db):
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="4 MB"):
        db.execute("SELECT %s::jsonb::facevec", ["[" + "1e130000," * 20_000 + "1]"])


def test_faults_are_named(db):
    for (sqlstate, words), texts in FAULTS.items():
        for text in texts:
            error = refusal(db, text)
            assert (error.sqlstate, words in str(error)) == (sqlstate, True), (text[:50], error)


def test_recorded_spellings(db, data_folder):
    for line in (data_folder / "spellings.jsonl").read_text().splitlines():
        case = json.loads(line)
        if "value" in case:
            assert parse(db, case["text"]) == case["value"]
        else:
            assert isinstance(refusal(db, case["text"]), psycopg.DataError)


def test_what_numpy_prints_is_read_back(db):
    values = np.random.default_rng(1).standard_normal(512).astype(np.float32)
    expected = parse(db, str(values.tolist()))
    with np.printoptions(floatmode="unique", precision=20):
        for text in [str(values), repr(values), repr(values[None]), str(list(values))]:
            assert parse(db, text) == expected
    assert "shortened" in str(refusal(db, str(np.arange(2048.0))))


def test_every_magnitude_survives_printing(db):
    values = np.random.default_rng(2).integers(1 << 32, size=16_000, dtype="u4").view("f4")
    values = values[np.isfinite(values)]
    for style in ["{:.8e}", "{!r}", "{:.18e}", "{:.60f}"]:
        numbers = [style.format(value) for value in values.tolist()]
        assert parse_floats(db, numbers).tobytes() == values.tobytes(), style
    assert parse_floats(db, [parse(db, str(values.tolist()))]).tobytes() == values.tobytes()


def test_numbers_next_to_a_tie_round_once(db):
    low = np.random.default_rng(3).integers(0x7F7FFFFF, size=2000, dtype="u4")
    below, above = low.view("f4"), (low + 1).view("f4")
    scale = 200
    ties = [
        int((Fraction(a) + Fraction(b)) / 2 * 10**scale)
        for a, b in zip(below.tolist(), above.tolist(), strict=True)
    ]
    for nudge, expected in [(-1, below), (1, above), (0, np.where(low % 2, above, below))]:
        assert (parse_floats(db, [f"{tie + nudge}e-{scale}" for tie in ties]) == expected).all()
    # Nineteen digits take the quick path, and are closer to the tie than a double can tell.
    digits = [str(tie - 1) for tie in ties]
    for nudge, expected in [(0, below), (2, above)]:
        numbers = [f"{int(d[:19]) + nudge}e{len(d) - 19 - scale}" for d in digits]
        assert (parse_floats(db, numbers) == expected).all()


def test_values_reach_neither_message_nor_log(db, cluster):
    db.execute("CREATE TABLE faces (embedding facevec(3))")
    for statement in [
        "SELECT '[0.7311,x]'::facevec",
        "SELECT '[0.7311e99]'::facevec",
        "SELECT ARRAY[0.7311e99]::facevec",
        "SELECT '[0.7311]'::facevec <-> '[1,2]'",
        "INSERT INTO faces VALUES ('[0.7311]')",
    ]:
        with pytest.raises(psycopg.DataError) as caught:
            db.execute(statement)
        report = caught.value.diag
        assert "7311" not in f"{report.message_primary} {report.message_detail}"
    with pytest.raises(psycopg.DataError), db.cursor().copy("COPY faces FROM STDIN") as copy:
        copy.write("[0.7311,1]\n")
    assert "0.7311" not in cluster.log.read_text()


def test_errors_are_soft(db):
    if db.info.server_version < 160_000:
        pytest.skip("soft errors came with PostgreSQL 16")
    query = "SELECT pg_input_is_valid(t, 'facevec(2)') FROM unnest('{1 2,1 x,1}'::text[]) t"
    assert db.execute(query).fetchall() == [(True,), (False,), (False,)]
    assert db.execute("SELECT pg_input_is_valid('x', 'facehash')").fetchone() == (False,)
