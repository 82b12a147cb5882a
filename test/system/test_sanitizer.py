"""Runs the engine's kernels under NVIDIA's compute-sanitizer."""

import shutil
import subprocess
from pathlib import Path

import pytest
from harness.devices import has_gpu

PROGRAMS = Path(__file__).parents[2] / ".build" / "bin"
CASES = "14"


@pytest.mark.skipif(not has_gpu(), reason="this host has no GPU")
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="it is not installed")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
@pytest.mark.parametrize("program", ["test_engine_bounds", "test_engine_conditions"])
def test_kernels_are_clean(program, tool):
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--print-limit=5"]
    command += [PROGRAMS / program, "gpu", CASES]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "SUMMARY: 0 " in done.stdout, done.stdout + done.stderr
