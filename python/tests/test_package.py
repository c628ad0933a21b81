import collections
import dataclasses
import datetime
import decimal
import enum
import json
import uuid

import leveret
import pytest
import scrapy
from leveret._client import flags
from leveret._scrapy import Refused, settings, tagged
from leveret._serve import answer
from scrapy.settings import Settings


@leveret.parser("tea")
def tea(page):
    yield {"name": page.xpath("//h1/text()").get(), "shop": page.headers.get("X-SHOP")}
    yield page.follow(page.css("a::attr(href)")[0], tea, priority=5)


def test_a_parser_is_tested_with_no_services():
    page = leveret.Page("https://shop.example/a/b", "<base href=/c/><h1>Thé</h1><a href=' d'>", headers={"x-shop": "1"})
    assert list(tea(page)) == [{"name": "Thé", "shop": "1"}, leveret.Link("https://shop.example/c/d", "tea", 5)]
    with pytest.raises(ValueError, match="matched nothing"):
        page.follow(page.css("a.next::attr(href)").get())
    with pytest.raises(ValueError, match="@leveret.parser"):
        page.follow("x", print)


async def later(page):
    yield {"a": 1}


@pytest.mark.parametrize("function", [lambda page: {"a": 1}, lambda page: [None, {"a": 1}], later])
@pytest.mark.filterwarnings("ignore:There is no current event loop")
def test_a_parser_may_return_or_yield(function):
    record = {"final_url": "https://shop.example/", "status": 200, "label": "", "meta": {}, "depth": 0}
    assert answer({"record": record, "headers": []}, b"", function) == {"items": [{"a": 1}], "follow": []}


def test_keywords_become_options():
    options = {
        "reason": ["dns", "tls"],
        "dry_run": True,
        "all": False,
        "since": datetime.timedelta(hours=1),
        "url": "--all",
    }
    assert flags(options) == ["--reason=dns", "--reason=tls", "--dry-run", "--since=3600000ms", "--url=--all"]


class Colour(enum.Enum):
    RED = 1


class Tea(scrapy.Item):
    name = scrapy.Field()


@dataclasses.dataclass
class Offer:
    tea: Tea


Point = collections.namedtuple("Point", "x y")


@pytest.mark.parametrize(
    "value",
    [
        {"$": "tuple", "is": []},
        {(1, 2): frozenset({b"\xff"}), None: [float("inf"), 2**70]},
        datetime.datetime(2026, 1, 2, 3, 4, 5, 6, datetime.timezone.utc),
        [datetime.timedelta(1, 2, 3), decimal.Decimal("0.10"), uuid.UUID(int=1), collections.Counter("aab")],
        [Colour.RED, Point(1, 2), Offer(Tea(name="Sencha"))],
    ],
)
def test_a_value_comes_back_as_it_was(value):
    assert repr(tagged.read(json.loads(json.dumps(tagged.write(value, "meta"), allow_nan=False)))) == repr(value)


def test_a_task_cannot_make_a_worker_run_code():
    for name in ["subprocess:Popen", "os:system", "antigravity:x"]:
        with pytest.raises(Refused):
            tagged.read({"$": name, "is": {"args": "true"}})


def test_settings_become_options():
    given = {
        "DOWNLOAD_DELAY": 0.25,
        "AUTOTHROTTLE_ENABLED": True,
        "RETRY_HTTP_CODES": [403, 500],
        "ROBOTSTXT_OBEY": True,
    }
    given |= {"DOWNLOADER_MIDDLEWARES": {"scrapy.downloadermiddlewares.retry.RetryMiddleware": None}}
    options = settings.options(Settings(given), scrapy.Spider("one", user_agent="own/1"))
    expected = {
        "host_rate": "4.0",
        "host_concurrency": "1",
        "retry_status": "403",
        "retries": "0",
        "user_agent": "own/1",
    }
    assert options.items() >= (expected | {"ignore_robots": "false", "cookie_jar": "true"}).items()
    assert settings.refusals(Settings(given)) == []
