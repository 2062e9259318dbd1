"""Networks small enough to reason about by hand, or to search almost completely."""

import itertools

import numpy as np

from faultsim import FaultList
from faultsim.graph import GraphBuilder, Port
from tests.support.random_networks import as_model


def dense_network(*layers, activation=("clip", 0, np.inf), classifier=None):
    """x -> fc1 -> act1 -> ... from (weight, bias) pairs, named w1, b1 and so on."""
    b = GraphBuilder()
    (x,) = b.inputs([Port("x", (len(layers[0][0][0]),), "float32")])
    for n, pair in enumerate(layers, 1):
        params = (b.param(f"{k}{n}", np.array(v, np.float32)) for k, v in zip("wb", pair, strict=True))
        x = b.name(b.dense(x, *params), f"fc{n}")
        if n < len(layers):
            x = b.name(b.unary(x, *activation), f"act{n}")
    return as_model(b, x, classifier=classifier)


def plane_network(seed):
    """A random piecewise-linear network of two inputs, and faults of many sizes in it."""
    rng = np.random.default_rng(seed)
    sizes = [2, *rng.integers(2, 5, rng.integers(1, 4)), rng.choice([1, 2, 3])]
    layers = [(rng.normal(0, 1.5, (o, i)), rng.normal(0, 0.7, o)) for i, o in itertools.pairwise(sizes)]
    functions = [("clip", 0, np.inf), ("clip", 0, 1), ("leaky_relu", 0.1), ("hard_sigmoid", 0.5, 0.5)]
    model = dense_network(*layers, activation=functions[seed % 4])
    faults = []
    for site in rng.choice(list(model.sites.values()), 16):
        index = [int(rng.integers(size)) for size in site.shape]
        effect = (
            ("flip", rng.integers(16, 32)) if site.kind == "weight" else ("stuck", rng.choice([0, 0.3, 1]))
        )
        faults.append((site.name, index, *effect))
    return model, FaultList.of(model, [*faults, faults[:2], faults[2:4]])
