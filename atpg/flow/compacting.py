"""From candidates to the delivered set: compaction, the budget, and a fresh simulation of the choice."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from atpg.compaction.methods import METHODS, NO_COMPACTION, Compactor, Selection
from atpg.deadline import TIME_LIMIT, Deadline
from atpg.flow.preparing import Plan
from atpg.flow.user_patterns import failed_responses
from atpg.generators import Candidates, Problem
from atpg.grading.graded_set import GradedSet
from atpg.patterns.fragility import fragile
from faultsim.base.arrays import Array
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.proofs import Proofs

# The names of sets in summary.json.
FULL = "full"
CUT = "within budget"
AS_IT_CAME = "given"


@dataclass(frozen=True, eq=False)
class FinalSet:
    """delivered: one of `sets`, and `matrix` is its own. sets: the full set, then the compacted ones.

    fragile: the positions of delivered patterns that a good device may fail.
    wrong_responses: the positions of responses in the user's set that the good network does not give.
    drop: the detections after which `matrix` leaves a fault out, if it does.
    """

    delivered: GradedSet
    matrix: DetectionMatrix = field(repr=False)
    sets: list[GradedSet]
    fragile: list[int] = field(default_factory=list)
    wrong_responses: list[int] = field(default_factory=list)
    drop: int | None = None


def compact_candidates(plan: Plan, candidates: Candidates, proofs: Proofs) -> FinalSet:
    """Compact by the chosen method, within the budget. A set that is topped up stays in front."""
    options = plan.options
    problem = plan.problem
    must_finish = plan.problem.deadline.must_finish
    method = options.compaction
    fixed = len(plan.inputs) if options.start is not None or options.dangerous_first else 0
    if candidates.drop and method == "exact":  # its lower bound would not hold for the whole matrix
        method = "greedy"
    compactor = Compactor(
        candidates.inputs, candidates.matrix, problem.detections, fixed, options.repair, problem.seed
    )
    whole = must_finish(partial(_select, problem, compactor, method))
    room = must_finish(partial(problem.room, options.requirements, candidates.inputs))
    chosen = must_finish(partial(compactor.within, whole, room))
    if chosen is not whole:
        name = CUT
    elif method == NO_COMPACTION:
        name = FULL
    else:
        name = method
    inputs = candidates.inputs[chosen.picks]
    matrix = must_finish(partial(_simulated, problem, candidates, chosen.picks, proofs.proved))
    delivered = GradedSet.of(name, inputs, matrix, chosen.facts)
    full = [] if name == FULL else [GradedSet.of(FULL, candidates.inputs, candidates.matrix)]
    final = FinalSet(delivered, matrix, [*full, delivered], drop=candidates.drop)
    compare = options.compare and not candidates.drop
    return _with_other_methods(problem, compactor, final) if compare else final


def _simulated(problem: Problem, candidates: Candidates, picks: Array, proved: Array) -> DetectionMatrix:
    """The matrix of these candidates. Where faults are dropped, only those with a missing verdict run again.

    proved: bool [fault]. The search may have left these out, and simulating them checks the proofs.
    """
    stage = "simulating the delivered set"
    inputs = candidates.inputs[picks]
    drop = candidates.drop
    if drop is None:
        return problem.simulate(stage, inputs)
    matrix = candidates.matrix.select(picks).keep_first(drop)
    # The furthest candidate among the picks up to each. The search has every verdict up to a fault's drop.
    furthest = np.maximum.accumulate(picks)
    left = proved.copy()
    if len(picks):
        left |= furthest[_dropped_at(matrix, drop)] > _dropped_at(candidates.matrix, drop)
    if left.any():
        rest = replace(problem, faults=problem.faults[left]).simulate(stage, inputs, drop=drop)
        matrix.bits[left] = rest.bits
        matrix.nonfinite[left] = rest.nonfinite
    return matrix


def _dropped_at(matrix: DetectionMatrix, drop: int) -> Array:
    """int [fault]: the pattern of its last wanted detection or, if it has too few, the last pattern."""
    before = matrix.keep_first(drop - 1).bits
    last = replace(matrix, bits=matrix.bits & ~before).first_detections()
    return np.where(last < 0, matrix.patterns - 1, last)


def keep_candidates(plan: Plan, candidates: Candidates) -> FinalSet:
    """Deliver them as they are. Compaction is only shown beside them, and leaves the fragile ones out."""
    problem = plan.problem
    inputs = candidates.inputs
    matrix = candidates.matrix
    weak = fragile(problem.simulator, inputs, problem.observe)
    graded = GradedSet.of(AS_IT_CAME, inputs, matrix)
    wrong = failed_responses(problem.simulator, plan.patterns)
    final = FinalSet(graded, matrix, [graded], np.flatnonzero(weak).tolist(), wrong, candidates.drop)
    if not plan.options.compare or candidates.drop:
        return final
    robust = np.flatnonzero(~weak)
    compactor = Compactor(inputs[robust], matrix.select(robust), problem.detections, seed=problem.seed)
    return _with_other_methods(problem, compactor, final)


def _with_other_methods(problem: Problem, compactor: Compactor, final: FinalSet) -> FinalSet:
    """The same, with a set by each method that it lacks, as far as time allows."""
    sets = {graded.name: graded for graded in final.sets}

    def grade(method: str) -> None:
        chosen = _select(problem, compactor, method)
        inputs = compactor.inputs[chosen.picks]
        matrix = compactor.matrix.select(chosen.picks)
        sets[method] = GradedSet.of(method, inputs, matrix, chosen.facts)

    for method in METHODS:
        if method not in sets:
            problem.deadline.if_time_allows(partial(grade, method))
    order = (final.sets[0].name, *METHODS, CUT)
    return replace(final, sets=[sets[name] for name in order if name in sets])


def _select(problem: Problem, compactor: Compactor, method: str) -> Selection:
    deadline = problem.deadline
    seconds = max(deadline.seconds_left / 2, 1.0)
    share = Deadline.after(seconds)
    chosen = compactor.select(method, time_limit=seconds, progress=deadline.stage(f"compacting ({method})"))
    if method == "exact" and not share.seconds_left:
        deadline.stopped = deadline.stopped or TIME_LIMIT
    return chosen
