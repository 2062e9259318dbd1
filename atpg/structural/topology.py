"""How a model's activation sites connect, worked out from `ModelInfo` alone."""

import math
from collections.abc import Callable, Collection

from faultsim.model import ModelInfo, Site

_KEEPS_RANGE = ("reshape", "transpose", "max_pool", "mean_pool", "max_reduce", "mean_reduce")
_CLIPS = ("relu", "relu6", "clip")


class Topology:
    """The activation sites, in running order, with what reads each of them."""

    def __init__(self, model: ModelInfo) -> None:
        self.sites = {name: site for name, site in model.sites.items() if site.kind == "activation"}
        self.readers: dict[str, list[Site]] = {name: [] for name in self.sites}
        for site in self.sites.values():
            for source in site.sources:
                self.readers[source].append(site)
        kernels = {site.layer for site in model.sites.values() if site.role == "kernel"}
        self.weighted = {
            n for n, site in self.sites.items() if n in kernels or site.role in ("conv", "dense")
        }

    def before_weights(self, blocked: Collection[str] = ()) -> set[str]:
        """The sites with a path to a convolution or a dense layer that crosses none of `blocked`."""
        found: set[str] = set()
        for name in reversed(self.sites):
            readers = [reader.name for reader in self.readers[name]]
            if any(one in self.weighted or (one in found and one not in blocked) for one in readers):
                found.add(name)
        return found

    def nearest_before(self, chosen: Collection[str]) -> dict[str, tuple[str, ...]]:
        """For each site, the chosen sites that it is computed from with no other of them between."""
        nearest: dict[str, tuple[str, ...]] = {}
        for name, site in self.sites.items():
            found = (one for x in site.sources for one in ((x,) if x in chosen else nearest[x]))
            nearest[name] = tuple(dict.fromkeys(found))
        return nearest

    def chain(self, site: Site, joins: Callable[[Site], bool]) -> list[Site]:
        """The site, and those after it while each is the only reader, has no weights and `joins`."""
        chain = [site]
        while len(readers := self.readers[chain[-1].name]) == 1:
            (reader,) = readers
            alone = len(reader.sources) == 1 and reader.size == site.size and reader.name not in self.weighted
            if not (alone and joins(reader)):
                break
            chain.append(reader)
        return chain

    def is_idle(self, site: Site) -> bool:
        """Whether the site clips values that lie inside its range already, as a second ReLU does."""
        if site.role not in _CLIPS or site.bounds is None or site.pre_activation not in self.sites:
            return False
        source = self._back(self.sites[site.pre_activation], _KEEPS_RANGE)
        low, high = source.bounds or (-math.inf, math.inf)
        return site.bounds[0] <= low and high <= site.bounds[1]

    def layout(self, site: Site) -> Site:
        """The site whose shape tells an activation's neurons apart: a reshape before it changes nothing."""
        if site.pre_activation not in self.sites:
            return site
        origin = self._back(self.sites[site.pre_activation], ("reshape",))
        return origin if origin.size == site.size and origin.role != "input" else site

    def _back(self, site: Site, roles: Collection[str]) -> Site:
        while (
            site.role in roles and len(site.sources) == 1 and not (site.bounds or site.name in self.weighted)
        ):
            site = self.sites[site.sources[0]]
        return site
