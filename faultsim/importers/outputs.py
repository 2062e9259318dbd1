"""Picks one of a model's several outputs."""

from collections.abc import Sequence

from faultsim.errors import ModelError, suggestion
from faultsim.graph import Graph
from faultsim.graph.assembly import Assembly

NEXT_TOKEN = "next-token"
"""As the output to keep of an ONNX language model: the scores at its last position."""


def position(names: Sequence[str], output: str | int) -> int:
    """Which of the outputs `output` means: a name, or else a position, which may be written as text."""
    if output in names:
        return names.index(output)
    positions = [str(number) for number in range(len(names))]
    if str(output) not in positions:
        hint = suggestion(str(output), map(str, names))
        if output == NEXT_TOKEN:
            hint = " Only ONNX files are cut to their next token: export it to ONNX."
        raise ModelError(f"the model has no output {output!r}: its outputs are {list(names)}.{hint}")
    return positions.index(str(output))


def pick(graph: Graph, output: str | int) -> Graph:
    """The part of the graph that makes one output."""
    ports = graph.output_ports
    index = position([port.name for port in ports], output)
    if len(ports) == 1:
        return graph
    nodes = {node.output: node for node in graph.nodes}
    flattened = nodes[nodes[graph.output].inputs[index]]
    return _Reopened(graph).finish({ports[index].name: flattened.inputs[0]})


class _Reopened(Assembly):
    """A finished graph, ready to be finished again with other outputs."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.tensors = dict(graph.tensors)
        self.weights = dict(graph.weights)
        self.layers = list(graph.layers)
        self._nodes = {node.output: node for node in graph.nodes}
        self._input = graph.input
        self._input_ports = graph.input_ports
