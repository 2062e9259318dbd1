"""Finds a model's rules for text: from its tokenizer, else from the data, else from its vocabulary."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from atpg.patterns.input_space import InputSpace
from atpg.patterns.text_rules import TextRules, pack_words
from faultsim.base.arrays import Array
from faultsim.errors import InputError, ModelError
from faultsim.graph import Port
from faultsim.loading.hub import Repository, inputs
from faultsim.model import ModelInfo

_NOT_WORDS = re.compile(r"mask|type|segment|position|length", re.IGNORECASE)
_PROMPT = "decoder_input_ids"


def text_port(model: ModelInfo) -> Port | None:
    """The input that holds a text's tokens. Beside sound or an image, a prompt or one number is no text."""
    ports = [port for port in model.inputs if (port.levels or 0) > 2 and not _NOT_WORDS.search(port.name)]
    if not all(port.levels for port in model.inputs):
        ports = [port for port in ports if port.name != _PROMPT and port.size > 1]
    return max(ports, key=lambda port: port.levels or 0, default=None)


def _held_ports(model: ModelInfo) -> list[Port]:
    """The inputs that new patterns take from the frame. Without a text, those are masks and a prompt."""
    ports = [port for port in model.inputs if port.levels]
    return ports if text_port(model) else [port for port in ports if _is_mask(port) or port.name == _PROMPT]


def _is_mask(port: Port) -> bool:
    return port.levels == 2 and "mask" in port.name.lower()


def _not_padding(port: Port) -> int:
    """The value of a mask where it hides nothing. Only torch's key_padding_mask is true at the padding."""
    return 0 if "key_padding" in port.name.lower() else 1


def with_rules(
    space: InputSpace, model: ModelInfo, examples: Array | None, processor: str | None = None
) -> InputSpace:
    """The space of a model that takes tokens, with its rules. Those that it has already are kept.

    examples: checked inputs, such as the data. processor: an "hf:NAME" in place of the model's own.
    """
    if not _held_ports(model):
        return space
    port = text_port(model)
    if port and processor and not model.processor and inputs.usual_name(port.name) != "input_ids":
        raise InputError(
            f"a tokenizer makes 'input_ids', and {model.name} takes {port.name!r}: rename that input, or "
            "leave out --processor and give tokens as --data"
        )
    name = processor or model.processor
    tokenizer = name if name and _has_tokenizer(name, model) else None
    rules = space.text
    if rules is None or (tokenizer and rules.source != "tokenizer"):
        rules = _find_rules(model, examples, name, tokenizer)
    rules.check(model)
    return replace(space, text=replace(rules, tokenizer=tokenizer or rules.tokenizer))


def texts_of(patterns: Array, rules: TextRules | None) -> list[str] | None:
    """Each pattern as text, with its special tokens. None where the tokenizer is not known."""
    if rules is None or not rules.tokenizer:
        return None
    rows = _tokens(patterns, rules)
    return [_decoded(_repository(rules.tokenizer).tokenizer, row) for row in rows]


def survives_tokenizer(patterns: Array, rules: TextRules) -> Array:
    """bool [pattern]: decoding and encoding it again gives the same tokens, or there is no tokenizer."""
    if not rules.tokenizer or not len(patterns):
        return np.ones(len(patterns), bool)
    tokenizer = _repository(rules.tokenizer).tokenizer
    rows = _tokens(patterns, rules)
    survives = _round_trips(tokenizer, rows)
    for number in np.flatnonzero(~survives):  # some tokenizers read a word after a special token differently
        unpadded = [token for token in rows[number] if token != tokenizer.pad_token_id]
        text = tokenizer.decode(unpadded, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        survives[number] = tokenizer(text, verbose=False)["input_ids"] == unpadded
    return survives


def _tokens(patterns: Array, rules: TextRules) -> list[list[int]]:
    return [pattern.ravel()[rules.start : rules.stop].astype(np.int64).tolist() for pattern in patterns]


@lru_cache(maxsize=2)
def _repository(name: str) -> Repository:
    return Repository(name)


def _has_tokenizer(name: str, model: ModelInfo) -> bool:
    """Whether it makes this model's text. For a folder that has no vocabulary, the library makes one up."""
    port = text_port(model)
    if port is None or inputs.usual_name(port.name) != "input_ids" or len(port.shape) != 1:
        return False
    try:
        tokenizer = _repository(name).tokenizer
    except ModelError:
        return False
    return bool(len(tokenizer) > len(tokenizer.all_special_ids))


def _find_rules(
    model: ModelInfo, examples: Array | None, processor: str | None, tokenizer: str | None
) -> TextRules:
    port = text_port(model)
    parts = _plain_inputs(model)
    words = np.zeros(0, np.int64)
    source = "vocabulary"
    if examples is not None and len(examples):
        given = model.split_inputs(examples)
        source = "data"
        if port:
            tokens = given[port.name].reshape(len(examples), -1)
            words = _words_in(tokens, _attended(given, model, port))
            longest = int(np.isin(tokens, words).sum(axis=1).argmax())
        else:
            longest = _least_padded(given, model)
        parts = {name: values[longest] for name, values in given.items()}
    elif port:
        words = np.arange(1, port.levels or 0)  # 0 is the usual padding
    elif processor and _PROMPT in parts:
        prompt = inputs.prompt_of(_repository(processor))
        parts |= {_PROMPT: np.array(prompt)} if len(prompt) == parts[_PROMPT].size else {}
    if port and tokenizer:
        source = "tokenizer"
        words, made = _from_tokenizer(tokenizer, model, port)
        parts |= made
    if port and not len(words):
        raise InputError(f"the {source} has no words to make a text of: give --data with different texts")
    whole = [one.name for one in _held_ports(model)]
    ends = np.cumsum([one.size for one in model.inputs]).tolist()
    starts = {one.name: end - one.size for one, end in zip(model.inputs, ends, strict=True)}
    frame = tuple((starts[name], tuple(map(int, parts[name].ravel()))) for name in whole)
    start = starts[port.name] if port else 0
    stop = start + port.size if port else 0
    return TextRules(start, stop, frame, pack_words(words), source)


def _plain_inputs(model: ModelInfo) -> dict[str, Array]:
    """One pattern with no padding and one type of token."""
    parts: dict[str, Array] = {}
    for port in model.inputs:
        name = port.name.lower()
        if "position" in name:
            parts[port.name] = np.arange(port.size) % (port.levels or 1)
        elif "type" in name or "segment" in name:
            parts[port.name] = np.zeros(port.size)
        elif _is_mask(port):
            parts[port.name] = np.full(port.size, _not_padding(port))
        elif port.size == 1 and "len" in name:
            parts[port.name] = np.full(1, (port.levels or 1) - 1)
        else:
            parts[port.name] = np.full(port.size, min((port.levels or 1) - 1, 1))
    return parts


def _least_padded(given: dict[str, Array], model: ModelInfo) -> int:
    """The first of the inputs whose masks hide the least."""
    shown = [
        (given[port.name] == _not_padding(port)).reshape(-1, port.size).sum(axis=1)
        for port in filter(_is_mask, model.inputs)
    ]
    return int(np.argmax(sum(shown)))


def _attended(given: dict[str, Array], model: ModelInfo, port: Port) -> Array:
    """bool [input, position]: it is not padding. With no mask, padding is a token repeated to one end."""
    tokens = given[port.name].reshape(-1, port.size)
    for other in model.inputs:
        if "mask" in other.name.lower() and other.size == port.size:
            return np.asarray(given[other.name].reshape(tokens.shape) == _not_padding(other))
    for ordered in (tokens, tokens[:, ::-1]):
        ends = ordered[ordered[:, -1] == ordered[:, -2 % port.size], -1]
        if len(ends):
            padding = np.bincount(ends).argmax()
            is_padding = ordered == padding
            if (is_padding[:, :-1] <= is_padding[:, 1:]).all():
                return np.asarray(tokens != padding)
    return np.ones(tokens.shape, bool)


def _words_in(tokens: Array, attended: Array) -> Array:
    """The data's tokens, but for padding and for one that starts or ends every text."""
    rows = np.arange(len(tokens))
    firsts = tokens[rows, attended.argmax(axis=1)]
    lasts = tokens[rows, -1 - attended[:, ::-1].argmax(axis=1)]
    special = [ends[0] for ends in (firsts, lasts) if (ends == ends[0]).all()]
    return np.setdiff1d(tokens[attended], [*special, *np.unique(tokens[~attended])])


def _from_tokenizer(name: str, model: ModelInfo, port: Port) -> tuple[Array, dict[str, Array]]:
    """The words, and the inputs for a text that fills the model's length."""
    repository = _repository(name)
    tokenizer = repository.tokenizer
    words = _whole_words(name)
    if not len(words):
        return words, {}
    if words.max() >= (port.levels or 0):
        raise InputError(
            f"the tokenizer of {name} has {len(tokenizer):,} tokens, and {model.name} takes "
            f"{port.levels:,}: name the model's own with --processor"
        )
    room = port.size - tokenizer.num_special_tokens_to_add()
    if room < 1:
        raise InputError(f"{port.size} tokens leave no room for a word: give a longer --input-shape")
    text = _decoded(tokenizer, [int(words[0])] * room)
    ports = {inputs.usual_name(one.name): one for one in model.inputs}
    shapes = {usual: one.shape for usual, one in ports.items() if usual in inputs.TEXT_INPUTS}
    made = inputs.from_texts(repository, [text], shapes)
    return words, {ports[usual].name: values[0] for usual, values in made.items()}


@lru_cache(maxsize=2)
def _whole_words(name: str) -> Array:
    """The tokens that come back as themselves after a word and before one, unlike a piece of a word."""
    tokenizer = _repository(name).tokenizer
    ids = np.setdiff1d(list(tokenizer.get_vocab().values()), tokenizer.all_special_ids)
    texts = np.array([_decoded(tokenizer, [token, token]) for token in ids.tolist()])
    ids = ids[[text.isprintable() and len(text.split()) == 2 for text in texts.tolist()]]
    if not len(ids):
        return ids
    return ids[_round_trips(tokenizer, [[token, token] for token in ids.tolist()])]


def _round_trips(tokenizer: Any, rows: Sequence[list[int]]) -> Array:
    texts = [_decoded(tokenizer, row) for row in rows]
    again = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    return np.array([list(found) == row for found, row in zip(again, rows, strict=True)])


def _decoded(tokenizer: Any, tokens: list[int]) -> str:
    return str(tokenizer.decode(tokens, clean_up_tokenization_spaces=False))
