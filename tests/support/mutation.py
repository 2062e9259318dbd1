"""Seeded damage to files, for checking that a reader either reads or refuses."""

import numpy as np

from faultsim import InputError


def damaged(data, count, seed=0):
    """Copies of `data` that are cut short, or have a few bytes changed, dropped or made extreme."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        copy, way = bytearray(data), rng.integers(8)
        for at in rng.integers(len(data), size=rng.integers(1, 4)):
            if way == 0:
                del copy[at:]
            elif way == 1:
                del copy[at : at + 1]
            elif way == 2:
                copy[at & ~3 : (at & ~3) + 4] = [b"\xff\xff\xff\x7f", b"\xff" * 4, b"\0" * 4][rng.integers(3)]
            else:
                copy[at] = data[at] ^ 1 << rng.integers(8) if way < 6 else rng.integers(256)
        yield bytes(copy)


def count_refusals(read, cases):
    """How many cases `read` refuses. Any other exception than an InputError gets through."""
    refused = 0
    for case in cases:
        try:
            read(case)
        except InputError:
            refused += 1
    return refused
