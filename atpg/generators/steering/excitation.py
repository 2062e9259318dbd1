"""How hard a pattern drives a stuck neuron or channel away from its stuck value.

A fault that is not excited has no effect, and so no gradient. The tensor before its activation function
still has one, and one backward pass serves all the faults of a pattern at once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from atpg.generators.base.search import Search
from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.faults.fault_list import Effect, FaultList, spread
from faultsim.model import Site

_NUDGE = 0.25  # in deviations
_FOCUS = 0.15  # in deviations: how far below a silent channel's most driven element the others still count
_IN_RANGE = 0.8  # in nudges: how far from its stuck value a neuron counts as in its working range


@dataclass(frozen=True, eq=False)
class _Group:
    """Faults on one site, with elements at `spread` from their offsets. `before` is the tensor to drive."""

    site: str
    before: str
    spread: Array


class Excitation:
    """For the single stuck-at faults on activations. Other faults read as 0 throughout.

    A fault's level is the summed distance of its elements from the stuck value. Arrays are [fault]:
    known: it is such a fault. elements: how many it has. reach: the furthest that one of them can get.
    nudge: a small distance, at which `nudged` holds them. fused: no tensor comes before its clipping.
    """

    def __init__(self, search: Search, sample: Array) -> None:
        """The patterns `sample` give each neuron's usual value and deviation."""
        self._faults = faults = search.problem.faults
        rows = faults.rows[faults.starts[:-1]]
        on_activation = np.array([site.kind == "activation" for site in faults.sites])[rows["site"]]
        stuck = (rows["effect"] == Effect.stuck) & (np.abs(rows["value"]) < 1e30)
        self.known = on_activation & stuck & (np.diff(faults.starts) == 1)
        fused = np.array([bool(site.bounds and not site.pre_activation) for site in faults.sites])
        self.fused = self.known & fused[rows["site"]]
        self.elements = np.ones(len(faults), np.float32)
        self.reach = np.ones(len(faults), np.float32)
        self.nudge = np.ones(len(faults), np.float32)
        self._way = np.ones(len(faults), np.float32)
        self._scale = np.ones(len(faults), np.float32)
        self._offset = rows["offset"]
        self._stuck = np.where(self.known, rows["value"], 0).astype(np.float32)
        self._groups: list[_Group] = []
        self._group = np.full(len(faults), -1)
        for number, stars in np.unique(rows[self.known][["site", "stars"]]).tolist():
            site = faults.sites[number]
            self._group[self.known & (rows["site"] == number) & (rows["stars"] == stars)] = len(self._groups)
            self._groups.append(
                _Group(site.name, site.pre_activation or site.name, spread(site.shape, stars))
            )
        seen = search.activations(sample, self.tensors(np.arange(len(faults))))
        for group, mine in self._grouped(np.arange(len(faults))):
            self._profile(group, search.model.sites[group.site], mine, seen)

    def tensors(self, faults: Array) -> list[str]:
        """The names of the tensors that are read for these faults."""
        return sorted({name for group, _ in self._grouped(faults) for name in (group.site, group.before)})

    @property
    def of_neuron(self) -> Array:
        """bool [fault]: it is known, and holds a single element."""
        return np.asarray(self.known & (self.elements == 1))

    def in_deviations(self, levels: Array) -> Array:
        """Levels [fault], in deviations or, where the reach is shorter than one, as shares of that."""
        return np.asarray(levels.astype(np.float64) * _NUDGE / np.maximum(self.nudge, 1e-30))

    def nudged(self, faults: Array) -> FaultList:
        """These known faults, stuck a little further out: what a neuron would do if it were excited."""
        chosen = self._faults[faults]
        rows = chosen.rows.copy()
        rows["value"] += (self._way * self.nudge)[faults]
        return replace(chosen, rows=rows)

    def measure(self, tensors: Mapping[str, Array], patterns: Array, faults: Array) -> tuple[Array, Array]:
        """For pairs of a pattern and a fault: the level, and the drive of the most driven element.

        Where the level is 0, the drive, in deviations, tells which pattern comes closest.
        """
        levels, drives = np.zeros((2, len(faults)), np.float32)
        for group, mine in self._grouped(faults):
            distance, drive = self._read(group, tensors, patterns[mine], faults[mine])
            levels[mine] = distance.sum(axis=1)
            drives[mine] = drive.max(axis=1)
        return levels, drives

    def shortfall(self, tensors: Mapping[str, Array], patterns: Array, faults: Array, needs: Array) -> Array:
        """For such pairs: the share of `needs` that the levels lack, and more if far from firing."""
        levels, drives = self.measure(tensors, patterns, faults)
        lack = 1 - levels / np.maximum(needs, 1e-30) + np.maximum(-drives, 0) * (levels == 0)
        return np.where(needs > 0, lack, -np.inf)

    def push(
        self, tensors: Mapping[str, Array], pairs: tuple[Array, Array], forces: Array
    ) -> dict[str, Array]:
        """Weights on the driven tensors whose gradient raises the levels of (pattern, fault) pairs."""
        patterns, faults = (part[forces > 0] for part in pairs)
        sizes = forces[forces > 0] * self._way[faults] / self._scale[faults]
        pushes: dict[str, Array] = {}
        for group, mine in self._grouped(faults):
            distance, drive = self._read(group, tensors, patterns[mine], faults[mine])
            behind = (drive - drive.max(axis=1, keepdims=True)) / _FOCUS
            shares = np.exp(np.maximum(behind, -30)) + (distance > 0)
            shares *= (sizes[mine] / np.linalg.norm(shares, axis=1))[:, None]
            if group.before not in pushes:
                pushes[group.before] = np.zeros(tensors[group.before].shape, np.float32)
            flat = pushes[group.before].reshape(len(pushes[group.before]), -1)
            np.add.at(flat, (patterns[mine, None], self._offset[faults[mine], None] + group.spread), shares)
        return pushes

    def push_into_range(self, tensors: Mapping[str, Array], faults: Array, forces: Array) -> dict[str, Array]:
        """Like `push`, for every pattern and these faults of single neurons, wherever one is barely excited.

        The forces on one pattern come to `forces` [pattern] at most, were they at right angles.
        """
        patterns = len(forces)
        lack = np.zeros((patterns, len(faults)), np.float32)
        groups = list(self._grouped(faults))
        for group, mine in groups:
            own = faults[mine]
            values = tensors[group.site].reshape(patterns, -1)[:, self._offset[own]]
            distance = np.fmax(self._way[own] * (values - self._stuck[own]), 0)
            lack[:, mine] = 1 - np.minimum(distance / (_IN_RANGE * self.nudge[own]), 1)
        shares = lack / np.maximum(np.linalg.norm(lack, axis=1, keepdims=True), 1)
        sizes = forces[:, None] * shares * (self._way / self._scale)[faults]
        pushes: dict[str, Array] = {}
        for group, mine in groups:
            before = tensors[group.before]
            places = np.arange(patterns)[:, None] * before[0].size + self._offset[faults[mine]]
            sums = np.bincount(places.ravel(), sizes[:, mine].ravel(), before.size).astype(np.float32)
            pushes[group.before] = sums.reshape(before.shape) + pushes.get(group.before, 0)
        return pushes

    def _grouped(self, faults: Array) -> Iterator[tuple[_Group, Array]]:
        """Each group that some of `faults` belong to, with their places among `faults`."""
        groups = self._group[faults]
        return ((self._groups[n], np.flatnonzero(groups == n)) for n in np.unique(groups) if n >= 0)

    def _read(
        self, group: _Group, tensors: Mapping[str, Array], patterns: Array, faults: Array
    ) -> tuple[Array, Array]:
        """[pair, element] twice: the distance from the stuck value, and the drive."""
        at = patterns[:, None], self._offset[faults, None] + group.spread
        after, before = (tensors[name].reshape(len(tensors[name]), -1) for name in (group.site, group.before))
        way = self._way[faults, None]
        distance = np.fmax(way * (after[at] - self._stuck[faults, None]), 0)
        return np.minimum(distance, 1e30), np.fmin(before[at] * (way / self._scale[faults, None]), 1e30)

    def _profile(self, group: _Group, site: Site, mine: Array, seen: Mapping[str, Array]) -> None:
        usual, inner = (
            np.nan_to_num(seen[name]).astype(np.float64).reshape(len(seen[name]), -1)
            for name in (group.site, group.before)
        )
        elements = self._offset[mine, None] + group.spread
        stuck = self._stuck[mine]
        whole = "int" in site.dtype
        low, high = np.clip(
            site.bounds or (-1e30, 1e30), *dtypes.integer_range(site.dtype) if whole else (-1e30, 1e30)
        )
        up = (stuck <= usual.mean(axis=0)[elements].mean(axis=1)) & (stuck < high)
        scale = np.sqrt(inner.var(axis=0)[elements].mean(axis=1))
        scale = np.clip(np.where(scale > 0, scale, inner.std() or 1.0), 1e-20, 1e20)
        reach = np.abs(np.where(up, high, low) - stuck)
        nudge = _NUDGE * np.minimum(scale, reach)
        self._way[mine] = np.where(up, 1, -1)
        self._scale[mine] = scale
        self.elements[mine] = len(group.spread)
        self.reach[mine] = reach
        self.nudge[mine] = np.ceil(nudge) if whole else nudge
