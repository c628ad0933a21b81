import asyncio
import dataclasses

import scrapy
from itemadapter import ItemAdapter
from itemloaders.processors import MapCompose, TakeFirst
from scrapy.exceptions import DropItem, IgnoreRequest
from scrapy.http import TextResponse


class Tea(scrapy.Item):
    name = scrapy.Field(output_processor=TakeFirst())
    price = scrapy.Field(input_processor=MapCompose(float), output_processor=TakeFirst())
    more = scrapy.Field()


@dataclasses.dataclass
class Offer:
    name: str
    rank: int


class Stamp:
    def open_spider(self, spider):
        self.note(f"opened {spider.name}")

    def close_spider(self, spider):
        self.note(f"closed {spider.name}")

    def note(self, line):
        with open("signals.log", "a") as log:
            print(line, file=log)

    async def process_item(self, item, spider):
        await asyncio.sleep(0.01)
        if ItemAdapter(item).get("name") == "Tea 3":
            raise DropItem("sold out")
        return item | {"stamped": True} if isinstance(item, dict) else item


class NoSecrets:
    def process_spider_output(self, response, result, spider):
        return (one for one in result if "secret" not in getattr(one, "url", ""))

    async def process_spider_output_async(self, response, result, spider):
        async for one in result:
            if "secret" not in getattr(one, "url", ""):
                yield one

    def process_spider_exception(self, response, exception, spider):
        return [{"recovered": response.url}] if isinstance(exception, ZeroDivisionError) else None


class Signing:
    def process_request(self, request, spider):
        request.headers["X-Signature"] = str(len(request.url))
        if request.url.endswith("/ignored"):
            raise IgnoreRequest
        return TextResponse(request.url, body=b'{"canned": 1}') if request.url.endswith("/canned") else None

    def process_response(self, request, response, spider):
        if response.body == b"try elsewhere":
            return request.replace(url=response.urljoin("/echo/elsewhere"))
        return response.replace(body=response.body.replace(b"Tee", b"Tea"))
