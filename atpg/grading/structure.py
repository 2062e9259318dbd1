"""The structural coverage of each graded set, to show beside its fault coverage."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from atpg.grading.graded_set import GradedSet
from atpg.job import Job
from faultsim.errors import InputError
from faultsim.model import ModelInfo

if TYPE_CHECKING:
    from atpg.structural import Coverage, Profile

_PROFILED_ELEMENTS = 2**28  # activations in all: a profile of more would outlast the run that it adorns


def check_criteria(model: ModelInfo, criteria: Sequence[str] | None, *, profiled: bool) -> None:
    """Refuse criteria that cannot be measured, before the long work and not after it."""
    if criteria:
        from atpg.structural.criteria import parse
        from atpg.structural.measuring import check_request
        from atpg.structural.network import Network

        check_request(parse(criteria), Network.of(model, "default", None), 0, profiled=profiled)


def measure_sets(
    job: Job, sets: Sequence[GradedSet], criteria: Sequence[str] | None
) -> dict[str, "Coverage"]:
    """By the set's name, all on the same criteria: these, or by default the usual ones that are quick."""
    if criteria is not None and not criteria:
        return {}
    try:
        return job.if_time_allows(partial(_measure, job, sets, criteria)) or {}
    except InputError as error:  # a limit of this extra must not cost the user the pattern set
        job.warnings.append(f"Structural coverage was not measured: {error}.")
        return {}


def _measure(job: Job, sets: Sequence[GradedSet], criteria: Sequence[str] | None) -> dict[str, "Coverage"]:
    from atpg import structural

    profile, largest = _profile(job), max(len(graded.inputs) for graded in sets)
    chosen = criteria or structural.default_criteria(
        job.simulator.model, inputs=largest, profiled=profile is not None
    )
    measure = partial(structural.measure, job.simulator, criteria=chosen, profile=profile)
    return {one.name: measure(one.inputs, progress=job.stage("structural coverage")) for one in sets}


def _profile(job: Job) -> "Profile | None":
    from atpg.structural import Profile

    if job.data is None:
        return None
    each = sum(site.size for site in job.simulator.model.sites.values() if site.kind == "activation")
    picks = np.random.default_rng(job.seed).permutation(len(job.data))[: max(_PROFILED_ELEMENTS // each, 100)]
    return Profile.of(job.simulator, job.data[np.sort(picks)], progress=job.stage("profiling the data"))
