"""One thread's memory: a block's good values, the differences, and the records that point at them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array, offsets
from faultsim.engines.native.kernels.blocks import export, load_block
from faultsim.engines.native.kernels.changes import ONE_LANE
from faultsim.engines.native.kernels.convolution import convolve
from faultsim.engines.native.kernels.good_pass import run_good_network
from faultsim.engines.native.kernels.propagation import ROUTINES, propagate
from faultsim.engines.native.kernels.records import MEMBER_BYTES, STEP, SWEEP, WORKER, Op, Stored
from faultsim.engines.native.kernels.sweeps import multiply_dots, multiply_floats, sweep_rows
from faultsim.engines.native.kernels.tiles import DOT_TERMS
from faultsim.engines.native.kernels.verdict import judge, study_block
from faultsim.engines.native.kernels.winograd import convolve_patches, scratch_bytes
from faultsim.engines.native.places import SAME_ELEMENTS, clips_before_pools, shared_places
from faultsim.engines.native.program import Program, Step
from faultsim.engines.simd.lanes import LANES, VECTOR_BYTES

_SHARED_ROUTINES = {
    "run_good": run_good_network,
    "propagate": propagate,
    "load": load_block,
    "export": export,
    "study": study_block,
    "judge": judge,
}
_CONVOLVING = {"convolve": convolve, "sweep_rows": sweep_rows, "multiply": multiply_floats}


class Worker:
    """`address` is that of its `WORKER` record. The program's arrays must outlive it.

    lean: it keeps the good values of one pattern, and not those of a block.
    """

    def __init__(self, program: Program, *, lean: bool) -> None:
        self.lean = lean
        self._block: bytes | None = None
        self._arrays: list[Array] = []
        steps = program.steps
        last_uses = program.last_uses()
        sizes = np.array([s.size for s in steps])
        channels = np.array([s.channels for s in steps])
        template = _records(steps, last_uses)
        inputs = np.array([(*step.inputs, len(steps), len(steps))[:2] for step in steps])

        own = _own_sizes(steps) * (4 if lean else VECTOR_BYTES)
        good = self._memory(own.sum()) + offsets(own)[:-1] + (ONE_LANE if lean else 0)
        for number in np.flatnonzero(own == 0):
            good[number] = good[inputs[number, 0]]
        places, extent = shared_places(steps, last_uses)
        faulty = self._memory(extent * VECTOR_BYTES) + places * VECTOR_BYTES
        zeros = self._memory(sizes.max() * VECTOR_BYTES)

        whole = np.array([step.whole for step in steps])
        self._record = record = np.zeros(1, WORKER)
        for name, base, data in (
            ("good", zeros, faulty if lean else good),
            ("difference", good, faulty),
            ("plain", zeros, faulty),
        ):
            self._arrays.append(table := template.copy())
            record[name] = table.ctypes.data
            table["a"][:-1] = table.ctypes.data + inputs[:, 0] * STEP.itemsize
            table["b"][:-1] = table.ctypes.data + inputs[:, 1] * STEP.itemsize
            table["base"][:-1] = base
            table["data"][:-1] = data
            table["plain"] = name != "difference"
            table["good"][:-1] = base
            if name == "difference":
                table["whole"][:-1] = whole
                table["base"][:-1] = np.where(whole, zeros, base)
                table["deferrable"][clips_before_pools(steps, last_uses)] = 1
            table["changed"][:-1] = self._memory(4 * channels.sum()) + 4 * offsets(channels)[:-1]
        convolutions = [step for step in steps if step.op in (Op.conv, Op.integer_conv)]
        dots = any("tap_sums" in step.fields for step in convolutions)
        most_inputs = max((steps[step.inputs[0]].channels for step in convolutions), default=0)
        scratch = {
            "packed": _packed_bytes(steps),
            "good_output": steps[program.output].size * VECTOR_BYTES,
            "tile": LANES * VECTOR_BYTES,
            "patched": _patched_bytes(steps),
            "members": LANES * MEMBER_BYTES,
            "patterns": 8 * LANES,
            "input_sizes": 2 * VECTOR_BYTES * most_inputs,
            **dict.fromkeys(("marks", "list_a", "list_b"), 4 * channels.max()),
            **dict.fromkeys(("top_class", "largest", "magnitude", "limit"), VECTOR_BYTES),
        }
        self._arrays.append(sweep := np.zeros(1, SWEEP))
        sweep["table"] = self._memory(
            16 * (template["group_inputs"] * template["kernel_y"] * template["kernel_x"]).max()
        )
        sweep["places"] = self._memory(16 * max((step.plane for step in convolutions), default=0))
        record["sweep"] = sweep.ctypes.data
        record["zeros"] = zeros
        for name, size in scratch.items():
            record[name] = self._memory(size)
        record["steps"] = len(steps)
        record["scores"] = program.scores
        record["output"] = program.output
        routines = _SHARED_ROUTINES | (_CONVOLVING if convolutions else {})
        for name, routine in (routines | ({"multiply_dots": multiply_dots} if dots else {})).items():
            record[name] = routine.address
        self.address = record.ctypes.data

    def expect(self, block: bytes | None) -> None:
        """The patterns of the next launch, if they are one block whose good values it is to keep."""
        self._record["has_block"] = block is not None and block == self._block
        self._block = None

    def has_run(self, block: bytes | None) -> None:
        """For a launch with one worker, which has surely run the block."""
        self._block = block

    def _memory(self, size: int) -> int:
        """The address of zeroed bytes that start a cache line."""
        self._arrays.append(block := np.zeros(size + VECTOR_BYTES, np.uint8))
        return block.ctypes.data + -block.ctypes.data % VECTOR_BYTES


def worker_bytes(program: Program) -> tuple[int, int]:
    """About what a worker takes for its passes, and for the good values of a block."""
    steps = program.steps
    extent = shared_places(steps, program.last_uses())[1]
    vectors = extent + steps[program.output].size
    for_passes = vectors * VECTOR_BYTES + _packed_bytes(steps) + _patched_bytes(steps)
    return for_passes, int(_own_sizes(steps).sum()) * VECTOR_BYTES


def _own_sizes(steps: list[Step]) -> Array:
    return np.array([0 if step.op in SAME_ELEMENTS else step.size for step in steps])


def _packed_bytes(steps: list[Step]) -> int:
    dots = [steps[step.inputs[0]] for step in steps if "tap_sums" in step.fields]
    packed = [-(-a.channels // DOT_TERMS) * a.plane * VECTOR_BYTES for a in dots]
    packed += [scratch_bytes(s.fields["group_inputs"]) for s in steps if "transformed" in s.fields]
    return max(packed, default=0)


def _patched_bytes(steps: list[Step]) -> int:
    """For a copy of the parameters that a fault changes."""

    def count(fields: Mapping[str, Any]) -> int:
        if fields.get("patched_by_blocks"):
            return int(fields["block"] * (fields["group_inputs"] + 1))
        return np.size(fields.get("params", ()))

    return 4 * max(count(step.fields) for step in steps)


def _records(steps: list[Step], last_uses: list[int]) -> Array:
    """A spare record at the end is the input of steps that have none, and what follows the last one."""
    columns: dict[str, list[float]] = defaultdict(lambda: [0] * (len(steps) + 1))
    for number, step in enumerate(steps):
        for name, value in (_common_fields(step, steps) | step.fields).items():
            columns[name][number] = value.ctypes.data if isinstance(value, np.ndarray) else value
    records = np.zeros(len(steps) + 1, STEP)
    with np.errstate(over="ignore"):
        for name, column in columns.items():
            records[name] = column
    records["last_use"][:-1] = last_uses
    return records


def _common_fields(step: Step, steps: list[Step]) -> dict[str, int]:
    integer = "int" in step.dtype
    signedness = "unsigned" if step.dtype[0] == "u" else "signed"
    routine = convolve_patches if "transformed" in step.fields else ROUTINES.get(step.op)
    return {
        "op": step.op,
        "run": routine.address if routine else 0,
        "channels": step.channels,
        "plane": step.plane,
        "width": step.width,
        "rows": step.plane // step.width,
        "stored": Stored[signedness if integer else step.dtype],
        "bits": dtypes.bit_width(step.dtype),
        "integer": integer,
        "by_values": step.whole or any(steps[x].whole for x in step.inputs),
        "param_count": np.size(step.fields.get("params", ())),
    }
