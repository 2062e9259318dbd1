"""From candidates to the delivered set: compaction, the budget, and a fresh simulation of each set."""

from dataclasses import dataclass, field, replace
from functools import partial

from atpg.compaction.methods import METHODS, NO_COMPACTION, Compactor, Selection
from atpg.grading.graded_set import GradedSet
from atpg.job import Job
from faultsim.detection.matrix import DetectionMatrix

FULL, CUT = "full", "within budget"
_COVER_SECONDS = 10.0


@dataclass(frozen=True, eq=False)
class Delivery:
    """delivered: one of `sets`, and `matrix` is its own. sets: the full set, then the compacted ones."""

    delivered: GradedSet
    matrix: DetectionMatrix = field(repr=False)
    sets: list[GradedSet]


def deliver(job: Job, compactor: Compactor, method: str, *, limit: int | None, compare: bool) -> Delivery:
    """Compact by `method`, to at most `limit` patterns. With `compare`, grade the other methods' sets too."""
    whole = job.surely(partial(_select, job, compactor, method))
    chosen = job.surely(partial(compactor.within, whole, limit))
    name = CUT if chosen is not whole else FULL if method == NO_COMPACTION else method
    inputs = compactor.inputs[chosen.picks]
    matrix = job.surely(partial(job.simulate, "simulating the delivered set", inputs))
    delivered = GradedSet.of(name, inputs, matrix, chosen.facts)
    delivery = Delivery(
        delivered, matrix, [GradedSet.of(FULL, compactor.inputs, compactor.matrix), delivered]
    )
    if name == FULL:
        delivery = replace(delivery, sets=[delivered])
    return with_other_methods(job, compactor, delivery) if compare else delivery


def with_other_methods(job: Job, compactor: Compactor, delivery: Delivery) -> Delivery:
    """The delivery, with a set by each method that it lacks, as far as time allows."""
    sets = {graded.name: graded for graded in delivery.sets}
    simulated = {graded.inputs.tobytes(): graded.first for graded in delivery.sets[1:]}

    def grade(method: str) -> None:
        selection = _select(job, compactor, method)
        inputs = compactor.inputs[selection.picks]
        if (key := inputs.tobytes()) not in simulated:
            # Dropping a fault at its first detection leaves the coverage and its curve as they are.
            simulated[key] = job.simulate(f"simulating the {method} set", inputs, drop=1).first_detections()
        sets[method] = GradedSet(method, inputs, simulated[key], selection.facts)

    for method in METHODS:
        if method not in sets:
            job.if_time_allows(partial(grade, method))
    order = (delivery.sets[0].name, *METHODS, CUT)
    return replace(delivery, sets=[sets[name] for name in order if name in sets])


def _select(job: Job, compactor: Compactor, method: str) -> Selection:
    seconds = min(_COVER_SECONDS, max(job.seconds_left / 2, 1.0))
    return compactor.select(method, time_limit=seconds, progress=job.stage(f"compacting ({method})"))
