"""How often diagnosis names the right PE: python -m benchmarks.hardware_diagnosis RUN [--devices 200]

RUN is the folder of `atpg run --hardware`. Each device is the simulator with one of the faults that the set
detects, drawn at random, and gives its outputs. Exit status 1 if the target is missed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

import atpg
import faultsim
from atpg.results.run_folder import RunFolder

TARGET = 0.95


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=RunFolder, metavar="RUN")
    parser.add_argument("--devices", type=int, default=200)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    model, patterns = args.run.model(), args.run.patterns()
    if model.hardware is None:
        raise SystemExit("this benchmark needs a run with --hardware")
    faults, simulator = args.run.faults(model), faultsim.Simulator(model, threads=args.threads)
    detected = np.flatnonzero(args.run.matrix().detected())
    injected = np.random.default_rng(args.seed).permutation(detected)[: args.devices]
    print(f"{model.name} on a {model.hardware}: {len(faults):,} faults, {len(patterns)} patterns")

    first = among = column_first = 0
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        for position in injected:
            fault, start = faults[position], time.perf_counter()
            outputs = simulator.responses(patterns.inputs, fault)[0]
            found = atpg.diagnose(simulator, patterns, faults, outputs, top=3, dictionary=Path(scratch, "d"))
            seconds.append(time.perf_counter() - start)
            pe = divmod(int(fault.rows["offset"][0]), model.hardware.columns)
            named = [(one.row, one.column) for one in found.elements]
            first += named[:1] == [pe]
            among += pe in named
            column_first += bool(named) and named[0][1] == pe[1]

    count, (low, high) = len(injected), binomtest(first, len(injected)).proportion_ci()
    print(
        f"of {count} devices, the right PE is first for {first / count:.1%} ({low:.1%} to {high:.1%} at 95%)"
    )
    print(f"it is among the first 3 for {among / count:.1%}, and the first has the right column for ", end="")
    print(f"{column_first / count:.1%}")
    print(f"the first device took {seconds[0]:.0f} s, and the median one {np.median(seconds):.1f} s")
    print(f"target, {TARGET:.0%}: {'met' if first >= TARGET * count else 'MISSED'}")
    return 0 if first >= TARGET * count else 1


if __name__ == "__main__":
    sys.exit(main())
