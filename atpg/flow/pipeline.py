"""The whole job, and its single stages: prepare, generate, prove, compact, grade."""

from atpg.compaction.methods import NO_COMPACTION
from atpg.flow.candidates import generate_candidates, simulate_candidates
from atpg.flow.compacting import compact_candidates, keep_candidates
from atpg.flow.concluding import grade_final_set
from atpg.flow.dangerous_first import aim_at_dangerous
from atpg.flow.keywords import on_model, on_patterns
from atpg.flow.options import CompactKeywords, GenerateKeywords, GradeKeywords, RunKeywords, RunOptions
from atpg.flow.preparing import prepare
from atpg.flow.proving import prove_first, prove_missed
from atpg.patterns.pattern_set import PatternSet
from atpg.results.result import Result
from faultsim.interface import BaseSimulator
from faultsim.model import Model, Patterns


@on_model(RunKeywords)
def run(model: Model | BaseSimulator, options: RunOptions) -> Result:
    """Generate, compact and grade a pattern set. Ctrl-C and `time_limit` give the best set so far.

    The options are those of `atpg run`. `faults` defaults to the complete stuck-at list, `criteria=()` leaves
    structural coverage out, and an exception from `progress(stage, done, total)` cancels the run.
    Presets with millions of faults are sampled, unless `whole_list` is set.
    """
    plan = prepare(model, options, options.call_in_words("run", "model"))
    proofs = prove_first(plan)
    plan = aim_at_dangerous(plan, proofs)
    candidates = generate_candidates(plan, proofs)
    proofs = prove_missed(plan, ~candidates.matrix.detected(), proofs)
    final = compact_candidates(plan, candidates, proofs)
    return grade_final_set(plan, final, proofs, generated=True)


@on_model(GenerateKeywords)
def generate(model: Model | BaseSimulator, options: RunOptions) -> Result:
    """Every pattern that a method makes, the useful ones first: `run` with no compaction or comparison."""
    return run(model, compaction=NO_COMPACTION, criteria=(), compare=False, **options.stated())


@on_patterns(CompactKeywords)
def compact(model: Model | BaseSimulator, patterns: PatternSet | Patterns, options: RunOptions) -> Result:
    """The fewest of `patterns` that detect what they all do. Fragile patterns are left out.

    The options are those of `atpg compact`.
    """
    plan = prepare(model, options, options.call_in_words("compact", "model", "patterns"), patterns)
    candidates = simulate_candidates(plan, only_usable=True)
    proofs = prove_missed(plan, ~candidates.matrix.detected())
    return grade_final_set(plan, compact_candidates(plan, candidates, proofs), proofs)


@on_patterns(GradeKeywords)
def grade(model: Model | BaseSimulator, patterns: PatternSet | Patterns, options: RunOptions) -> Result:
    """What `patterns` detect, all of them and in their order. Fragile patterns are named, and kept.

    The options are those of `atpg grade`. With `compare`, the report shows what compaction would make of the
    set. That needs the whole matrix, so `drop` leaves it out.
    """
    plan = prepare(
        model, options, options.call_in_words("grade", "model", "patterns"), patterns, delivers=False
    )
    candidates = simulate_candidates(plan, only_usable=False)
    proofs = prove_missed(plan, ~candidates.matrix.detected())
    return grade_final_set(plan, keep_candidates(plan, candidates), proofs)
