"""Between the wire's JSON and the generated types, whose keys are in snake case."""

import dataclasses
import functools
import re
import types
import typing
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import quote

from ._failures import invalid

T = TypeVar("T")
Convert = Callable[[Any], Any]


def _camel(key: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), key)


def _same(value: Any) -> Any:
    return value


@functools.cache
def _converter(kind: Any, outward: bool) -> Convert:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # with None, which is never converted
        return _converter(args[0], outward)
    if origin is list and (item := _converter(args[0], outward)) is not _same:
        return lambda values: [item(value) for value in values]
    if kind is datetime:
        return (lambda moment: moment.astimezone().isoformat()) if outward else datetime.fromisoformat
    if not (typing.is_typeddict(kind) or dataclasses.is_dataclass(kind)):
        return _same
    fields = {key: (_camel(key), _converter(hint, outward)) for key, hint in typing.get_type_hints(kind).items()}

    def encode(given: dict[str, Any]) -> dict[str, Any]:
        # A key that is not known goes as it is, for the node to refuse by name.
        return {
            wire: convert(value)
            for key, value in given.items()
            if value is not None
            for wire, convert in [fields.get(key, (key, _same))]
        }

    def decode(sent: dict[str, Any]) -> Any:
        # A later node may send more.
        return kind(
            **{
                key: None if sent[wire] is None else convert(sent[wire])
                for key, (wire, convert) in fields.items()
                if wire in sent
            }
        )

    return encode if outward else decode


def dump(kind: type, value: Any) -> dict[str, Any]:
    return typing.cast(dict[str, Any], _converter(kind, True)(value))


def load(kind: type[T], value: Any) -> T:
    return typing.cast(T, _converter(typing.cast(Any, kind), False)(value))


def segment(name: str) -> str:
    """Encodes part of a path. It refuses those that a URL would take for another route."""
    if name in ("", ".", ".."):
        raise invalid(f"{name!r} cannot be a name or an ID")
    return quote(name, safe="", errors="surrogatepass")


def to_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data
