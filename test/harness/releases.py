"""Release 1.0, built from git history and put in the place of this build for a while."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.cluster import program
from harness.turns import alone

ROOT = Path(__file__).parents[2]
COMMIT_1_0 = "add9a42"


def output(*command: object, **options: object) -> str:
    """What a command printed. It does not inherit the variables of the make that runs the tests."""
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    done = subprocess.run(  # type: ignore[call-overload]
        list(map(str, command)), env=environment, capture_output=True, text=True, **options
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return str(done.stdout).strip()


def has_history() -> bool:
    """Outside a checkout, FACEVEC_1_0_ARCHIVE may name a `git archive` of that release."""
    return (ROOT / ".git").exists() or "FACEVEC_1_0_ARCHIVE" in os.environ


def built_1_0(with_cuda: bool) -> Path:
    """The folder in which 1.0 is built for this server."""
    pg_config = os.environ["FACEVEC_PG_CONFIG"]
    server = hashlib.sha256(output(pg_config, "--version", "--configure").encode()).hexdigest()
    folder = ROOT / ".build" / f"1.0-{server[:8]}{'-cuda' if with_cuda else ''}"
    if not (folder / "built").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        archive = Path(os.environ.get("FACEVEC_1_0_ARCHIVE", folder / "source.tar")).absolute()
        if not archive.exists():
            output("git", "archive", "-o", archive, COMMIT_1_0, cwd=ROOT)
        output("tar", "-xf", archive, cwd=folder)
        cuda = [] if with_cuda else ["NVCC="]
        output("make", f"-j{os.cpu_count()}", *cuda, f"PG_CONFIG={pg_config}", cwd=folder)
        (folder / "built").touch()
    return folder


@contextlib.contextmanager
def installed_1_0(with_cuda: bool = False) -> Iterator[None]:
    """As after a package's upgrade, nothing of 1.0 stays."""
    built = built_1_0(with_cuda)
    libraries = Path(output(program("pg_config"), "--pkglibdir"))
    scripts = Path(output(program("pg_config"), "--sharedir")) / "extension"
    old = {
        libraries: [built / "facevec.so", *built.glob(".build/bin/facevec-*")],
        scripts: [built / "facevec.control", built / "sql" / "facevec--1.0.sql"],
    }
    with alone(), contextlib.ExitStack() as undo:
        for folder, files in old.items():
            aside = Path(undo.enter_context(tempfile.TemporaryDirectory(dir=folder)))
            for file in list(folder.glob("facevec*")):
                undo.callback(file.rename(aside / file.name).rename, file)
            for file in files:
                installed = Path(shutil.copy(file, folder))
                installed.chmod(0o755)
                undo.callback(installed.unlink)
        yield
