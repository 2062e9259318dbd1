"""Turns faults into the events that kernels apply, with equivalent faults merged."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from faultsim.base.arrays import Array, offsets, ranges
from faultsim.engines import edits
from faultsim.engines.native import tables
from faultsim.engines.native.kernels.records import ACTIVATION, EVENT, Op
from faultsim.engines.native.program import ParamUse, Program
from faultsim.faults.fault_list import FaultList, reaches
from faultsim.graph import Graph, Tensor
from faultsim.model import Site

_CHUNK_ELEMENTS = 2**18
_PLACE_BITS = 28  # enough for a position in any tensor


class Events(NamedTuple):
    """Distinct fault n is `events[starts[n] : starts[n + 1]]`. Fault m of the list is `same_as[m]`."""

    events: Array
    starts: Array
    same_as: Array


def chunks(faults: FaultList, most: int) -> Iterator[slice]:
    """Runs of at most `most` faults whose events take little memory, however many `*` they hold."""
    if 0 < len(faults) <= most and _surely_fits(faults):
        yield slice(0, len(faults))
        return
    in_runs = np.array([site.kind != "weight" for site in faults.sites])  # an event covers many elements
    for start in range(0, len(faults), most):
        stop = min(start + most, len(faults))
        starts = faults.starts[start : stop + 1]
        rows = faults.rows[starts[0] : starts[-1]]
        reach = reaches(faults, rows)
        reach = np.where(in_runs[rows["site"]], reach // 16 + 1, reach)
        chunk = offsets(reach)[starts[:-1] - starts[0]] // _CHUNK_ELEMENTS
        bounds = [start, *(start + 1 + np.flatnonzero(np.diff(chunk))).tolist(), stop]
        yield from map(slice, bounds[:-1], bounds[1:])


def _surely_fits(faults: FaultList) -> bool:
    """A quick answer for the usual list, as though each `*` reached a whole tensor."""
    wide = np.bincount(faults.rows["site"][faults.rows["stars"] != 0]).tolist()
    reach = sum(count * faults.sites[site].size for site, count in enumerate(wide) if count)
    return len(faults.rows) + reach <= _CHUNK_ELEMENTS


def compile_faults(graph: Graph, program: Program, faults: FaultList) -> Events:
    owners = faults.owners()
    parts = []
    on_weights = np.array([site.kind == "weight" for site in faults.sites])[faults.rows["site"]]
    for site, group in edits.by_site(faults) if on_weights.any() else ():
        if site.kind == "weight":
            changes = edits.weight_edits(
                graph.weights[site.name].values, faults.rows.take(group), owners[group]
            )
            for use in program.uses[site.name]:
                own = changes.within(use.node.params[use.role])
                events = _weight_events(graph, program, use, own)
                parts += [(own.fault, words) for words in _in_words(program, use, events)]
    if len(group := np.flatnonzero(~on_weights)):
        row, events = _activation_events(graph, program, faults.sites, faults.rows.take(group))
        parts.append((owners[group][row], events))
    fault = np.concatenate([part[0] for part in parts])
    events = np.concatenate([part[1].view(np.int64) for part in parts]).view(EVENT)
    # In each step, weights come by their channels, and activations last: as -1, theirs has every bit set.
    channel = events["channel"] & (1 << _PLACE_BITS) - 1
    step = fault.astype(np.int64) * len(program.steps) + events["step"]
    order = np.argsort(step << _PLACE_BITS | channel, kind="stable")
    return _merged(events.take(order), np.bincount(fault, minlength=len(faults)))


def _weight_events(graph: Graph, program: Program, use: ParamUse, changes: edits.WeightEdits) -> Array:
    position, values = changes.seen_by(graph, use.node, use.role)
    step = program.steps[use.step]
    events = np.zeros(len(position), EVENT)
    events["step"] = use.step
    events["channel"] = position
    events["start"] = use.offset + position
    events["keep"] = position + (1 << _PLACE_BITS)
    if use.role == "weight":
        channel, tap = np.divmod(position, np.prod(use.node.params["weight"].shape[1:]))
        events["channel"] = channel
        events["count"] = tap
        events["start"] = tables.packed_positions(step.fields, channel, tap)
    with np.errstate(over="ignore", invalid="ignore"):
        whole = step.op in (Op.requantize, Op.requantize_wide)
        events["toggle"] = values.astype(np.int64) if whole else values.astype(np.float32).view(np.int32)
        if step.op == Op.conv:
            # Changes of one size are screened at about the same step, so they are packed together.
            sizes = (values.astype(np.float32) - step.fields["params"][events["start"]]).view(
                np.int32
            ) >> 23 & 255
            events["keep"] += np.clip(sizes - 102, 0, 30).astype(np.int64) << _PLACE_BITS
    return events


def _in_words(program: Program, use: ParamUse, events: Array) -> list[Array]:
    """An event changes 32 bits of `params`, so a 64-bit bias takes two."""
    if program.steps[use.step].op != Op.requantize_wide:
        return [events]
    events["start"] *= 2
    upper = events.copy()
    upper["start"] += 1
    upper["toggle"] >>= 32
    return [events, upper]


def _activation_events(
    graph: Graph, program: Program, sites: Sequence[Site], rows: Array
) -> tuple[Array, Array]:
    """An event for each run of neighbouring elements of each row, in row order: (row, event)."""
    keys, kind = np.unique(rows["site"].astype(np.int64) << 16 | rows["stars"], return_inverse=True)
    names = [sites[key >> 16].name for key in keys.tolist()]
    tensors = [graph.tensors[name] for name in names]
    origins = rows["offset"].copy()
    for number, tensor in enumerate(tensors):
        if tensor.file_axes:
            origins[kind == number] = edits.graph_positions(tensor, origins[kind == number])
    masks = np.empty((2, len(rows)), np.int64)
    for dtype in {tensor.dtype for tensor in tensors}:
        mine = np.flatnonzero(np.array([tensor.dtype == dtype for tensor in tensors])[kind])
        masks[:, mine] = edits.masks(rows.take(mine), dtype)
    runs = [_runs(tensor, key & 0xFFFF) for tensor, key in zip(tensors, keys.tolist(), strict=True)]
    counts = np.array([one.shape[1] for one in runs])
    starts, lengths = np.concatenate(runs, axis=1)[:, ranges(offsets(counts)[kind], counts[kind])]
    row = np.repeat(np.arange(len(rows)), counts[kind])
    events = np.empty(len(row), EVENT)
    events["step"] = np.array([program.places[name] for name in names])[kind[row]]
    events["channel"] = ACTIVATION
    events["start"] = origins[row] + starts
    events["count"] = lengths
    events["keep"], events["toggle"] = masks[:, row]
    return row, events


def _runs(tensor: Tensor, stars: int) -> Array:
    """What a row with these whole axes reaches: (starts, lengths), counted from the row's own element."""
    whole = {axis for own, axis in enumerate(tensor.axes) if stars >> own & 1}
    starts = np.zeros(1, np.int64)
    length = 1
    stride = 1
    for axis, size in reversed(list(enumerate(tensor.shape))):
        if axis in whole and length == stride:
            length *= size
        elif axis in whole:
            starts = (np.arange(size)[:, None] * stride + starts).ravel()
        stride *= size
    return np.array([starts, np.full_like(starts, length)])


def _merged(events: Array, sizes: Array) -> Events:
    """Faults with the same events become one: a stuck bit and its flip, or all that change nothing.

    Single faults come out in the order of their places, so that neighbours share cached data.
    """
    starts = offsets(sizes)
    same_as = np.zeros(len(sizes), np.int64)
    singles = np.flatnonzero(sizes == 1)
    theirs = events.take(starts[singles])
    place = np.where(theirs["channel"] == ACTIVATION, theirs["start"], theirs["keep"])
    mixed = (theirs["toggle"] * 31 + theirs["keep"] * 17 + theirs["count"]) % 4093
    order = np.argsort(((theirs["step"].astype(np.int64) << _PLACE_BITS + 5) + place << 12) + mixed)
    words = theirs.take(order).view(np.int64).reshape(-1, EVENT.itemsize // 8)
    fresh = np.ones(len(order), bool)
    fresh[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in words.T])

    # Multiple faults, the dearest, go first. Number 0 is the fault that changes nothing.
    seen: dict[bytes, int] = {b"": 0}
    kept: list[int] = []
    for fault in np.flatnonzero(sizes > 1).tolist():
        same_as[fault] = seen.setdefault(events[starts[fault] : starts[fault + 1]].tobytes(), len(seen))
        if same_as[fault] > len(kept):
            kept.append(fault)
    same_as[singles[order]] = len(kept) + np.cumsum(fresh)
    distinct = np.concatenate([np.array(kept, np.int64), singles[order[fresh]]])
    return Events(
        events.take(ranges(starts[distinct], sizes[distinct])),
        offsets(np.append(0, sizes[distinct])),
        same_as,
    )
