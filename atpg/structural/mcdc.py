"""MC/DC over all unordered pairs of inputs: the work, cut into tiles for a pool of threads."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from atpg.structural.coverage import Part
from atpg.structural.criteria import MCDC
from atpg.structural.kernels import NEVER
from atpg.structural.network import Link, NeuronLayer
from atpg.structural.pair_kernels import TILE, count_pairs
from atpg.structural.profile import Profile
from atpg.structural.values import Store
from faultsim.base.arrays import Array, Progress
from faultsim.simulator import available_cores

_WORK_AT_ONCE = 2**25  # later inputs times neuron pairs: well under a second


def measure_pairs(
    store: Store,
    links: Sequence[Link],
    kinds: Sequence[str],
    profile: Profile | None,
    *,
    threads: int | None = None,
    progress: Progress | None = None,
) -> dict[str, list[Part]]:
    """For each of these variants, one part for each link."""
    inputs = len(store.positions)
    slots = np.array([kinds.index(kind) if kind in kinds else -1 for kind in MCDC], np.int64)
    shapes = [(len(kinds), condition.width, decision.width) for condition, decision in links]
    counts = [np.zeros(shape, np.int64) for shape in shapes]
    first = [np.full(shape, NEVER) for shape in shapes]
    lock = threading.Lock()

    def side(layer: NeuronLayer, start: int, later: range) -> tuple[Array, Array, Array]:
        rows = store[layer]
        tile = np.zeros((layer.width, TILE), np.float32)
        tile[:, : inputs - start] = rows[:, start : start + TILE]
        return tile, rows[:, later.start : later.stop].T.copy(), _steps(layer, profile)

    def work(task: tuple[int, int, range]) -> None:
        n, start, later = task
        found = np.zeros(shapes[n], np.int64)
        earliest = np.full(shapes[n], NEVER)
        sides = (side(layer, start, later) for layer in links[n])
        count_pairs(*sides, (start, later.start, inputs), slots, found, earliest)
        with lock:
            counts[n] += found
            np.minimum(first[n], earliest, out=first[n])

    tasks = list(_tasks(links, inputs))
    pool = ThreadPoolExecutor(threads or available_cores())
    try:
        for done, _ in enumerate(pool.map(work, tasks), 1):
            if progress:
                progress(done, len(tasks))
    finally:
        pool.shutdown(cancel_futures=True)
    return {
        kind: [_part(link, counts[n][slot], first[n][slot], store.positions) for n, link in enumerate(links)]
        for slot, kind in enumerate(kinds)
    }


def _tasks(links: Sequence[Link], inputs: int) -> Iterator[tuple[int, int, range]]:
    """(link, first input of a tile, later inputs to pair with the tile)."""
    for n, (condition, decision) in enumerate(links):
        step = min(max(_WORK_AT_ONCE // (condition.width * decision.width), 16), 2 * TILE)
        for start in range(0, inputs, TILE):
            for later in range(start + 1, inputs, step):
                yield n, start, range(later, min(later + step, inputs))


def _steps(layer: NeuronLayer, profile: Profile | None) -> Array:
    """The profile's steps rounded down to float32, which leaves `difference > step` as it was."""
    if profile is None:
        return np.full(layer.width, np.inf, np.float32)
    unrounded = profile.limits[layer.tensor].change
    steps = unrounded.astype(np.float32)
    return np.where(steps > unrounded, np.nextafter(steps, np.float32(0)), steps)


def _part(link: Link, counts: Array, pairs: Array, positions: Array) -> Part:
    met = counts > 0
    first = np.full_like(pairs, NEVER)
    partner = pairs
    later, earlier = np.divmod(pairs[met], max(len(positions), 1))
    first[met] = positions[later]
    partner[met] = positions[earlier]
    return Part(link, counts, first, partner)
