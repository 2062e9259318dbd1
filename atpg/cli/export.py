"""`atpg export`: a pattern set as tester or firmware files."""

import argparse

from atpg.cli.folder_options import add_folder_options, open_folder
from atpg.cli.main import DONE
from atpg.exporters import FORMATS, export
from atpg.pages.numbers import count_of

_FILES_SHOWN = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_options(parser)
    parser.add_argument(
        "--format",
        required=True,
        type=str.lower,
        choices=FORMATS,
        help="a C99 self-test, STIL, raw binary, CSV, or ONNX test-data folders",
    )
    parser.add_argument("--pins", metavar="FILE", help="for stil: the description of the pins and the bus")
    parser.add_argument("--prefix", metavar="NAME", help="for c: of the files and names (default: selftest)")
    parser.add_argument(
        "--allow-false-fails", action="store_true", help="export a set that a good runtime is known to fail"
    )
    parser.add_argument("--out", required=True, metavar="DIR2", help="the folder to write")


def run(args: argparse.Namespace) -> int:
    folder, simulator = open_folder(args)
    manifest = export(
        simulator,
        folder.patterns(),
        args.out,
        format=args.format,
        pins=args.pins,
        prefix=args.prefix,
        allow_false_fails=args.allow_false_fails,
    )
    names = ["manifest.json", *manifest["files"]]
    more = f" and {len(names) - _FILES_SHOWN:,} more" if len(names) > _FILES_SHOWN else ""
    patterns = count_of(manifest["patterns"], "pattern")
    print(f"Wrote {patterns} to {args.out}: {', '.join(names[:_FILES_SHOWN])}{more}")
    print(f"A pattern passes when {manifest['passes_when']}.")
    for note in manifest["notes"]:
        print(note)
    return DONE
