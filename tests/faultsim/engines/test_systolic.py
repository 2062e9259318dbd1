"""Faults in the accelerator, against the array's definition in numpy and against known answers."""

import numpy as np
import pytest

import faultsim
from faultsim.base import dtypes
from faultsim.engines.systolic import layers
from faultsim.engines.verdicts import judge
from faultsim.graph import Port, Quant
from faultsim.graph.builder import GraphBuilder
from faultsim.hardware.dataflows import DATAFLOWS
from faultsim.hardware.description import Hardware
from faultsim.hardware.example import example_mac
from faultsim.importers.accelerator import on_hardware
from tests.support import plain_array
from tests.support.random_networks import as_model, integer_network


def random_faults(model, seed, count, kinds, sizes=(1,), stars=0.0):
    """Each fault starts with a row of the first kind."""
    rng = np.random.default_rng(seed)

    def row(kind):
        sites = [site for site in model.sites.values() if site.kind == kind]
        site = sites[rng.integers(len(sites))]
        index = [None if rng.random() < stars else int(rng.integers(size)) for size in site.shape]
        if kind == "gate" or rng.random() < 0.1:
            return site.name, index, "stuck", rng.integers(2)
        bits = min(dtypes.bit_width(site.dtype), rng.choice([16, 32]))
        return site.name, index, str(rng.choice(["flip", "bit0", "bit1"])), rng.integers(bits)

    more = ([row(rng.choice(kinds)) for _ in range(rng.choice(sizes) - 1)] for _ in range(count))
    return faultsim.FaultList.of(model, [[row(kinds[0]), *rest] for rest in more])


def assert_as_defined(model, patterns, faults):
    """Pattern n is checked under every fault whose number leaves the remainder n."""
    simulator = faultsim.Simulator(model, threads=2)
    found = simulator.responses(patterns, faults, scores=True)
    for number in range(len(faults)):
        pattern = number % len(patterns)
        rows = list(plain_array.fault_rows(faults, number))
        right = plain_array.response(model, patterns[pattern], rows, model.scores)
        assert np.array_equal(found[number, pattern], right), (number, rows)
    assert (found != simulator.scores(patterns)).any()


def one_layer(seed, zero=0):
    """Its output is its sums, so that no error is lost to rounding."""
    rng = np.random.default_rng(seed)
    b = GraphBuilder()
    (x,) = b.inputs([Port("in", (6, 5, 4), "int8")])
    groups, outputs = [(1, 7), (2, 10), (6, 6)][seed % 3]
    values = rng.integers(-128, 128, (outputs, 6 // groups, 2, 2)).astype(np.int8)
    weight = b.param("w", values, quant=Quant(np.ones(()), np.array(zero)))
    sums = b.conv(x, weight, pads=(1, 0, 0, 1), groups=groups, input_zero=-7)
    return as_model(b, b.reshape(sums, [b.tensors[sums].size])), rng.integers(-128, 128, (3, 6, 5, 4))


@pytest.mark.parametrize("dataflow", DATAFLOWS)
@pytest.mark.parametrize("seed", range(3))
def test_the_sums_of_a_layer_are_as_defined(dataflow, seed):
    model, patterns = one_layer(seed, zero=[0, 127, -3][seed])
    model = on_hardware(model, Hardware(5 - seed, 2 + seed, dataflow, example_mac()))
    parts = [
        random_faults(model, seed, 30, ["register"]),
        random_faults(model, seed, 6, ["gate"]),
        random_faults(model, seed, 5, ["register", "gate"], sizes=(2, 5)),
        random_faults(model, seed, 8, ["register"], sizes=(1, 4), stars=0.4),
    ]
    assert_as_defined(model, patterns, faultsim.FaultList.join(parts))


@pytest.mark.parametrize("seed", range(6))
def test_sums_by_winograds_patches_are_as_defined(seed, monkeypatch):
    monkeypatch.setattr(layers, "MULTIPLIES_BYTES", False)
    rng = np.random.default_rng(seed)
    b = GraphBuilder()
    shape = (int(rng.integers(8, 14)), int(rng.integers(4, 8)), int(rng.integers(7, 20)))
    (x,) = b.inputs([Port("in", shape, "int8")])
    extreme = seed % 3 == 0
    size = (rng.integers(8, 12), shape[0], 3, 3)
    values = rng.choice([-128, 127], size) if extreme else rng.integers(-128, 128, size)
    weight = b.param("w", values.astype(np.int8), quant=Quant(np.ones(()), np.array([0, 127][seed % 2])))
    sums = b.conv(x, weight, pads=rng.integers(0, 3, 4).tolist(), input_zero=-7)
    model = as_model(b, sums)
    assert layers._suits_patches(model.graph, model.graph.nodes[-1])
    model = on_hardware(model, Hardware(3, 4, DATAFLOWS[seed % 2], example_mac()))
    patterns = rng.choice([-128, 127], (3, *shape)) if extreme else rng.integers(-128, 128, (3, *shape))
    assert_as_defined(model, patterns, random_faults(model, seed, 6, ["register"]))


@pytest.mark.parametrize("seed", range(4))
def test_whole_networks_with_mixed_faults_are_as_defined(seed):
    model, patterns = integer_network(seed)
    model = on_hardware(model, Hardware(3, 2, DATAFLOWS[seed % 2], example_mac()))
    parts = [
        random_faults(model, seed, 6, ["register"]),
        random_faults(model, seed, 0 if seed % 2 else 2, ["gate"]),
        random_faults(model, seed, 10, ["buffer"], sizes=(1, 30), stars=0.01),
        random_faults(model, seed, 8, ["register", "activation", "weight", "buffer"], sizes=(3,), stars=0.2),
        random_faults(model, seed, 3, ["activation", "weight"], sizes=(1, 2)),
    ]
    assert_as_defined(model, patterns, faultsim.FaultList.join(parts))


@pytest.mark.parametrize("input_type", ["int8", "uint8"])
def test_a_network_of_unsigned_bytes_is_as_defined(input_type):
    rng = np.random.default_rng(0)
    b = GraphBuilder()
    (x,) = b.inputs([Port("in", (3, 4, 4), "uint8")])

    def layer(x, name):
        values = rng.integers(0, 256, (3, 3, 2, 2)).astype(np.uint8)
        weight = b.param(f"{name}.weight", values, quant=Quant(np.ones(()), np.array(131)))
        sums = b.conv(x, weight, pads=(1, 1, 0, 0), input_zero=140)
        limits = {"zero": 120, "low": 0, "high": 255}
        return b.name(
            b.requantize(sums, None, np.array(0.004), rounding="double", dtype="uint8", **limits), name
        )

    x = layer(x, "first")
    x = b.qadd(
        x, layer(x, "second"), scales=np.array([0.1, 0.1, 0.2]), zeros=(120, 120, 130), low=0, high=255
    )
    x = layer(b.name(x, "added"), "last")
    hardware = Hardware(3, 2, DATAFLOWS[0], input_type=input_type, weight_type=input_type)
    model = on_hardware(as_model(b, b.reshape(x, [48])), hardware)
    faults = random_faults(model, 0, 30, ["register", "buffer", "activation"], sizes=(1, 3), stars=0.1)
    assert_as_defined(model, rng.integers(0, 256, (3, 3, 4, 4)), faults)


def test_equivalent_gate_faults_get_their_own_results():
    model, patterns = one_layer(0)
    model = on_hardware(model, Hardware(2, 1, DATAFLOWS[0], example_mac()))
    simulator = faultsim.Simulator(model)
    pins = example_mac().pin_names
    rows = [(pin, (1, 0), "stuck", value) for pin in pins for value in (0, 1)]
    once = simulator.responses(patterns[:1], faultsim.FaultList.of(model, rows))
    # A row that comes twice is a multiple fault, which is never merged with another.
    twice = simulator.responses(patterns[:1], faultsim.FaultList.of(model, [[row, row] for row in rows]))
    assert np.array_equal(once, twice)


@pytest.mark.parametrize("observe", [faultsim.Label(1), faultsim.Exact()], ids=["label", "exact"])
def test_verdicts_follow_the_responses_whatever_the_threads_and_the_dropping(observe):
    model, patterns = integer_network(5)
    model = on_hardware(model, Hardware(4, 3, DATAFLOWS[0], example_mac()))
    kinds = (["gate"], 1200), (["activation"], 20), (["register", "buffer"], 50)
    faults = faultsim.FaultList.join([random_faults(model, 0, count, kind) for kind, count in kinds])
    simulator = faultsim.Simulator(model, threads=1)
    patterns = patterns[:11]
    good = simulator.scores(patterns), simulator.good_responses(patterns)
    faulty = simulator.responses(patterns, faults, scores=True), simulator.responses(patterns, faults)
    right = judge(good, faulty, label=observe.name == "label", threshold=0.5)[0].T
    assert 0 < right.mean() < 1

    for threads, drop in ((1, None), (3, 1), (1, 2)):
        seen = []
        matrix = faultsim.Simulator(model, threads=threads).detect(
            patterns, faults, observe=observe, drop=drop, progress=lambda *now, seen=seen: seen.append(now)
        )
        assert np.array_equal(matrix.to_numpy(), right & (right.cumsum(axis=0) <= (drop or 11)))
        assert seen == sorted(seen) and seen[-1] == (right.size, right.size)
    assert simulator.detect(patterns[:0], faults).shape == (0, len(faults))


def test_progress_can_stop_a_campaign():
    model, patterns = one_layer(0)
    model = on_hardware(model, Hardware(2, 2, DATAFLOWS[1]))
    simulator = faultsim.Simulator(model)
    faults = faultsim.make_faults(model, "pe-registers")

    def stop(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulator.detect(patterns, faults, observe=faultsim.Exact(), progress=stop)
    assert simulator.detect(patterns, faults, observe=faultsim.Exact()).detected().any()


@pytest.mark.parametrize("array", ["ws16", "os8", "tree8", "os8-clocked"])
def test_results_equal_the_known_answers(reference, array):
    from faultsim.hardware.toml_file import read_hardware

    hardware = read_hardware(reference / "hardware" / f"{array}.toml")
    for network in ("resnet8", "kws"):
        model = on_hardware(
            faultsim.load_model(reference / f"models/wild/mlperf_{network}_int8.tflite"), hardware
        )
        simulator = faultsim.Simulator(model)
        stuck = reference / "hardware" / "known" / f"{network}-{array}.csv"
        for path in (stuck, *stuck.parent.glob(f"{stuck.stem}-slow.csv")):
            faults = faultsim.read_faults(path, model)
            known = np.load(path.with_suffix(".npz"))
            assert np.array_equal(simulator.responses(known["inputs"], faults, scores=True), known["scores"])
            assert np.array_equal(simulator.responses(known["inputs"], faults), known["outputs"])
