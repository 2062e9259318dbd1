"""The records that Python fills and kernels read. Fields that point at something hold its address.

A step is an operator together with its output, seen as [channel, row, column]. The output's value is always
`base + data`. In a difference pass, `base` is the good network's value, and `data` is valid only on the
changed channels and rows: everywhere else the difference is zero. In a plain pass `base` is zero and all
has changed, so the same kernels compute whole values. A step that is `whole` has a `base` of zero in a
difference pass too: its `data` is the faulty value where that has changed, and elsewhere `good` holds.
Both are read with `load_good`, as a worker that is short of memory keeps only one pattern's.
"""

from enum import IntEnum
from typing import Annotated, Any

import numpy as np

from faultsim.engines.simd.machine import record_at
from faultsim.graph.functions import BINARY, UNARY

Op = IntEnum(
    "Op",
    "input constant copy conv batchnorm clip unary add binary flatten window_sum window_max "
    "window_rounded_mean pool softmax normalize matmul from_raw quantize dequantize integer_conv requantize "
    "requantize_wide qadd qmul qsoftmax lookup",
)
_numbered: Any = IntEnum  # for members that mypy cannot list
Unary = _numbered("Unary", list(UNARY))
Binary = _numbered("Binary", list(BINARY))
Rounding = IntEnum("Rounding", "double single float64 float32 short")
Softmax = IntEnum("Softmax", "fixed float table")
Stored = IntEnum("Stored", "float32 float64 float16 bfloat16 signed unsigned")


def _record(longs: str, floats: str = "") -> np.dtype[Any]:
    return np.dtype(
        [(name, "i8") for name in longs.split()] + [(name, "f4") for name in floats.split()], align=True
    )


STEP = _record(
    # What changed: `count` channels, in ascending order at `changed`, on the rows `top` to `bottom`.
    "count top bottom changed data base good plain whole "
    "run op fn a b last_use channels rows width plane stored bits integer by_values "
    # A clip that is `deferred` hands its input's differences on as they are, for a max pool to clip.
    # misses: how often in a row its checkpoint has stopped nothing.
    "deferrable deferred misses "
    # raw: the data are int32 sums, not floats. params: all that weight faults can change, 32 bits each.
    "raw params param_count constants "
    # Convolutions. dense: the input has one element in each channel, and the kernel too.
    "groups group_inputs group_outputs block bias dense tap_sums transformed "
    # unpatched: the lanes whose last run took Winograd's way, and so the good weights.
    # values_too: whole values may take that way, as well as differences.
    # patched_by_blocks: faulty parameters are put into a copy of their block of outputs, not of them all.
    "unpatched values_too patched_by_blocks "
    "kernel_y kernel_x stride_y stride_x dilation_y dilation_x pad_y pad_x "
    # Pools share the fields of that geometry. two_by_two: every window is 4 neighbours, with no padding.
    "two_by_two "
    # Windows: `taps` sources for each element, the input rows that each row reads, and channel maps.
    "taps sources divisors row_sources feeds needs "
    # Operators along an axis of `length` elements that lie `inner` apart.
    "length inner",
    # gain_a, gain_b, doubt: an integer sum in floats, and how far that can be from the truth.
    "p q zero low high gain_a gain_b doubt",
)

# A weight event puts the bits `toggle` at `params[start]`, which is tap `count` of output `channel`.
# Its `keep` only sorts it among the others.
# An activation event turns the bits of `count` elements from `start` on into `bits & keep ^ toggle`.
EVENT = np.dtype(
    [*((name, "i4") for name in ("step", "channel", "start", "count")), ("keep", "i8"), ("toggle", "i8")]
)
ACTIVATION = -1  # an activation event's `channel`

# What screening needs after a step: `count` (step, address of its pairs of gains) pairs at `live`.
# cheap: the rest of the pass costs not much more than the check.
CHECKPOINT = _record("live count cheap", "slack square_slack")

# One fault of a pack. `event` is its next one. It is judged in `lanes`, and applied to those of `reach`.
# row: where its response to pattern 0 would go.
MEMBER = _record("fault first_event event end lanes reach row")

# A convolution under way. It reads `count` of the `channels` of `source`, on the rows `top` to `bottom`.
# For now it is at `positions` of its `places`, whose windows have the taps `first` to `stop` inside.
SWEEP = _record(
    "multiply source channels count top bottom weights group_inputs addends "
    "table places positions first_y stop_y first_x stop_x"
)

# One thread's memory: routines' addresses, three tables of steps, scratch space, and facts of its block.
WORKER = _record(
    "run_good propagate load export study judge convolve sweep_rows multiply multiply_dots "
    "good difference plain steps scores output "
    "zeros sweep packed tile patched marks list_a list_b members good_output "
    # work_left: if it is not 0, `propagate` gives up before a multiplication that would take more.
    "work_left "
    # has_block: it holds the good values of the launch's one block already.
    # in_order: the block's patterns are those of two whole bytes of the matrix, in their order.
    # Lane masks: `study_block` sets three. imprecise: a difference has lost digits, so a plain pass must run.
    "patterns in_order has_block top_class largest magnitude limit usable too_large decided imprecise "
    # For bounds on weight faults: two norms of each input channel of the step `sized_step`.
    "sized_step input_sizes"
)

Task = IntEnum("Task", "label output responses activations")

LAUNCH = _record(
    # Block n has the patterns `order[bounds[n] : bounds[n + 1]]`. `active` has the numbers of the `faults`.
    "task patterns pattern_count order bounds blocks events starts active faults batch checkpoints "
    # counters: the cancel flag, the next block, and then each block's next fault, a cache line apart.
    # counts: each fault's detections, where they are wanted.
    # In pairs, `order[n]` meets the faults `queued[heads[n] : tails[n]]`. Each has one of `rows`.
    # postponed: where given, a flag for each row or else each fault, set if it is left to a later launch.
    # afresh: every fault takes a plain pass. probe_work: what a pair may cost before it joins a pack.
    "queued rows heads tails postponed afresh probe_work "
    "counters detections nonfinite row_bytes counts exports export_count",
    "threshold",
)
COUNTER_BYTES = 64

step_at, event_at, checkpoint_at = map(record_at, (STEP, EVENT, CHECKPOINT))
member_at = record_at(MEMBER)
sweep_at = record_at(SWEEP)
MEMBER_BYTES = MEMBER.itemsize
STEP_BYTES = STEP.itemsize
EVENT_BYTES = EVENT.itemsize
CHECKPOINT_BYTES = CHECKPOINT.itemsize

Step = Annotated[Any, STEP]
Event = Annotated[Any, EVENT]
Checkpoint = Annotated[Any, CHECKPOINT]
Member = Annotated[Any, MEMBER]
Sweep = Annotated[Any, SWEEP]
Worker = Annotated[Any, WORKER]
Launch = Annotated[Any, LAUNCH]
