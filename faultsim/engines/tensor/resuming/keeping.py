"""Which good values are held while the faults run. The rest are computed again where they are needed."""

from collections import Counter

from faultsim.graph import Graph, Node

_ALL_KEPT_ELEMENTS = 2**25  # with more activations, those that are quickly computed again are not kept
_QUICK = ("unary", "binary", "batchnorm", "reshape", "transpose", "take", "quantize", "dequantize")
_SPREAD = 4
_LONGEST_CHAIN = 8  # of tensors that are not kept


def kept_tensors(graph: Graph) -> set[str]:
    if graph.activation_elements <= _ALL_KEPT_ELEMENTS:
        return set(graph.tensors)
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    chains = {graph.input: 0}  # how many layers it takes to compute each tensor again
    for node in graph.nodes:
        length = 1 + sum(chains[name] for name in node.inputs)
        shared = readers[node.output] > 1 and graph.tensors[node.output].site
        quick = (node.op in _QUICK or _spreads(graph, node)) and length <= _LONGEST_CHAIN and not shared
        chains[node.output] = length if quick else 0
    return {name for name, length in chains.items() if not length} | {graph.scores, graph.output}


def _spreads(graph: Graph, node: Node) -> bool:
    """As attention's scores over many tokens do. They are the largest tensors, and few faults need them."""
    inputs = sum(graph.tensors[name].size for name in node.inputs)
    return node.op == "matmul" and graph.tensors[node.output].size >= _SPREAD * inputs
