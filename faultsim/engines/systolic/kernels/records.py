"""The records that Python fills and kernels read. Fields that point at something hold its address."""

from enum import IntEnum
from typing import Annotated, Any

import numpy as np

from faultsim.engines.simd.lanes import LANES, VECTOR_BYTES
from faultsim.engines.simd.machine import record_at

Rounding = IntEnum("Rounding", "none double single float64 float32")

STRIP = 16  # output positions whose sums are made, and then requantised, together
WORD = 32  # the cycles that go through the gates together: bit t of a net is its value in cycle t
GATHERED = 4  # positions whose operands are fetched together, which may overshoot the end of a run
WEIGHT_PARTS = 3  # the signed bytes that add up to any unsigned one: 127 + 127 + 1
QUEUE_BYTES = (WORD + GATHERED - 1) * VECTOR_BYTES  # of one word of operands, or of the sums
TERM_BYTES = 3 * VECTOR_BYTES  # a `TERM`, and then two vectors
PICKS = 4 * LANES  # the most terms for one word of inputs: each field of each lane may need its own

# What sets a PE apart from a good one in a good array, as bits of `PE.flags`.
GATES = 1  # its gates are simulated, where other PEs only do arithmetic
REGISTERS = 2  # some register is faulty
GATES_AND_SUMS = 4  # its gates are simulated, and the register of a product or of the sum is faulty too
TAKES_INPUT = 8  # from a PE that may have changed it
GIVES_INPUT = 16
TAKES_WEIGHT = 32
GIVES_WEIGHT = 64
TAKES_SUM = 128
GIVES_SUM = 256

# The first slots of a program. A slot is a vector, with one bit of a signal for each cycle of each lane.
FIRST_SLOT = 1  # the port `first`. Slot 0 is all zeros.
LOAD_SLOT = 2
RUNNING_SLOT = 3  # 0 in a burst's first cycle
FED_BACK_SLOT = 4  # 1 where `sum_in` is the last `sum_out`
# Where each lane has one faulty pin: its value, and what drove it in the last word and in this one.
VALUE_SLOT = 5
LAST_DRIVER_SLOT = 6
DRIVER_SLOT = 7
ZERO_SLOT = 8
ZERO_BITS = 9  # a zero point is a signed or an unsigned byte
SUM_IN_SLOT = ZERO_SLOT + ZERO_BITS
SUM_OUT_SLOT = SUM_IN_SLOT + WORD
OPERAND_SLOT = SUM_OUT_SLOT + WORD

# A pin has one slot, with all bits set in the lanes in which it is faulty. Where a lane may have several
# faulty pins, each has these slots instead. The first four mark the lanes that have such a fault.
PinSlot = IntEnum("PinSlot", "stuck stuck_at_1 slow_to_fall slow_to_rise last_word this_word", start=0)
PIN_FLAGS = 4  # a pin on the clock's path has two places, each in a group and perhaps in a part
# An instruction is four int32: this, `out`, `x` and `y`. `instructions.py` says what each one does.
Op = IntEnum("Op", "AND XOR SHIFT_UP TOP_BIT SKIP_IF_GOOD JUMP JUMP_IF_ANY END", start=0)


def _record(names: str, kind: str = "i8") -> np.dtype[Any]:
    return np.dtype([(name, kind) for name in names.split()], align=True)


# A convolution or a dense layer, with its requantisation. The sizes are those of one group.
LAYER = _record(
    "inputs outputs depth positions taps input_vectors input_quads "
    # sources: int64 [position, tap], offsets in the input. padding: the packed byte that padding reads.
    "sources padding "
    # From the mapping. unit_outputs: int32 [unit, column], the output channel or -1. slots: `SLOT` records.
    # column_kinds: int32, the same for columns that read the same inputs, and -1 for an idle one.
    "units unit_outputs unit_operations column_kinds steps slots spread "
    # On the ports. stored: int16 [group, k, n]. byte_shift: what turns a packed byte into an input.
    # weight_parts: how many signed bytes add up to any weight.
    "stored weight_parts byte_shift input_zero "
    # For whole sums: each output quad's first input quad, how many it reads, and their packed weights.
    "output_quads output_vectors first_quads read_quads weights channels rounding zero low high output_bias "
    # multiply: the routine that makes them. The rest is for `multiply_patches`.
    "multiply width windows patch_sources"
)
# One product of a step: its k or -1, and the tap and the channel that it reads.
SLOT = _record("k tap channel", "i4")
# Where a vector of the packed input lies, for any position.
TERM = _record("tap quad")
# offset: the bias, with all corrections.
CHANNEL = np.dtype(
    [*((name, "i8") for name in ("unit", "column", "offset", "mantissa", "shift")), ("multiplier", "f8")]
)

# A PE that one fault reaches. `buffer` numbers the fault's rows along which changed inputs pass.
# Its own faults are ranges of the `EDIT` records, and of a list of 4 * pin + 2 * slow + value.
PE = _record("row column flags buffer first_edit end_edit first_pin end_pin", "i4")
# The register with this number gives `value & keep ^ toggle`.
EDIT = _record("register keep toggle", "i4")

# One thread's memory, and the faults that it works on.
WORKER = _record(
    # Routines, and an int64 that ends their work once it is not 0.
    "find_errors feed operate run_word stop "
    # The array. along_k: a burst runs along k, not along m. keeps_sum: only a burst's last result counts.
    # sums_come_down, sums_feed_back: where `sum_in` is from. A delay is -1 if the PE lacks that port.
    "rows columns lanes along_k keeps_sum sums_come_down sums_feed_back "
    "latency load input_delay weight_delay "
    # spare_in, spare_out: the bits of an int32 that a sum lacks as it enters and leaves a PE.
    "spare_in spare_out saturates "
    # The `Packing` of the operands. unsigned_input, unsigned_weight: that holds for their whole fields.
    "field_bits words weight_start unsigned_input unsigned_weight "
    # The program of the gates, and where its slots lie.
    "program code slots group_flags pin_flags "
    "passed_slot state_slot states pin_slot slots_per_pin "
    # The faults. With `screening`, the work on a lane ends at its first error.
    "pes pe_starts edits pins screening "
    # The PEs in hand, one for each lane of `active`: where they are, and their registers' masks.
    "cursors ends active active_mask flags lane_rows lane_columns masks "
    # The queue of one word's cycles. starts, firsts and loads have a bit for each of them.
    # last_result: the latest cycle whose result counts.
    "cycle queued last_result starts firsts loads operands sums results packed zeros totals "
    # Rings, by cycle, in which operations wait for their results.
    "ring_mask expected extras places numbers "
    # What passes between PEs, by operation.
    "carries passed_weights input_buffers passed_inputs "
    # errors: [plane, unit, position]. A lane's planes are its faulty columns, which `plane_columns` names.
    "errors plane_errors planes plane_columns excited "
    # Room for the feeds and for the layers.
    "lane_outputs gathered terms picks pick_counts held_weights held_inputs input_flips "
    "step_weights tile spread patches"
)

channel_at = record_at(CHANNEL)
slot_at = record_at(SLOT)
term_at = record_at(TERM)
pe_at = record_at(PE)
edit_at = record_at(EDIT)
CHANNEL_BYTES, SLOT_BYTES, PE_BYTES, EDIT_BYTES = (kind.itemsize for kind in (CHANNEL, SLOT, PE, EDIT))

Layer = Annotated[Any, LAYER]
Channel = Annotated[Any, CHANNEL]
Pe = Annotated[Any, PE]
Worker = Annotated[Any, WORKER]
