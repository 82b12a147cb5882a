"""How the code is laid out, and what the library shows of it."""

import graphlib
import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from calls import MEMBERS
from harness.cluster import program

ROOT = Path(__file__).parents[2]
SOURCES = sorted(
    path
    for folder in ("src", "cuda")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".c", ".h", ".cu", ".cuh")
)
# Each folder may include only those before it.
SERVER_FOLDERS = [
    *("common", "type", "heap", "link", "mirror", "search", "join", "target", "plan", "index"),
    *("identify", "evaluate", "image", "admin"),
]
PROGRAM_FOLDERS = ["engine", "imaging", "decoder"]
# It starts the other folders, and nothing includes it.
ENTRY_POINT = ROOT / "src" / "facevec.c"


def printed(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def includes(path):
    return re.findall(r'^\s*#\s*include [<"](.*?)[>"]', path.read_text(), re.M)


def our_includes(path):
    places = (path.parent, ROOT / "src", ROOT / "cuda")
    return [f for name in includes(path) for place in places if (f := place / name).is_file()]


def folder_of(path):
    """Under src or cuda. A file that lies in src itself stands for itself."""
    return Path(path.relative_to(ROOT).parts[1]).stem


def circle(files, node_of):
    graph = {}
    for path in files:
        used = {node_of(included) for included in our_includes(path)}
        graph.setdefault(node_of(path), set()).update(used - {node_of(path)})
    assert len(graph) > 1
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " <- ".join(error.args[1])
    return None


def test_folders_include_only_those_before_them():
    allowed = {name: SERVER_FOLDERS[: n + 1] for n, name in enumerate(SERVER_FOLDERS)}
    allowed |= {name: ["common", name] for name in PROGRAM_FOLDERS}
    assert {folder_of(path) for path in SOURCES if path.parent.name != "src"} <= set(allowed)
    upward = [
        f"{path.relative_to(ROOT)} includes {included.relative_to(ROOT)}"
        for path in SOURCES
        for included in our_includes(path)
        if {folder_of(path), folder_of(included)} <= set(allowed)
        and folder_of(included) not in allowed[folder_of(path)]
    ]
    assert upward == []


def test_no_circle_between_folders():
    assert circle([path for path in SOURCES if path != ENTRY_POINT], folder_of) is None


def test_no_circle_among_the_files_of_the_search():
    files = [path for path in SOURCES if folder_of(path) in ("search", "target")]
    assert circle(files, lambda path: str(path.relative_to(ROOT).with_suffix(""))) is None


def test_code_outside_the_server_includes_no_server_header():
    server = Path(printed(os.environ["FACEVEC_PG_CONFIG"], "--includedir-server"))
    outside = {"common", *PROGRAM_FOLDERS}
    for path in (path for path in SOURCES if folder_of(path) in outside):
        assert {folder_of(included) for included in our_includes(path)} <= outside, path
        theirs = [name for name in includes(path) if not (ROOT / "src" / name).exists()]
        assert [name for name in theirs if (server / name).exists()] == [], path


def defined(pattern):
    return {name for path in SOURCES for name in re.findall(pattern, path.read_text(), re.M)}


def test_no_name_stands_for_two_types():
    names = Counter(
        name
        for path in SOURCES
        for name in re.findall(r"^(?:} |struct )([A-Z]\w+);?$", path.read_text(), re.M)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


@pytest.fixture
def sql_symbols(db):
    symbols = db.execute(f"SELECT prosrc FROM pg_proc WHERE probin > '' AND oid IN {MEMBERS}")
    return {symbol for (symbol,) in symbols}


def test_every_c_function_keeps_faces_out_of_the_log(db):
    """SQL_FUNCTION does that. An event trigger runs for anyone's DDL, which is logged as usual."""
    triggers = db.execute("SELECT prosrc FROM pg_proc WHERE prorettype = 'event_trigger'::regtype")
    bare = defined(r"PG_FUNCTION_INFO_V1\((\w+)\)")
    assert bare - {symbol for (symbol,) in triggers} == {"name"}  # the macro's own parameter


def test_meta_json_describes_this_version(db):
    (version,) = db.execute(
        "SELECT extversion FROM pg_extension WHERE extname = 'facevec'"
    ).fetchone()
    meta = json.loads((ROOT / "META.json").read_text())
    assert meta["version"] == meta["provides"]["facevec"]["version"] == f"{version}.0"
    assert meta["provides"]["facevec"]["file"] == f"sql/facevec--{version}.sql"


def test_library_exports_only_what_the_server_calls(sql_symbols):
    library = Path(printed(program("pg_config"), "--pkglibdir")) / "facevec.so"
    exported = set(printed("nm", "-D", "--defined-only", "-j", library).split())
    callable_ = {
        name.removeprefix("pg_finfo_") for name in exported if name.startswith("pg_finfo_")
    }
    assert sql_symbols <= callable_ <= exported
    workers = defined(r"PGDLLEXPORT void (facevec_\w+)\((?:Datum|dsm_segment) ")
    workers |= {f"facevec_{job}" for job in defined(r"^CREW_JOB\((\w+)")}
    others = {name for name in exported - callable_ if not name.startswith("pg_finfo_")}
    assert others - {"_init", "_fini"} == {"_PG_init", "Pg_magic_func", *workers}
