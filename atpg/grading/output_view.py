"""What a set that is judged by its labels would detect on a tester that reads the outputs."""

from dataclasses import replace

from atpg.generators import Problem
from atpg.grading.summary import OutputView
from atpg.patterns.arithmetic import for_device
from atpg.patterns.conditions import Conditions
from atpg.patterns.input_space import InputSpace
from atpg.patterns.pattern_set import PatternSet
from faultsim.detection import observation
from faultsim.detection.observation import Label, Output


def output_view(problem: Problem, patterns: PatternSet) -> OutputView | None:
    """The entry in summary.json. It has no test coverage, as a proof about labels says nothing of outputs."""
    simulator, model = problem.simulator, problem.simulator.model
    if not isinstance(patterns.observe, Label) or not len(patterns):
        return None
    same_units = (model.score_step is None) == (model.output_step is None)
    observe = Output(guard=patterns.observe.guard if same_units else None)
    space = patterns.space or InputSpace.for_model(model, data=patterns.inputs)
    conditions, _ = for_device(
        simulator, Conditions(observe, space, patterns.arithmetic), patterns.inputs, problem.seed
    )
    other = replace(problem, conditions=conditions)
    detected = int(other.simulate("observing the outputs", patterns.inputs, drop=1).detected().sum())
    return {
        "observe": observation.to_dict(other.observe),
        "detected": detected,
        "fault_coverage": detected / len(problem.faults),
    }
