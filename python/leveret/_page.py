"""What a parser is given, what it gives back, and how it is found."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, overload
from urllib.parse import urljoin

if TYPE_CHECKING:
    from parsel import Selector, SelectorList

Parser = TypeVar("Parser", bound=Callable[..., object])

#: The functions that `parser` has marked, by their labels.
PARSERS: dict[str, Callable[..., object]] = {}


@overload
def parser(label: Parser) -> Parser: ...
@overload
def parser(label: str) -> Callable[[Parser], Parser]: ...
def parser(label: Parser | str) -> Parser | Callable[[Parser], Parser]:
    """Marks a function that takes a `Page` and yields items and links. It gets the pages that have its label, which is
    its name unless `@parser("product")` gives another. It stays a plain function, which a test can call."""

    def mark(function: Parser) -> Parser:
        PARSERS[label if isinstance(label, str) else function.__name__] = function
        return function

    return mark if isinstance(label, str) else mark(label)


class Headers(Mapping[str, str]):
    """Names are in any case. A header that came several times has commas between its values."""

    def __init__(self, pairs: Mapping[str, str] | Iterable[tuple[str, str]] = ()) -> None:
        self._values: dict[str, list[str]] = {}
        for name, value in pairs.items() if isinstance(pairs, Mapping) else pairs:
            self._values.setdefault(name.lower(), []).append(value)

    def getlist(self, name: str) -> list[str]:
        return list(self._values.get(name.lower(), ()))

    def __getitem__(self, name: str) -> str:
        return ", ".join(self._values[name.lower()])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Headers({dict(self)})"


@dataclass(frozen=True)
class Link:
    """A task to follow. With no `meta` of its own it inherits its page's."""

    url: str
    label: str = ""
    priority: int = 0
    meta: Mapping[str, Any] | None = None
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: str = ""
    force: bool = False
    render: str | None = None


class Page:
    """A fetched page. A test makes one as `Page("https://shop.example/", "<h1>Tea</h1>")`."""

    def __init__(
        self,
        url: str,
        body: str | bytes = b"",
        *,
        status: int = 200,
        headers: Mapping[str, str] | Iterable[tuple[str, str]] = (),
        label: str = "",
        meta: Mapping[str, Any] | None = None,
        depth: int = 0,
        record: Mapping[str, Any] | None = None,
    ) -> None:
        #: Where the redirects led. `record["url"]` is the task's own.
        self.url = url
        self.body = body.encode() if isinstance(body, str) else body
        self.status, self.headers, self.label, self.depth = status, Headers(headers), label, depth
        self.meta = dict(meta or {})
        #: The record so far, with the rules' `items` and what a browser has `captured`.
        self.record = dict(record or {})

    @cached_property
    def text(self) -> str:
        """The body, decoded as a browser would."""
        return str(self.record["body"]) if "body" in self.record else self.body.decode("utf-8-sig", "replace")

    @cached_property
    def selector(self) -> Selector:
        from parsel import Selector

        kind = self.headers.get("content-type", "")
        return Selector(self.text, type="xml" if "xml" in kind and "html" not in kind else "html")

    def css(self, query: str) -> SelectorList[Selector]:
        return self.selector.css(query)

    def xpath(self, query: str, **variables: Any) -> SelectorList[Selector]:  # noqa: ANN401
        return self.selector.xpath(query, **variables)

    def json(self) -> Any:  # noqa: ANN401
        return json.loads(self.text)

    @cached_property
    def _base(self) -> str:
        has_one = b"<base" in self.body or b"<BASE" in self.body
        return urljoin(self.url, self.xpath("//base/@href").get("").strip()) if has_one else self.url

    def urljoin(self, reference: str) -> str:
        return urljoin(self._base, reference.strip())

    def follow(
        self,
        target: str | Selector,
        callback: Callable[..., object] | None = None,
        *,
        label: str = "",
        priority: int = 0,
        meta: Mapping[str, Any] | None = None,
        method: str = "GET",
        headers: Mapping[str, str] | None = None,
        body: str = "",
        force: bool = False,
        render: str | None = None,
    ) -> Link:
        """`target` is a URL, which may be relative, or a selected link or attribute. `callback` gives its label."""
        if target is None:
            raise ValueError("there is no URL to follow; the selector that should give it has matched nothing")
        if not isinstance(target, str):
            target = target.root if isinstance(target.root, str) else target.attrib["href"]
        if callback is not None:
            labels = [label for label, function in PARSERS.items() if function is callback]
            if not labels:
                raise ValueError(f"{callback!r} cannot be a callback; put @leveret.parser above it")
            label = labels[0]
        return Link(self.urljoin(target), label, priority, meta, method, dict(headers or {}), body, force, render)

    def __repr__(self) -> str:
        return f"<Page {self.status} {self.url}>"
