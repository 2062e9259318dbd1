"""Measure any number of criteria in one pass over a test set."""

import hashlib
from collections.abc import Sequence

import numpy as np

from atpg.structural import kernels
from atpg.structural.coverage import Coverage, Part
from atpg.structural.criteria import Criteria, Criterion, check_profiled, default_criteria, parse
from atpg.structural.kernels import NEVER
from atpg.structural.network import Network, NeuronLayer
from atpg.structural.profile import Profile, profile_layers
from atpg.structural.values import Batch, Store, stream
from faultsim.base import limits
from faultsim.base.arrays import Array, Progress
from faultsim.errors import InputError
from faultsim.interface import BaseSimulator
from faultsim.model import Patterns


def measure(
    simulator: BaseSimulator,
    inputs: Patterns,
    *,
    criteria: Criteria | None = None,
    train: Patterns | None = None,
    profile: Profile | None = None,
    convention: str = "default",
    layers: Sequence[str] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Coverage:
    """The structural coverage of a test set.

    criteria: by default, the usual ones that are possible and quick.
    train, profile: the training set or its saved profile, for kmnc, nbc, snac, sv, vs and vv.
    convention: "default" follows the DNNCov paper's definitions, and "dnncov" what its tool computes.
    layers: the activations whose channels are the neurons, in place of the convention's choice.
    threads: for MC/DC. By default, all the cores.
    progress: counts from 0 in each stage: profiling, the pass over the inputs, and MC/DC.
    """
    model = simulator.model
    patterns = model.check_patterns(inputs)
    network = Network.of(model, convention, layers)
    if train is not None and profile is not None:
        raise InputError("give a training set or a profile, not both")
    profiled = train is not None or profile is not None
    if criteria is None:
        criteria = default_criteria(
            model, inputs=len(patterns), profiled=profiled, convention=convention, layers=layers
        )
    chosen = parse(criteria, convention)
    check_request(chosen, network, len(patterns), profiled=profiled)
    if threads is not None and threads < 1:
        raise InputError(f"the number of threads must be 1 or more, not {threads}")
    ranged = any(one.needs_profile and not one.pairwise for one in chosen)
    stepped = any(one.needs_profile and one.pairwise for one in chosen)
    if train is not None and (ranged or stepped):
        profile = profile_layers(simulator, train, network, pairwise=stepped, progress=progress)
    if profile is not None:
        profile.check(model, network.counted if ranged else (), network.linked if stepped else ())

    variants = list(dict.fromkeys(one.kind for one in chosen if one.pairwise))
    paired = network.linked if variants else ()
    tallies = [_start_tally(one, network, profile) for one in chosen if not one.pairwise]
    store = Store(paired, len(patterns))
    for batch in stream(simulator, patterns, [*dict.fromkeys((*network.counted, *paired))], progress):
        store.add(batch)
        for tally in tallies:
            tally.add(batch)

    parts = {tally.criterion: tally.parts(len(patterns)) for tally in tallies}
    if variants:
        from atpg.structural.mcdc import measure_pairs  # which imports numba

        steps = profile if stepped else None
        pairs = measure_pairs(store, network.links, variants, steps, threads=threads, progress=progress)
        parts.update({one: pairs[one.kind] for one in chosen if one.pairwise})
    skipped = len(patterns) - len(store.positions)
    return Coverage(model, network, len(patterns), skipped, profile, {one: parts[one] for one in chosen})


def check_request(criteria: Sequence[Criterion], network: Network, inputs: int, *, profiled: bool) -> None:
    """Refuse what cannot be measured, before any input is run."""
    check_profiled(criteria, profiled=profiled)
    if not network.counted:
        raise InputError(f"the model has no layer that the convention {network.convention} counts")
    obligations = sum(
        network.neuron_pairs if one.pairwise else network.neurons * one.slots for one in criteria
    )
    limits.check(obligations, limits.COVERAGE_OBLIGATIONS, "coverage obligations")
    if any(one.pairwise for one in criteria):
        limits.check(inputs, limits.MCDC_INPUTS, "test inputs for MC/DC")


class NeuronTally:
    """Counts the inputs that meet each obligation of each neuron."""

    def __init__(self, criterion: Criterion, layers: Sequence[NeuronLayer], profile: Profile | None) -> None:
        self.criterion = criterion
        self._limits = profile.limits if profile else {}
        self._counts = {layer: np.zeros((layer.width, criterion.slots), np.int64) for layer in layers}
        self._first = {layer: np.full_like(counts, NEVER) for layer, counts in self._counts.items()}

    def met(self, batch: Batch) -> dict[NeuronLayer, Array]:
        """`Criterion.met` for each layer."""
        return {
            one: self.criterion.met(batch.layers[one], self._limits.get(one.tensor)) for one in self._counts
        }

    def add(self, batch: Batch) -> None:
        for layer, met in self.met(batch).items():
            kernels.tally(met, batch.positions, self._counts[layer], self._first[layer])

    def parts(self, inputs: int) -> list[Part]:
        return [Part((layer,), counts, self._first[layer]) for layer, counts in self._counts.items()]


class _PatternTally(NeuronTally):
    """Counts the inputs that give each top-k pattern: the sets of top neurons of all layers together."""

    def __init__(self, criterion: Criterion, layers: Sequence[NeuronLayer], profile: Profile | None) -> None:
        super().__init__(criterion, layers, profile)
        self._seen: dict[bytes, list[int]] = {}  # by digest: how many inputs, and the first

    def add(self, batch: Batch) -> None:
        tops = np.packbits(np.concatenate([met >= 0 for met in self.met(batch).values()], axis=1), axis=1)
        for position, top in zip(batch.positions.tolist(), tops, strict=True):
            digest = hashlib.blake2b(top.tobytes(), digest_size=16).digest()
            self._seen.setdefault(digest, [0, position])[0] += 1

    def parts(self, inputs: int) -> list[Part]:
        """A set can show at most one pattern for each input, so that is its total."""
        table = np.full((inputs, 2), (0, NEVER))
        table[: len(self._seen)] = np.reshape(list(self._seen.values()), (-1, 2))
        return [Part((), table[:, :1], table[:, 1:])]


def _start_tally(criterion: Criterion, network: Network, profile: Profile | None) -> NeuronTally:
    return (_PatternTally if criterion.kind == "tknp" else NeuronTally)(criterion, network.counted, profile)
