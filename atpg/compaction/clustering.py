"""The paper's second method: cluster the patterns by k-means, and keep one of each cluster.

It looks at the patterns and not at what they detect, so it can lose faults. Every run compares its
set with this method, and importing scikit-learn would take a hundred times as long as clustering that set.
"""

from dataclasses import dataclass

import numpy as np

from faultsim.base.arrays import Array, Progress, first_equal_rows

# Past these sizes the search is thinned out, as the silhouette is quadratic in the number of patterns.
_EVERY_K_UP_TO = 64
_VALUES_OF_K = 20
_MOST_CLUSTERS = 200
_MOST_PATTERNS = 1000
_MOST_ROUNDS = 300
_ELEMENTS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Clusters:
    """picks: the position of the pattern nearest to each centre. silhouette: None under 3 patterns."""

    picks: Array
    silhouette: float | None


def cluster(inputs: Array, *, seed: int = 0, progress: Progress | None = None) -> Clusters:
    """The clusters of inputs [pattern, ...], for the k with the best silhouette score."""
    rng = np.random.default_rng(seed)
    flat = inputs.reshape(len(inputs), np.prod(inputs.shape[1:], dtype=int))
    sample = np.sort(rng.permutation(len(flat))[:_MOST_PATTERNS])
    sample = sample[np.unique(first_equal_rows(flat[sample] + 0))]  # adding turns -0.0 into 0.0
    if len(sample) < 3:
        return Clusters(sample, None)
    squares = _squared_distances(flat[sample])
    distances = np.sqrt(squares)
    values = _values_of_k(len(sample))
    best = Clusters(sample, None)
    for done, k in enumerate(values):
        if progress:
            progress(done, len(values))
        labels, to_centres = _k_means(squares, _first_centres(squares, k, rng))
        score = silhouette(distances, labels)
        if best.silhouette is None or score > best.silhouette:
            best = Clusters(sample[np.unique(to_centres.argmin(axis=1))], score)
    return best


def silhouette(distances: Array, labels: Array) -> float:
    """From -1 to 1: how much nearer the patterns are to their own cluster than to the next, on average.

    distances: [pattern, pattern]. labels: int [pattern], with every number up to the largest.
    """
    sizes = np.bincount(labels)
    if len(sizes) < 2:
        return 0.0
    sums = _sums_by_cluster(distances, labels)
    own = (labels, np.arange(len(labels)))
    inside = sums[own] / np.maximum(sizes[labels] - 1, 1)
    means = sums / sizes[:, None]
    means[own] = np.inf
    outside = means.min(axis=0)
    larger = np.maximum(inside, outside)
    counted = (sizes[labels] > 1) & (larger > 0)  # a pattern that is alone scores 0
    return float(((outside - inside)[counted] / larger[counted]).sum() / len(labels))


def _squared_distances(flat: Array) -> Array:
    """[pattern, pattern]. K-means needs no more, so its rounds do not grow with the size of a pattern."""
    products = np.zeros((len(flat), len(flat)))
    for start in range(0, flat.shape[1], _ELEMENTS_AT_ONCE):
        part = flat[:, start : start + _ELEMENTS_AT_ONCE].astype(np.float64)
        part -= part.mean(axis=0)
        products += part @ part.T
    lengths = products.diagonal()
    squares = np.maximum(lengths[:, None] + lengths - 2 * products, 0)
    # Rounded, so that the last bits of a matrix product, which depend on the processor, break no tie.
    scale = squares.max() or 1.0
    return (squares / scale).astype(np.float32).astype(np.float64)


def _first_centres(squares: Array, k: int, rng: np.random.Generator) -> list[int]:
    """Greedy k-means++: each centre is the best of a few patterns, drawn by their distance from the rest."""
    centres = [int(rng.integers(len(squares)))]
    nearest = squares[centres[0]]
    while len(centres) < k and nearest.any():
        drawn = rng.choice(len(squares), 2 + int(np.log(k)), p=nearest / nearest.sum())
        with_each = np.minimum(nearest, squares[drawn])
        winner = with_each.sum(axis=1).argmin()
        centres.append(int(drawn[winner]))
        nearest = with_each[winner]
    return centres


def _k_means(squares: Array, centres: list[int]) -> tuple[Array, Array]:
    """Lloyd's rounds. Gives each pattern's cluster, and the squares [cluster, pattern] to the means."""
    to_centres = squares[centres]
    labels = np.full(len(squares), -1)
    for _ in range(_MOST_ROUNDS):
        nearest = np.unique(to_centres.argmin(axis=0), return_inverse=True)[1]  # an empty cluster goes
        if (nearest == labels).all():
            break
        labels = nearest
        sizes = np.bincount(labels)
        to_members = _sums_by_cluster(squares, labels) / sizes[:, None]
        # The mean square to the members is the square to their mean, plus their variance.
        variances = np.bincount(labels, to_members[labels, np.arange(len(labels))]) / (2 * sizes)
        to_centres = to_members - variances[:, None]
    return labels, to_centres


def _sums_by_cluster(rows: Array, labels: Array) -> Array:
    return np.array([rows[labels == label].sum(axis=0) for label in range(labels.max() + 1)])


def _values_of_k(patterns: int) -> list[int]:
    top = min(patterns - 1, _MOST_CLUSTERS)
    if top <= _EVERY_K_UP_TO:
        return list(range(2, top + 1))
    return np.unique(np.geomspace(2, top, _VALUES_OF_K).round().astype(int)).tolist()
