"""What a campaign studies: the plain network on the user's inputs, and perhaps a clipped copy."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from atpg.campaigns.outcomes import Network, part_of
from faultsim.base.arrays import Array, Progress
from faultsim.faults.fault_list import FaultList
from faultsim.graph.clipping import Ranges
from faultsim.model import ModelInfo

PLAIN = "plain"
CLIPPED = "clipped"


@dataclass(frozen=True, eq=False)
class Subject:
    """networks: `PLAIN`, and perhaps `CLIPPED`, whose `ranges` were learnt from `learnt_from` inputs."""

    networks: dict[str, Network]
    ranges: Ranges = field(default_factory=dict)
    learnt_from: int = 0
    learnt_from_own_inputs: bool = False

    @property
    def plain(self) -> Network:
        return self.networks[PLAIN]

    @property
    def model(self) -> ModelInfo:
        return self.plain.simulator.model

    @property
    def input_count(self) -> int:
        return len(self.plain.inputs)

    def with_clips(self, ranges: Ranges, learnt_from: Array) -> "Subject":
        plain = self.plain
        clipped = replace(plain, simulator=plain.simulator.clipped(ranges))
        own = learnt_from is plain.inputs or np.array_equal(learnt_from, plain.inputs)
        return Subject({PLAIN: plain, CLIPPED: clipped}, ranges, len(learnt_from), own)

    def with_answers(self, progress: Progress) -> "Subject":
        """See `Network.answers`. They take a pass over every input, so only some campaigns have them."""
        networks = {
            name: network.with_answers(part_of(progress, number * 100, 100, len(self.networks) * 100))
            for number, (name, network) in enumerate(self.networks.items())
        }
        return replace(self, networks=networks)

    def count(
        self, faults: FaultList, paired_with: Array | None, progress: Progress
    ) -> dict[str, pd.DataFrame]:
        """`Network.count` of each network, on the same faults and inputs."""
        counts = {}
        for number, (name, network) in enumerate(self.networks.items()):
            report = part_of(progress, number * len(faults), len(faults), len(self.networks) * len(faults))
            counts[name] = network.count(faults, paired_with, report)
        return counts
