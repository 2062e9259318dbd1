"""Which engine runs a network on the CPU. Only the graph decides, so no request can change a verdict."""

from faultsim.engines.interface import WORKING_BYTES, NetworkEngine
from faultsim.engines.tensor.resuming.keeping import kept_tensors
from faultsim.graph import Graph

# The most activations of one pattern for the numba engine.
_FLOAT_ELEMENTS = 2**22
_ATTENTION_ELEMENTS = 2**19  # a fault soon reaches every token, so its differences save little
_QUANTISED_ELEMENTS = 2**26  # torch has no quick product of integers that keeps every bit
_LARGEST_TENSOR = 2**22  # a pass holds two or three tensors at once, at 64 bytes an element
_BYTES_IN_BLOCKS = 160  # for each activation: good and faulty values of a block, and their bookkeeping
_LIVE_TENSORS = 6  # that a faulty pass of the engine for large networks holds at once


def runs_in_blocks(graph: Graph) -> bool:
    """Whether the numba engine takes the graph, 16 patterns at a time. It has no kernel for embeddings."""
    operators = {node.op for node in graph.nodes}
    most = _FLOAT_ELEMENTS
    if graph.quantised:
        most = _QUANTISED_ELEMENTS
    elif {"matmul", "softmax"} <= operators:
        most = min(most, _ATTENTION_ELEMENTS)
    fits = graph.activation_elements <= most and _largest_tensor(graph) <= _LARGEST_TENSOR
    return fits and "embed" not in operators


def working_bytes(graph: Graph) -> int:
    """About what one thread of a simulation takes, beside the weights."""
    if runs_in_blocks(graph):
        elements = graph.activation_elements
        return min(_BYTES_IN_BLOCKS * elements, WORKING_BYTES + 4 * elements)
    kept = sum(graph.tensors[name].size for name in kept_tensors(graph))
    return 4 * (kept + _LIVE_TENSORS * _largest_tensor(graph))


def _largest_tensor(graph: Graph) -> int:
    return max(tensor.size for tensor in graph.tensors.values())


def cpu_engine(graph: Graph, threads: int) -> NetworkEngine:
    if runs_in_blocks(graph):
        from faultsim.engines.native.engine import NativeEngine

        return NativeEngine(graph, threads)
    from faultsim.engines.tensor.resuming.engine import ResumingEngine

    return ResumingEngine(graph, threads)
