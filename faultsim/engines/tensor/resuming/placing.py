"""Where each fault of a list acts in the network."""

from typing import NamedTuple

import numpy as np

from faultsim.base.arrays import Array
from faultsim.engines import edits
from faultsim.engines.tensor.resuming.network import Network
from faultsim.faults.fault_list import FaultList


class Placed(NamedTuple):
    """One fault. activation_rows: by the tensor. param_edits: `ParamEdits`, by the layer's output."""

    activation_rows: dict[str, Array]
    param_edits: dict[str, dict[str, tuple[Array, Array]]]


class _Edits(NamedTuple):
    """Of one parameter of a layer, sorted by their faults."""

    output: str
    role: str
    owners: Array
    positions: Array
    values: Array


class Placing:
    """The edits of single elements of a weight are worked out together, as numpy's calls cost the most."""

    def __init__(self, network: Network, faults: FaultList) -> None:
        self._network = network
        self._faults = faults
        owners = faults.owners()
        self._of_elements = {
            site.name: self._edits(site.name, faults.rows[group], owners[group])
            for site, group in edits.by_site(faults)
            if site.kind == "weight" and not faults.rows["stars"][group].any()
        }

    def __getitem__(self, fault: int) -> Placed:
        faults = self._faults
        rows = faults.rows[faults.starts[fault] : faults.starts[fault + 1]]
        placed = Placed({}, {})
        for position in sorted(set(rows["site"].tolist())):
            site = faults.sites[position]
            if site.kind != "weight":
                placed.activation_rows[site.name] = rows[rows["site"] == position]
                continue
            found = self._of_elements.get(site.name)
            if found is None:
                own_rows = rows[rows["site"] == position]
                found = self._edits(site.name, own_rows, np.full(len(own_rows), fault))
            for output, role, owners, positions, values in found:
                own = slice(*owners.searchsorted((fault, fault + 1)))
                if own.start < own.stop:
                    placed.param_edits.setdefault(output, {})[role] = (positions[own], values[own])
        return placed

    def _edits(self, weight: str, rows: Array, owners: Array) -> list[_Edits]:
        graph = self._network.graph
        changed = edits.weight_edits(graph.weights[weight].values, rows, owners)
        found = []
        for node in (graph.nodes[number] for number in self._network.users[weight]):
            for role, param in node.params.items():
                if param.weight == weight and len((own := changed.within(param)).position):
                    found.append(_Edits(node.output, role, own.fault, *own.seen_by(graph, node, role)))
        return found
