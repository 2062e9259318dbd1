"""The ranges that a network's activations have on real inputs, for `Simulator.clipped`."""

from collections.abc import Sequence

from faultsim.base.arrays import Array, Progress, spans
from faultsim.errors import InputError
from faultsim.graph.clipping import Ranges
from faultsim.interface import BaseSimulator
from faultsim.model import ModelInfo, Site
from faultsim.presets import extremes, neuron_sites, select

_ELEMENTS_AT_ONCE = 2**28  # between two reports of progress


def clipped_sites(model: ModelInfo, layers: Sequence[str] | None) -> list[Site]:
    """The activation functions' outputs, or these layers. The network's own outputs are never clipped."""
    read = {name for site in model.sites.values() for name in site.sources}
    hidden = read - {model.scores, *(port.name for port in model.outputs)}
    sites = [site for site in select(model, neuron_sites(model), "activation", layers) if site.name in hidden]
    if not sites:
        raise InputError(f"{model.name} has no hidden activation to clip: name some with --clip-layers")
    return sites


def learn_ranges(simulator: BaseSimulator, data: Array, sites: Sequence[Site], progress: Progress) -> Ranges:
    ranges: dict[str, tuple[float, float]] = {}
    step = max(_ELEMENTS_AT_ONCE // sum(site.size for site in sites), 1)
    for span in spans(len(data), step):
        progress(span.start, len(data))
        for name, (low, high) in extremes(simulator, sites, data[span]).items():
            least, most = ranges.get(name, (low, high))
            ranges[name] = (min(least, low), max(most, high))
    return {name: (low, high) for name, (low, high) in ranges.items() if low <= high}
