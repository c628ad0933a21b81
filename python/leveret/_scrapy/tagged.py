"""Python values as JSON, with a tag for each type that JSON lacks. Unlike a pickle, reading one runs no code."""

from __future__ import annotations

import base64
import collections
import datetime
import decimal
import enum
import math
import pathlib
import sys
import uuid
from collections.abc import Callable
from typing import Any

from itemadapter import ItemAdapter

from leveret._scrapy import Refused

TAG = "$"

#: Each type's way to text, and back.
AS_TEXT: dict[type, tuple[Callable[[Any], str], Callable[[str], object]]] = {
    bytes: (lambda value: base64.b64encode(value).decode(), base64.b64decode),
    float: (repr, float),
    datetime.datetime: (datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: (datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.timedelta: (
        lambda value: repr(value.total_seconds()),
        lambda text: datetime.timedelta(seconds=float(text)),
    ),
    decimal.Decimal: (str, decimal.Decimal),
    uuid.UUID: (str, uuid.UUID),
    pathlib.PosixPath: (str, pathlib.Path),
}
COLLECTIONS = (tuple, set, frozenset, collections.deque)
MAPPINGS = (dict, collections.OrderedDict, collections.Counter)
READERS: dict[str, Callable[[Any], object]] = {kind.__name__: kind for kind in (*COLLECTIONS, *MAPPINGS)}
READERS |= {kind.__name__: read for kind, (_, read) in AS_TEXT.items()} | {
    "Counter": lambda pairs: collections.Counter(dict(pairs))
}


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def class_of(name: str) -> type:
    """Only from a module that the spider has imported itself."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    if not isinstance(found, type):
        raise Refused(f"the task needs the class {name}; define or import it at the top of a module of the spider")
    return found


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def write(value: Any, where: str) -> Any:  # noqa: ANN401
    """`where` is the value's key, for the error."""
    kind = type(value)
    if value is None or kind in (str, int, bool) or kind is float and math.isfinite(value):
        return value
    if kind is list:
        return [write(one, f"{where}[{index}]") for index, one in enumerate(value)]
    if kind is dict and TAG not in value and all(type(key) is str for key in value):
        return {key: write(one, f"{where}[{key!r}]") for key, one in value.items()}
    if kind in MAPPINGS:
        return {
            TAG: kind.__name__,
            "is": [[write(key, where), write(one, f"{where}[{key!r}]")] for key, one in value.items()],
        }
    if kind in COLLECTIONS:
        return {TAG: kind.__name__, "is": write(list(value), where)}
    if kind in AS_TEXT:
        return {TAG: kind.__name__, "is": AS_TEXT[kind][0](value)}
    if "<locals>" not in kind.__qualname__:
        if isinstance(value, enum.Enum):
            return {TAG: name_of(kind), "is": write(value.value, where)}
        if is_named_tuple(kind):
            return {TAG: name_of(kind), "is": write(value._asdict(), where)}
        if ItemAdapter.is_item(value) and not isinstance(value, dict):
            return {TAG: name_of(kind), "is": write(dict(ItemAdapter(value)), where)}
    if isinstance(value, str):
        return str(value)
    remedy = "pass loader.load_item()" if hasattr(value, "load_item") else "pass plain data or an item"
    raise Refused(f"{where} is a {kind.__name__}, which cannot travel to another worker; {remedy}")


def read(value: Any) -> Any:  # noqa: ANN401
    if type(value) is list:
        return [read(one) for one in value]
    if type(value) is not dict:
        return value
    if TAG not in value:
        return {key: read(one) for key, one in value.items()}
    tag, inner = value[TAG], read(value["is"])
    if tag in READERS:
        return READERS[tag](inner)
    kind = class_of(tag)
    if issubclass(kind, enum.Enum):
        return kind(inner)
    if is_named_tuple(kind) or ItemAdapter.is_item_class(kind):
        return kind(**inner)
    raise Refused(f"the task holds a {tag}, which is no item")
