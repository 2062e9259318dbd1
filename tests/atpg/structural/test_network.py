import numpy as np
import pytest

from atpg import structural
from atpg.structural.network import Network
from faultsim import Simulator
from faultsim.graph import GraphBuilder, Port
from tests.support.coverage_networks import BRANCHED, branched_network, images, onnx_bytes, simulator_of
from tests.support.random_networks import as_model


def names(layers):
    return [layer.name for layer in layers]


def test_default_layers_are_the_hidden_activations_joined_as_the_graph_joins_them():
    network = Network.of(simulator_of(branched_network(0)).model)
    assert {layer.name: layer.width for layer in network.layers} == {
        "act1": 3,
        "act2": 4,
        "act3": 3,
        "act4": 5,
    }
    links = {("act1", "act2"), ("act2", "act3"), ("act1", "act3"), ("act3", "act4")}
    assert {tuple(names(link)) for link in network.links} == links


def test_dnncov_treats_onnx_as_keras_with_fused_activations():
    network = Network.of(simulator_of(branched_network(0)).model, "dnncov")
    assert names(network.counted) == ["act1", "act2", "conv3", "sum", "pool", "act4", "y"]
    assert names(network.linked) == ["act1", "act2", "conv3", "sum", "act3", "pool", "act4"]


def inserted(after, op, *attributes):
    nodes = []
    for kind, inputs, output, *rest in BRANCHED:
        nodes.append((kind, inputs, "before" if output == after else output, *rest))
        if output == after:
            nodes.append((op, ["before"], after, *attributes))
    return nodes


@pytest.mark.parametrize(
    "idle",
    [
        ("act1", "Identity"),
        ("conv2", "Identity"),
        ("act2", "Dropout"),
        ("act2", "Relu"),
        ("pool", "Relu"),
        ("flat", "Relu"),
        ("act1", "MaxPool", {"kernel_shape": [1, 1]}),
        ("conv1", "Clip"),
        ("fc1", "Flatten"),
        ("y", "Identity"),
        ("y", "Softmax"),
    ],
    ids=lambda idle: f"{idle[1]} after {idle[0]}",
)
def test_layers_that_do_nothing_change_nothing(idle):
    plain, padded = (
        structural.measure(
            simulator_of(branched_network(0, nodes)), images(0, 40), criteria="all", train=images(0, 9)
        )
        for nodes in (BRANCHED, inserted(*idle))
    )
    assert padded.summary() == plain.summary()


def test_a_flatten_before_the_activation_keeps_the_channels():
    weights = {"w1": np.arange(-9, 9).reshape(2, 1, 3, 3), "w2": np.ones((8, 2))}
    found = []
    for first, second in (("Relu", "Flatten"), ("Flatten", "Relu")):
        nodes = [
            ("Conv", ["x", "w1"], "c"),
            (first, ["c"], "p"),
            (second, ["p"], "q"),
            ("Gemm", ["q", "w2"], "y"),
        ]
        found.append(
            structural.measure(simulator_of(onnx_bytes([1, 4, 4], nodes, weights)), images(0, 20)).summary()
        )
    assert found[0] == found[1]
    assert found[0]["nc:0"]["total"] == 2


def test_a_linear_hidden_layer_is_measured_after_its_bias():
    nodes = [
        ("MatMul", ["x", "w"], "product"),
        ("Add", ["product", "c"], "hidden"),
        ("Gemm", ["hidden", "v"], "y"),
    ]
    simulator = simulator_of(onnx_bytes([2], nodes, {"w": np.eye(2), "c": [5, -5], "v": np.eye(2)}))
    counts = structural.measure(simulator, [[-1, 1]], criteria="nc:0").counts("nc:0")
    assert {name: table.tolist() for name, table in counts.items()} == {"hidden": [[1], [0]]}


def test_a_network_with_no_hidden_layer_is_measured_at_its_output():
    simulator = simulator_of(onnx_bytes([2], [("Gemm", ["x", "w"], "y")], {"w": np.eye(2)}))
    result = structural.measure(simulator, [[-1, 1], [-1, -1]], criteria="nc:0,ss")
    assert result.never_covered("nc:0") == {"y": [0]}
    assert result.summary()["ss"]["coverage"] is None
    assert "two adjacent hidden layers" in result.notes[-1]


def test_named_layers_replace_the_conventions_choice():
    network = Network.of(simulator_of(branched_network(0)).model, tensors=["y", "pool"])
    assert [names(link) for link in network.links] == [["pool", "y"]]


def test_quantised_values_count_from_their_zero_point():
    builder = GraphBuilder()
    (x,) = builder.inputs([Port("x", (2,), "float32")])
    stored = builder.quantize(x, 1.0, -100, "int8")
    builder.mark_activation(stored, (-100, 127))
    real = builder.dequantize(builder.name(stored, "act"), 1.0, -100)
    out = builder.dense(real, builder.param("w", np.eye(2, dtype=np.float32)))
    simulator = Simulator(as_model(builder, builder.name(out, "y")), threads=1)
    result = structural.measure(simulator, [[0, 3]], criteria="nc:0,nc:3")
    assert [result.never_covered(name) for name in result.criteria] == [{"act": [0]}, {"act": [0, 1]}]
