import asyncio
import datetime
import decimal
import os

import scrapy
from scrapy.exceptions import CloseSpider
from scrapy.http import JsonRequest
from scrapy.linkextractors import LinkExtractor
from scrapy.loader import ItemLoader
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider, XMLFeedSpider
from scrapy_redis.spiders import RedisSpider

from shop.parts import Offer, Tea

SITE = os.environ["SITE"]


class Callbacks(scrapy.Spider):
    name = "callbacks"
    allowed_domains = ["127.0.0.1"]
    start_urls = [f"{SITE}/list/0"]

    def parse(self, response):
        print("printing does no harm")
        yield {"list": response.url, "tag": self.tag}
        for rank, link in enumerate(response.css("a.tea")[:5]):
            more = {"when": datetime.date(2026, 1, 2), 7: (b"\xff", {1}, decimal.Decimal("0.10"), 2**70, 0.1 + 0.2)}
            meta = {"more": more, "offer": Offer("tea", rank), "tea": Tea(name="half")}
            yield response.follow(link, self.tea, meta=meta, cb_kwargs={"rank": rank}, priority=rank - 2)
        for path in ["/secret", "/canned", "/moving", SITE.replace("127.0.0.1", "127.0.0.2") + "/echo/offsite"]:
            yield response.follow(path, self.echo)
        for copy in range(2):
            yield response.follow("/echo/twice", self.echo, dont_filter=True, meta={"copy": copy})
            yield response.follow("/echo/once", self.echo)
        yield response.follow("/redirect", self.echo)
        yield response.follow("/echo/zero", self.divide)

    async def tea(self, response, rank):
        await asyncio.sleep(0.01)
        loader = ItemLoader(Tea(), response=response)
        loader.add_css("name", "h1::text")
        loader.add_xpath("price", "//p/text()")
        loader.add_value("more", [repr(response.meta[key]) for key in ("more", "tea", "depth")] + [rank])
        yield loader.load_item()
        yield response.meta["offer"]

    def echo(self, response):
        return {"url": response.url, **response.json()} | {
            key: response.meta.get(key) for key in ("copy", "redirect_urls")
        }

    def divide(self, response):
        return 1 / 0

    def closed(self, reason):
        with open("signals.log", "a") as log:
            print(reason, file=log)


class Failures(scrapy.Spider):
    name = "failures"

    def start_requests(self):
        for path in ["/status/404", "/status/500", "/ignored", "/flaky"]:
            yield scrapy.Request(SITE + path, errback=self.failed, cb_kwargs={"path": path})
        yield scrapy.Request(
            os.environ["CLOSED"], errback=self.failed, cb_kwargs={"path": "closed"}, meta={"dont_retry": True}
        )
        yield scrapy.Request(f"{SITE}/status/403", meta={"handle_httpstatus_list": [403]})
        yield scrapy.Request(f"{SITE}/redirect", meta={"dont_redirect": True, "handle_httpstatus_list": [302]})
        yield scrapy.Request(f"{SITE}/status/410")
        yield scrapy.Request(f"{SITE}/tea/1", self.broken)

    async def start(self):
        for request in self.start_requests():
            yield request

    def parse(self, response, path=None):
        yield {"url": response.url, "status": response.status, "to": response.headers.get("Location", b"").decode()}

    def failed(self, failure):
        response = getattr(failure.value, "response", None)
        yield {
            "path": failure.request.cb_kwargs["path"],
            "error": failure.type.__name__,
            "text": response and response.text,
        }

    def broken(self, response):
        # Not among the start requests: the newest Scrapy lets through those that wait for robots.txt together.
        yield response.follow("/barred", errback=self.failed, cb_kwargs={"path": "/barred"})
        yield {"before": "the error"}
        raise ValueError("a bug in the spider")


class Forms(scrapy.Spider):
    name = "forms"
    start_urls = [f"{SITE}/login"]

    def parse(self, response):
        yield {"set": response.headers.getlist("Set-Cookie")[0].decode()}
        yield scrapy.FormRequest.from_response(
            response, formdata={"user": "änn"}, cookies={"own": "1"}, callback=self.inside
        )

    def inside(self, response):
        yield response.json()
        yield JsonRequest(f"{SITE}/echo/json", data={"a": [1]}, callback=self.echo)
        yield scrapy.Request(f"{SITE}/echo/bare", self.echo, meta={"dont_merge_cookies": True})
        yield scrapy.Request(f"{SITE}/echo/apart", self.echo, meta={"cookiejar": 2}, cookies={"other": "2"})

    def echo(self, response):
        yield response.json()


class Rules(CrawlSpider):
    name = "rules"
    start_urls = [f"{SITE}/list/0"]
    custom_settings = {"DEPTH_LIMIT": 3}
    rules = [
        Rule(LinkExtractor(allow="/list/")),
        Rule(LinkExtractor(allow="/tea/"), callback="tea", cb_kwargs={"kind": "tea"}),
    ]

    def tea(self, response, kind):
        return {"name": response.css("h1::text").get(), "kind": kind, "text": response.meta["link_text"]}


class Sitemaps(SitemapSpider):
    name = "sitemaps"
    sitemap_urls = [f"{SITE}/robots.txt"]
    sitemap_rules = [("/tea/", "tea")]

    def tea(self, response):
        yield {"name": response.css("h1::text").get()}


class Feed(XMLFeedSpider):
    name = "feed"
    start_urls = [f"{SITE}/feed.xml"]

    def parse_node(self, response, node):
        return {"title": node.xpath("title/text()").get()}


class Many(scrapy.Spider):
    name = "many"
    start_urls = [f"{SITE}/tea/{number}" for number in range(2500)]

    def parse(self, response):
        yield {"name": response.css("h1::text").get()}


class Fed(RedisSpider):
    name = "fed"

    def make_request_from_data(self, data):
        return scrapy.Request(f"{SITE}/tea/{data.decode()}")

    parse = Many.parse


class Unruly(scrapy.Spider):
    name = "unruly"
    start_urls = [f"{SITE}/tea/{number}" for number in range(10, 40)]

    def parse(self, response):
        match response.url.rsplit("/", 1)[1]:
            case "11":
                os._exit(3)
            case "12":
                yield response.follow("/echo/1", meta={"deep": {"socket": object()}})
            case "13":
                yield response.follow("/echo/2", lambda response: None)
            case "14":
                yield response.follow("/echo/3", meta={"proxy": "http://127.0.0.1:1"})
            case "99":
                raise CloseSpider("enough")
            case number:
                yield {"number": number}
