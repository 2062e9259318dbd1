"""The options of a fault campaign, here or as a server's job."""

from dataclasses import replace
from typing import Any

from atpg.cli.common.data_options import DataOptions, read_inputs
from atpg.cli.common.fault_options import PresetOptions
from atpg.cli.common.judge_options import JudgeOptions, open_judge
from atpg.flow.declaring import Options, option, switch
from atpg.flow.option_values import positive_number, share, whole_number
from faultsim.base.arrays import Array
from faultsim.faults.sampling import read_sample
from faultsim.model import ModelInfo


class _ErrorRates(Options, heading="accuracy against bit error rate"):
    error_rates: list[float] | None = option(
        "in place of single faults, let every bit fail with each of these chances, such as 1e-7 1e-6 1e-5",
        metavar="RATE",
        parse=share,
        alias="--ber",
    )
    trials: int | None = option(
        "at each rate, each on every input (default: 100 or, if that is too much work, trials of one input)",
        metavar="N",
        parse=whole_number(1),
    )


class _Clipping(Options, heading="range clipping"):
    clip: bool = switch("compare with the network whose activations are clipped to their range on --data")
    clip_data: str | None = option(
        "learn the ranges from all these inputs, whatever --limit says", metavar="X", path=True
    )
    clip_layers: list[str] | None = option(
        "clip these tensors, in place of every activation function's output; * works", metavar="NAME"
    )


class CampaignOptions(_ErrorRates, _Clipping, JudgeOptions, PresetOptions, DataOptions):
    data: str = option("the inputs that the network meets in use", metavar="X", path=True, required=True)
    labels: str | None = option(
        "the right class of each input, for accuracy: .npy, FILE.npz:KEY, IDX, or CSV", metavar="Y", path=True
    )
    faults: str | None = option("a fault list, in place of a sample of a preset", metavar="F.csv", path=True)
    transient: bool = switch("a fault lasts for one inference (default preset: activation-bits)")
    tolerance: float = option(
        "an output that is off by no more than this is unchanged (default: 0.001)", default=0.001, metavar="T"
    )
    effort: float = option(
        "scales the most work that the sample may take (default: 1, for a few minutes)",
        default=1.0,
        metavar="E",
        parse=positive_number,
    )


_AS_GIVEN = (*_ErrorRates.declared(), *PresetOptions.declared())
_AS_GIVEN += ("transient", "tolerance", "effort", "clip_layers", "label_of", "faults")


def check_campaign(args: CampaignOptions) -> None:
    """Refuse options that contradict each other, before a model is loaded."""
    from atpg.campaigns.settings import Settings

    Settings(**{name: getattr(args, name) for name in _AS_GIVEN})


def read_campaign(args: CampaignOptions, model: ModelInfo) -> tuple[Array, dict[str, Any]]:
    """The inputs, and the keywords of a campaign's `Settings`."""
    from atpg.data.labels import load_labels

    stated: dict[str, Any] = {name: getattr(args, name) for name in _AS_GIVEN}
    stated["judge"] = open_judge(args)
    inputs = read_inputs(args, args.data, model)
    stated["clip"] = args.clip
    if args.clip_data:  # the ranges need the rare values too, so --limit leaves these inputs whole
        stated["clip"] = read_inputs(replace(args, limit=None), args.clip_data, model)
    stated["labels"] = load_labels(args.labels, model, args.limit) if args.labels else None
    if args.faults:
        listed, sample = read_sample(args.faults, model, for_shares=True)
        stated["faults"] = sample or listed
    return inputs, stated
