"""Which lists of tokens are patterns. The rules are plain data, so a stored set and a server keep them."""

import base64
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from faultsim.base.arrays import Array
from faultsim.errors import InputError
from faultsim.model import ModelInfo

_MOST_TOKENS = 2**24
_SOURCES = ("tokenizer", "data", "vocabulary")


@dataclass(frozen=True)
class TextRules:
    """A new pattern is the frame, or a real input, with other words in the places of its words.

    So special tokens, padding, masks and token types stay as a tokenizer made them.

    start, stop: the elements of a flattened pattern that hold the text's tokens. A model for sound or images
        has none, and its masks and its prompt are always the frame's.
    frame: each input that takes tokens or a mask: its first element, and its values in one pattern.
    words: the tokens that may follow each other in any order, as `pack_words` gives them.
    source: what says so: "tokenizer", "data" or "vocabulary".
    tokenizer: its "hf:NAME". It is never stored or sent, so no file and no client can have one fetched.
    """

    start: int
    stop: int
    frame: tuple[tuple[int, tuple[int, ...]], ...] = field(repr=False)
    words: str = field(repr=False)
    source: str
    tokenizer: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.source not in _SOURCES:
            raise InputError(f"rules for tokens come from one of {', '.join(_SOURCES)}")

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> "TextRules":
        frame = tuple((int(part["start"]), tuple(map(int, part["values"]))) for part in entry["frame"])
        return cls(int(entry["start"]), int(entry["stop"]), frame, entry["words"], entry["source"])

    def to_dict(self) -> dict[str, Any]:
        return {
            "start": self.start,
            "stop": self.stop,
            "frame": [{"start": first, "values": list(values)} for first, values in self.frame],
            "words": self.words,
            "source": self.source,
        }

    @cached_property
    def word_ids(self) -> Array:
        try:
            bits = zlib.decompressobj().decompress(base64.b64decode(self.words), _MOST_TOKENS // 8)
        except (ValueError, zlib.error) as error:
            raise InputError(f"the words of the input space are damaged: {error}") from None
        return np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8)))

    @property
    def has_words(self) -> bool:
        return self.stop > self.start

    def places(self, pattern: Array) -> Array:
        """The elements of a flattened pattern that hold a word."""
        return self.start + np.flatnonzero(np.isin(pattern[self.start : self.stop], self.word_ids))

    def framed(self, patterns: Array) -> Array:
        """[pattern, ...] with the frame's tokens and masks. The other inputs stay as they are."""
        flat = patterns.reshape(len(patterns), -1).copy()
        for first, values in self.frame:
            flat[:, first : first + len(values)] = values
        return flat.reshape(patterns.shape)

    def with_random_words(self, patterns: Array, rng: np.random.Generator) -> Array:
        if not len(patterns):
            return patterns
        flat = self.framed(patterns).reshape(len(patterns), -1)
        places = self.places(flat[0])
        flat[:, places] = rng.choice(self.word_ids, (len(flat), len(places)))
        return flat.reshape(patterns.shape)

    def check(self, model: ModelInfo) -> None:
        """Refuse rules that are another model's."""
        size = math.prod(model.input_shape)
        inside = 0 <= self.start <= self.stop <= size
        if not inside or not all(0 <= first <= size - len(values) for first, values in self.frame):
            raise InputError(f"the input space's rules for tokens do not fit the inputs of {model.name}")
        pattern = self.framed(np.zeros((1, size)))
        if self.has_words:
            places = self.places(pattern[0])
            if not len(places):
                raise InputError("the input space's rules for tokens leave no place for a word")
            pattern[:, places] = self.word_ids[-1]
        model.check_patterns(pattern.reshape(1, *model.input_shape))


def pack_words(ids: Array) -> str:
    """One bit for each token from 0 on, the highest bit of a byte first, compressed by zlib, in base64."""
    present = np.bincount(np.asarray(ids, np.int64)) > 0
    return base64.b64encode(zlib.compress(np.packbits(present).tobytes())).decode()
