"""The one simulator interface. Generators, compaction and grading cannot tell local from remote."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from faultsim import long_lists
from faultsim.base.arrays import Array, Progress
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.observation import Exact, Observation
from faultsim.detection.proofs import Proofs
from faultsim.detection.signature import signatures
from faultsim.errors import FaultError, InputError
from faultsim.faults.fault_list import FaultList
from faultsim.graph.clipping import Ranges
from faultsim.model import ModelInfo, Patterns

_VALUES_AT_ONCE = 2**24

Pullback = Callable[[Mapping[str, Array]], Array]
"""Takes a weight for each element of some tensors, and gives the gradient of the weighted sum."""


class BaseSimulator(ABC):
    """Runs a model, good or faulty. Patterns and tensors are in the file's own layout and units."""

    model: ModelInfo

    @abstractmethod
    def detect(
        self,
        patterns: Patterns,
        faults: FaultList,
        *,
        observe: Observation | None = None,
        drop: int | None = None,
        progress: Progress | None = None,
    ) -> DetectionMatrix:
        """The detection matrix. With `drop`, only each fault's first `drop` detections are found."""

    @abstractmethod
    def responses(
        self, patterns: Patterns, faults: FaultList, *, scores: bool = False, paired: bool = False
    ) -> Array:
        """float32 [fault, pattern, output]: every faulty network's outputs, or its scores, flattened.

        paired: [pair, output], with fault n on pattern n alone, as for transient faults. To give a pattern
            several faults, repeat it: equal patterns share the work of the good network.
        """

    @abstractmethod
    def activations(self, patterns: Patterns, tensors: Sequence[str]) -> dict[str, Array]:
        """float32 [pattern, *shape] for each of these tensors of the good network.

        A tensor is an activation site, a site's `pre_activation` in the site's layout, or `model.scores`.
        """

    @abstractmethod
    def linearize(
        self,
        patterns: Array,
        tensors: Sequence[str],
        *,
        faults: FaultList | None = None,
        leak: float = 0.0,
        by: Sequence[str] = (),
    ) -> tuple[dict[str, Array], Pullback]:
        """Like `activations`, with a function for gradients by the patterns, to call any number of times.

        This guides a search and judges nothing: an integer model runs without its rounding, so that
        gradients pass straight through, and its patterns need not be whole numbers. With `faults`,
        pattern n runs under fault n. A clipped activation passes on the share `leak` of its gradient,
        where going uphill would lead back into its range.

        by: activations to give the gradient by, in place of the patterns: [pattern, element], each flattened
            and all joined. Tokens have no gradient, and their embeddings do.
        """

    @abstractmethod
    def prove(
        self,
        faults: FaultList,
        low: Array,
        high: Array,
        *,
        observe: Observation | None = None,
        time_limit: float = 10.0,
        stop_after: float | None = None,
        progress: Progress | None = None,
    ) -> Proofs:
        """The faults that no input from `low` to `high` can detect, with the reasons.

        time_limit: the work to do, in units of about a second. It is counted, so the result repeats.
        stop_after: seconds of real time, after which the proofs so far are given, as `cut_short`.
        progress: gets the work done, of that allowed. An exception that it raises stops the work.
        """

    @abstractmethod
    def rounded_responses(self, patterns: Patterns, arithmetic: str, *, scores: bool = False) -> Array:
        """float32 [pattern, output] of the good network in "float16", "bfloat16" or "tf32" arithmetic."""

    @abstractmethod
    def good_responses(self, patterns: Patterns) -> Array:
        """float32 [pattern, output]: the good network's outputs, flattened."""

    def clipped(self, ranges: Ranges) -> "BaseSimulator":
        """The same network with these activations held to (low, high). It takes the same fault lists.

        A fault acts before the clip. Infinity is clipped, and NaN passes.
        """
        raise InputError(f"{self.model.name} cannot be clipped here")

    def _detect_long(
        self,
        patterns: Array,
        faults: FaultList,
        observe: Observation | None,
        drop: int | None,
        progress: Progress | None,
    ) -> DetectionMatrix:
        detect = partial(self.detect, patterns, observe=observe, drop=drop)
        return long_lists.detect_in_pieces(detect, faults, len(patterns), progress)

    def _prove_long(
        self,
        faults: FaultList,
        ends: tuple[Array, Array],
        observe: Observation | None,
        time_limit: float,
        stop_after: float | None,
        progress: Progress | None,
    ) -> Proofs:
        """Each piece gets its share of the work."""
        started = time.monotonic()

        def prove(piece: FaultList) -> Proofs:
            return self.prove(
                piece,
                *ends,
                observe=observe,
                time_limit=time_limit * len(piece) / len(faults),
                stop_after=stop_after and max(started + stop_after - time.monotonic(), 0.0),
                progress=progress,
            )

        return long_lists.prove_in_pieces(prove, faults)

    def with_model(self, model: Any) -> "BaseSimulator":
        """A simulator of the same kind for another model, such as this one on another runtime."""
        raise InputError(f"{self.model.name} cannot be simulated here in any other way")

    def scores(self, patterns: Patterns) -> Array:
        """float32 [pattern, score]: the good network's outputs before a final softmax, flattened."""
        values = self.activations(patterns, [self.model.scores])[self.model.scores]
        return values.reshape(len(values), self.model.score_count)

    def outputs(self, patterns: Patterns, *, fault: FaultList | None = None) -> Any:
        """The outputs as the file defines them, of the good network or under a list of one fault."""
        if fault is not None and len(fault) != 1:
            raise FaultError(f"outputs are for one fault at a time, and the list holds {len(fault)}")
        flat = self.good_responses(patterns) if fault is None else self.responses(patterns, fault)[0]
        kinds = {port.dtype for port in self.model.outputs}
        whole = len(kinds) == 1 and "int" in self.model.outputs[0].dtype
        return self.model.split_outputs(flat.astype(kinds.pop() if whole else np.float32))


def check_pairs(patterns: int, faults: int) -> None:
    if patterns != faults:
        raise InputError(
            f"pairs need one fault for each pattern, and there are {patterns:,} patterns and {faults:,} "
            "faults: repeat a pattern to give it several"
        )


def detect_by_signature(
    simulator: BaseSimulator,
    patterns: Array,
    faults: FaultList,
    bits: int,
    drop: int | None,
    progress: Progress | None,
) -> DetectionMatrix:
    """The matrix of exact observation, less the detections whose faulty response has the good signature."""
    exact = simulator.detect(patterns, faults, observe=Exact(), drop=drop, progress=progress)
    model = simulator.model
    good = simulator.good_responses(patterns)
    kept = exact.bits.copy()
    step = max(_VALUES_AT_ONCE // max(good.shape[1], 1), 1)
    for number, expected in enumerate(signatures(model, good, bits)):
        byte = number // 8
        bit = np.uint8(1 << number % 8)
        finite = np.flatnonzero(kept[:, byte] & ~exact.nonfinite[:, byte] & bit)
        for start in range(0, len(finite), step):
            part = finite[start : start + step]
            faulty = simulator.responses(patterns[number : number + 1], faults[part])[:, 0]
            kept[part[signatures(model, faulty, bits) == expected], byte] ^= bit
    nonfinite = exact.nonfinite.copy()
    if drop is not None and (early := (kept != exact.bits).any(axis=1)).any():  # dropped for an alias
        again = detect_by_signature(simulator, patterns, faults[early], bits, None, None).keep_first(drop)
        kept[early] = again.bits
        nonfinite[early] = again.nonfinite
    return DetectionMatrix(exact.patterns, kept, nonfinite)
