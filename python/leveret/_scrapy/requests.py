"""Turns a Scrapy request into a task, and the worker's message about that task into a request and its response."""

from __future__ import annotations

import bisect
import inspect
from typing import Any
from urllib.parse import urlparse

from scrapy import Request, Spider, exceptions
from scrapy.http import Headers, Response
from scrapy.responsetypes import responsetypes
from scrapy.settings import BaseSettings
from twisted.internet import error

from leveret._scrapy import Refused, tagged

#: The key of a task's `meta` that holds all else of its request.
STATE = "_request"
#: In seconds, as a task's option.
LONGEST_TIMEOUT = 86_400
#: The least Scrapy priority of each of Leveret's from 1 to 10. So 0 becomes 3.
LEVELS = [-99, -9, 0, 1, 2, 3, 5, 10, 20, 100]
#: Keys of `meta` that ask for something that Leveret cannot do for one request.
REFUSED = {
    "proxy": "use --proxy, or a host's table",
    "bindaddress": "use --proxy",
    "playwright": "use --render",
    "splash": "use --render",
    "dont_obey_robotstxt": "set ROBOTSTXT_OBEY = False",
}
#: Attributes that the task holds itself, or that are of no use once the body is made.
IN_TASK = {"url", "method", "headers", "body", "callback", "errback", "cookies", "dumps_kwargs"}
#: For each reason, Scrapy's own exception where it has one, and else Twisted's.
ERRORS: dict[str, tuple[str, type[Exception]]] = {
    "timeout": ("DownloadTimeoutError", error.TimeoutError),
    "dns": ("CannotResolveHostError", error.DNSLookupError),
    "connect": ("DownloadConnectionRefusedError", error.ConnectionRefusedError),
    "too_large": ("DownloadCancelledError", error.ConnectionLost),
    "robots": ("IgnoreRequest", Exception),
}


def text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def cookie_line(request: Request) -> str:
    given: Any = request.cookies
    host = urlparse(request.url).hostname or ""
    cookies = [{"name": name, "value": value} for name, value in given.items()] if isinstance(given, dict) else given
    own = (one for one in cookies if f".{host}".endswith("." + text(one.get("domain") or host).lstrip(".")))
    return "; ".join(f"{text(one['name'])}={text(one['value'])}" for one in own if one["value"] is not None)


class Converter:
    def __init__(self, spider: Spider, settings: BaseSettings, cookies: bool) -> None:
        self.spider, self.settings, self.cookies = spider, settings, cookies
        self.names: dict[object, str] = {}

    def name_of(self, callback: Any, role: str) -> str:  # noqa: ANN401
        function = getattr(callback, "__func__", None)
        if function not in self.names:
            methods = inspect.getmembers(self.spider, inspect.ismethod)
            names = [name for name, method in methods if method.__func__ is function and method == callback]
            if not names:
                raise Refused(
                    f"the {role} {callback!r} is no method of the spider, so it cannot travel to another worker; "
                    "make it one, and pass its arguments in cb_kwargs"
                )
            self.names[function] = names[0]
        return self.names[function]

    def options(self, request: Request) -> dict[str, object]:
        """What the worker itself must do otherwise for this task."""
        # Scrapy's own middleware follows redirects, so that each hop passes the project's middleware too.
        meta, options = request.meta, dict[str, object](redirects=False)
        for key in REFUSED.keys() & meta.keys():
            if meta[key] and (key != "dont_obey_robotstxt" or self.settings.getbool("ROBOTSTXT_OBEY")):
                raise Refused(f"Leveret cannot honour meta[{key!r}]; {REFUSED[key]}")
        if meta.get("dont_retry") or "max_retry_times" in meta:
            options["retries"] = 0 if meta.get("dont_retry") else max(0, int(meta["max_retry_times"]))
        if meta.get("download_timeout"):
            options["timeout"] = min(float(meta["download_timeout"]), LONGEST_TIMEOUT)
        if meta.get("dont_merge_cookies"):
            options["jar"] = False
        elif meta.get("cookiejar") is not None:
            options["jar"] = repr(meta["cookiejar"])
        return options

    def task(self, request: Request) -> dict[str, Any]:
        options, state = self.options(request), dict[str, object]()
        for role in ("callback", "errback"):
            if (callback := getattr(request, role)) is not None:
                state[role] = self.name_of(callback, role)
        for name in request.attributes:
            if name not in IN_TASK and (value := getattr(request, name)) and value != "utf-8":
                state[name] = tagged.write(value, name)
        if type(request) is not Request:
            state["class"] = tagged.name_of(type(request))
        if not request.url.startswith(("http://", "https://", "data:")):
            raise Refused(f"Leveret fetches only http, https and data URLs, not {request.url[:100]}")
        lines = request.headers.items()
        headers = {name.decode(): b", ".join(values).decode(errors="replace") for name, values in lines if values}
        if request.cookies and self.cookies and options.get("jar") is not False:
            headers["Cookie"] = cookie_line(request)
            options["keep_cookies"] = state["keeps_cookies"] = True
        priority = bisect.bisect_right(LEVELS, request.priority)
        task = {
            "url": request.url,
            "priority": priority,
            "headers": headers,
            "options": options,
            "meta": {STATE: state},
        }
        if "callback" in state:
            task["label"] = state["callback"]
        if request.method != "GET" or request.body:
            try:
                task |= {"method": request.method, "body": request.body.decode()}
            except UnicodeDecodeError:
                raise Refused(f"the body of {request} is not UTF-8, and a task's must be") from None
        return task

    def request(self, head: dict[str, Any]) -> Request:
        """A task from another source, such as `leveret enqueue`, goes to `parse` with its meta."""
        record, sent = head["record"], head["request"]
        state = record["meta"].get(STATE, {"meta": record["meta"]})
        kind = tagged.class_of(state["class"]) if "class" in state else Request
        if not issubclass(kind, Request):
            raise Refused(f"the task holds a {state['class']}, which is no request")
        rest = {name: tagged.read(state[name]) for name in kind.attributes if name in state and name not in IN_TASK}
        rest |= {role: getattr(self.spider, state[role]) for role in ("callback", "errback") if role in state}
        meta = rest.setdefault("meta", {})
        meta["download_latency"] = record["elapsed_ms"] / 1000
        if record["attempts"] > 1:
            meta["retry_times"] = record["attempts"] - 1
        if sent["redirects"]:
            meta["redirect_urls"], meta["redirect_times"] = [record["url"]], sent["redirects"]
        if "keeps_cookies" in state:
            # They are in the jar by now, where the answer may have changed them.
            sent["headers"].pop("Cookie", None)
        url = record["final_url"] if sent["redirects"] else record["url"]
        return kind(url, method=sent["method"], headers=sent["headers"], body=sent["body"].encode(), **rest)


def response_of(head: dict[str, Any], body: bytes, request: Request) -> Response:
    lines: dict[str, list[str]] = {}
    for name, value in head["headers"]:
        lines.setdefault(name, []).append(value)
    # The body has been decoded.
    lines.pop("content-encoding", None)
    headers = Headers(lines)
    kind = responsetypes.from_args(headers=headers, url=request.url, body=body)
    return kind(request.url, status=head["record"]["status"], headers=headers, body=body, request=request)


def error_of(record: dict[str, Any]) -> Exception:
    name, otherwise = ERRORS.get(record["reason"], ("DownloadFailedError", error.ConnectionLost))
    kind: type[Exception] = getattr(exceptions, name, otherwise)
    return kind(record["detail"])
