"""What a set that is judged by its labels would detect on a tester that reads the outputs."""

from typing import Any

from atpg.job import Job
from atpg.patterns.arithmetic import for_device
from atpg.patterns.input_space import InputSpace
from atpg.patterns.pattern_set import PatternSet
from faultsim.detection import observation
from faultsim.detection.observation import Label, Output


def output_view(job: Job, patterns: PatternSet) -> dict[str, Any] | None:
    """The entry in summary.json. It has no test coverage, as a proof about labels says nothing of outputs."""
    simulator, model = job.simulator, job.simulator.model
    if not isinstance(patterns.observe, Label) or not len(patterns):
        return None
    same_units = (model.score_step is None) == (model.output_step is None)
    observe, _ = for_device(
        simulator,
        Output(guard=patterns.observe.guard if same_units else None),
        patterns.space or InputSpace.for_model(model, data=patterns.inputs),
        patterns.inputs,
        arithmetic=patterns.arithmetic,
        seed=job.seed,
    )
    progress = job.stage("observing the outputs")
    matrix = simulator.detect(patterns.inputs, job.faults, observe=observe, drop=1, progress=progress)
    detected = int(matrix.detected().sum())
    return {
        "observe": observation.to_dict(observe),
        "detected": detected,
        "fault_coverage": detected / len(job.faults),
    }
