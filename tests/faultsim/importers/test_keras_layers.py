"""Models that Keras builds and saves, against what Keras computes."""

import numpy as np
import pytest

import faultsim
from tests.support.keras_files import import_keras

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

FIRST = {"data_format": "channels_first"}
ACTIVATIONS = (
    *("relu", "relu6", "hard_tanh", "leaky_relu", "elu", "selu", "sigmoid", "hard_sigmoid", "tanh"),
    *("softplus", "softsign", "gelu", "silu", "hard_silu", "mish", "exponential", "softmax", "log_softmax"),
    *("celu", "squareplus", "soft_shrink", "hard_shrink", "tanh_shrink", "log_sigmoid"),
)


def side_by_side(keras, shape, makers):
    """Every layer gets the input itself, and an image that has been through another operator."""
    x = keras.Input(shape, name="x")
    moved = keras.layers.BatchNormalization()(x)
    return keras.Model(x, [make()(source) for make in makers for source in (x, moved)])


def windows(keras):
    k = keras.layers
    return side_by_side(
        keras,
        (7, 6, 4),
        [
            lambda: k.Conv2D(5, (2, 3), strides=2, padding="same", activation="relu"),
            lambda: k.Conv2D(6, 2, dilation_rate=(2, 3), groups=2, use_bias=False, padding="same"),
            lambda: k.DepthwiseConv2D((3, 2), depth_multiplier=2),
            lambda: k.SeparableConv2D(3, 3, depth_multiplier=2, strides=2, padding="same"),
            lambda: k.MaxPooling2D((3, 2), strides=(2, 1), padding="same"),
            lambda: k.AveragePooling2D(3, strides=1, padding="same"),
            lambda: k.AveragePooling2D(2),
            lambda: k.GlobalAveragePooling2D(keepdims=True),
            k.GlobalMaxPooling2D,
            lambda: k.ZeroPadding2D(((1, 0), (2, 3))),
            lambda: k.Cropping2D(((1, 2), (0, 3))),
            lambda: k.UpSampling2D((2, 3)),
        ],
    )


def sequences(keras):
    k = keras.layers
    return side_by_side(
        keras,
        (9, 3),
        [
            lambda: k.Conv1D(4, 3, padding="causal", dilation_rate=2),
            lambda: k.Conv1D(4, 2, padding="same", strides=2),
            lambda: k.DepthwiseConv1D(3, depth_multiplier=2),
            lambda: k.SeparableConv1D(2, 4),
            lambda: k.MaxPooling1D(2, padding="same"),
            lambda: k.AveragePooling1D(3, 2),
            k.GlobalAveragePooling1D,
            lambda: k.ZeroPadding1D((1, 2)),
            lambda: k.Cropping1D((2, 1)),
            lambda: k.UpSampling1D(2),
            lambda: k.Dense(5, activation="tanh"),
        ],
    )


def channels_first(keras):
    k = keras.layers
    return side_by_side(
        keras,
        (3, 6, 5),
        [
            lambda: k.Conv2D(4, (2, 3), padding="same", **FIRST),
            lambda: k.DepthwiseConv2D(2, depth_multiplier=2, **FIRST),
            lambda: k.MaxPooling2D(**FIRST),
            lambda: k.GlobalAveragePooling2D(**FIRST),
            lambda: k.GlobalMaxPooling2D(keepdims=True, **FIRST),
            lambda: k.ZeroPadding2D((1, 2), **FIRST),
            lambda: k.BatchNormalization(axis=1),
            lambda: k.Flatten(**FIRST),
            k.Flatten,
        ],
    )


def elementwise(keras):
    k = keras.layers

    def adapted():
        layer = k.Normalization()
        layer.adapt(np.random.default_rng(0).normal(2, 3, (20, 4, 5, 3)))
        return layer

    return side_by_side(
        keras,
        (4, 5, 3),
        [
            *(lambda name=name: k.Activation(name) for name in ACTIVATIONS),
            lambda: k.ReLU(max_value=0.7),
            lambda: k.ReLU(max_value=0.7, negative_slope=0.2),
            lambda: k.LeakyReLU(0.1),
            lambda: k.ELU(0.6),
            lambda: k.PReLU(shared_axes=[1, 2]),
            k.PReLU,
            lambda: k.Softmax(axis=2),
            lambda: k.BatchNormalization(scale=False, epsilon=0.1),
            lambda: k.BatchNormalization(center=False),
            k.LayerNormalization,
            lambda: k.LayerNormalization(axis=[2, 3], scale=False),
            adapted,
            lambda: k.Normalization(mean=[1, 2, 3], variance=[4, 5, 6], invert=True),
            lambda: k.Rescaling(1 / 127.5, -1),
            lambda: k.Dropout(0.5),
            k.RandomFlip,
            k.Flatten,
            lambda: k.Reshape((-1, 6)),
            lambda: k.Permute((3, 1, 2)),
        ],
    )


def transposed(keras):
    k = keras.layers
    return side_by_side(
        keras,
        (3, 4, 2),
        [
            lambda: k.Conv2DTranspose(3, (3, 2), strides=2, padding="same", activation="relu"),
            lambda: k.Conv2DTranspose(3, (2, 4), strides=(3, 2), use_bias=False),
            lambda: k.Conv2DTranspose(2, (4, 1), strides=2, padding="same"),
            lambda: k.Conv2DTranspose(2, 3, strides=2, padding="same", output_padding=(1, 0)),
            lambda: k.Conv2DTranspose(2, (2, 3), dilation_rate=2),
            lambda: k.Conv2DTranspose(2, 2, strides=2, **FIRST),
            lambda: lambda x: k.Conv1DTranspose(3, 3, strides=2, output_padding=1)(x[:, 0]),
        ],
    )


def slices(keras):
    k = keras.layers
    ops = keras.ops
    cuts = [
        lambda x: x[..., :1],
        lambda x: x[:, 1::2, -1],
        lambda x: x[:, None, 2, ..., 1:, None],
        lambda x: x[:, 0, 0, 0],
        lambda x: ops.concatenate(ops.split(x, [1, 3], axis=2)[::-1], axis=2),
        lambda x: ops.split(x, 3, axis=-1)[1],
        lambda x: k.RepeatVector(2)(x[:, 0, 0]),
    ]
    return side_by_side(keras, (4, 5, 3), [lambda cut=cut: cut for cut in cuts])


def options(keras):
    k = keras.layers

    def adapted(layer, shape=(1, 4, 5, 6)):
        layer.build(shape)
        layer.enable_lora(2)
        layer.lora_alpha = 3
        return layer

    def with_slopes():
        layer = k.Dense(3, activation=k.PReLU(shared_axes=[1]))
        layer(np.zeros((1, 4, 5, 6), "f"))
        return layer

    return side_by_side(
        keras,
        (4, 5, 6),
        [
            lambda: adapted(k.Dense(3, "tanh")),
            lambda: adapted(k.Conv2D(4, 2, groups=2, strides=2, padding="same")),
            with_slopes,
            lambda: k.Dense(3, activation=k.PReLU()),
            lambda: k.Conv2D(2, 2, activation=k.LeakyReLU(0.1)),
            lambda: k.Dense(3, activation=k.Softmax(1)),
            lambda: k.Activation(k.ReLU(0.5)),
            lambda: k.Activation(keras.ops.gelu),
            *(
                lambda name=name: k.Activation(name)
                for name in ("sparse_plus", "sparse_sigmoid", "sparsemax")
            ),
            lambda: k.Dense(4, "glu"),
            lambda: k.ReLU(threshold=0.3),
            lambda: k.ReLU(0.9, 0.2, 0.3),
            lambda: k.Softmax([1, 3]),
            lambda: k.BatchNormalization(axis=2),
            lambda: k.LayerNormalization(axis=1),
            lambda: k.LayerNormalization(axis=[1, 3]),
            lambda: k.LayerNormalization(rms_scaling=True),
            lambda: k.Normalization(axis=None, mean=2, variance=3),
            lambda: k.Rescaling([1, 2, 3, 4, 5, 6], 1),
            lambda: k.UpSampling2D((2, 3), interpolation="bilinear"),
        ],
    )


def shared_with_nested(keras):
    k = keras.layers
    x = keras.Input((4,), name="x")
    start = keras.Input((4,))
    shared = k.Dense(4, "tanh", name="shared")
    twins = [k.Dense(4, name="twin") for _ in range(2)]
    inner = keras.Sequential([keras.Input((4,)), twins[0], shared], name="inner")
    outer = keras.Model(start, twins[1](inner(shared(start))), name="outer")
    return keras.Model(x, shared(outer(inner(x))))


def merges(keras):
    k = keras.layers
    x = keras.Input((4, 5, 3), name="x")
    y = keras.Input((3,), name="y")
    a = k.Conv2D(3, 1)(x)
    b = k.Dense(3)(x)
    merged = [kind()([a, b]) for kind in (k.Add, k.Subtract, k.Multiply, k.Average, k.Maximum, k.Minimum)]
    joined = [k.Concatenate(axis)([b, a, x]) for axis in (1, -1)]
    return keras.Model([x, y], [*merged, *joined, k.Multiply()([a, y]), k.Add()([a, b, x])])


def arithmetic(keras):
    x = keras.Input((4, 5, 3), name="x")
    a = keras.layers.Conv2D(3, 1)(x)
    return keras.Model(x, [a + x, 2.0 - a, a * x, a / 255.0])


def nested(keras):
    k = keras.layers
    x = keras.Input((4,), name="x")
    inner = keras.Sequential([k.Dense(4, name="a"), k.BatchNormalization(name="b")], name="inner")
    start = keras.Input((4,))
    fork = keras.Model(start, [k.Dense(4, name="c")(start), k.Dense(4, name="d")(start)], name="fork")
    shared = k.Dense(4, activation="tanh", name="shared")
    left, right = fork(inner(inner(x)))
    return keras.Model(x, {"left": shared(shared(left)), "right": fork(right)[1]})


def classifier(keras):
    k = keras.layers
    layers = [k.Conv2D(4, 3, activation="relu", name="conv"), k.Flatten(), k.Dense(3, "softmax", name="out")]
    return keras.Sequential([keras.Input((6, 5, 2), name="x"), *layers])


def saved(build, path):
    """The Keras model with random weights, our import of its file, and inputs by name."""
    keras = import_keras()
    rng = np.random.default_rng(0)
    model = build(keras)
    for weight in model.weights:
        if "float" in weight.dtype:
            values = rng.normal(0, 0.5, weight.shape)
            weight.assign(abs(values) + 0.1 if "variance" in weight.path else values)
    model.save(path)
    ours = faultsim.load_model(path)
    return model, ours, {port.name: rng.normal(size=(3, *port.shape)).astype("f") for port in ours.inputs}


def run(model, inputs):
    keras = import_keras()
    given = list(inputs.values())
    outputs = model(given if len(given) > 1 else given[0], training=False)
    return [output.detach().numpy() for output in keras.tree.flatten(outputs)]


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize(
    "build",
    [
        *(windows, sequences, channels_first, elementwise, merges, arithmetic, nested, classifier),
        *(transposed, slices, options, shared_with_nested),
    ],
)
def test_outputs_equal_those_of_keras(build, suffix, tmp_path):
    model, ours, inputs = saved(build, tmp_path / f"model{suffix}")
    found = import_keras().tree.flatten(faultsim.Simulator(ours, threads=1).outputs(inputs))
    for port, one, expected in zip(ours.outputs, found, run(model, inputs), strict=True):
        assert one.shape == expected.shape, port.name
        np.testing.assert_allclose(one, expected, rtol=1e-4, atol=1e-5, err_msg=port.name)
    simulator = faultsim.Simulator(ours, threads=1)
    output = ours.graph.output
    assert {site.dtype for site in ours.sites.values()} == {"float32"}
    searched = simulator.linearize(ours.check_patterns(inputs), [output])[0][output]
    np.testing.assert_allclose(
        searched.reshape(3, -1), simulator.good_responses(inputs), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(
    ("build", "suffix"), [(windows, ".keras"), (windows, ".h5"), (transposed, ".keras"), (options, ".h5")]
)
def test_a_weight_fault_is_that_weight_changed_in_keras(build, suffix, tmp_path):
    model, ours, inputs = saved(build, tmp_path / f"model{suffix}")
    simulator = faultsim.Simulator(ours, threads=1)
    rng = np.random.default_rng(1)
    for layer in model.layers[1:9]:
        sites = [site for site in ours.sites.values() if site.kind == "weight" and site.layer == layer.name]
        weights = {weight.name: weight for weight in layer.weights}
        assert len(sites) == len(weights) or layer.activation.__class__.__name__ == "PReLU"
        for site in sites:
            weight = weights[site.name.rpartition("/")[2]]
            index = tuple(rng.integers(site.shape))
            good = weight.value.detach().numpy().copy()
            faulty = good.copy()
            faulty[index] = 7
            weight.assign(faulty)
            expected = np.concatenate([one.reshape(3, -1) for one in run(model, inputs)], axis=1)
            weight.assign(good)
            (found,) = simulator.responses(
                inputs, faultsim.FaultList.of(ours, [(site.name, index, "stuck", 7)])
            )
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, err_msg=site.name)


def test_a_neuron_is_indexed_with_its_channel_last(tmp_path):
    model, ours, inputs = saved(classifier, tmp_path / "model.keras")
    conv, flatten, dense = model.layers
    hidden = conv(inputs["x"]).detach().numpy().copy()
    hidden[:, 3, :, 1] = 2
    fault = faultsim.FaultList.of(ours, [("conv", (3, None, 1), "stuck", 2)])
    found = faultsim.Simulator(ours, threads=1).outputs(inputs, fault=fault)
    np.testing.assert_allclose(found, dense(flatten(hidden)).detach().numpy(), atol=1e-5)
    assert ours.classifier and ours.scores != "out"
    assert (ours.site("conv").shape, ours.site("conv").channels) == ((4, 3, 4), 4)


def test_each_call_of_a_shared_layer_is_a_site_and_its_weights_are_one(tmp_path):
    _, ours, _ = saved(nested, tmp_path / "model.keras")
    assert {"shared", "shared@2", "inner/a", "inner/a@2", "fork/d@2", "inner/b/gamma"} <= set(ours.sites)
    assert [name for name in ours.sites if name.startswith("shared/")] == ["shared/kernel", "shared/bias"]


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_layer_that_nested_models_share_is_faulty_in_all_of_them(suffix, tmp_path):
    model, ours, inputs = saved(shared_with_nested, tmp_path / f"model{suffix}")
    kernels = [name for name, site in ours.sites.items() if site.role == "kernel"]
    (name,) = (name for name in kernels if "shared" in name)
    kernel = model.get_layer("shared").kernel
    faulty = kernel.value.detach().numpy().copy()
    faulty[1, 2] = 7
    kernel.assign(faulty)
    fault = faultsim.FaultList.of(ours, [(name, (1, 2), "stuck", 7)])
    found = faultsim.Simulator(ours, threads=1).outputs(inputs, fault=fault)
    np.testing.assert_allclose(found, run(model, inputs)[0], atol=1e-5)
    assert len(kernels) == 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda k: k.UnitNormalization(name="odd"),
            r"layer 'odd' \(UnitNormalization\): this kind of layer is not supported",
        ),
        (lambda k: k.Lambda(lambda x: x + 1, name="odd"), r"layer 'odd' \(Lambda\)"),
        (lambda k: lambda x: x[0], "it indexes the batch axis"),
        (lambda k: lambda x: k.Dropout(0.5)(x, training=True), "the argument 'training'"),
        (lambda k: type("Mine", (k.Identity,), {})(), r"\(Mine\): (it is custom code|this kind of)"),
    ],
)
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_what_is_not_supported_is_named(make, message, suffix, tmp_path):
    keras = import_keras()
    x = keras.Input((4, 3))
    keras.Model(x, make(keras.layers)(x)).save(tmp_path / f"model{suffix}")
    with pytest.raises(faultsim.ModelError, match=message):
        faultsim.load_model(tmp_path / f"model{suffix}")
