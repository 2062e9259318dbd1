"""The local simulator: it checks what it is given, and hands the work to an engine."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from faultsim.base import limits
from faultsim.base.arrays import Array, Progress, first_equal_rows
from faultsim.detection import observation
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.observation import Label, Observation
from faultsim.detection.proofs import Proofs
from faultsim.engines.choice import cpu_engine
from faultsim.engines.interface import NetworkEngine
from faultsim.errors import InputError, suggestion
from faultsim.faults.fault_list import FaultList
from faultsim.faults.product_list import ProductList
from faultsim.graph.clipping import Ranges, with_clips
from faultsim.interface import BaseSimulator, Pullback, check_pairs, detect_by_signature
from faultsim.model import Model, Patterns

if TYPE_CHECKING:
    from faultsim.engines.systolic.engine import SystolicEngine
    from faultsim.engines.tensor.engine import TensorEngine
    from faultsim.proofs.hardware import HardwareProver
    from faultsim.proofs.work import Work


class Simulator(BaseSimulator):
    """Simulates a model on this machine. Calls from several threads at once are safe.

    threads: how many to use; by default, one for each core that the process may run on.
    device: None for the quickest engine on the CPU, or a torch device such as "cuda" for the torch engine.
        Faults in an accelerator always run in numba.
    """

    model: Model

    def __init__(self, model: Model, *, threads: int | None = None, device: str | None = None) -> None:
        if not isinstance(model, Model):
            raise InputError(f"a simulator needs a model from load_model, not a {type(model).__name__}")
        if threads is not None and threads < 1:
            raise InputError(f"a simulator needs at least 1 thread, not {threads}")
        self.model = model
        self._threads = threads or available_cores()
        self._device = device
        self._provers: dict[int, HardwareProver] = {}  # the last one, under the thread that may use it again
        self._engine: NetworkEngine = self._torch if device else cpu_engine(model.graph, self._threads)

    def with_model(self, model: Model) -> "Simulator":
        """A simulator of another model, with the same threads and device."""
        return Simulator(model, threads=self._threads, device=self._device)

    def clipped(self, ranges: Ranges) -> "Simulator":
        return self.with_model(replace(self.model, graph=with_clips(self.model.graph, ranges)))

    def detect(
        self,
        patterns: Patterns,
        faults: FaultList,
        *,
        observe: Observation | None = None,
        drop: int | None = None,
        progress: Progress | None = None,
    ) -> DetectionMatrix:
        checked = self._checked(patterns, faults)
        limits.check(len(checked) * len(faults), limits.MATRIX_CELLS, "cells in the detection matrix")
        observe = observation.resolve(observe, self.model)
        rule = isinstance(observe, Label), observation.threshold(observe, self.model)
        if self._device and rule == (False, 0):
            raise InputError("the torch engine's last bits depend on the batch: give it a guard above 0")
        if drop is not None and drop < 1:
            raise InputError(f"faults can be dropped after 1 detection or more, not after {drop}")
        if isinstance(faults, ProductList):
            return self._detect_long(checked, faults, observe, drop, progress)
        if signature := observation.signature_bits(observe):
            return detect_by_signature(self, checked, faults, signature, drop, progress)
        report = progress or (lambda done, total: None)
        hard = self._in_hardware(faults)
        if not hard.any():
            if self.model.hardware and not self.model.hardware.proved:
                self._systolic.check_good_gates(checked)
            return self._engine.detect(checked, faults, *rule, report, drop)
        bits = np.zeros((2, len(faults), -(-len(checked) // 8)), np.uint8)
        total = len(checked) * len(faults)
        before = len(checked) * int(hard.sum())
        part = self._systolic.detect(checked, faults[hard], *rule, lambda done, _: report(done, total), drop)
        bits[:, hard] = part.bits, part.nonfinite
        if not hard.all():
            rest = faults[~hard]
            part = self._engine.detect(checked, rest, *rule, lambda n, _: report(before + n, total), drop)
            bits[:, ~hard] = part.bits, part.nonfinite
        return DetectionMatrix(len(checked), bits[0], bits[1])

    def responses(
        self, patterns: Patterns, faults: FaultList, *, scores: bool = False, paired: bool = False
    ) -> Array:
        checked = self._checked(patterns, faults)
        name = self._observed(scores)
        if paired:
            return self._paired_responses(checked, faults, name)
        size = 4 * len(faults) * len(checked) * self.model.graph.tensors[name].size
        limits.check(size, limits.ARRAY_BYTES, "bytes of responses")
        if not (hard := self._in_hardware(faults)).any():
            return self._engine.responses(checked, faults, name)
        if hard.all():
            return self._systolic.responses(checked, faults, name)
        result = np.empty((len(faults), len(checked), self.model.graph.tensors[name].size), np.float32)
        result[hard] = self._systolic.responses(checked, faults[hard], name)
        result[~hard] = self._engine.responses(checked, faults[~hard], name)
        return result

    def good_responses(self, patterns: Patterns) -> Array:
        return self._engine.activations(self._checked(patterns), [self.model.graph.output])[0]

    def activations(self, patterns: Patterns, tensors: Sequence[str]) -> dict[str, Array]:
        checked = self._checked(patterns)
        found = {}
        self._check_names(tensors, len(checked))
        for name, values in zip(tensors, self._engine.activations(checked, tensors), strict=True):
            tensor = self.model.graph.tensors[name]
            axes = (0, *(axis + 1 for axis in self.model.graph.shown_axes(name)))
            found[name] = np.ascontiguousarray(values.reshape(len(checked), *tensor.shape).transpose(axes))
        return found

    def linearize(
        self,
        patterns: Array,
        tensors: Sequence[str],
        *,
        faults: FaultList | None = None,
        leak: float = 0.0,
        by: Sequence[str] = (),
    ) -> tuple[dict[str, Array], Pullback]:
        shape = self.model.input_shape
        if np.shape(patterns)[1:] != shape or not len(patterns):
            raise InputError(
                f"gradients need one or more patterns of shape {shape}, not {np.shape(patterns)}"
            )
        if faults is not None:
            faults.check_model(self.model)
            if len(faults) != len(patterns):
                raise InputError(f"{len(patterns)} patterns need a fault each, not {len(faults)} faults")
        self._check_names([*tensors, *by], len(patterns))
        return self._torch.linearize(patterns, tensors, faults, leak, by)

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
        from faultsim.proofs.work import Work

        faults.check_model(self.model)
        observe = observation.resolve(observe, self.model)
        shape = self.model.input_shape
        try:
            low, high = (np.broadcast_to(np.asarray(end, np.float64), shape) for end in (low, high))
        except ValueError:
            raise InputError(f"the ends of the input range do not fit the shape {shape}") from None
        if not (np.isfinite([low, high]).all() and (low <= high).all()):
            raise InputError("the input range needs finite ends, low first")
        threshold = observation.threshold(observe, self.model)
        if not time_limit >= 0:
            raise InputError(f"the time limit must be 0 or more seconds, not {time_limit}")
        if isinstance(faults, ProductList):
            return self._prove_long(faults, (low, high), observe, time_limit, stop_after, progress)
        found = Proofs.none(len(faults))
        if not time_limit:
            return found
        in_hardware = faults.in_hardware()
        work = Work(time_limit, progress, stop_after)
        if len(in_model := np.flatnonzero(~in_hardware)):
            from faultsim.proofs.prover import prove  # it needs torch, which the hardware's proofs do not

            with work.share(0.5 if in_hardware.any() else 1.0):
                part = prove(
                    self.model.graph,
                    faults[in_model],
                    low,
                    high,
                    observe=observe,
                    threshold=threshold,
                    work=work,
                )
            found = found.adding(part, in_model)
        if in_hardware.any():
            part = self._prove_hardware(faults[in_hardware], low, high, work)
            found = found.adding(part, np.flatnonzero(in_hardware))
        return replace(found, cut_short=work.cut_short)

    def _prove_hardware(self, faults: FaultList, low: Array, high: Array, work: "Work") -> Proofs:
        """The prover keeps its answers, so the next piece of a long list takes little work."""
        from faultsim.proofs.hardware import HardwareProver

        prover = self._provers.pop(threading.get_ident(), None)
        if prover is None or not prover.is_for(low, high):
            prover = HardwareProver(self.model, low, high)
        proofs = prover.prove(faults, work)
        if not work.ran_out:  # else the same call would prove more the second time
            self._provers = {threading.get_ident(): prover}
        return proofs

    def rounded_responses(self, patterns: Patterns, arithmetic: str, *, scores: bool = False) -> Array:
        from faultsim.engines.tensor.engine import ARITHMETICS

        if arithmetic not in ARITHMETICS:
            raise InputError(f"the arithmetic {arithmetic!r} is not one of {', '.join(ARITHMETICS)}")
        return self._torch.activations(self._checked(patterns), [self._observed(scores)], arithmetic)[0]

    @cached_property
    def _torch(self) -> "TensorEngine":
        from faultsim.engines.tensor.engine import TensorEngine

        return TensorEngine(self.model.graph, self._device or "cpu", self._threads)

    @cached_property
    def _systolic(self) -> "SystolicEngine":
        from faultsim.engines.systolic.engine import SystolicEngine

        assert self.model.hardware is not None  # or no fault could name it
        return SystolicEngine(self.model, self.model.hardware, self._threads, partial(cpu_engine, threads=1))

    def _in_hardware(self, faults: FaultList) -> Array:
        """bool [fault]: whether some row of it names a site of the accelerator."""
        if self.model.hardware is None or not len(faults):
            return np.zeros(0, bool)
        sites = np.array([site.in_hardware for site in faults.sites])
        return np.asarray(np.logical_or.reduceat(sites[faults.rows["site"]], faults.starts[:-1]))

    def _paired_responses(self, patterns: Array, faults: FaultList, name: str) -> Array:
        check_pairs(len(patterns), len(faults))
        width = self.model.graph.tensors[name].size
        limits.check(4 * len(faults) * width, limits.ARRAY_BYTES, "bytes of responses")
        pattern_of = first_equal_rows(patterns)
        result = np.empty((len(faults), width), np.float32)
        hard = faults.in_hardware()
        if hard.any():
            result[hard] = self._systolic.paired_responses(patterns, pattern_of[hard], faults[hard], name)
        if not hard.all():
            result[~hard] = self._engine.paired_responses(patterns, pattern_of[~hard], faults[~hard], name)
        return result

    def _observed(self, scores: bool) -> str:
        return self.model.graph.scores if scores else self.model.graph.output

    def _checked(self, patterns: Patterns, faults: FaultList | None = None) -> Array:
        if faults is not None:
            if not isinstance(faults, FaultList):
                raise InputError(
                    f"faults must be a FaultList, as from read_faults, not a {type(faults).__name__}"
                )
            faults.check_model(self.model)
        return self.model.check_patterns(patterns)

    def _check_names(self, names: Sequence[str], patterns: int) -> None:
        tensors = self.model.graph.tensors
        for name in names:
            if name not in tensors:
                raise InputError(f"the model has no activation {name!r}.{suggestion(name, tensors)}")
        limits.check(
            4 * patterns * sum(tensors[name].size for name in names),
            limits.ARRAY_BYTES,
            "bytes of activations",
        )


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
