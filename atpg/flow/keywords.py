"""Gives a public function the fields of an `Options` class as its keywords, for mypy and for `help` alike."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar

from atpg.flow.declaring import Options
from atpg.flow.options import RunOptions
from atpg.patterns.pattern_set import PatternSet
from atpg.results.result import Result
from faultsim.hardware.description import Hardware
from faultsim.interface import BaseSimulator
from faultsim.io.files import PathLike
from faultsim.model import Model, Patterns

P = ParamSpec("P")
T = TypeVar("T", bound=Options)


class OnModel(Protocol[P]):
    def __call__(self, model: Model | BaseSimulator, *_: P.args, **keywords: P.kwargs) -> Result: ...


class OnPatterns(Protocol[P]):
    def __call__(
        self, model: Model | BaseSimulator, patterns: PatternSet | Patterns, *_: P.args, **keywords: P.kwargs
    ) -> Result: ...


class OnHardware(Protocol[P]):
    def __call__(self, hardware: Hardware | PathLike, *_: P.args, **keywords: P.kwargs) -> Result: ...


def on_model(
    keywords: Callable[P, object],
) -> Callable[[Callable[[Model | BaseSimulator, RunOptions], Result]], OnModel[P]]:
    """Makes `function(model, *, these keywords)` of `function(model, options)`."""
    return lambda function: _with_keywords(function, keywords)


def on_patterns(
    keywords: Callable[P, object],
) -> Callable[[Callable[[Model | BaseSimulator, PatternSet | Patterns, RunOptions], Result]], OnPatterns[P]]:
    """The same for `function(model, patterns, options)`."""
    return lambda function: _with_keywords(function, keywords)


def on_hardware(
    keywords: Callable[P, T],
) -> Callable[[Callable[[Hardware | PathLike, T], Result]], OnHardware[P]]:
    """The same for `function(hardware, options)`, whose options are those keywords alone."""
    return lambda function: _with_keywords(function, keywords, keywords)


def _with_keywords(
    function: Callable[..., Result],
    keywords: Callable[..., object],
    options: Callable[..., Options] = RunOptions,
) -> Any:
    *leading, _options = inspect.signature(function).parameters.values()
    signature = inspect.Signature(
        [*leading, *inspect.signature(keywords).parameters.values()], return_annotation=Result
    )

    @wraps(function)
    def public(*positional: Any, **named: Any) -> Result:
        try:
            stated = signature.bind(*positional, **named).arguments
        except TypeError as error:
            raise TypeError(f"{function.__name__}() {error}") from None
        subjects = [stated.pop(parameter.name) for parameter in leading]
        return function(*subjects, options(**_with_numbers_read(stated)))

    vars(public)["__signature__"] = signature
    return public


def _with_numbers_read(stated: dict[str, Any]) -> dict[str, Any]:
    """A number may be given as on the command line, such as "99%"."""
    declared = RunOptions.declared()
    read = dict(stated)
    for name, value in stated.items():
        option = declared.get(name)
        if isinstance(value, str) and option and option.parse and option.word_type is float:
            read[name] = option.parse(value)
    return read
