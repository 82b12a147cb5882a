"""Runs benchmark scenarios: make bench BENCH='one_probe batch --scale 0.1'."""

import argparse
import importlib
import os
import re
import subprocess
import sys
import traceback
from pathlib import Path

from harness.cluster import program
from harness.devices import has_gpu

from bench.lib.galleries import NoData
from bench.lib.report import Report
from bench.lib.session import SCENARIOS, Bench, bench_cluster
from bench.lib.tables import CORES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("names", nargs="*", help="scenarios, in the order to run them; default all")
    parser.add_argument("--list", action="store_true", help="describe the scenarios")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows of galleries")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu" if has_gpu() else "cpu")
    parser.add_argument("--json", type=Path, default=Path(".build/bench.json"))
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"), help="for the server")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in SCENARIOS]:
        parser.error(f"no scenario {', '.join(unknown)}; there are {', '.join(SCENARIOS)}")
    return arguments


def describe_host(device: str, scale: float) -> dict[str, object]:
    def output(*command: str) -> str:
        return subprocess.check_output(command, text=True).strip()

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gpu = ("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
    return {
        "device": output(*gpu) if device == "gpu" else "CPU",
        "processor": f"{CORES} cores of {model[1] if model else os.uname().machine}",
        "server": output(program("postgres"), "--version"),
        "faces": "real covariance" if os.environ.get("FACEVEC_TEST_DATA") else "synthetic spectrum",
        "scale": scale,
    }


def main() -> int:
    for module in sorted(Path(__file__).parent.glob("bench_*.py")):
        importlib.import_module(f"bench.{module.stem}")
    arguments = parse_arguments()
    if arguments.list:
        for name, function in SCENARIOS.items():
            print(f"{name:<20}", (function.__doc__ or "").partition("\n")[0])
        return 0

    host = describe_host(arguments.device, arguments.scale)
    report = Report(arguments.json, host, full_scale=arguments.scale == 1)
    failed = []
    with bench_cluster(arguments.folder, arguments.device) as cluster:
        bench = Bench(cluster, arguments.device, arguments.scale, report)
        for name in arguments.names or SCENARIOS:
            report.scenario = name
            try:
                SCENARIOS[name](bench)
            except NoData as reason:
                report.note(f"skipped {name}: {reason}")
            except Exception:  # the tables took long to load, so the other scenarios go on
                traceback.print_exc()
                print(cluster.log.read_text()[-1000:], file=sys.stderr)
                failed.append(name)
                bench.db.close()
                bench.db = cluster.connect()
    verdicts = [figure["met"] for figure in report.figures if "met" in figure]
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets met; figures are in {arguments.json}")
    if failed:
        print("failed:", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
