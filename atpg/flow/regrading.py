"""Changing a delivered set under the rules that it was made by, as verification and diagnosis do."""

from dataclasses import replace
from typing import Any

from atpg.flow.options import RunOptions
from atpg.flow.pipeline import grade
from atpg.flow.preparing import Plan, prepare
from atpg.patterns.arithmetic import admission
from atpg.patterns.input_space import InputSpace
from atpg.results.result import Result
from atpg.results.run_folder import RunFolder
from faultsim.base.arrays import Array
from faultsim.interface import BaseSimulator


def reopen(folder: RunFolder, simulator: BaseSimulator, **keywords: Any) -> Plan:
    """The plan of a saved run. Its problem has the rules that new patterns must keep."""
    options = RunOptions(detections=int(folder.summary().get("detections", 1)), **keywords)
    plan = prepare(simulator, options, "", folder.patterns())
    problem = plan.problem
    space = problem.conditions.space or InputSpace.for_model(simulator.model, data=plan.inputs)
    admit = admission(simulator, problem.conditions, problem.data, problem.seed)
    return replace(plan, problem=replace(problem, admit=admit, search_space=space))


def regrade(plan: Plan, inputs: Array) -> Result:
    """Grade these inputs as the saved set's successor."""
    names = ("faults", "data", "detections", "seed", "progress")
    keywords = {name: getattr(plan.options, name) for name in names}
    return grade(plan.problem.simulator, plan.problem.pattern_set(inputs), compare=False, **keywords)
