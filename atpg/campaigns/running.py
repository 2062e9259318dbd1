"""The public calls, and their results."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from atpg.campaigns import clipping, drawing, error_rates, layer_report, rate_report
from atpg.campaigns.outcomes import Network
from atpg.campaigns.settings import TOLERANCE, Settings
from atpg.campaigns.single_faults import SingleFaults
from atpg.campaigns.subject import PLAIN, Subject
from atpg.data.labels import check_labels
from atpg.grading.danger import Judge
from atpg.progress import StageProgress, silent
from faultsim.base.arrays import Array
from faultsim.faults.fault_list import FaultList
from faultsim.faults.sampling import Sample
from faultsim.interface import BaseSimulator
from faultsim.io.files import PathLike
from faultsim.loading import load_model
from faultsim.model import Model, Patterns
from faultsim.simulator import Simulator


class VulnerabilityResult(SingleFaults):
    """`table` is vulnerability.csv. Printing it gives what the command prints."""

    def save(self, folder: PathLike, record: Mapping[str, str] | None = None) -> Path:
        """Write the tables, the plots and the page, whose path is returned. `record` closes the page."""
        return layer_report.save(self, Path(folder), record or {})

    def __str__(self) -> str:
        return layer_report.terminal_text(self)


class ErrorRateResult(error_rates.ErrorRates):
    """`table` is error-rates.csv, and `trials` error-rate-trials.csv."""

    def save(self, folder: PathLike, record: Mapping[str, str] | None = None) -> Path:
        """Write the tables, the plot and the page, whose path is returned. `record` closes the page."""
        return rate_report.save(self, Path(folder), record or {})

    def __str__(self) -> str:
        return rate_report.terminal_text(self)


def vulnerability(
    model: Model | BaseSimulator | PathLike,
    data: Patterns,
    *,
    faults: FaultList | Sample | None = None,
    labels: Array | Sequence[int] | None = None,
    preset: str | Sequence[str] | None = None,
    layers: Sequence[str] | None = None,
    bits: Sequence[int] | None = None,
    effects: Sequence[str] | None = None,
    high: float | None = None,
    values: Sequence[float] | None = None,
    transient: bool = False,
    clip: bool | Patterns = False,
    clip_layers: Sequence[str] | None = None,
    judge: Judge | None = None,
    label_of: str | None = None,
    tolerance: float = TOLERANCE,
    margin: float | str | None = None,
    confidence: float | str | None = None,
    each: bool = False,
    effort: float = 1.0,
    seed: int = 0,
    progress: StageProgress | None = None,
) -> VulnerabilityResult:
    """Run single faults on real inputs, to see which layers and bits matter.

    model: a model, its file, or a simulator, which may be a server's.
    faults: a list, in place of a sample of `preset`. That and the five options after it are those of
        `make_faults`. The default is "weight-bits" or, for transient faults, "activation-bits".
    labels: the right class of each input. They add the accuracy under one fault.
    transient: each fault meets one input, drawn at random, and not all of them.
    clip: compare with the network whose activations are clipped to their range: on `data` if it is True,
        and else on these inputs. clip_layers: those to clip, in place of every activation function.
    judge, label_of: what is dangerous, as for `assess`. The judge runs in this process.
    tolerance: an output that is off by no more is unchanged. For a quantised model it counts steps.
    margin: of the overall shares, which is then kept whatever the work. The default is 0.01, or 0.005 for
        pairs of a fault and an input. Every layer and bit is sampled to four times that or, with `each`, to
        the margin itself.
    effort: scales the work, which is a few minutes at most. Where the sample needs more, each fault meets
        one input, and then the margins that were not stated widen.
    """
    settings = Settings.among(locals())
    progress = progress or silent
    return _single_faults(_subject(model, data, settings, progress), settings, progress)


def sweep_error_rates(
    model: Model | BaseSimulator | PathLike,
    data: Patterns,
    rates: Sequence[float | str],
    *,
    labels: Array | Sequence[int] | None = None,
    trials: int | None = None,
    preset: str | Sequence[str] | None = None,
    layers: Sequence[str] | None = None,
    bits: Sequence[int] | None = None,
    effects: Sequence[str] | None = None,
    high: float | None = None,
    values: Sequence[float] | None = None,
    transient: bool = False,
    clip: bool | Patterns = False,
    clip_layers: Sequence[str] | None = None,
    judge: Judge | None = None,
    label_of: str | None = None,
    tolerance: float = TOLERANCE,
    confidence: float | str | None = None,
    effort: float = 1.0,
    seed: int = 0,
    progress: StageProgress | None = None,
) -> ErrorRateResult:
    """Accuracy and the other outcomes against the bit error rate. The options are those of `vulnerability`.

    rates: each is the chance that one bit fails, such as 1e-6 or "0.001%".
    labels: the right class of each input. Without them there is no accuracy.
    trials: at each rate. A trial draws its flips and runs every input. With `transient`, each of its
        inferences draws its own. The default is 100 or, where that is more work than `effort` allows, as
        many as it allows of one input each.
    """
    listed = [rates] if isinstance(rates, float | int | str) else rates
    settings = Settings.among({**locals(), "error_rates": listed})
    progress = progress or silent
    return _sweep(_subject(model, data, settings, progress), settings, progress)


def run_campaign(
    simulator: BaseSimulator, data: Patterns, settings: Settings, progress: StageProgress
) -> VulnerabilityResult | ErrorRateResult:
    """Whichever the settings ask for."""
    run = _single_faults if settings.error_rates is None else _sweep
    return run(_subject(simulator, data, settings, progress), settings, progress)


def _single_faults(subject: Subject, settings: Settings, progress: StageProgress) -> VulnerabilityResult:
    if settings.faults is None:
        draws = drawing.from_population(
            settings.population(subject.plain.simulator, subject.plain.inputs),
            subject,
            drawing.Precision(settings.margin, settings.confidence or 0.95, settings.each),
            transient=settings.transient,
            effort=settings.effort,
            seed=settings.seed,
            progress=partial(progress, "finding the harmful bits"),
        )
    else:
        draws = drawing.from_list(
            settings.faults,
            subject.input_count,
            confidence=settings.confidence,
            transient=settings.transient,
            seed=settings.seed,
        )
    counts = subject.count(draws.faults, draws.paired_with, partial(progress, "simulating"))
    return VulnerabilityResult(subject, draws, counts)


def _sweep(subject: Subject, settings: Settings, progress: StageProgress) -> ErrorRateResult:
    population = settings.population(subject.plain.simulator, subject.plain.inputs)
    sweep = error_rates.plan_sweep(population, subject, settings)
    found = error_rates.run_trials(subject, sweep, partial(progress, "simulating"))
    return ErrorRateResult(subject, sweep, settings.confidence or 0.95, found)


def _subject(
    model: Model | BaseSimulator | PathLike, data: Patterns, settings: Settings, progress: StageProgress
) -> Subject:
    if isinstance(model, BaseSimulator):
        simulator = model
    else:
        simulator = Simulator(model if isinstance(model, Model) else load_model(model))
    info = simulator.model
    inputs = info.check_patterns(data)
    settings.check(info, inputs)
    labels = None if settings.labels is None else check_labels(settings.labels, info, len(inputs))
    subject = Subject({PLAIN: Network(simulator, inputs, settings.tolerance, settings.danger, labels)})
    if settings.clips:
        learnt_from = inputs if isinstance(settings.clip, bool) else info.check_patterns(settings.clip)
        sites = clipping.clipped_sites(info, settings.clip_layers)
        ranges = clipping.learn_ranges(
            simulator, learnt_from, sites, partial(progress, "learning the ranges")
        )
        subject = subject.with_clips(ranges, learnt_from)
    clips_may_relabel = settings.clips and not subject.learnt_from_own_inputs and subject.plain.has_label
    if labels is not None or clips_may_relabel:
        return subject.with_answers(partial(progress, "running the good network"))
    return subject
