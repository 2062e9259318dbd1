"""Models of which only the input matters."""

from faultsim.graph import GraphBuilder, Port
from faultsim.model import Model


def taking(*shapes, dtype="float32", format="onnx"):
    """A model with an input of each shape, named a, b ..."""
    builder = GraphBuilder()
    x, *_ = builder.inputs([Port(name, shape, dtype) for name, shape in zip("abc", shapes, strict=False)])
    graph = builder.finish({"out": builder.reshape(x, builder.shape(x))})
    return Model.from_graph(graph, source=b"", format=format, name="plain")
