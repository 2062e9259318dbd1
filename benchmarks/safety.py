"""Diagnostic coverage of int8 ResNet-8's weight bits, with and without aiming at the dangerous faults.

Each set is made for 2,000 faults and 1,000 training images. It is assessed on the 1,000 test images and on a
fresh sample of the faults.

    python -m benchmarks.safety [--patterns 32] [--observe exact] [--fresh 12000]
"""

import argparse
import time
from typing import Any

import atpg
import faultsim
from atpg.safety.wording import interval
from benchmarks.common import as_int8, load_data, reference

_LISTED = 2000
_SETS: dict[str, dict[str, Any]] = {
    "default": {},
    "near-tie": {"method": "near-tie", "compaction": "none"},
    "dangerous-first": {"dangerous_first": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sets", nargs="+", choices=_SETS, default=list(_SETS))
    parser.add_argument("--patterns", type=int, default=32)
    parser.add_argument("--max-bytes", type=int)
    parser.add_argument("--observe", choices=("exact", "label"), default="exact")
    parser.add_argument("--fresh", type=int, default=12_000)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    model = faultsim.load_model(reference() / "models/wild/mlperf_resnet8_int8.tflite", runtime="litert")
    simulator = faultsim.Simulator(model, threads=1)
    train, test = (as_int8(load_data("resnet8", split, 1000)[0]) for split in ("train", "test"))
    print("| Set | Patterns | Diagnostic coverage | Conservative coverage | CPU seconds |")
    print("|---" * 5 + "|")
    for name in args.sets:
        start = time.process_time()
        result = atpg.run(
            simulator,
            data=train,
            faults=faultsim.make_faults(model, "weight-bits", sample=_LISTED, seed=args.seed),
            observe=faultsim.Exact() if args.observe == "exact" else faultsim.Label(),
            max_patterns=args.patterns,
            max_bytes=args.max_bytes,
            effort=args.effort,
            seed=args.seed,
            compare=False,
            criteria=(),
            proof_time=0,
            **_SETS[name],
        )
        seconds = time.process_time() - start
        shares = atpg.assess(result, test, sample=args.fresh, proof_time=0, simulator=simulator).summary[
            "permanent"
        ]
        assert shares is not None
        figures = map(interval, (shares["diagnostic_coverage"], shares["conservative_coverage"]))
        print(f"| {name} | {len(result.patterns)} | {' | '.join(figures)} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
