"""Compares searches with sequential scans while tables change and processes fail."""

import argparse

from harness.devices import has_gpu

from stress.run import run_phase


def main() -> None:
    parser = argparse.ArgumentParser(prog="stress", description=__doc__)
    parser.add_argument("--searches", type=int, default=1_000_000)
    parser.add_argument(
        "--faults", type=int, default=200, help="signals, cancels, evictions, lost WAL"
    )
    parser.add_argument("--fault-rate", type=int, default=20_000, help="device operations an error")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu" if has_gpu() else "cpu")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    common = (given.device, given.clients, given.seed)
    searches, faults = (given.searches + 2) // 3, max(4, (given.faults + 2) // 3)

    print("With every kind of fault:", flush=True)
    tally = run_phase(lambda run: run.storm(searches, faults), *common, given.fault_rate)
    print("On a standby that is fed from an archive, and then promoted:", flush=True)
    tally += run_phase(lambda run: run.storm(searches, faults), *common, standby=True)
    print("With faults of backends only, and memory watched:", flush=True)
    tally += run_phase(lambda run: run.endurance(searches, faults), *common)
    print(
        f"{tally['searches']:,} searches on the {given.device} equalled a sequential scan, "
        f"with {3 * faults} faults: no hang, no reset, flat memory"
    )


main()
