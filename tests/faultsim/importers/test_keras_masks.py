"""Keras's masks and its attention heads, against the release of Keras that is installed."""

import numpy as np
import pytest

import faultsim
from faultsim.faults.describe import fault_table
from faultsim.importers.keras.container import pack, unpack
from faultsim.loading import load_bytes
from tests.faultsim.importers.test_keras_layers import saved
from tests.support.keras_files import functional, import_keras, keras2_file, layer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

EVERY = {"return_sequences": True}
INPUTS = {
    "x": np.array([[1, 2, 3, 0, 0], [0, 0, 4, 5, 6], [7, 0, 8, 0, 1], [3, 3, 2, 1, 8]], np.int32),
    "y": np.array([[0, 0, 1, 0, 2], [3, 0, 0, 0, 0], [0, 1, 2, 3, 4], [5, 6, 0, 0, 0]], np.int32),
    "seen": np.random.default_rng(0).random((4, 5, 5)) < 0.6,
}


def block(k, x):
    x = k.LayerNormalization()(k.Add()([k.Dropout(0.1)(k.MultiHeadAttention(2, 2)(x, x)), x]))
    return k.Add()([x, k.Dense(4, "gelu")(x)])


def pooled(k, x):
    return k.GlobalAveragePooling1D()(x)


def with_own_state(k, x, y):
    _, state = k.GRU(2, return_state=True)(y)
    return k.GRU(2, **EVERY)(x, initial_state=state)


def with_own_mask(keras, x, tokens):
    mask = keras.ops.greater(tokens, 2)
    out = keras.layers.GRU(4, **EVERY)(keras.layers.Conv1D(4, 1)(x), mask=mask)
    return [out, keras.layers.LSTM(2)(out)]


def with_sliced_mask(keras, x, tokens):
    x = keras.layers.Conv1D(4, 1)(x)
    mask = keras.ops.not_equal(tokens, 0)[:, None, :]
    return keras.layers.MultiHeadAttention(2, 2)(x, x, attention_mask=mask)


# Each gets Keras, its layers, the embeddings of two texts with their masks, and the model's inputs.
CASES = {
    "recurrent": lambda keras, k, x, y, i: [
        k.LSTM(2, return_state=True)(x),
        k.GRU(2, go_backwards=True, **EVERY)(x),
        k.SimpleRNN(2, zero_output_for_mask=True, **EVERY)(x),
        k.GRU(2)(k.Bidirectional(k.SimpleRNN(2, **EVERY))(x)),
        k.Bidirectional(k.GRU(2))(y),
        with_own_state(k, x, y),
    ],
    "passed on or dropped": lambda keras, k, x, y, i: [
        pooled(k, k.ReLU()(k.BatchNormalization()(k.Dense(3)(k.Dropout(0.5)(x))))),
        pooled(k, k.TimeDistributed(k.Dense(2))(x)),
        pooled(k, k.Conv1D(2, 1)(x)),
        pooled(k, x + x),
        k.GlobalMaxPooling1D()(x),
        keras.Sequential([k.Dense(2), k.GRU(2)])(x),
        pooled(k, keras.Sequential([k.Dense(2)])(y)),
        k.SimpleRNN(2)(k.Masking()(k.Dense(2, use_bias=False)(k.Reshape((5, 1))(i["x"])))),
    ],
    "merges": lambda keras, k, x, y, i: [
        pooled(k, k.Add()([x, y])),
        pooled(k, k.Average()([x, k.Conv1D(4, 1)(y)])),
        k.Multiply()([x, y]),
        k.Multiply()([x, k.Conv1D(4, 1)(y)]),
        pooled(k, k.Concatenate()([x, y])),
        pooled(k, k.Concatenate(axis=1)([x, y])),
        pooled(k, k.Concatenate(axis=1)([x, k.Conv1D(4, 2)(y)])),
    ],
    "transformer": lambda keras, k, x, y, i: [pooled(k, block(k, block(k, x))), pooled(k, block(k, y))],
    "heads": lambda keras, k, x, y, i: [
        pooled(k, k.MultiHeadAttention(2, 2)(k.Dense(4)(x), k.Dense(4)(y))),
        k.MultiHeadAttention(2, 2)(*[k.Dense(4)(x)] * 2, use_causal_mask=True),
        k.MultiHeadAttention(2, 2, dropout=0.1)(*[k.Dense(4)(x)] * 2, attention_mask=i["seen"]),
        k.GroupQueryAttention(2, 2, 1)(x, y),
        with_sliced_mask(keras, x, i["y"]),
    ],
    "no heads": lambda keras, k, x, y, i: [
        pooled(k, k.Attention()([x, y])),
        k.AdditiveAttention()([x, y], use_causal_mask=True),
    ],
    "by name": lambda keras, k, x, y, i: with_own_mask(keras, x, i["y"]),
}


def build(keras, case):
    k = keras.layers
    inputs = {
        name: keras.Input(one.shape[1:], dtype=one.dtype.name, name=name) for name, one in INPUTS.items()
    }
    x, y = (k.Embedding(9, 4, mask_zero=True)(inputs[name]) for name in "xy")
    outputs = keras.tree.flatten(CASES[case](keras, k, x, y, inputs))
    every_input = [k.Flatten()(keras.ops.cast(one, "float32")) for one in inputs.values()]
    return keras.Model(list(inputs.values()), [*outputs, *every_input])


@pytest.mark.parametrize("case", CASES)
def test_padded_texts_give_the_outputs_of_keras(case, tmp_path):
    model, ours, _ = saved(lambda keras: build(keras, case), tmp_path / "model.keras")
    found = faultsim.Simulator(ours, threads=1).outputs(INPUTS)
    for port, one, expected in zip(ours.outputs, found, model(list(INPUTS.values())), strict=True):
        np.testing.assert_allclose(one, expected.detach().numpy(), 1e-4, 1e-5, err_msg=port.name)


def test_a_stuck_head_is_in_the_list_and_equals_a_head_without_weights(tmp_path):
    def build(keras):
        k = keras.layers
        x = keras.Input((5,), dtype="int32", name="x")
        words = k.Embedding(9, 4, mask_zero=True)(x)
        mixed = k.MultiHeadAttention(3, 2, name="attention")(words, words)
        return keras.Model(x, k.Dense(2)(pooled(k, k.Dense(4, "relu")(mixed))))

    model, ours, _ = saved(build, tmp_path / "model.h5")
    table = fault_table(faultsim.make_faults(ours))
    assert list(table["tensor"][table["kind"] == "head stuck-at"]) == ["attention/heads"] * 2 * 3

    fault = faultsim.FaultList.of(ours, [("attention/heads", [1, None, None], "stuck", 0)])
    (kernel,) = (one for one in model.weights if one.path.endswith("attention_output/kernel"))
    kernel.assign(kernel.value.detach().numpy() * np.float32([1, 0, 1])[:, None, None])
    found = faultsim.Simulator(ours, threads=1).outputs(INPUTS["x"], fault=fault)
    np.testing.assert_allclose(found, model(INPUTS["x"]).detach().numpy(), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda k, x: [k.GRU(2)(x), k.MultiHeadAttention(1, 2)(x, x)], "depends on the order .* convert"),
        (lambda k, x: [k.MultiHeadAttention(1, 2)(x, x), k.GRU(2)(k.Dense(2)(x))], "depends on the order"),
        (lambda k, x: k.Maximum()([x, x]), "a mask on its inputs is not supported. .*export"),
    ],
)
def test_what_a_file_does_not_settle_is_refused(make, message, tmp_path):
    keras = import_keras()
    x = keras.Input((5,), dtype="int32")
    keras.Model(x, make(keras.layers, keras.layers.Embedding(9, 4, mask_zero=True)(x))).save(
        tmp_path / "m.keras"
    )
    with pytest.raises(faultsim.ModelError, match=message):
        faultsim.load_model(tmp_path / "m.keras")


@pytest.mark.parametrize(("version", "masked"), [("2.15.0", True), ("3.10.0", False)])
def test_a_sum_with_an_unmasked_tensor_keeps_its_mask_in_keras_2_alone(version, masked):
    def on(*names):
        return [[[name, 0, 0, {}] for name in names]]

    layers = [
        layer("InputLayer", "x", [], batch_input_shape=[None, 3], dtype="int32"),
        layer("Embedding", "words", on("x"), mask_zero=True, trainable=True),
        layer("Embedding", "plain", on("x"), trainable=True),
        layer("Add", "sum", on("words", "plain"), trainable=True),
        layer("GlobalAveragePooling1D", "mean", on("sum"), trainable=True),
    ]
    weights = {name: {f"{name}/embeddings": [[8], [1], [3]]} for name in ("words", "plain")}
    data = keras2_file(functional(layers, [["x", 0, 0]], [["mean", 0, 0]]), weights, version)
    (found,) = faultsim.Simulator(load_bytes(data, "keras", name="old")).outputs([[1, 2, 0]])
    assert found == [4 if masked else 8]


def test_grouped_attention_under_its_former_name(tmp_path):
    def build(keras):
        x = keras.Input((3, 4), name="x")
        return keras.Model(x, keras.layers.GroupQueryAttention(2, 2, 1, name="grouped")(x, x))

    _, ours, _ = saved(build, tmp_path / "model.keras")
    config, facts, weights = unpack(ours.source)
    config["config"]["layers"][-1]["class_name"] = "GroupQueryAttention"
    former = load_bytes(pack(config, facts, weights), "keras", name="former")
    assert former.site("grouped/heads") == ours.site("grouped/heads")
