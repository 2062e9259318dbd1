"""A job's tensors on disk, by their fields' names in SubmitJobRequest, such as "holdout.site"."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from faultsim.base.arrays import Array
from faultsim.io.files import UNREADABLE, atomic_write
from faultsim_proto.v1.faults_pb2 import FaultColumns
from faultsim_proto.v1.jobs_pb2 import Job
from faultsim_server.storage.digests import digest
from faultsim_server.storage.files import Files

_HOLDOUT = [f"holdout.{field.name}" for field in FaultColumns.DESCRIPTOR.fields]
_ORDER = (
    "patterns",
    "start",
    *_HOLDOUT,
    "strata",
    "stratum_sizes",
    "hardware",
    "fault_file",
    "labels",
    "clip_patterns",
)


def input_digest(job: Job, arrays: Mapping[str, Array]) -> str:
    """Of all that decides a job's result."""
    kind = job.WhichOneof("work")
    names = sorted(arrays, key=_ORDER.index)
    parts = job.deployment or job.model, job.fault_list, kind, getattr(job, kind)
    return digest(*parts, *names, *(arrays[name] for name in names))


def write_input(folder: Path, arrays: Mapping[str, Array]) -> None:
    for name, values in arrays.items():
        with atomic_write(folder / f"{name}.npy") as file:
            np.save(file, values, allow_pickle=False)


def read_input(job: Job, files: Files) -> dict[str, Array]:
    """In memory, so that what passes the check is what gets simulated."""
    paths = (files.folder / f"{name}.npy" for name in _ORDER)
    try:
        arrays = {path.stem: np.load(path, allow_pickle=False) for path in paths if path.exists()}
        # The digest has a type's name, which does not give its byte order.
        if (
            all(one.dtype.isnative for one in arrays.values())
            and input_digest(job, arrays) == job.input_digest
        ):
            return arrays
    except UNREADABLE:
        pass
    raise files.damaged("input")
