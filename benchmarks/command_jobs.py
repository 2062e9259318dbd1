"""The networks of `benchmarks.commands`, and the files and records that its rows work on."""

import itertools
import os
import time
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from PIL import Image

import atpg
import faultsim
from benchmarks.common import load_data, reference, run_quietly
from benchmarks.server_process import ServerProcess
from benchmarks.simulation import TURN, mean_time
from faultsim.base.arrays import Array
from faultsim.interface import BaseSimulator
from faultsim.remote.client import Client


class Network(NamedTuple):
    """A file of the reference's models/wild. images: how many the rows take. flips: of weight bits."""

    file: str
    images: int
    flips: int

    def data(self, split: str, count: int) -> Array:
        images = load_data(self.file, split, count)[0]
        if self.file.startswith("mnist"):
            return images.transpose(0, 2, 3, 1).copy()
        if self.file.startswith("tiny_yolo"):
            planes = [Image.fromarray(plane).resize((52, 52)) for plane in images.reshape(-1, 32, 32)]
            return np.array(planes).reshape(-1, 3, 52, 52).clip(0, 1)
        return images


NETWORKS = {
    "small": Network("mnist_cnn_max2.onnx", 500, 5000),
    "large": Network("tiny_yolo.onnx", 100, 500),
    "array": Network("cifar_resnet_2b_qdq.onnx", 16, 500),
}
_BATCHES = (1, 16, 256)


class Job(ExitStack):
    """One network's work. A command's `{name}` is the attribute of that name, made when it is first read.

    scale: of the images, the faults and the effort.
    """

    def __init__(self, network: Network, folder: Path, scale: float) -> None:
        super().__init__()
        self.path = reference() / "models" / "wild" / network.file
        self.hardware = reference() / "hardware" / "ws16.toml"
        self.effort = 0.1 * scale
        self.data = network.data("test", max(round(network.images * scale), 2))
        self.train = network.data("train", 4 * len(self.data))
        self.model = faultsim.load_model(self.path)
        self.simulator = faultsim.Simulator(self.model)
        self.flips = faultsim.make_faults(
            self.model, "weight-bits", sample=max(round(network.flips * scale), 8)
        )
        self.stuck = faultsim.make_faults(self.model, "stuck-at")
        self.danger = "" if self.model.classifier else "--tolerance 0.1"
        self._folder = folder
        self._numbers = itertools.count()
        self.data_file = self._saved(self.data)
        self.train_file = self._saved(self.train)
        self.flips_file = self.new.with_suffix(".csv")
        faultsim.write_faults(self.flips_file, self.flips)
        self.server: ServerProcess | None = None

    def __getitem__(self, name: str) -> object:
        return getattr(self, name)

    @property
    def new(self) -> Path:
        """A name that is not yet taken."""
        return self._folder / str(next(self._numbers))

    def _saved(self, array: Array) -> Path:
        path = self.new.with_suffix(".npy")
        np.save(path, array)
        return path

    def _folder_of(self, result: atpg.Result) -> Path:
        path = self.new
        result.save(path)
        return path

    @cached_property
    def inference_seconds(self) -> float:
        """Of ONNX Runtime on one thread, at the best batch size that the file allows."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])
        (port,) = session.get_inputs()
        times = []
        for batch in _BATCHES if port.shape[0] != 1 else [1]:
            infer = partial(
                session.run, None, {port.name: np.resize(self.data, (batch, *self.data.shape[1:]))}
            )
            infer()
            times.append(mean_time(infer, 3 * TURN) / batch)
        return min(times)

    @cached_property
    def result(self) -> atpg.Result:
        return atpg.run(self.model, data=self.data, input_range=(0, 1), effort=self.effort, proof_time=0)

    @property
    def patterns(self) -> atpg.PatternSet:
        return self.result.patterns

    @cached_property
    def run(self) -> Path:
        return self._folder_of(self.result)

    @cached_property
    def other_run(self) -> Path:
        return self._folder_of(atpg.grade(self.model, self.data[:16], proof_time=0, compare=False))

    @cached_property
    def array_runs(self) -> str:
        """The folders of two runs on the accelerator."""
        model = faultsim.load_model(self.path, hardware=self.hardware)
        faults = faultsim.make_faults(model, "pe-registers")
        grade = partial(
            atpg.grade, model, faults=faults, observe=faultsim.Exact(), proof_time=0, compare=False
        )
        return " ".join(str(self._folder_of(grade(self.data[n : n + 1]))) for n in range(2))

    @cached_property
    def responses(self) -> Array:
        """A faulty device's, to the run's patterns."""
        fault = int(self.result.matrix.detected().argmax())
        return self.simulator.outputs(self.patterns.inputs, fault=self.result.faults[fault])

    @cached_property
    def responses_file(self) -> Path:
        return self._saved(self.responses)

    @property
    def new_model(self) -> Path:
        """The same network, in a file that no server has seen."""
        path = self.new.with_suffix(".onnx")
        proto = onnx.load(self.path)
        proto.doc_string = path.name
        onnx.save(proto, path)
        return path

    @cached_property
    def client(self) -> Client:
        self.server = self.enter_context(ServerProcess(self.new))
        return self.server.connect()

    @property
    def address(self) -> str:
        assert self.client and self.server
        return self.server.address

    @cached_property
    def remote(self) -> BaseSimulator:
        simulator = self.client.simulator(self.model)
        simulator.detect(self.data[:1], self.flips[:1])  # the server loads the model and its kernels
        return simulator

    @cached_property
    def model_id(self) -> str:
        return self.remote.model.id

    @property
    def spare_model_id(self) -> str:
        return self.client.models.upload(faultsim.load_model(self.new_model)).id

    @cached_property
    def set_id(self) -> str:
        return self.client.pattern_sets.store(self.model, self.patterns, proof_time=0).id

    @property
    def served_model_id(self) -> str:
        """Once the server has a set for it."""
        return self.client.pattern_sets.get(self.set_id).model

    @cached_property
    def fetched(self) -> Path:
        path = self.new
        run_quietly(["remote", "fetch", "set", self.set_id, "--out", str(path), "--server", self.address])
        return path

    @property
    def job_id(self) -> str:
        return self.client.jobs.submit_campaign(self.model, self.data, self.flips).id

    def cpu_seconds(self) -> float:
        """Of this process, the commands that it has run, and the server."""
        times = os.times()
        own = time.process_time() + times.children_user + times.children_system
        return own + (self.server.cpu_seconds() if self.server else 0)
