"""Proofs for the faults that a finished set misses."""

import numpy as np

from atpg.input_space import InputSpace
from atpg.job import Job
from faultsim.matrix import DetectionMatrix


def prove_missed(job: Job, space: InputSpace | None, matrix: DetectionMatrix, seconds: float) -> dict[int, str]:
    """Which of the missed faults no input in the space detects. With no space, there is nothing to prove."""
    missed = np.flatnonzero(~matrix.detected())
    if space is None or not seconds or not len(missed):
        return {}

    def prove() -> dict[int, str]:
        job.stage("proving")
        low, high = (
            np.full(job.simulator.model.input_shape, end, np.float32) for end in (space.low, space.high)
        )
        return job.simulator.prove(job.faults[missed], low, high, observe=job.observe, time_limit=seconds)

    return {int(missed[at]): reason for at, reason in (job.if_time_allows(prove) or {}).items()}
