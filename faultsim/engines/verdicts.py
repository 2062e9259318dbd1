"""The definition of "detected", on whole arrays."""

import numpy as np

from faultsim.base.arrays import Array
from faultsim.detection.observation import class_scores, labels_and_leads


def judge(
    good: tuple[Array, Array], faulty: tuple[Array, Array], *, label: bool, threshold: float
) -> tuple[Array, Array]:
    """bool [fault, pattern] twice: the detections, and those in which an output is not finite.

    `good` is (scores, outputs), each [pattern, value], and `faulty` has a fault axis before those.
    """
    usable = np.isfinite(good[1]).all(axis=-1)
    nonfinite = ~np.isfinite(faulty[1]).all(axis=-1) & usable
    with np.errstate(invalid="ignore", over="ignore"):
        if label:
            top, good_lead = labels_and_leads(good[0])
            scores = class_scores(faulty[0])
            lead = scores.max(axis=-1) - scores[:, np.arange(len(top)), top]
            differs = (good_lead >= threshold) & (lead >= threshold) & (lead > 0)
        else:
            differs = (np.abs(faulty[1] - good[1]) > threshold).any(axis=-1)
    return differs & usable | nonfinite, np.asarray(nonfinite)
