"""Runs the parsers of `--python MODULE[:FUNCTION]` for a worker."""

from __future__ import annotations

import asyncio
import dataclasses
import datetime
import decimal
import hashlib
import importlib
import inspect
import json
import os
import sys
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from leveret._page import PARSERS, Link, Page
from leveret._pipe import Pipe, described, import_file


def plain(value: object) -> object:
    """What JSON has in the place of a value that it lacks."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (decimal.Decimal, Path)):
        return str(value)
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=str)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    hint = "call .get() on it" if type(value).__name__ == "Selector" else "make it text, a number, a list or a dict"
    raise TypeError(f"JSON cannot hold a {type(value).__name__}; {hint}")


async def collected(output: Any) -> Any:  # noqa: ANN401
    return [one async for one in output] if isinstance(output, AsyncIterable) else await output


def answer(head: dict[str, Any], body: bytes, usual: Callable[..., object] | None) -> dict[str, Any]:
    record = head["record"]
    facts = {key: record[key] for key in ("status", "label", "meta", "depth")}
    page = Page(record["final_url"], body, headers=head["headers"], record=record, **facts)
    function = PARSERS.get(page.label, usual)
    if function is None:
        raise LookupError(f"no parser has the label {page.label!r}; name the usual one, as in --python MODULE:parse")
    output = function(page)
    if inspect.isawaitable(output) or isinstance(output, AsyncIterable):
        output = asyncio.get_event_loop().run_until_complete(collected(output))
    is_several = isinstance(output, Iterable) and not isinstance(output, Mapping) and not hasattr(output, "model_dump")
    outputs = [one for one in (output if is_several else [output]) if one is not None]  # type: ignore[attr-defined]
    if any(isinstance(one, (str, bytes)) for one in outputs):
        raise TypeError("a parser yields dicts and links, not text; for a URL, yield page.follow(url)")
    links = [
        {key: value for key, value in vars(one).items() if value is not None}
        for one in outputs
        if isinstance(one, Link)
    ]
    return {"items": [one for one in outputs if not isinstance(one, Link)], "follow": links}


def load(target: str) -> tuple[Callable[..., object] | None, str]:
    """Returns the parser of pages whose label has none, and a digest of the code."""
    name, _, function = target.partition(":")
    sys.path.insert(0, os.getcwd())
    module = import_file(name) if name.endswith(".py") else importlib.import_module(name)
    only = next(iter(PARSERS.values())) if len(PARSERS) == 1 else None
    usual = getattr(module, function) if function else PARSERS.get("", getattr(module, "parse", only))
    if usual is None and not PARSERS:
        raise LookupError(f"{name} has no parser; put @leveret.parser above a function that takes a page")
    files = {getattr(sys.modules.get(one.__module__), "__file__", None) for one in [usual, *PARSERS.values()] if one}
    return usual, hashlib.sha256(b"".join(Path(file).read_bytes() for file in sorted(filter(None, files)))).hexdigest()


def main() -> None:
    pipe = Pipe()
    asyncio.set_event_loop(asyncio.new_event_loop())
    try:
        usual, code = load(sys.argv[1])
    except Exception as error:
        return pipe.greet(error=described(error))
    pipe.greet(code=code)
    while not pipe.has_ended:
        for head, body in pipe.receive():
            if "call" not in head:
                continue
            try:
                reply = answer(head, body, usual) | {"call": head["call"]}
                pipe.send(json.dumps(reply, default=plain, allow_nan=False, ensure_ascii=False))
            except (Exception, SystemExit) as error:
                pipe.send(json.dumps({"call": head["call"], "error": described(error)}, ensure_ascii=False))


if __name__ == "__main__":
    main()
