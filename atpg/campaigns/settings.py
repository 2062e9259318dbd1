"""The options of a campaign, and the rules between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from atpg.campaigns import clipping
from atpg.data.labels import check_labels
from atpg.grading.danger import Danger, Judge
from faultsim.base import limits
from faultsim.base.arrays import Array
from faultsim.detection.observation import Output
from faultsim.errors import FaultError, InputError
from faultsim.faults.fault_list import FaultList
from faultsim.faults.population import Population
from faultsim.faults.sampling import Sample, draws_for
from faultsim.io.text import as_share
from faultsim.model import ModelInfo, Patterns
from faultsim.presets import Scope, Source, populations, union

TOLERANCE = 0.001
TRIALS = 100
_MOST_RATES = 200
_MOST_TRIALS = 2_000_000  # of all the rates: each is a row of a table
_MOST_TRANSIENT_INFERENCES = 10**8  # at one rate: their numbers of flips are drawn at once
_SCOPE = ("preset", "layers", "bits", "effects", "high", "values")


@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """The keywords of `vulnerability` and of `sweep_error_rates`, whose rates are `error_rates`."""

    error_rates: Sequence[float | str] | None = None
    trials: int | None = None
    faults: FaultList | Sample | None = None
    labels: Array | Sequence[int] | None = field(default=None, repr=False)
    preset: str | Sequence[str] | None = None
    layers: Sequence[str] | None = None
    bits: Sequence[int] | None = None
    effects: Sequence[str] | None = None
    high: float | None = None
    values: Sequence[float] | None = None
    transient: bool = False
    clip: bool | Patterns = field(default=False, repr=False)
    clip_layers: Sequence[str] | None = None
    judge: Judge | None = None
    label_of: str | None = None
    tolerance: float = TOLERANCE
    margin: float | None = None
    confidence: float | None = None
    each: bool = False
    effort: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        for key in ("margin", "confidence"):  # which may be given as on the command line, such as "5%"
            if isinstance(text := getattr(self, key), str):
                object.__setattr__(self, key, as_share(text))
        for key in ("layers", "effects", "clip_layers"):
            if isinstance(text := getattr(self, key), str):
                object.__setattr__(self, key, [text])
        if self.faults is not None and (name := self._first_given(*_SCOPE, "margin", "each")):
            raise InputError(f"--faults gives the faults already: leave out --{name}")
        if self.error_rates is not None and (name := self._first_given("faults", "margin", "each")):
            raise InputError(f"--error-rates draws its own faults, in --trials trials: leave out --{name}")
        if self.trials is not None and self.error_rates is None:
            raise InputError("--trials is for accuracy against the bit error rate: give --error-rates too")
        if self.trials is not None and self.trials < 1:
            raise InputError(f"each rate needs at least 1 trial, not {self.trials}")
        if self.error_rates is not None and not self.rates:
            raise InputError("a sweep needs at least one bit error rate")
        for rate in self.rates:
            if not 0 <= rate <= 1:
                raise InputError(f"a bit error rate lies from 0 to 1, such as 1e-6, not {rate:g}")
        if self.confidence is not None and not 0 < self.confidence < 1:
            raise InputError(f"the confidence is a fraction between 0 and 1, not {self.confidence:g}")
        if self.margin is not None:
            draws_for(self.margin, self.confidence or 0.95)
        if not 0 < self.effort < float("inf"):
            raise InputError(f"the effort must be a finite number above 0, not {self.effort:g}")
        if self.seed < 0:
            raise InputError(f"the seed must be 0 or more, not {self.seed}")
        Output(self.tolerance)

    @classmethod
    def among(cls, named: Mapping[str, Any]) -> "Settings":
        """From those of these values that are settings."""
        return cls(**{one.name: named[one.name] for one in fields(cls) if one.name in named})

    @property
    def rates(self) -> list[float]:
        return [] if self.error_rates is None else sorted({as_share(rate) for rate in self.error_rates})

    @property
    def danger(self) -> Danger | None:
        if self.judge is None and self.label_of is None:
            return None
        return Danger(judge=self.judge, label_of=self.label_of)

    @property
    def clips(self) -> bool:
        return self.clip is not False or bool(self.clip_layers)

    def check(self, model: ModelInfo, inputs: Array) -> None:
        """Refuse what does not fit the model, before anything is simulated."""
        if not len(inputs):
            raise InputError("a campaign needs at least one input")
        if danger := self.danger:
            danger.check(model)
        if self.labels is not None:
            check_labels(self.labels, model, len(inputs))
        if self.clips:
            clipping.clipped_sites(model, self.clip_layers)
        if not isinstance(self.clip, bool) and not len(model.check_patterns(self.clip)):
            raise InputError("the ranges of the clips are learnt from inputs, and there are none")
        if self.faults is not None:
            _check_faults(self.faults, model)
            return
        population = self.population(model, None)
        if self.error_rates is not None:
            self._check_sweep(population, len(inputs))

    def population(self, source: Source, data: Array | None) -> Population:
        usual = "activation-bits" if self.transient else "weight-bits"
        scope = Scope(self.layers, data, self.high, self.values, self.bits, self.effects)
        return union(populations(source, self.preset or usual, scope))

    def _check_sweep(self, population: Population, inputs: int) -> None:
        rates = self.rates
        trials = self.trials or TRIALS
        limits.check(len(rates), _MOST_RATES, "bit error rates")
        limits.check(trials * len(rates), _MOST_TRIALS, "trials over all the rates (lower --trials)")
        if self.transient:
            what = "inferences at one rate (lower --trials or --limit)"
            limits.check(trials * inputs, _MOST_TRANSIENT_INFERENCES, what)
        what = f"flips at once at a rate of {rates[-1]:g} (lower it, or give --layers)"
        limits.check(round(rates[-1] * population.parts), limits.FAULT_ROWS // 2, what)

    def _first_given(self, *names: str) -> str | None:
        values = {name: getattr(self, name) for name in names}
        return next(
            (name for name, value in values.items() if value is not None and value is not False), None
        )


def _check_faults(faults: FaultList | Sample, model: ModelInfo) -> None:
    if not isinstance(faults, FaultList | Sample):
        raise FaultError(f"faults must be a FaultList, as from read_faults, not {faults!r}")
    listed = faults.faults if isinstance(faults, Sample) else faults
    listed.check_model(model)
    if not len(listed):
        raise FaultError("a campaign needs at least one fault")
