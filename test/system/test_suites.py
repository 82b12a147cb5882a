"""Runs the suites that are not written in Python: `make installcheck`, and the unit tests."""

import os
import subprocess
from pathlib import Path

import pytest
from harness.cluster import SUPERUSER

ROOT = Path(__file__).parents[2]


def names(pattern):
    return sorted(path.stem for path in ROOT.glob(pattern) if "--" not in path.name)


def run(*command, **environment):
    return subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def installcheck(cluster, device, **chosen):
    """Runs the chosen files alone. What a failed one printed stays in .build/results."""
    results = ROOT / ".build" / "results" / f"{device}-{Path(*chosen.values()).stem}"
    variables = {"REGRESS": "", "ISOLATION": "", "PGTAP": "", "RESULTS": results} | chosen
    done = run(
        *("make", "installcheck", f"PG_CONFIG={os.environ['FACEVEC_PG_CONFIG']}"),
        *(f"{name}={value}" for name, value in variables.items()),
        MAKEFLAGS="",
        PGHOST=str(cluster.folder),
        PGPORT=str(cluster.port),
        PGUSER=SUPERUSER,
        PGOPTIONS=f"-c facevec.device={device}",
    )
    return done.returncode, done.stdout + "".join(map(Path.read_text, results.glob("*.diffs")))


@pytest.mark.parametrize("name", names("sql/*.sql"))
def test_regress(name, cluster, device):
    status, output = installcheck(cluster, device, REGRESS=name)
    assert status == 0 and "All 1 tests passed" in output, output


@pytest.mark.parametrize("name", names("test/specs/*.spec"))
def test_isolation(name, cluster, device):
    status, output = installcheck(cluster, device, ISOLATION=name)
    assert status == 0 and "All 1 tests passed" in output, output


@pytest.mark.parametrize("name", names("test/pgtap/*.sql"))
def test_pgtap(name, cluster, device):
    status, output = installcheck(cluster, device, PGTAP=f"test/pgtap/{name}.sql")
    assert status == 0 and "Result: PASS" in output, output


def test_installcheck_chooses_every_file():
    commands = run("make", "-n", "installcheck", f"PG_CONFIG={os.environ['FACEVEC_PG_CONFIG']}")
    assert f"in {' '.join(names('sql/*.sql'))};" in commands.stdout
    assert f"in {' '.join(names('test/specs/*.spec'))};" in commands.stdout
    assert all(f"/{name}.sql" in commands.stdout for name in names("test/pgtap/*.sql"))


@pytest.mark.parametrize("chosen", [{"REGRESS": "search"}, {"ISOLATION": "search_snapshots"}])
def test_installcheck_fails_on_other_output(chosen, cluster):
    """These files expect the engine's answers."""
    status, output = installcheck(cluster, "off", **chosen)
    assert status != 0 and "1 of 1 tests failed" in output, output


@pytest.mark.parametrize("second", ["SELECT ok(false)", "SELECT 1 / 0", ""])
def test_installcheck_fails_with_pgtap(second, cluster, tmp_path):
    script = tmp_path / "failing.sql"
    script.write_text(f"SELECT plan(2); SELECT ok(true); {second}")
    status, output = installcheck(cluster, "cpu", PGTAP=script)
    assert status != 0 and "Result: FAIL" in output, output


@pytest.mark.parametrize("name", names("test/unit/test_*.c"))
def test_unit(name, device):
    done = run(ROOT / ".build" / "bin" / name, device)
    assert done.returncode == 0, done.stdout
