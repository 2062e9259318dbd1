"""Proofs for the faults that a finished set misses."""

from functools import partial

import numpy as np

from atpg.job import Job
from atpg.patterns.input_space import InputSpace
from faultsim.base.arrays import Array, Progress
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.observation import Observation
from faultsim.faults.fault_list import FaultList
from faultsim.interface import BaseSimulator


def prove_missed(
    job: Job, space: InputSpace | None, matrix: DetectionMatrix, seconds: float
) -> dict[int, str]:
    """Which of the missed faults no input in the space detects. With no space, there is nothing to prove."""
    missed = np.flatnonzero(~matrix.detected())
    if space is None or not seconds or not len(missed):
        return {}

    def prove() -> dict[int, str]:
        job.stage("proving")
        # Not the stage's own reporter: at the job's time limit that would throw away the proofs so far.
        progress = partial(job.progress, "proving") if job.progress else None
        return prove_among(job.simulator, job.faults, missed, space, job.observe, seconds, progress)

    return job.if_time_allows(prove) or {}


def prove_among(
    simulator: BaseSimulator,
    faults: FaultList,
    positions: Array,
    space: InputSpace,
    observe: Observation,
    seconds: float,
    progress: Progress | None = None,
) -> dict[int, str]:
    """The reason for each of the faults at `positions` that is proved untestable, by its position."""
    low, high = (np.full(simulator.model.input_shape, end, np.float32) for end in (space.low, space.high))
    proofs = simulator.prove(
        faults[positions], low, high, observe=observe, time_limit=max(seconds, 0.0), progress=progress
    )
    return {int(positions[at]): reason for at, reason in proofs.items()}
