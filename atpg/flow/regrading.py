"""Changing a delivered set under the rules that it was made by, as verification and diagnosis do."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from atpg.compaction.requirements import GOALS
from atpg.devices.guard import admission
from atpg.devices.runners import Runner
from atpg.flow.candidates import simulate_candidates
from atpg.flow.compacting import keep_candidates
from atpg.flow.concluding import grade_final_set
from atpg.flow.options import RunOptions
from atpg.flow.preparing import Plan, prepare
from atpg.flow.proving import prove_missed
from atpg.patterns.input_space import InputSpace
from atpg.patterns.tokenizing import text_port, with_rules
from atpg.results.result import Result
from atpg.results.run_folder import RunFolder
from faultsim.base.arrays import Array
from faultsim.interface import BaseSimulator


def reopen(
    folder: RunFolder, simulator: BaseSimulator, *, goals: bool, processor: str | None = None, **keywords: Any
) -> Plan:
    """The plan of a saved run. Its problem has the rules that new patterns must keep.

    goals: whether the run's budgets and its required coverage still hold.
    processor: the "hf:NAME" of a text model's tokenizer, which no folder keeps.
    """
    patterns = folder.patterns()
    if processor and patterns.space and text_port(simulator.model):
        keywords["input_space"] = with_rules(patterns.space, simulator.model, patterns.inputs, processor)
    summary = folder.summary()
    names = ["detections", "inference_time", "cpu_share"]
    if goals:
        names += ["max_patterns", "max_bytes", "include_code", "max_test_time", *GOALS.values()]
    keywords |= {name: summary[name] for name in names if name in summary} | {"compare": False}
    plan = prepare(simulator, RunOptions(**keywords), "", patterns, delivers=False)
    problem = plan.problem
    space = problem.conditions.space or InputSpace.for_model(simulator.model, data=plan.inputs)

    def admit(patterns: Array) -> Array:
        return rule()(patterns)

    # Staying in range needs the data, which dropping patterns can do without.
    rule = cache(
        partial(admission, problem.simulator, problem.conditions, problem.data, problem.seed, plan.runners)
    )
    return replace(plan, problem=replace(problem, admit=admit, search_space=space))


def regrade(plan: Plan, inputs: Array, runners: Sequence[Runner] = ()) -> Result:
    """Grade these inputs as the saved set's successor, and try them on these runners too."""
    tried = {(one.runtime, one.deployed): one for one in (*plan.runners, *runners)}
    plan = replace(plan, inputs=inputs, runners=list(tried.values()))
    candidates = simulate_candidates(plan, only_usable=False)
    proofs = prove_missed(plan, ~candidates.matrix.detected())
    return grade_final_set(plan, keep_candidates(plan, candidates), proofs)


def keep_texts(result: Result, folder: RunFolder) -> None:
    """With no tokenizer, the patterns that come from the folder keep their texts, and new ones have none."""
    earlier = folder.summary().get("texts")
    inputs = folder.patterns().inputs
    if "texts" in result.summary or not isinstance(earlier, list) or len(earlier) != len(inputs):
        return
    known = {pattern.tobytes(): text for pattern, text in zip(inputs, earlier, strict=True)}
    texts = [known.get(pattern.tobytes()) for pattern in result.patterns.inputs]
    result.summary["texts"] = texts
    if None in texts:
        result.summary["warnings"].append(
            "New patterns are shown as tokens. For their texts, name the tokenizer with --processor hf:NAME."
        )
