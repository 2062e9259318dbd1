"""`atpg inspect`: a model's inputs, outputs and fault sites."""

import argparse
import json
import math
from dataclasses import asdict
from typing import Any

from atpg.cli import options
from atpg.cli.main import DONE
from faultsim.base.arrays import Shape
from faultsim.faults import presets, targets
from faultsim.model import ModelInfo
from faultsim.runtimes import RUNTIMES

FORMAT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_options(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, for a script")
    options.add_simulator_options(parser)


def run(args: argparse.Namespace) -> int:
    record = _record(options.open_simulator(args).model)
    print(json.dumps(record, indent=2) if args.json else _text(record))
    return DONE


def _record(model: ModelInfo) -> dict[str, Any]:
    neurons = {site.name: site.channels for site in targets.neuron_sites(model)}
    sites = [
        {
            key: getattr(site, key)
            for key in ("name", "kind", "role", "layer", "shape", "dtype", "channel_axis")
        }
        | {"range": site.bounds and [end if math.isfinite(end) else None for end in site.bounds]}
        | {"neurons": neurons.get(site.name, 0)}
        for site in model.sites.values()
    ]
    return {
        "format_version": FORMAT_VERSION,
        **{key: getattr(model, key) for key in ("name", "id", "format", "classifier")},
        **{key: getattr(model, key) for key in ("runtime", "bit_exact", "import_check", "import_warning")},
        "inputs": [asdict(port) for port in model.inputs],
        "outputs": [asdict(port) for port in model.outputs],
        "sites": sites,
        "presets": presets.sizes(model),
    }


def _text(record: dict[str, Any]) -> str:
    from atpg.report.terminal import aligned

    ports = [
        [side, port["name"], _shape(port["shape"]), port["dtype"]]
        for side in ("input", "output")
        for port in record[f"{side}s"]
    ]
    sites = [
        [
            *(site["name"], site["kind"], site["role"], _shape(site["shape"]), site["dtype"]),
            *(_range(site["range"]), site["neurons"] or ""),
        ]
        for site in record["sites"]
    ]
    task = "classifier" if record["classifier"] else "regression"
    headings = ["Fault site", "Kind", "Role", "Shape", "Type", "Range", "Neurons"]
    blocks = [
        f"{record['name']} ({record['format']}, {task})\nid {record['id']}\n{_arithmetic(record)}",
        aligned((["Port", "Name", "Shape", "Type"], ports), (0, 1, 2, 3), most_rows=None),
        aligned((headings, sites), tuple(range(6)), most_rows=None),
        aligned((["Preset", "Faults"], [list(item) for item in record["presets"].items()])),
    ]
    return "\n\n".join(blocks)


def _arithmetic(record: dict[str, Any]) -> str:
    checked = record["import_check"] and f"The import was checked against {record['import_check']}"
    lines = [record["import_warning"] or checked or "No import check ran"]
    if runtime := record["runtime"] or (record["format"] == "tflite" and "litert"):
        how = "bit for bit" if record["bit_exact"] else "not reproduced bit for bit"
        lines.insert(0, f"Computes as {RUNTIMES[runtime].words}: {how}")
    return "\n".join(lines)


def _shape(shape: Shape) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def _range(ends: list[float | None] | None) -> str:
    if not ends:
        return ""
    low, high = (
        sign + "inf" if end is None else f"{end:g}" for sign, end in zip(("-", ""), ends, strict=True)
    )
    return f"{low} to {high}"
