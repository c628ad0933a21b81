"""Takes each page that the worker sends through the spider, and answers with its items and its requests."""

from __future__ import annotations

import base64
import gc
import json
import logging
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from itemadapter import is_item
from pydispatch.dispatcher import getAllReceivers, liveReceivers
from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler, CrawlerProcess
from scrapy.exceptions import CloseSpider, DropItem, IgnoreRequest
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.log import logformatter_adapter
from scrapy.utils.misc import arg_to_iter
from scrapy.utils.serialize import ScrapyJSONEncoder
from twisted.python.failure import Failure

from leveret._pipe import Pipe, described
from leveret._scrapy import Refused, settings
from leveret._scrapy.requests import STATE, Converter, error_of, response_of
from leveret._scrapy.versions import Engine, awaited, each

logger = logging.getLogger("leveret")
#: Pages that the worker may have under way in this process.
AT_ONCE = 64
#: Answers leave together, since each write wakes the worker; and before all are done, so that it sends more in time.
MOST_UNSENT = 8
#: One task gives so many start requests, and another task for the rest.
START_BATCH = 2000
#: The worker makes tasks with these labels, whose `data:` URLs stand for no page.
START, FEED = "_start", "_feed"
ENCODER = ScrapyJSONEncoder(allow_nan=False, ensure_ascii=False)


@dataclass
class Answer:
    #: Of the task.
    id: str
    #: Each as JSON.
    items: list[str] = field(default_factory=list)
    follow: list[dict[str, Any]] = field(default_factory=list)
    #: Requests that the engine has been given, and that have yet to pass the downloader middleware.
    scheduled: deque[Request] = field(default_factory=deque)
    unfiltered: Counter[str] = field(default_factory=Counter)
    error: str | None = None
    is_handled: bool = False
    is_sent: bool = False


CURRENT: ContextVar[Answer | None] = ContextVar("answer", default=None)


def reactor() -> Any:  # noqa: ANN401
    """To import it any sooner would install another than the project has chosen."""
    from twisted.internet import reactor

    return reactor


class Scheduler:
    """Every request joins the answer for the page that it came from."""

    runner: Runner

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Scheduler:
        return cls()

    def open(self, spider: Spider) -> None:
        self.runner.take_over(spider)

    def enqueue_request(self, request: Request) -> bool:
        answer = CURRENT.get()
        (self.runner.loose if answer is None or answer.is_sent else answer.scheduled).append(request)
        return True

    def has_pending_requests(self) -> bool:
        return True

    def next_request(self) -> None:
        return None


class Runner:
    def __init__(self, crawler: Any, pipe: Pipe) -> None:  # noqa: ANN401
        self.crawler, self.pipe = crawler, pipe
        #: Requests from signal handlers and timers, which go with the next answer.
        self.loose: deque[Request] = deque()
        #: The start requests that have not been given yet, and how many have.
        self.starting: tuple[AsyncIterator[Any], int] | None = None
        self.unsent: list[str] = []
        self.closes: str | None = None
        self.is_closing = False
        self.filters = settings.path_of(crawler.settings["DUPEFILTER_CLASS"]) != settings.NO_FILTER
        self.cookies = settings.has_cookies(crawler.settings)

    def take_over(self, spider: Any) -> None:  # noqa: ANN401
        self.spider, self.engine = spider, Engine(self.crawler.engine, spider)
        self.converter = Converter(spider, self.crawler.settings, self.cookies)
        self.engine.forget_start()
        self.engine.divert(lambda reason: setattr(self, "closes", self.closes or reason))
        if settings.is_fed(spider):
            # The worker reads the key, and removes an entry only once it is safe.
            spider.fetch_data = lambda *_: []

    def open(self) -> None:
        waiting = liveReceivers(getAllReceivers(self.crawler.signals.sender, signals.spider_idle))
        names = [one.__qualname__ for one in waiting if not one.__module__.startswith(("scrapy.", "scrapy_redis."))]
        if names and not settings.is_fed(self.spider):
            remedy = "one process cannot know that the fleet is idle; see --on-finish"
            return self.pipe.greet(error=f"Leveret cannot honour {', '.join(names)} on spider_idle, since {remedy}")
        gc.freeze()
        gc.set_threshold(50_000)
        self.pipe.greet(concurrency=AT_ONCE, downloads=True)
        reactor().addReader(self)

    # Twisted's reactor calls the next four.
    def fileno(self) -> int:
        return self.pipe.input

    def logPrefix(self) -> str:
        return "leveret"

    def doRead(self) -> None:
        for head, body in self.pipe.receive():
            if "call" in head:
                deferred_from_coro(self.answer(head, body))
            else:
                self.close(head["close"])
        if self.pipe.has_ended:
            self.close("shutdown")

    def connectionLost(self, reason: object) -> None:
        self.close("shutdown")

    def close(self, reason: str) -> None:
        if not self.is_closing:
            self.is_closing = True
            reactor().removeReader(self)
            deferred_from_coro(awaited(self.engine.close(reason=self.closes or reason)))

    async def answer(self, head: dict[str, Any], body: bytes) -> None:
        record = head["record"]
        answer = Answer(record["id"])
        CURRENT.set(answer)
        try:
            if record["label"] == START:
                await self.start(record, answer)
            elif record["label"] == FEED:
                await self.feed(json.loads(head["request"]["body"]), answer)
            else:
                request = self.converter.request(head)
                result = response_of(head, body, request) if record["status"] else error_of(record)
                await self.receive(result, request, answer)
        except Exception as error:
            self.fail(error, answer, None)
        while answer.scheduled or self.loose:
            await self.hand_on((answer.scheduled or self.loose).popleft(), answer)
        answer.is_sent = True
        is_declined = "reason" in record and not (answer.is_handled or answer.items or answer.follow or answer.error)
        rest = {"call": head["call"], "follow": answer.follow, "declined": is_declined, "close": self.closes}
        if answer.error:
            rest["error" if not (answer.items or answer.follow) else "also_failed"] = answer.error
        if not self.unsent:
            reactor().callLater(0, self.send)
        self.unsent.append(f'{{"items":[{",".join(answer.items)}],{json.dumps(rest, ensure_ascii=False)[1:]}')
        if len(self.unsent) >= MOST_UNSENT:
            self.send()

    def send(self) -> None:
        if self.unsent:
            self.pipe.send(*self.unsent)
            self.unsent.clear()

    async def start(self, record: dict[str, Any], answer: Answer) -> None:
        first, (starting, self.starting) = record["meta"].get(STATE, {}).get("first", 0), (self.starting, None)
        outputs, given = starting if starting and starting[1] <= first else (await self.engine.start(), 0)
        async for output in outputs:
            given += 1
            if given > first:
                await self.take(output, None, answer)
            if given == first + START_BATCH:
                self.starting = outputs, given
                options, meta = {"key": str(given)}, {STATE: {"first": given}}
                rest = {"url": record["url"], "label": START, "options": options, "meta": meta}
                return answer.follow.append(rest)

    async def feed(self, entries: list[str], answer: Answer) -> None:
        for entry in entries:
            try:
                for request in arg_to_iter(self.spider.make_request_from_data(base64.b64decode(entry))):
                    await self.take(request, None, answer)
            except Exception as error:
                self.fail(error, answer, None)

    async def receive(self, result: Response | Request | Exception, request: Request, answer: Answer) -> None:
        """From the downloader middleware to the pipelines."""
        try:
            for hook in self.engine.hooks["process_exception"]:
                if isinstance(result, Exception):
                    result = await awaited(hook(request=request, exception=result)) or result
            for hook in self.engine.hooks["process_response"]:
                if isinstance(result, Response):
                    result = await awaited(hook(request=request, response=result))
        except Exception as error:
            result = error
            if not isinstance(error, IgnoreRequest) and request.errback is None:
                raise
        if isinstance(result, Request):
            answer.is_handled = True
            return await self.take(result, None, answer)
        response = result if isinstance(result, Response) else None

        async def call(given: Response | Failure, request: Request) -> Any:  # noqa: ANN401
            if isinstance(given, Response):
                answer.is_handled = True
                output = (request.callback or self.spider._parse)(given, **request.cb_kwargs)
            else:
                given.request = request  # type: ignore[attr-defined]
                output = request.errback(given) if request.errback else given
            output = await awaited(output)
            if isinstance(output, Failure):
                output.raiseException()
            return output if hasattr(output, "__aiter__") else arg_to_iter(output)

        try:
            if response is None:
                outputs = await call(Failure(result), request)  # type: ignore[no-untyped-call]
            else:
                response.request = response.request or request
                self.crawler.signals.send_catch_log(
                    signals.response_received, response=response, request=request, spider=self.spider
                )
                outputs = await self.engine.scrape(call, response, request)
            async for output in each(outputs):
                await self.take(output, response, answer)
        except Exception as error:
            if error is not result:
                self.fail(error, answer, response)

    async def take(self, output: object, response: Response | None, answer: Answer) -> None:
        if isinstance(output, Request):
            return self.crawler.engine.crawl(output)  # type: ignore[no-any-return]
        if output is None:
            return
        about = {"response": response, "spider": self.spider}
        try:
            if not is_item(output):
                raise TypeError(f"a spider must give requests, items or None, not a {type(output).__name__}")
            item = await awaited(self.engine.process_item(output))
            if item is not None:
                answer.items.append(ENCODER.encode(item))
        except DropItem as error:
            if entry := self.crawler.logformatter.dropped(output, error, response, self.spider):
                logger.log(*logformatter_adapter(entry), extra={"spider": self.spider})
            await awaited(self.engine.send(signal=signals.item_dropped, item=output, exception=error, **about))
        except Exception as error:
            answer.error = answer.error or described(error)
            await awaited(self.engine.send(signal=signals.item_error, item=output, failure=Failure(), **about))  # type: ignore[no-untyped-call]
        else:
            await awaited(self.engine.send(signal=signals.item_scraped, item=item, **about))

    async def hand_on(self, request: Request, answer: Answer) -> None:
        """Takes a request through the downloader middleware, and makes it a task unless that has answered it."""
        try:
            result = None
            try:
                for hook in self.engine.hooks["process_request"]:
                    result = result or await awaited(hook(request=request))
            except IgnoreRequest as error:
                result = error
            if result is not None:
                return await self.receive(result, request, answer)
            task = self.converter.task(request)
        except Exception as error:
            return self.fail(error, answer, None)
        if request.dont_filter or not self.filters:
            # Unlike a forced task, it is the same one if its page is read again after a crash.
            answer.unfiltered[request.url] += 1
            task["options"]["key"] = f"{answer.id} {answer.unfiltered[request.url]}"
        answer.follow.append(task)

    def fail(self, error: Exception, answer: Answer, response: Response | None) -> None:
        if isinstance(error, CloseSpider):
            self.closes = self.closes or error.reason or "cancelled"
            return
        answer.error = answer.error or (str(error) if isinstance(error, Refused) else described(error))
        self.crawler.stats.inc_value(f"spider_exceptions/{type(error).__name__}")
        failure = Failure(error)  # type: ignore[no-untyped-call]
        self.crawler.signals.send_catch_log(
            signals.spider_error, failure=failure, response=response, spider=self.spider
        )


def serve(process: CrawlerProcess, crawler: Crawler, arguments: dict[str, str], pipe: Pipe) -> None:
    runner = Scheduler.runner = Runner(crawler, pipe)
    settings.hand_over(crawler.settings)
    crawler.signals.connect(runner.open, signals.engine_started)
    crawling: Any = process.crawl(crawler, **arguments)
    crawling.addErrback(lambda failure: pipe.greet(error=described(failure.value)))
    if not crawling.called:
        process.start(install_signal_handlers=False)
