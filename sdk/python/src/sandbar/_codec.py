"""Converts between the API's JSON and the generated types, whose keys are in snake case."""

import dataclasses
import functools
import re
import types
import typing
from collections.abc import Callable
from datetime import datetime
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Convert = Callable[[Any], Any]


def _camel(key: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), key)


def _same(value: Any) -> Any:
    return value


@functools.cache
def _converter(kind: Any, to_json: bool) -> Convert:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # The only unions are with None, which is never converted.
        return _converter(args[0], to_json)
    if origin is list and (item := _converter(args[0], to_json)) is not _same:
        return lambda values: [item(value) for value in values]
    if kind is datetime:
        return (lambda moment: moment.astimezone().isoformat()) if to_json else datetime.fromisoformat
    if not (typing.is_typeddict(kind) or dataclasses.is_dataclass(kind)):
        return _same
    fields = {key: (_camel(key), _converter(hint, to_json)) for key, hint in typing.get_type_hints(kind).items()}

    def encode(given: dict[str, Any]) -> dict[str, Any]:
        # An unknown key is sent as it is, so that the node's error names the key.
        return {
            wire: convert(value)
            for key, value in given.items()
            if value is not None
            for wire, convert in [fields.get(key, (key, _same))]
        }

    def decode(sent: dict[str, Any]) -> Any:
        # Unknown keys are dropped, because a later release of the node may send more.
        return kind(
            **{
                key: None if sent[wire] is None else convert(sent[wire])
                for key, (wire, convert) in fields.items()
                if wire in sent
            }
        )

    return encode if to_json else decode


class Encoded(dict[str, Any], Generic[T]):
    """The JSON form of a `T`. The parameter lets the type checker match a body to its route."""


def dump(kind: type[T], value: T, extra: dict[str, Any] | None = None) -> Encoded[T]:
    """Returns the JSON form of a dictionary, with `extra` fields that are already in their JSON form."""
    return Encoded(_converter(typing.cast(Any, kind), True)(value) | (extra or {}))


def load(kind: type[T], value: Any) -> T:
    return typing.cast(T, _converter(typing.cast(Any, kind), False)(value))


def to_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data
