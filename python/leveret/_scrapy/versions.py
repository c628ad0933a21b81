"""The few calls into Scrapy's engine, which differ from 2.11 to today's."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable
from functools import cache, partial
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred, maybeDeferred


async def awaited(value: Any) -> Any:  # noqa: ANN401
    """A Deferred, a coroutine, or a value that is there already."""
    if isinstance(value, Deferred):
        return await maybe_deferred_to_future(value)
    # Since Scrapy 2.20, to await a request is to download it.
    return await value if inspect.isawaitable(value) and not isinstance(value, Request) else value


async def each(output: Any) -> AsyncIterator[Any]:  # noqa: ANN401
    if isinstance(output, AsyncIterable):
        async for one in output:
            yield one
    else:
        for one in output:
            yield one


@cache
def wants_spider(method: Callable[..., object]) -> bool:
    parameter = inspect.signature(method).parameters.get("spider")
    return parameter is not None and parameter.default is inspect.Parameter.empty


class Engine:
    def __init__(self, engine: Any, spider: Any) -> None:  # noqa: ANN401
        self.engine, self.spider = engine, spider
        self.middleware, pipelines, signals = engine.scraper.spidermw, engine.scraper.itemproc, engine.signals
        self.process_item = getattr(pipelines, "process_item_async", None) or partial(
            pipelines.process_item, spider=spider
        )
        self.send = getattr(signals, "send_catch_log_async", None) or signals.send_catch_log_deferred
        self.hooks = {
            name: [partial(hook, spider=spider) if wants_spider(hook) else hook for hook in hooks if hook]
            for name in ("process_request", "process_response", "process_exception")
            for hooks in [engine.downloader.middleware.methods[name]]
        }
        is_new = hasattr(engine, "close_spider_async")
        self.close = engine.close_spider_async if is_new else partial(engine.close_spider, spider)

    def forget_start(self) -> None:
        """One task of the crawl asks for the start requests, not each process."""
        if hasattr(self.engine, "_start"):
            self.engine._start = None
        else:
            self.engine.slot.start_requests = None

    def divert(self, close: Callable[[str], None]) -> None:
        """The worker decides when this process ends, and does every download."""

        def note(spider: object = None, reason: str = "cancelled") -> Deferred[None]:
            return maybeDeferred(close, reason)

        async def note_async(*, reason: str = "cancelled") -> None:
            close(reason)

        def download(request: Request, *_: object) -> None:
            raise NotImplementedError(f"Leveret cannot honour engine.download({request}); yield the request")

        vars(self.engine).update(
            close_spider=note, close_spider_async=note_async, download=download, download_async=download
        )

    async def start(self) -> AsyncIterator[Any]:
        """A spider that has only the method of another release of Scrapy gets that called."""
        spider, kind = self.spider, type(self.spider)
        if hasattr(self.middleware, "process_start"):
            if not hasattr(Spider, "start_requests") and hasattr(kind, "start_requests") and kind.start is Spider.start:
                spider.start = lambda: each(spider.start_requests())
            return each(await self.middleware.process_start(*[spider] * wants_spider(self.middleware.process_start)))
        is_new = hasattr(kind, "start") and kind.start_requests is Spider.start_requests  # type: ignore[attr-defined]
        requests = [one async for one in spider.start()] if is_new else spider.start_requests()
        return each(await awaited(self.middleware.process_start_requests(iter(requests), spider)))

    async def scrape(self, call: Callable[[Any, Request], Any], response: Response, request: Request) -> Any:  # noqa: ANN401
        """Takes the response through the spider middleware to `call`, and what that gives back out."""
        if hasattr(self.middleware, "scrape_response_async"):
            return await self.middleware.scrape_response_async(call, response, request)

        def called(result: object, request: Request, *_: object) -> Deferred[Any]:
            return deferred_from_coro(call(result, request))  # type: ignore[no-any-return]

        return await awaited(self.middleware.scrape_response(called, response, request, self.spider))
