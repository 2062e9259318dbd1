"""The options that say how to read a file of inputs."""

import argparse
from typing import TYPE_CHECKING

from atpg.data.resizing import FILTERS, WAYS

if TYPE_CHECKING:
    from faultsim.base.arrays import Array
    from faultsim.io.files import PathLike
    from faultsim.model import ModelInfo


def add_data_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "reading inputs",
        "Inputs come from .npy, .npz (FILE.npz:KEY), IDX or CSV files, or a folder of images. "
        "The model gets (value * scale - mean) / std.",
    )
    group.add_argument("--key", metavar="NAME", help="the array to take from an .npz file")
    group.add_argument("--limit", type=int, metavar="N", help="use only the first N inputs of each file")
    group.add_argument("--scale", type=_ratio, metavar="S", help="a factor, such as 1/255 for 8-bit pixels")
    group.add_argument("--mean", type=float, nargs="+", metavar="M", help="one mean, or one per channel")
    group.add_argument("--std", type=float, nargs="+", metavar="D", help="one divisor, or one per channel")
    group.add_argument(
        "--layout",
        type=str.lower,
        choices=("nchw", "nhwc"),
        help="whether the file has its channels first or last (default: as the model has them)",
    )
    group.add_argument(
        "--quantise",
        "--quantize",
        action="store_true",
        help="the values are real ones: turn them into an integer input's, by its scale and zero point",
    )
    group.add_argument(
        "--resize", type=str.lower, choices=WAYS, help="bring images to the model's size in this way"
    )
    group.add_argument("--resize-filter", type=str.lower, choices=FILTERS, help=f"default: {FILTERS[0]}")
    group.add_argument("--grey", "--gray", action="store_true", help="turn colour images into one channel")


def read_inputs(
    args: argparse.Namespace, path: "PathLike", model: "ModelInfo", *, limit: int | None = None
) -> "Array":
    """The inputs at `path`, read as the options say. `limit` takes the place of --limit."""
    from atpg.data import load_inputs

    return load_inputs(
        path,
        model,
        key=args.key,
        limit=args.limit if limit is None else limit,
        scale=args.scale,
        mean=args.mean,
        std=args.std,
        layout=args.layout,
        quantise=args.quantise,
        resize=args.resize,
        resize_filter=args.resize_filter,
        grey=args.grey,
    )


def _ratio(text: str) -> float:
    top, slash, bottom = text.partition("/")
    try:
        return float(top) / float(bottom) if slash else float(top)
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number or a ratio such as 1/255") from None
