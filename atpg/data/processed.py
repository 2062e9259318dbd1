"""Files of text, images or sound, for a model that has a tokenizer or a processor of its own."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from atpg.data.images import IMAGE_SUFFIXES, files_in, open_photo
from faultsim.base import limits
from faultsim.base.arrays import Array
from faultsim.errors import InputError
from faultsim.io.files import DAMAGE
from faultsim.loading.hub import Repository, inputs
from faultsim.model import ModelInfo

_SOUND_SUFFIXES = (".wav",)


def is_raw(path: Path, model: ModelInfo) -> bool:
    """Whether the path holds what this model's processor takes, and not arrays."""
    names = {inputs.usual_name(port.name) for port in model.inputs}
    suffix = path.suffix.lower()
    if "pixel_values" in names:
        return path.is_dir() or suffix in IMAGE_SUFFIXES
    if names.intersection(inputs.SOUND_INPUTS):
        return path.is_dir() or suffix in _SOUND_SUFFIXES
    return "input_ids" in names and suffix == ".txt"


def read_processed(path: Path, model: ModelInfo, processor: str, limit: int | None) -> Array:
    """The patterns of a path that `is_raw`. A text file has one on each line that is not empty."""
    repository = Repository(processor)
    shapes = {inputs.usual_name(port.name): port.shape for port in model.inputs}

    def joined(made: dict[str, Array]) -> Array:
        own_names = {inputs.usual_name(port.name): port.name for port in model.inputs}
        return model.check_patterns({own_names[name]: values for name, values in made.items()})

    if path.suffix.lower() == ".txt":
        return joined(inputs.from_texts(repository, _lines(path, model, limit), shapes))
    convert: Callable[..., dict[str, Array]] = inputs.from_sounds
    read: Callable[[Path], Any] = _sound
    suffixes: Sequence[str] = _SOUND_SUFFIXES
    if "pixel_values" in shapes:
        convert = inputs.from_images
        read = open_photo
        suffixes = IMAGE_SUFFIXES
    files = files_in(path, suffixes)[:limit]
    _check_count(len(files), model, f"files that end in {', '.join(suffixes)}")
    return np.concatenate([joined(convert(repository, [read(file)], shapes)) for file in files])


def _lines(path: Path, model: ModelInfo, limit: int | None) -> list[str]:
    limits.check(path.stat().st_size, limits.TABLE_BYTES, "bytes of text")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"it is not UTF-8 (byte {error.start}): save it as that") from None
    lines = [line.strip() for line in text.split("\n") if line.strip()][:limit]
    _check_count(len(lines), model, "lines of text")
    return lines


def _check_count(count: int, model: ModelInfo, what: str) -> None:
    if not count:
        raise InputError(f"it holds no {what}")
    limits.check(4 * count * math.prod(model.input_shape), limits.ARRAY_BYTES, "bytes of inputs")


def _sound(file: Path) -> tuple[int, Array]:
    """Its samples a second, and the mean of its channels from -1 to 1."""
    from scipy.io import wavfile

    try:
        rate, samples = wavfile.read(file)
    except DAMAGE as error:
        raise InputError(f"cannot use the sound {file}: {error}") from error
    if not rate or not samples.size:
        raise InputError(f"the sound {file} is empty")
    if samples.dtype.kind != "f":
        whole = np.iinfo(samples.dtype)
        half = (whole.max - whole.min + 1) / 2
        samples = (samples.astype(np.float64) - whole.min) / half - 1
    return rate, samples.reshape(len(samples), -1).mean(axis=1)
