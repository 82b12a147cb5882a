"""The engine under a mocked CUDA runtime, which needs nvcc but no GPU."""

import subprocess
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parents[2] / ".build" / "bin" / "mock_cuda"
ON_THE_CPU = "answered by the CPU, kept running"


@pytest.mark.skipif(not PROGRAM.exists(), reason="built without CUDA")
@pytest.mark.parametrize(
    ("fault", "outcome", "line"),
    [
        ("no_driver", ON_THE_CPU, "no GPU is used: no NVIDIA driver is installed"),
        ("old_driver", ON_THE_CPU, "no GPU is used: the NVIDIA driver serves CUDA 11.4"),
        ("no_card", ON_THE_CPU, "no GPU is used: no CUDA-capable device"),
        ("old_card", ON_THE_CPU, "GPU 0 is not used: no kernel image"),
        ("no_image", ON_THE_CPU, "GPU 0 is not used: no kernel image"),
        ("full_card", ON_THE_CPU, "using GPU 0, Mock, with up to 6144 MB"),
        ("sticky_error", "failed, ended", "CUDA error: uncorrectable ECC error"),
    ],
)
def test_a_gpu_fault_is_handled_and_logged_once(fault, outcome, line):
    done = subprocess.run([PROGRAM, fault], capture_output=True, text=True, timeout=60)
    assert done.stdout.strip() == outcome, done.stderr
    assert done.stderr.count(line) == 1, done.stderr
