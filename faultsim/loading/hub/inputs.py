"""Text, images and sound as a model's inputs, by the repository's own tokenizer or processor."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from faultsim.base.arrays import Array, Shape
from faultsim.errors import InputError, ModelError
from faultsim.graph.builder import require
from faultsim.importers import examples
from faultsim.loading.hub.repository import Repository, quietly

TOKENS = 64
"""The length of a text model's patterns, unless another is asked for."""
TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "decoder_input_ids")
SOUND_INPUTS = ("input_features", "input_values")
_PHOTO = (640, 480)  # the width and the height from which a processor gets the usual size of its images
_DECODER_TOKENS = "decoder_input_ids"

Shapes = Mapping[str, Shape]
"""The shape of each input that the model takes, by name. It is empty where any will do."""


def usual_name(name: str) -> str:
    """An input's name without what TensorFlow's converters put around it."""
    return name.removeprefix("serving_default_").removesuffix(":0")


def example_inputs(repository: Repository, names: Collection[str], example: Any) -> Any:
    """One pattern for a model that can take these inputs.

    example: None, the shape of the main input, or whole inputs, which are left as they are.
    """
    if example is not None and not examples.is_shape(example):
        return example
    shapes = dict.fromkeys(names, ())
    main = next((name for name in ("pixel_values", *SOUND_INPUTS, "input_ids") if name in names), None)
    if main is None:
        raise ModelError(f"{repository.source} takes no text, images or sound: give example_input, as a dict")
    wanted: Shapes = {**shapes, main: tuple(example or ())}
    if main == "input_ids":
        return from_texts(repository, ["An example."], wanted)
    if main in SOUND_INPUTS:
        rate = repository.sound_processor.sampling_rate
        return from_sounds(repository, [(rate, np.zeros(rate, np.float32))], wanted)
    from PIL import Image

    return from_images(repository, [Image.new("RGB", _PHOTO)], wanted)


def predicts_next_token(repository: Repository) -> bool:
    """Whether the model reads from left to right, and its last position's scores are its label."""
    kinds = repository.settings.get("architectures") or ()
    return any(kind.endswith(("ForCausalLM", "LMHeadModel")) for kind in kinds)


def prompt_of(repository: Repository) -> list[int]:
    """The tokens that its decoder starts from, if it has one."""
    start = repository.settings.get("decoder_start_token_id")
    forced = repository.settings.get("forced_decoder_ids") or ()
    return [] if start is None else [start, *(token for _, token in forced)]


def from_texts(repository: Repository, texts: Sequence[str], shapes: Shapes) -> dict[str, Array]:
    """Each text is cut or padded to the model's length: at its start, if the next token is predicted."""
    shape = shapes["input_ids"] or (TOKENS,)
    require(len(shape) == 1, f"a text model takes a number of tokens, such as 16, not the shape {shape}")
    tokenizer = repository.tokenizer
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if predicts_next_token(repository):
        tokenizer.padding_side = tokenizer.truncation_side = "left"
    with repository.reading("the text with its tokenizer"), quietly():
        lengths = [len(tokens) for tokens in tokenizer(list(texts))["input_ids"]]
        found = dict(
            tokenizer(
                list(texts), padding="max_length", truncation=True, max_length=shape[0], return_tensors="np"
            )
        )
    if cut := sum(length > shape[0] for length in lengths):
        logging.getLogger("faultsim").warning(
            f"Cut {cut} of {len(texts)} texts to {shape[0]} tokens. The longest has {max(lengths)}: "
            "--input-shape sets the length"
        )
    if shapes.get("token_type_ids"):
        found.setdefault("token_type_ids", np.zeros_like(found["input_ids"]))
    return _completed(repository, found, shapes)


def from_images(repository: Repository, images: Sequence[Any], shapes: Shapes) -> dict[str, Array]:
    """Of Pillow's images. A model with a pixel mask gets them whole, and padded to its size."""
    processor = repository.image_processor
    shape = shapes["pixel_values"]
    require(len(shape) in (0, 3), f"an image model takes a shape such as 3 224 224, not {shape}")

    def processed(**options: Any) -> dict[str, Array]:
        with repository.reading("the images with its processor"), quietly():
            return dict(processor(list(images), return_tensors="np", **options))

    if not shape:
        return _completed(repository, processed(), shapes)
    size = {"height": shape[1], "width": shape[2]}
    if "pixel_mask" in shapes:
        found = processed(size={"max_height": shape[1], "max_width": shape[2]}, do_pad=True, pad_size=size)
    elif (found := processed())["pixel_values"].shape[1:] != shape:
        found = processed(size=size, do_center_crop=False)
    return _completed(repository, found, shapes)


def from_sounds(
    repository: Repository, sounds: Sequence[tuple[int, Array]], shapes: Shapes
) -> dict[str, Array]:
    """Of mono sounds from -1 to 1, each after its samples a second."""
    from scipy.signal import resample_poly

    processor = repository.sound_processor
    rate = processor.sampling_rate
    resampled = [resample_poly(samples, rate, own_rate).astype(np.float32) for own_rate, samples in sounds]
    length = math.prod(shapes.get("input_values") or (0,))
    fitted = {"padding": "max_length", "max_length": length, "truncation": True} if length else {}
    with repository.reading("the sounds with its feature extractor"), quietly():
        found = dict(processor(resampled, sampling_rate=rate, return_tensors="np", **fitted))
    return _completed(repository, found, shapes)


def _completed(repository: Repository, found: dict[str, Array], shapes: Shapes) -> dict[str, Array]:
    """Those of the inputs that the model takes, with the ones that no processor gives."""
    count = len(next(iter(found.values())))
    if shapes.get("position_ids") and "attention_mask" in found:
        found["position_ids"] = np.maximum(found["attention_mask"].cumsum(axis=1) - 1, 0)
    if _DECODER_TOKENS in shapes and (prompt := prompt_of(repository)):
        found[_DECODER_TOKENS] = np.tile(prompt, (count, 1))
    if missing := [name for name, shape in shapes.items() if shape and name not in found]:
        raise InputError(
            f"{repository.source} gives no {missing[0]!r}: give an .npz file with each input under its name"
        )
    return {name: np.asarray(found[name]) for name in shapes if name in found}
