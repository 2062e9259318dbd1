"""The records that Python fills and kernels read. Fields that point at something hold its address."""

from enum import IntEnum
from typing import Annotated, Any

import numpy as np

from faultsim.engines.native.kernels.machine import record_at

Rounding = IntEnum("Rounding", "none double single float64 float32")
Gate = IntEnum("Gate", "AND NAND OR NOR XOR XNOR STUCK", start=0)  # the last bit inverts the result
Register = IntEnum("Register", "input weight product sum", start=0)

WORDS = 2  # of each net: one pass through the gates serves 32 operations for each
QUEUE = 32 * WORDS
# The slots of nets. The constants and the ports come first, as in `Mac`. Stuck inputs are read from spares.
INPUT_SLOT, SUM_IN_SLOT, SUM_OUT_SLOT, SPARE_SLOT, FIRST_FREE_SLOT = 2, 18, 50, 82, 84


def _record(names: str, kind: str = "i8") -> np.dtype[Any]:
    return np.dtype([(name, kind) for name in names.split()], align=True)


# A convolution or a dense layer, with its requantisation. The sizes are those of one group.
LAYER = _record(
    "groups inputs outputs depth positions taps input_vectors input_quads input_zero "
    # sources: int64 [position, tap], offsets in the input. stored: int8 [group, k, n], as on the array.
    "sources stored "
    # For whole sums: each output quad's first input quad, how many it reads, and their packed weights.
    "output_quads output_vectors first_quads read_quads weights channels rounding zero low high"
)
# unit: which product and which round of the array's columns. offset: the bias, with all corrections.
CHANNEL = np.dtype(
    [*((name, "i8") for name in ("unit", "column", "offset", "mantissa", "shift")), ("multiplier", "f8")]
)

# A faulty PE of one fault. Each register gives `value & keep ^ toggle`, with the masks sign-extended.
# Its stuck pins are `first_pin` to `end_pin` of a list of 2 * pin + value.
PE = np.dtype(
    [
        *((name, "i4") for name in ("row", "column", "first_pin", "end_pin")),
        *((name, "i4", len(Register)) for name in ("keep", "toggle")),
    ]
)

# Operands are offsets among the nets. STUCK has its lanes in y: all of them, and above those the ones at 1.
STEP = _record("gate x y out", "i4")
WIRED_STEP = _record("gate x y out x_pin y_pin out_pin", "i4")

# One thread's memory, and the faults that it works on.
WORKER = _record(
    "rows columns weight_stationary netlist netlist_steps find_errors multiply "
    "pes pe_starts pins "
    # The PEs in hand, one for each lane: where they are, their masks and their gates.
    "cursors ends lane_rows masks stuck program steps nets "
    # The queue of operations: operands, sums, fault-free sums, and where each one's error goes.
    "queued a w sums right packed targets "
    # errors: [plane, unit, position]. A lane's planes are its faulty columns, which `plane_columns` names.
    "errors planes plane_columns carries excited terms term_places gathered tile spread"
)

layer_at, channel_at, pe_at, step_at, wired_step_at = map(record_at, (LAYER, CHANNEL, PE, STEP, WIRED_STEP))
CHANNEL_BYTES, PE_BYTES, STEP_BYTES, WIRED_STEP_BYTES = (
    kind.itemsize for kind in (CHANNEL, PE, STEP, WIRED_STEP)
)

Layer = Annotated[Any, LAYER]
Channel = Annotated[Any, CHANNEL]
Worker = Annotated[Any, WORKER]
