import numpy as np
import pytest

from atpg.compaction.budgets import Room
from atpg.compaction.clustering import cluster, silhouette
from atpg.compaction.methods import METHODS, Compactor
from faultsim import DetectionMatrix, InputError

# Three tight groups of four. Each pattern detects its group's fault, and the last one also one of its own.
GROUPS = np.repeat(np.arange(3), 4)
INPUTS = (10 * np.eye(3)[GROUPS] + np.tile([0.0, 0.1, -0.1, 0.3], 3)[:, None]).astype(np.float32)
MATRIX = DetectionMatrix.from_numpy(np.column_stack([np.eye(3, dtype=bool)[GROUPS], np.arange(12) == 11]))


def test_the_silhouette_finds_the_groups():
    found = cluster(INPUTS)
    assert found.picks.tolist() == [1, 5, 9]  # the nearest to each group's mean, which is at 0.075
    assert found.silhouette > 0.9


@pytest.mark.parametrize(("inputs", "kept"), [(INPUTS[:0], 0), (INPUTS[:2], 2), (np.ones((9, 2, 2)), 1)])
def test_too_few_different_patterns_are_all_kept(inputs, kept):
    assert len(cluster(inputs).picks) == kept


@pytest.mark.parametrize(("repair", "patterns", "detected"), [(False, 3, 3), (True, 4, 4)])
def test_kmeans_shows_its_loss_and_repairs_it_unless_asked_not_to(repair, patterns, detected):
    chosen = Compactor(INPUTS, MATRIX, repair=repair).select("kmeans")
    assert (chosen.facts["clusters"], chosen.facts["lost_faults"]) == (3, 1)
    assert chosen.facts["repair_patterns"] == patterns - 3
    assert (len(chosen.picks), MATRIX.select(chosen.picks).detected().sum()) == (patterns, detected)


@pytest.mark.parametrize("method", [*METHODS, "none"])
def test_every_method_keeps_a_set_that_is_topped_up_in_front(method):
    picks = Compactor(INPUTS, MATRIX, fixed=3).select(method).picks
    assert picks[:3].tolist() == [0, 1, 2]
    assert len(set(picks)) == len(picks)
    assert MATRIX.select(picks).detected().all()


def test_a_budget_is_spent_on_second_detections_once_every_fault_has_one():
    compactor = Compactor(INPUTS, MATRIX, detections=3)
    picks = compactor.within(compactor.select("exact"), Room(np.ones(len(compactor.inputs)), 5)).picks
    assert len(set(picks)) == 5
    assert MATRIX.select(picks[:3]).detected().all()


def test_an_unknown_method_is_refused():
    with pytest.raises(InputError, match="not 'best'"):
        Compactor(INPUTS, MATRIX).select("best")


def test_the_silhouette_and_the_clusters_are_as_good_as_scikit_learns():
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances, silhouette_score

    rng = np.random.default_rng(0)
    points = 3 * rng.normal(size=(7, 20))[rng.integers(7, size=60)] + rng.normal(size=(60, 20))
    distances = pairwise_distances(points)
    for k in (2, 9, 50):  # the last has clusters of one pattern
        labels = np.unique(rng.integers(k, size=60), return_inverse=True)[1]
        assert silhouette(distances, labels) == pytest.approx(silhouette_score(points, labels))
    found = cluster(points)
    fit = KMeans(7, n_init=5, random_state=0).fit(points)
    assert found.silhouette == pytest.approx(silhouette_score(points, fit.labels_))
    assert found.picks.tolist() == sorted(fit.transform(points).argmin(axis=0))
