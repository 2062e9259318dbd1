"""The records that Python fills and kernels read. Fields that point at something hold its address.

A step is an operator together with its output, seen as [channel, row, column]. The output's value is always
`base + data`. In a difference pass, `base` is the good network's value, and `data` is valid only on the
changed channels and rows: everywhere else the difference is zero. In a plain pass `base` is zero and all
has changed, so the same kernels compute whole values. A step that is `whole` has a `base` of zero in a
difference pass too: its `data` is the faulty value where that has changed, and elsewhere `good` holds.
"""

from enum import IntEnum
from typing import Annotated, Any

import numpy as np

from faultsim.engines.native.kernels.machine import record_at
from faultsim.graph.functions import BINARY, UNARY

Op = IntEnum(
    "Op",
    "input constant copy conv batchnorm clip unary add binary window_sum window_max window_rounded_mean "
    "pool "
    "softmax normalize matmul from_raw quantize dequantize requantize "
    "requantize_wide qadd qmul qsoftmax lookup",
)
_numbered: Any = IntEnum  # for members that mypy cannot list
Unary, Binary = _numbered("Unary", list(UNARY)), _numbered("Binary", list(BINARY))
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
    "run op fn a b last_use channels rows width plane stored bits exact by_values "
    # raw: the data are int32 sums, not floats. params: all that weight faults can change, 32 bits each.
    "raw params param_count constants "
    # Convolutions. band: the output rows whose padded input is packed at a time.
    "groups group_inputs group_outputs block bias band padded_width "
    "kernel_y kernel_x stride_y stride_x dilation_y dilation_x pad_y pad_x "
    # Pools share the fields of that geometry.
    # Windows: `taps` sources for each element, the input rows that each row reads, and channel maps.
    "taps sources divisors row_sources feeds needs "
    # Operators along an axis of `length` elements that lie `inner` apart.
    "length inner",
    "p q zero low high",
)

# A weight event puts the bits `toggle` at `params[start]`, which is tap `count` of output `channel`.
# An activation event turns the bits of `count` elements from `start` on into `bits & keep ^ toggle`.
EVENT = np.dtype(
    [*((name, "i4") for name in ("step", "channel", "start", "count")), ("keep", "i8"), ("toggle", "i8")]
)
ACTIVATION = -1  # an activation event's `channel`

# What screening needs after a step: `count` (step, address of its gains) pairs at `live`.
CHECKPOINT = _record("live count", "slack")

# One thread's memory: routines' addresses, three tables of steps, scratch space, and facts of its block.
WORKER = _record(
    "propagate load export study judge good difference plain steps scores output "
    "packed table tile patched marks list_a list_b "
    "top_class magnitude limit usable wild decided blurred"
)

Task = IntEnum("Task", "label output responses activations")

JOB = _record(
    "task patterns pattern_count blocks events starts faults batch checkpoints "
    # counters: the cancel flag, the next block, and then each block's next fault, a cache line apart.
    "counters results exports export_count",
    "threshold",
)
COUNTER_BYTES = 64

step_at, event_at, checkpoint_at, worker_at, job_at = map(record_at, (STEP, EVENT, CHECKPOINT, WORKER, JOB))
STEP_BYTES, EVENT_BYTES, CHECKPOINT_BYTES = STEP.itemsize, EVENT.itemsize, CHECKPOINT.itemsize

Step = Annotated[Any, STEP]
Event = Annotated[Any, EVENT]
Checkpoint = Annotated[Any, CHECKPOINT]
Worker = Annotated[Any, WORKER]
Job = Annotated[Any, JOB]
