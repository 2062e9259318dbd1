"""Embeddings, masks, and inputs of several types or without a first batch axis."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import faultsim
from faultsim import FaultList, Simulator
from faultsim.faults.describe import describe, fault_table
from faultsim.graph import Port
from faultsim.loading import load_bytes
from faultsim.loading.faulty_copy import faulty_copy
from faultsim.runtimes import open_runtime
from tests.support.keras_files import import_keras
from tests.support.onnx_files import assert_faults_match_runtime, node, runtime_responses
from tests.support.tflite_files import RandomFile
from tests.support.transformers import (
    HEADS,
    LENGTH,
    NEURONS,
    VOCABULARY,
    WIDTH,
    TextClassifier,
    as_tensors,
    exported,
    tokens,
)


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return TextClassifier().eval()


@pytest.fixture(scope="module")
def model(module):
    return faultsim.load_model(module, example_input=tokens(1))


def onnx_model(folder, nodes, inputs, constants=None, outputs=("y",), **options):
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in (constants or {}).items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), folder / "m.onnx"
    )
    model = faultsim.load_model(folder / "m.onnx", **options)
    assert model.import_check == "ONNX Runtime"
    return model


def test_each_input_keeps_its_type(model):
    assert model.inputs == (
        Port("input_ids", (LENGTH,), "int64", VOCABULARY),
        Port("attention_mask", (LENGTH,), "uint8", 2),
        Port("style", (WIDTH,), "float32"),
    )
    parts = model.split_inputs(model.check_patterns(tokens(3)))
    for port in model.inputs:
        assert parts[port.name].dtype == port.dtype
        np.testing.assert_array_equal(parts[port.name], tokens(3)[port.name])
    assert load_bytes(model.source, "graph", name="copy").inputs == model.inputs


@pytest.mark.parametrize(
    ("name", "value"), [("input_ids", VOCABULARY), ("input_ids", 1.5), ("attention_mask", 2)]
)
def test_a_token_or_a_mask_out_of_range_is_refused(model, name, value):
    patterns = tokens(1) | {name: np.full((1, LENGTH), value)}
    with pytest.raises(faultsim.InputError, match=f"'{name}' takes whole numbers from 0 to .* holds {value}"):
        Simulator(model).outputs(patterns)


def test_a_fault_in_an_embedding_is_that_of_the_module(module, model):
    patterns = tokens(4)
    word = int(patterns["input_ids"][0, 0])
    fault = FaultList.of(model, [("words.weight", [word, 3], "stuck", 9.0)])
    faulty = TextClassifier()
    faulty.load_state_dict(module.state_dict())
    with torch.no_grad():
        faulty.words.weight[word, 3] = 9.0
        expected = faulty(**as_tensors(patterns)).numpy()
    simulator = Simulator(model)
    np.testing.assert_allclose(simulator.outputs(patterns, fault=fault), expected, atol=1e-5)
    assert not np.allclose(simulator.outputs(patterns), expected, atol=1e-3)


def test_a_token_that_a_fault_takes_out_of_the_table_gives_nan(model):
    fault = FaultList.of(model, [("input_ids", [0], "flip", 20)])
    assert np.isnan(Simulator(model).outputs(tokens(1), fault=fault)).all()


def test_the_onnx_export_gives_the_runtimes_outputs_under_faults(module, model, tmp_path):
    (tmp_path / "m.onnx").write_bytes(exported(module))
    from_file = faultsim.load_model(tmp_path / "m.onnx")
    assert from_file.inputs == model.inputs
    # The runtime stops at an index outside a table, and the edit to the file cannot replace an infinity.
    skipped = [name for name, site in from_file.sites.items() if "int" in site.dtype or "/Where" in name]
    skipped += [
        name
        for name, site in from_file.sites.items()
        if set(site.sources) & set(skipped) and site.shape[-1:] == (LENGTH,)
    ]
    assert_faults_match_runtime(from_file, from_file.check_patterns(tokens(2)), skip=skipped)


def test_the_server_takes_tokens(model, client):
    remote = client.simulator(model)
    assert remote.model.inputs == model.inputs
    faults = faultsim.make_faults(model, "weight-bits", sample=30, bits=[30])
    assert remote.detect(tokens(3), faults) == Simulator(model).detect(tokens(3), faults)


@pytest.mark.parametrize("batch", [1, "n"])
def test_a_state_with_its_batch_second_and_a_scalar(batch, tmp_path):
    nodes = [node("ReduceSum", "state first", "total", keepdims=0), node("Add", "x total", "sum")]
    nodes.append(node("Mul", "sum gain"))
    inputs = {"x": ("float32", [batch, 3]), "state": ("float32", [2, batch, 3]), "gain": ("float32", [])}
    model = onnx_model(tmp_path, nodes, inputs, {"first": [0]})
    assert [port.shape for port in model.inputs] == [(3,), (2, 3), ()]
    rng = np.random.default_rng(0)
    x = rng.random((5, 3))
    state = rng.random((5, 2, 3))
    gain = rng.random(5)
    found = Simulator(model).outputs({"x": x, "state": state, "gain": gain})
    np.testing.assert_allclose(found, (x + state.sum(1)) * gain[:, None], rtol=1e-5)


def test_a_module_with_a_recurrent_state():
    torch.manual_seed(0)
    module = nn.GRU(3, 4, num_layers=2, batch_first=True)
    model = faultsim.load_model(module, example_input=(torch.rand(1, 5, 3), torch.rand(2, 1, 4)))
    x = torch.rand(3, 5, 3)
    state = torch.rand(2, 3, 4)
    steps, last = Simulator(model).outputs((x, state.transpose(0, 1)))
    expected = module(x, state)
    np.testing.assert_allclose(steps, expected[0].detach(), atol=1e-5)
    np.testing.assert_allclose(last.reshape(3, 2, 4), expected[1].detach().transpose(0, 1), atol=1e-5)


def test_constant_outputs(tmp_path):
    nodes = [node("Relu", "x"), node("Identity", "anchors", "boxes"), node("Identity", "count", "n")]
    constants = {"anchors": np.float32([[1, 2], [3, 4], [5, 6]]), "count": [7]}
    model = onnx_model(tmp_path, nodes, {"x": ("float32", ["n", 3])}, constants, ("y", "boxes", "n"))
    _, boxes, count = Simulator(model).outputs(np.zeros((2, 3)))
    np.testing.assert_array_equal(boxes, [constants["anchors"]] * 2)
    np.testing.assert_array_equal(count.ravel(), [7, 7])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_cumulative_sums(dtype, exclusive, reverse, tmp_path):
    nodes = [node("CumSum", "x axis", exclusive=exclusive, reverse=reverse)]
    model = onnx_model(tmp_path, nodes, {"x": (dtype, ["n", 2, 7])}, {"axis": -1})
    patterns = np.random.default_rng(0).integers(-9, 9, (3, 2, 7)).astype(dtype)
    found = Simulator(model, device="cpu").good_responses(patterns)
    np.testing.assert_array_equal(found, runtime_responses(model.source, model, patterns))


def test_integers_divide_towards_zero(tmp_path):
    nodes = [node("Div", "x three", "third"), node("Concat", "third one", axis=1)]
    model = onnx_model(tmp_path, nodes, {"x": ("int64", [1, 4])}, {"three": 3, "one": [[1]]})
    np.testing.assert_array_equal(Simulator(model).outputs([[7, -7, 2, -9]]), [[2, -2, 0, -3, 1]])


@pytest.mark.parametrize("options", [{}, {"cubic_coeff_a": -0.5, "exclude_outside": 1}])
@pytest.mark.parametrize("way", ["half_pixel", "align_corners", "asymmetric"])
def test_cubic_resize(way, options, tmp_path):
    resize = node("Resize", "x  scales", mode="cubic", coordinate_transformation_mode=way, **options)
    scales = np.float32([1, 1, 0.6, 2])
    model = onnx_model(tmp_path, [resize], {"x": ("float32", [1, 2, 5, 4])}, {"scales": scales})
    assert model.output_shape == (2, 3, 8)


def test_a_quantised_embedding_keeps_its_bits(tmp_path):
    nodes = [node("Gather", "table ids", "rows"), node("DequantizeLinear", "rows scale zero")]
    table = np.arange(12, dtype=np.uint8).reshape(4, 3)
    constants = {"table": table, "scale": np.float32(0.5), "zero": np.uint8(2)}
    model = onnx_model(tmp_path, nodes, {"ids": ("int64", ["n", "length"])}, constants, example_input=(2,))
    fault = FaultList.of(model, [("table", [1, 0], "flip", 7)])
    expected = (table[[[3, 1]]] - 2.0) / 2
    expected[0, 1, 0] += 64
    np.testing.assert_array_equal(Simulator(model).outputs([[3, 1]], fault=fault), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize(("dtype", "suffix"), [("int32", "keras"), ("float32", "h5")])
def test_a_keras_embedding(dtype, suffix, tmp_path):
    keras = import_keras()
    layers = [keras.layers.Embedding(9, 4, name="words"), keras.layers.Conv1D(3, 2), keras.layers.GRU(2)]
    network = keras.Sequential([keras.Input((5,), dtype=dtype), *layers])
    network.save(tmp_path / f"m.{suffix}")
    model = faultsim.load_model(tmp_path / f"m.{suffix}")
    assert model.inputs[0].levels == 9
    patterns = np.array([[1, 8, 0, 3, 3]], dtype)
    (table,) = layers[0].get_weights()
    table[3, 2] = 4
    layers[0].set_weights([table])
    (name,) = (name for name in model.sites if "embeddings" in name)
    found = Simulator(model).outputs(patterns, fault=FaultList.of(model, [(name, [3, 2], "stuck", 4)]))
    np.testing.assert_allclose(found, network.predict(patterns, verbose=0), atol=1e-5)


def tflite_embedding(kind):
    file = RandomFile("int8" if kind == "int8" else "float32")
    if kind == "lookup":
        table = file.constant(file.rng.integers(-127, 128, (9, 4), np.int8), (0.01, 0), "table")
        file.operator("EMBEDDING_LOOKUP", [file.input((5,), "int32", name="ids"), table], file.tensor((5, 4)))
        return file
    ids = file.input((1, 5), "float32" if kind == "cast" else "int32", name="ids")
    if kind == "cast":
        ids = file.operator("CAST", [ids], file.tensor((1, 5), "int32"))
    rows = file.activation((5, 4), (0.05, 0))
    file.operator("GATHER", [file.constant(file.values((9, 4)), (0.05, 0), "table"), ids], rows, "Gather")
    scores = file.operator(
        "FULLY_CONNECTED", [rows, *file.weights(rows, (3, 20))], file.activation((3,)), "FullyConnected"
    )
    if kind == "masked":
        mask = file.input((1, 3), "int32", name="attention_mask")
        hidden = file.operator("SUB", [file.constant([1]), mask], file.tensor((1, 3), "int32"), "Sub")
        factor = file.operator("CAST", [hidden], file.activation((3,)))
        file.operator("MUL", [scores, factor], file.activation((3,)), "Mul")
    return file


@pytest.mark.parametrize("kind", ["float", "int8", "cast", "masked", "lookup"])
def test_a_tflite_embedding(kind, tmp_path):
    (tmp_path / "m.tflite").write_bytes(tflite_embedding(kind).to_bytes())
    model = faultsim.load_model(tmp_path / "m.tflite")
    assert (model.import_warning, model.inputs[0].levels) == (None, 9)
    patterns = np.array([[1, 8, 0, 3, 3, 1, 0, 0]])[:, : model.input_shape[0]]
    fault = FaultList.of(model, [("table", [3, 2], "flip", 6 if "int" in model.site("table").dtype else 31)])
    runtime = open_runtime("litert", faulty_copy(model, fault))
    (expected,) = runtime.run(list(model.split_inputs(model.check_patterns(patterns)).values())).values()
    simulator = Simulator(model)
    np.testing.assert_allclose(simulator.responses(patterns, fault)[0], expected, atol=1e-5)
    assert not np.allclose(simulator.good_responses(patterns), expected, atol=1e-3)


@pytest.mark.parametrize("form", ["torch", "onnx"])
def test_the_stuck_at_list_has_the_feed_forward_neurons_and_the_heads(form, module, model):
    model = model if form == "torch" else load_bytes(exported(module), "onnx", name="text")
    faults = faultsim.make_faults(model)
    table = fault_table(faults)
    heads = faults[(table["kind"] == "head stuck-at").to_numpy()]
    assert len(heads) == 2 * 2 * HEADS
    assert {model.site(name).dtype for name in table["tensor"]} == {"float32"}
    assert describe(heads, 2).endswith("[1 * *] stuck at -6")
    assert table["tensor"].str.contains("feed.1").sum() == 2 * 2 * NEURONS
    assert len(faultsim.make_faults(model, lanes=4)) == 2 * 4


def test_the_scores_of_an_int8_attention_are_no_heads():
    file = RandomFile("int8")
    x = file.activation((2, 5, 4), is_input=True)
    scores = file.activation((2, 5, 5), (0.6, 3), name="scores")
    file.operator("BATCH_MATMUL", [x, x], scores, "BatchMatMul", adjY=True)
    heads = file.activation((2, 5, 4), name="heads")
    file.operator("BATCH_MATMUL", [file.softmax(scores, (2, 5, 5)), x], heads, "BatchMatMul")
    file.operator("ADD", [heads, x], file.activation((2, 5, 4)), "Add")
    table = fault_table(faultsim.make_faults(load_bytes(file.to_bytes(), "tflite", name="attention")))
    assert table.loc[table["kind"] == "head stuck-at", "tensor"].tolist() == ["heads"] * 4


def test_the_streaming_model_of_the_reference_cases(reference):
    folder = reference / "cases" / "onnx-state-input"
    right = np.load(folder / "right.npz")
    found = Simulator(faultsim.load_model(folder / "model.onnx")).outputs(right["inputs"])
    np.testing.assert_allclose(found, right["outputs"], atol=right["tolerance"])


def test_a_refusal_says_what_to_do(tmp_path):
    with pytest.raises(faultsim.InputError, match=r"operator: Tan\. Keep a tensor before that step"):
        onnx_model(tmp_path, [node("Tan", "x")], {"x": ("float32", [1, 4])})


def test_too_little_memory_for_the_imports_check_is_a_plain_refusal(module, monkeypatch):
    monkeypatch.setattr(Simulator, "good_responses", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(faultsim.InputError, match=r"too little memory .* smaller input"):
        faultsim.load_model(module, example_input=tokens(1))
