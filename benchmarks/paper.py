"""The evaluation of Moussa et al., on the benchmark networks: python -m benchmarks.paper [--plots DIR]

It prints our tables beside theirs. The paper's figures come from its slides.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import atpg
import faultsim
from atpg.compaction.methods import Compactor
from atpg.generators import Problem
from atpg.generators.base.budget import Budget
from atpg.generators.base.numerics import softmax
from atpg.generators.base.search import Search
from atpg.generators.methods import fgsm, paper
from atpg.generators.search.pool import Pool
from atpg.patterns.conditions import Conditions
from benchmarks.common import load_data, reference
from faultsim import FaultList, Label
from faultsim.base.arrays import Array

IMAGES = 1000
MULTIPLES = 40
FAULT_COUNTS = (1, 2, 4, 8, 16, 32)
SPACE = atpg.InputSpace(0, 1, 256)
UNGUARDED = Label(guard=0)  # the paper counts any change of the label
SOURCES = ("Random", "FGSM", "Paper's method")


@dataclass(frozen=True)
class Experiment:
    """A row of the paper's first table. share: of the neurons that are stuck together, or None for one.

    published: deviation and changed labels for each of `SOURCES`, then the two compaction ratios.
    """

    network: str
    layers: str
    value: float
    share: float | None
    published: str

    @property
    def name(self) -> str:
        share = f" ({self.share:.0%})" if self.share else ""
        return " ".join(f"{self.network} {self.layers} SA{self.value:g}{share}".split())


EXPERIMENTS = (
    Experiment("mlp-sigmoid", "", 0, None, "0.16 ± 0.25, 15%|0.24 ± 0.19, 20%|0.85 ± 0.28, 95%|6.3|4.7"),
    Experiment("mlp-sigmoid", "", 0, 0.1, "0.16 ± 0.22, 20%|0.35 ± 0.33, 20%|1.01 ± 0.21, 90%|3.0|3.3"),
    Experiment("cnn-relu6", "dense", 3, None, "0.06 ± 0.09, 0%|0.13 ± 0.09, 25%|0.39 ± 0.16, 100%|6.6|2.2"),
    Experiment("cnn-relu6", "dense", 6, 0.1, "0.29 ± 0.38, 20%|0.34 ± 0.24, 20%|1.04 ± 0.21, 100%|5.3|2.2"),
    Experiment("cnn-relu", "conv", 6, None, "0.85 ± 0.59, 66%|1.17 ± 0.37, 88%|1.41 ± 0.00, 100%|15.5|10.3"),
    Experiment("cnn-relu6", "conv", 0, 0.06, "0.26 ± 0.41, 19%|0.20 ± 0.27, 19%|1.23 ± 0.46, 88%|2.6|5.3"),
)
# Its second table: the seconds of the heuristic and of clustering, then the three ratios.
COMPACTION = {
    "mlp-sigmoid": "0.0015|0.708|6.3|2.0|12.6",
    "mlp-tanh": "0.0019|0.493|4.5|2.0|9.0",
    "mlp-relu": "0.0014|0.461|5.1|3.0|15.3",
    "mlp-relu6": "0.0015|0.336|4.2|1.5|6.3",
    "cnn-relu": "0.0018|0.988|6.8|2.5|17.0",
    "cnn-relu6": "0.0016|0.975|5.6|1.4|7.8",
}


class Subject:
    """A benchmark network with its test images."""

    def __init__(self, network: str, threads: int | None, seed: int) -> None:
        self.model = faultsim.load_model(reference() / "models" / "bench" / f"{network}.onnx")
        self.simulator = faultsim.Simulator(self.model, threads=threads)
        self.seed = seed
        self.images, self.labels = load_data(network, count=IMAGES)
        self.layers = [site for site in self.model.sites.values() if site.bounds]

    def faults(self, layers: Sequence[str] | None, value: float, multiple: float | None = None) -> FaultList:
        sample = MULTIPLES if multiple else None
        return faultsim.make_faults(
            self.model, layers=layers, values=[value], multiple=multiple, sample=sample, seed=self.seed
        )

    def accuracies(self, faults: FaultList) -> Array:
        return (self.simulator.responses(self.images, faults).argmax(axis=2) == self.labels).mean(axis=1)

    def patterns(self, faults: FaultList) -> dict[str, Array]:
        """From each of `SOURCES`, pattern n for fault n."""
        problem = Problem(self.simulator, faults, Conditions(UNGUARDED, SPACE), self.images)
        search = Search(problem, Budget(self.model), np.random.default_rng(self.seed))
        count = len(faults)
        made = (
            search.noise(count),
            fgsm.perturb(search, search.real(count)),
            np.vstack([*paper.propose(search, Pool(problem, search.budget))]),
        )
        return dict(zip(SOURCES, map(problem.deliverable, made), strict=True))

    def deviations(self, patterns: Array, faults: FaultList) -> tuple[Array, Array]:
        """[fault] twice, on each fault's own pattern: the distance of the softmax, and a change of label."""
        good = self.simulator.scores(patterns)
        faulty = np.vstack(
            [self.simulator.responses(one[None], faults[n])[0] for n, one in enumerate(patterns)]
        )
        distance = np.linalg.norm(softmax(good) - softmax(faulty), axis=1)
        return distance, good.argmax(axis=1) != faulty.argmax(axis=1)

    def compacted(self, patterns: Array, faults: FaultList) -> dict[str, tuple[int, int, float]]:
        """For no compaction and the paper's three ways: patterns, detected faults and CPU seconds."""
        matrix = self.simulator.detect(patterns, faults, observe=UNGUARDED)
        compactor = Compactor(patterns, matrix, repair=False, seed=self.seed)
        found = {}
        for method in ("none", "greedy+kmeans", "greedy", "kmeans"):  # the second pays for the imports
            started = time.process_time()
            picks = compactor.select(method).picks
            seconds = time.process_time() - started
            found[method] = len(picks), int(matrix.select(picks).detected().sum()), seconds
        return found

    def default_flow(self, faults: FaultList) -> str:
        started = time.process_time()
        summary = atpg.run(
            self.simulator,
            faults=faults,
            input_range=(SPACE.low, SPACE.high),
            input_levels=SPACE.levels,
            criteria=(),
            compare=False,
            seed=self.seed,
        ).summary
        return f"{summary['detected']} in {summary['patterns']}|{time.process_time() - started:.0f}"


def row(*cells: object) -> None:
    print(f"| {'|'.join(map(str, cells)).replace('|', ' | ')} |", flush=True)


def heading(title: str, columns: str) -> None:
    print(f"\n{title}\n")
    row(columns)
    print("|---" * (columns.count("|") + 1) + "|")


def accuracy_under_faults(subjects: dict[str, Subject]) -> Figure:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    by_layer, by_count = figure.subplots(1, 2, sharey=True)
    heading(
        "Accuracy in % under stuck-at-0 faults",
        f"Network|Good|One fault, mean (worst) by layer|Mean with {', '.join(map(str, FAULT_COUNTS))} faults",
    )
    for name, subject in subjects.items():
        good = 100 * (subject.simulator.scores(subject.images).argmax(axis=1) == subject.labels).mean()
        layers = [100 * subject.accuracies(subject.faults([site.name], 0)) for site in subject.layers]
        counts = [100 * subject.accuracies(subject.faults(None, 0, count)).mean() for count in FAULT_COUNTS]
        singles = ", ".join(f"{one.mean():.1f} ({one.min():.0f})" for one in layers)
        row(name, f"{good:.1f}", singles, ", ".join(f"{one:.0f}" for one in counts))
        by_layer.plot(range(1, len(layers) + 1), [one.mean() for one in layers], marker="o", label=name)
        by_count.plot(FAULT_COUNTS, counts, marker="o")
    by_layer.set(xlabel="Layer of the one stuck neuron or channel", ylabel="Mean accuracy (%)", ylim=(0, 100))
    by_layer.legend(ncols=2, frameon=False)
    by_count.set(xlabel="Stuck neurons or channels", xscale="log")
    by_count.set_xticks(FAULT_COUNTS, map(str, FAULT_COUNTS))
    by_count.minorticks_off()
    return figure


def pattern_sources(subjects: dict[str, Subject]) -> Figure:
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    heading(
        "Deviation and changed labels, and compaction ratios",
        f"Experiment|Figures|{'|'.join(SOURCES)}|Heuristic|Clustering|Default flow: faults in patterns|CPU s",
    )
    for experiment, axes in zip(EXPERIMENTS, figure.subplots(2, 3, sharex=True).flat, strict=True):
        subject = subjects[experiment.network]
        kinds = {site.name: "conv" if len(site.shape) > 1 else "dense" for site in subject.layers}
        layers = [name for name, kind in kinds.items() if experiment.layers in ("", kind)]
        faults = subject.faults(layers, experiment.value, experiment.share)
        patterns = subject.patterns(faults)
        found = [subject.deviations(patterns[source], faults) for source in SOURCES]
        sizes = subject.compacted(patterns[SOURCES[-1]], faults)
        row(experiment.name, "paper", experiment.published, "", "")
        row(
            f"{len(faults)} faults",
            "ours",
            *(f"{far.mean():.2f} ± {far.std():.2f}, {changed.mean():.0%}" for far, changed in found),
            *(f"{len(faults) / sizes[method][0]:.1f}" for method in ("greedy", "kmeans")),
            subject.default_flow(faults),
        )
        axes.hist([far for far, _ in found], bins=np.linspace(0, 1.42, 11), label=SOURCES)
        axes.set_title(experiment.name, fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("Distance between the good and the faulty softmax", fontsize=10)
    figure.supylabel("Faults", fontsize=10)
    return figure


def compaction(subjects: dict[str, Subject]) -> None:
    heading(
        "Compaction of one pattern for each stuck-at-0 fault",
        "Network|Figures|Heuristic s|Clustering s|Heuristic|Clustering after it|Combined"
        "|Heuristic: faults in patterns|Combined: faults in patterns|Default flow: faults in patterns|CPU s",
    )
    for name, published in COMPACTION.items():
        subject = subjects[name]
        faults = subject.faults(None, 0)
        sizes = subject.compacted(subject.patterns(faults)[SOURCES[-1]], faults)
        full, greedy, both = (sizes[method][0] for method in ("none", "greedy", "greedy+kmeans"))
        row(name, "paper", published, "", "", "", "")
        row(
            f"{len(faults)} faults",
            "ours",
            f"{sizes['greedy'][2]:.4f}|{sizes['kmeans'][2]:.3f}",
            f"{full / greedy:.1f}|{greedy / both:.1f}|{full / both:.1f}",
            *("{1} in {0}".format(*sizes[method]) for method in ("greedy", "greedy+kmeans")),
            subject.default_flow(faults),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plots", type=Path, metavar="DIR", help="where to save the two plots")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    subjects = {name: Subject(name, args.threads, args.seed) for name in COMPACTION}
    for name, study in (("accuracy", accuracy_under_faults), ("deviation", pattern_sources)):
        figure = study(subjects)
        if args.plots:
            args.plots.mkdir(parents=True, exist_ok=True)
            figure.savefig(args.plots / f"paper-{name}.png", dpi=90)
    compaction(subjects)
    print(f"\n{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
