"""An ImageNet-size network: timm's ResNet-18 from Hugging Face, on sampled fault lists.

The patterns are crops of the two photographs that come with scikit-learn. Some of the weight flips also run
as plain torch forward passes, for the ratio and to check the matrix.

With --run, it is a whole `atpg run` at its defaults instead: the ONNX export, the whole stuck-at list, by
label. ONNX Runtime must give the expected labels, and plain torch checks some of the verdicts. The exit
status is 1 if either differs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from torch import Tensor, nn

import faultsim
from benchmarks.common import in_own_process
from benchmarks.plain_torch import margins
from benchmarks.simulation import GUARD, ROUNDING
from faultsim.base.arrays import Array
from faultsim.runtimes import OnnxRuntime

CHECKED = 24
PHOTOS = 8


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.act1 = nn.ReLU()
        self.act2 = nn.ReLU()
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x: Tensor) -> Tensor:
        return self.act2(self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x))))) + self.downsample(x))


def resnet18() -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64), act1=nn.ReLU()
    )
    layers["maxpool"] = nn.MaxPool2d(3, 2, 1)
    for number, width in enumerate((64, 128, 256, 512), 1):
        layers[f"layer{number}"] = nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    network = nn.Sequential(layers)
    network.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return network.eval()


def crops(count: int) -> Array:
    photos = load_sample_images().images
    rng = np.random.default_rng(0)
    corners = rng.integers((200, 400), size=(count, 2))
    pixels = np.array([photos[n % 2][y : y + 224, x : x + 224] for n, (y, x) in enumerate(corners)]) / 255
    normalised = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2), np.float32)


def campaign(preset: str, sample: int, count: int) -> tuple[float, Array, faultsim.FaultList]:
    """The seconds that the matrix takes, the matrix, and its faults."""
    patterns = crops(count)
    model = faultsim.load_model(resnet18(), example_input=torch.from_numpy(patterns[:1]))
    simulator = faultsim.Simulator(model)
    faults = faultsim.make_faults(model, preset, sample=sample)
    simulator.outputs(patterns[:1])
    start = time.perf_counter()
    matrix = simulator.detect(patterns, faults, observe=faultsim.Label(guard=GUARD))
    return time.perf_counter() - start, matrix.to_numpy(), faults


@torch.no_grad()
def check_flips(matrix: Array, faults: faultsim.FaultList) -> tuple[float, int]:
    """The seconds of one forward pass, and the cells that differ, on detected and undetected flips."""
    network = resnet18()
    x = torch.from_numpy(crops(len(matrix)))
    good = network(x)
    different = 0
    start = time.perf_counter()
    order = np.argsort(matrix.any(axis=0), kind="stable")
    for number in [*order[: CHECKED // 2], *order[-CHECKED // 2 :]]:
        site, offset, _, _, bit = faults.rows[number].tolist()
        bits = network.get_parameter(faults.sites[site].name).numpy().view(np.uint32).ravel()
        bits[offset] ^= 1 << int(bit)
        found = margins(good, network(x), GUARD)
        bits[offset] ^= 1 << int(bit)
        different += (((found >= 0) != matrix[:, number]) & (np.abs(found) > ROUNDING)).sum()
    return (time.perf_counter() - start) / CHECKED, different


def whole_run(folder: Path, *, with_data: bool) -> bool:
    """Print its row, and tell whether the checks hold. CPU time is that of the command, start to end."""
    model = folder / "resnet18.onnx"
    out = folder / "run"
    photos = crops(PHOTOS)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(resnet18(), (torch.from_numpy(photos[:1]),), model, dynamo=False)
    command = [sys.executable, "-m", "atpg", "run", str(model), "--out", str(out)]
    if with_data:
        np.save(folder / "photos.npy", photos)
        command += ["--data", str(folder / "photos.npy")]
    before = os.times()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system

    delivered = np.load(out / "patterns.npz")
    runtime = OnnxRuntime(model.read_bytes())
    runtime.run([photos[:1]])
    start = time.process_time()
    labels = [next(iter(runtime.run([one[None]]).values())).argmax() for one in delivered["inputs"]]
    inference = (time.process_time() - start) / len(labels)
    false_fails = int((labels != delivered["expected"]).sum())
    different = check_statuses(delivered["inputs"], pd.read_csv(out / "faults.csv"))

    summary = json.loads((out / "summary.json").read_text())
    print("| Faults | Coverage | Patterns | CPU time | ONNX Runtime passes | False fails | Unlike torch |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    cells = [f"{summary['faults']:,}", f"{summary['fault_coverage']:.1%}", summary["patterns"]]
    cells += [f"{seconds:.0f} s", f"{seconds / inference:,.0f}", false_fails, different]
    print("|", " | ".join(map(str, cells)), "|")
    return not false_fails and not different


@torch.no_grad()
def check_statuses(inputs: Array, faults: pd.DataFrame) -> int:
    """Of some detected and some undetected stuck channels, how many plain torch judges otherwise."""
    network = resnet18()
    x = torch.from_numpy(inputs)
    labels = network(x).argmax(dim=1, keepdim=True)
    detected = faults["status"] == "detected"
    different = 0
    for found in (True, False):
        for _, fault in faults[detected == found].sample(frac=1, random_state=0)[:CHECKED].iterrows():
            # The export calls a module's output "/layer1/layer1.0/act1/Relu_output_0".
            layer = network.get_submodule(".".join(fault["tensor"].split("/")[1:-1][-2:]))

            def stick(_: nn.Module, inputs: object, output: Tensor, fault: pd.Series = fault) -> None:
                output[:, int(fault["index"].split()[0])] = fault["value"]

            which = [fault["first_pattern"]] if found else slice(None)
            with layer.register_forward_hook(stick):
                scores = network(x[which])
            margin = float((scores - scores.gather(1, labels[which])).max()) - GUARD
            different += (margin >= 0) != found and abs(margin) > ROUNDING
    return int(different)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patterns", type=int, default=16)
    parser.add_argument("--faults", type=int, default=500, help="of each kind")
    parser.add_argument("--run", action="store_true", help="a whole default run, in place of the campaigns")
    parser.add_argument("--no-data", action="store_true", help="give that run no photographs")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave its files")
    args = parser.parse_args()
    if args.run:
        with tempfile.TemporaryDirectory() as scratch:
            folder = args.keep or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            raise SystemExit(0 if whole_run(folder, with_data=not args.no_data) else 1)
    for preset in ("stuck-at", "weight-bits"):
        (seconds, matrix, faults), memory = in_own_process(campaign, preset, args.faults, args.patterns)
        found = f"{matrix.any(axis=0).sum()} of {len(faults)} faults detected by {len(matrix)} patterns"
        print(f"{preset}: {found}, {seconds:.1f} s, {memory} MB")
    each, different = check_flips(matrix, faults)
    print(f"a torch forward pass for each fault would take {each * len(faults):.0f} s")
    print(f"{different} of {CHECKED * len(matrix)} cells differ from torch's")
    raise SystemExit(1 if different else 0)


if __name__ == "__main__":
    main()
