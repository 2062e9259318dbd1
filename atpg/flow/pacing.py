"""Fits a run on an accelerator's faults or on a large network into its time limit, before the work starts.

One pattern can take minutes on such a list, so looking at the clock between patterns is not enough. A short
trial shows how many faults this machine can search on, and time is set aside for writing the list.
"""

import time

import numpy as np

from atpg.generators import Problem
from atpg.generators.base.budget import Budget
from atpg.grading.population import SAMPLE_SIZE, Targets
from atpg.results.result import writing_seconds
from faultsim.faults.fault_list import FaultList
from faultsim.faults.population import choose

_LEAST_SAMPLE = 64
_TRIAL_FAULTS = (16, 128, 512)
_TRIAL_SHARE = 0.005  # of the time that is left. A trial that takes so long twice is the last.
_TRIAL_PATTERNS = 3
_PASSES = 8  # over the searched faults, that must fit in the time
_LARGE_PASSES = 3  # the same in a large network, whose first pattern leaves few faults
_SAMPLE_SHARE = 0.5  # of the time, where a whole list waits to be graded
_FRESH_SHARE = 0.25  # of the time, where fresh faults wait to give the headline
_REPORT_SECONDS = 3.0


def paced(problem: Problem, targets: Targets, warnings: list[str], *, whole_list: bool) -> Targets:
    """The targets, with no more faults to search on than there is time for. It also moves the deadline.

    whole_list: the user wants every fault of the presets listed, even if few can be simulated.
    """
    deadline = problem.deadline
    in_hardware = targets.faults.in_hardware().any()
    if len(targets.faults) <= _LEAST_SAMPLE or not (in_hardware or Budget(problem.simulator.model).large):
        return targets
    passes = _PASSES if in_hardware else _LARGE_PASSES
    seconds = _seconds_for_a_fault(problem)
    listed = targets.listed
    writing = writing_seconds(listed)
    can_sample = targets.population is not None and not listed.sample_of and len(listed) > SAMPLE_SIZE
    if can_sample and writing > deadline.seconds_left / 2:
        warnings.append(
            f"Writing the statuses of all {len(listed):,} faults would take about {writing:,.0f} seconds, "
            "so the run took a sample of them: give it a longer --time-limit."
        )
        targets = targets.redrawn(SAMPLE_SIZE, problem.seed)
        writing = writing_seconds(targets.listed)
    deadline.end -= min(writing + _REPORT_SECONDS, 0.6 * deadline.seconds_left)

    def affordable(share: float) -> int:
        return max(int(share * deadline.seconds_left / passes / seconds), _LEAST_SAMPLE)

    if targets.whole is None and targets.fresh is not None:
        deadline.hold_back(_FRESH_SHARE)
    if targets.whole is None and len(targets.faults) <= affordable(1.0):
        return targets
    if targets.whole is None and targets.population is not None and targets.fresh is not None:
        return targets.redrawn(affordable(1.0 if in_hardware else _SAMPLE_SHARE), problem.seed)
    if not (in_hardware or whole_list) and targets.population is not None:
        warnings.append(
            f"There was too little time for all {len(listed):,} faults, so the run took a sample of them: "
            "give it a longer --time-limit."
        )
        deadline.hold_back(_FRESH_SHARE)
        return targets.redrawn(affordable(_SAMPLE_SHARE), problem.seed)
    targets = targets.searching_on(min(affordable(_SAMPLE_SHARE), SAMPLE_SIZE), problem.seed)
    deadline.hold_back(1 - _SAMPLE_SHARE)
    return targets


def _seconds_for_a_fault(problem: Problem) -> float:
    rng = np.random.default_rng([problem.seed, 5])
    simulator = problem.simulator
    tried = _TRIAL_PATTERNS if problem.faults.in_hardware().any() else 1
    patterns = problem.deliverable(problem.space.random(tried, simulator.model.input_shape, rng))

    def timed(faults: FaultList) -> float:
        started = time.perf_counter()
        simulator.detect(patterns, faults, observe=problem.observe, drop=1)
        return time.perf_counter() - started

    for count in _TRIAL_FAULTS:
        faults = problem.faults[choose(len(problem.faults), count, rng)]
        seconds = timed(faults)
        # The first fault of each sort, such as a stuck clock, also pays for preparing the PE's gates for it.
        if seconds > _TRIAL_SHARE * problem.deadline.seconds_left:
            seconds = timed(faults)
            if seconds > _TRIAL_SHARE * problem.deadline.seconds_left:
                break
    return seconds / len(faults)
