"""Keras's recurrent and attention layers, against what Keras computes."""

import numpy as np
import pytest

import faultsim
from faultsim.loading import load_bytes
from tests.faultsim.importers.test_keras_layers import run, saved
from tests.support.keras_files import functional, import_keras, keras2_file, layer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

EVERY = {"return_sequences": True}


def recurrent(keras):
    k = keras.layers
    x = keras.Input((3, 2), name="x")
    sequence, hidden, cell = k.LSTM(2, return_state=True, **EVERY)(k.Conv1D(2, 1)(x))
    layers = [
        k.LSTM(3, "relu", recurrent_activation="hard_sigmoid", use_bias=False, go_backwards=True, **EVERY),
        k.GRU(3, go_backwards=True),
        k.GRU(2, reset_after=False, **EVERY),
        k.SimpleRNN(3, "relu", **EVERY),
        k.RNN(k.GRUCell(2, use_bias=False, name="own")),
        k.Bidirectional(k.LSTM(2, **EVERY)),
        k.Bidirectional(k.GRU(2), merge_mode="ave"),
        k.Bidirectional(
            k.SimpleRNN(2, **EVERY),
            "mul",
            backward_layer=k.GRU(2, go_backwards=True, name="backward_own", **EVERY),
        ),
        k.Bidirectional(k.SimpleRNN(2, return_state=True, **EVERY), merge_mode=None),
        keras.Sequential([k.Bidirectional(k.SimpleRNN(2, **EVERY), "sum"), k.SimpleRNN(2), k.Dense(2)]),
    ]
    decoded = k.LSTM(2)(sequence, initial_state=[hidden, cell])
    both = k.Bidirectional(k.GRU(2))(x, initial_state=[hidden, cell])
    return keras.Model(x, [decoded, both, *keras.tree.flatten([one(x) for one in layers])])


def attention(keras):
    k = keras.layers
    x = keras.Input((3, 4), name="x")
    y = keras.Input((5, 4), name="y")
    keys = k.Conv1D(4, 1)(y)
    image = k.Reshape((2, 2, 3))(x)
    results = [
        k.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True),
        k.MultiHeadAttention(1, 2, 3, use_bias=False, output_shape=(2, 3))(key=keys, query=x, value=y),
        k.MultiHeadAttention(2, 2, use_gate=True)(x, y, keys, return_attention_scores=True),
        k.MultiHeadAttention(2, 2)(image, image, return_attention_scores=True),
        k.GroupQueryAttention(2, 4, 2)(x, y),
        k.GroupQueryAttention(2, 2, 1)(x, x, use_causal_mask=True),
        k.Attention()([x, y]),
        k.Attention(use_scale=True)([x, y, keys], use_causal_mask=True, return_attention_scores=True),
        k.Attention(use_scale=True, score_mode="concat")([x, y]),
        k.AdditiveAttention()([x, y, keys]),
    ]
    return keras.Model([x, y], keras.tree.flatten(results))


def frames(keras):
    k = keras.layers
    each = [
        k.Conv2D(2, 2, activation="relu"),
        k.BatchNormalization(),
        k.MaxPooling2D(),
        k.Flatten(),
        k.Dense(3),
    ]
    return keras.Sequential([keras.Input((3, 5, 4, 2), name="x"), *map(k.TimeDistributed, each), k.GRU(2)])


def responses(model, inputs):
    return np.concatenate([one.reshape(3, -1) for one in run(model, inputs)], axis=1)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("build", [recurrent, attention, frames])
def test_outputs_and_weight_faults_equal_those_of_keras(build, suffix, tmp_path):
    model, ours, inputs = saved(build, tmp_path / f"model{suffix}")
    simulator = faultsim.Simulator(ours, threads=1)
    assert [port.shape for port in ours.outputs] == [one.shape[1:] for one in run(model, inputs)]
    np.testing.assert_allclose(simulator.good_responses(inputs), responses(model, inputs), 1e-4, 1e-5)

    # One element of every weight is faulty, under the name that Keras has for that weight.
    sites = [site for site in ours.sites.values() if site.kind == "weight"]
    assert len(sites) == len(model.weights)
    rng = np.random.default_rng(1)
    rows = []
    for site in sites:
        (weight,) = (one for one in model.weights if f"/{one.path}".endswith(f"/{site.name}"))
        index = tuple(rng.integers(size) for size in site.shape)
        faulty = weight.value.detach().numpy().copy()
        faulty[index] = 1.5
        weight.assign(faulty)
        rows.append(f"0,{site.name},{' '.join(map(str, index))},stuck,1.5\n")
    path = tmp_path / "faults.csv"
    path.write_text("fault,tensor,index,effect,value\n" + "".join(rows))
    (found,) = simulator.responses(inputs, faultsim.read_faults(path, ours))
    np.testing.assert_allclose(found, responses(model, inputs), 1e-4, 1e-4)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "SimpleRNN"])
def test_a_stuck_unit_is_indexed_by_step_and_unit(kind, tmp_path):
    def build(keras):
        k = keras.layers
        layers = [getattr(k, kind)(3, name="units", **EVERY), k.Flatten(), k.Dense(2)]
        return keras.Sequential([keras.Input((4, 2), name="x"), *layers])

    model, ours, inputs = saved(build, tmp_path / "model.keras")
    units, flatten, dense = model.layers
    hidden = units(inputs["x"]).detach().numpy().copy()
    hidden[:, 2, 1] = 1
    fault = faultsim.FaultList.of(ours, [("units", (2, 1), "stuck", 1)])
    found = faultsim.Simulator(ours, threads=1).outputs(inputs, fault=fault)
    np.testing.assert_allclose(found, dense(flatten(hidden)).detach().numpy(), atol=1e-5)
    site = ours.site("units")
    assert (site.shape, site.channels, site.bounds) == ((4, 3), 3, (-1, 1))
    assert len(faultsim.make_faults(ours)) == 6


def test_a_file_of_keras_2_has_one_layer_for_both_directions_and_operands_by_name(tmp_path):
    def build(keras):
        k = keras.layers
        x = keras.Input((3, 2), name="x")
        both = k.Bidirectional(k.GRU(2, reset_after=False, name="gru", **EVERY), name="both")(x)
        return keras.Model(x, k.MultiHeadAttention(2, 2, name="heads")(both, x))

    model, _, inputs = saved(build, tmp_path / "model.keras")
    gru = layer("GRU", "gru", units=2, activation="tanh", recurrent_activation="sigmoid", **EVERY)
    layers = [
        layer("InputLayer", "x", [], batch_input_shape=[None, 3, 2]),
        layer("Bidirectional", "both", [[["x", 0, 0, {}]]], layer=gru, merge_mode="concat"),
        layer("MultiHeadAttention", "heads", [[["both", 0, 0, {"value": ["x", 0, 0]}]]], num_heads=2),
    ]
    weights = {
        one.name: {f"{w.path.replace('_cell', '_cell_1')}:0": w.value.detach().numpy() for w in one.weights}
        for one in model.layers[1:]
    }
    data = keras2_file(functional(layers, [["x", 0, 0]], [["heads", 0, 0]]), weights, "2.9.0")
    ours = load_bytes(data, "keras", name="old")
    found = faultsim.Simulator(ours, threads=1).outputs(inputs)
    np.testing.assert_allclose(found, run(model, inputs)[0], atol=1e-5)
    assert "both/backward_gru/gru_cell_1/recurrent_kernel:0" in ours.sites


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda k, x: k.LSTM(2, stateful=True)(x), "save it with stateful=False"),
        (lambda k, x: k.RNN([k.GRUCell(2), k.GRUCell(2)])(x), "its cell is a StackedRNNCells"),
        (lambda k, x: k.MultiHeadAttention(1, 2, sliding_window=1)(x, x), "a sliding window"),
        (
            lambda k, x: k.TimeDistributed(import_keras().Sequential([k.Dense(2)]))(x),
            "it wraps a whole model",
        ),
    ],
)
def test_what_is_not_supported_is_named(make, message, tmp_path):
    keras = import_keras()
    x = keras.Input(batch_shape=(1, 3, 3))
    keras.Model(x, make(keras.layers, x)).save(tmp_path / "model.keras")
    with pytest.raises(faultsim.ModelError, match=message):
        faultsim.load_model(tmp_path / "model.keras")
