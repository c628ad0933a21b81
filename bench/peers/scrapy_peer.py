"""scrapy-redis, with its scheduler and dupefilter in Redis, and without the parts that the job does not need.

`leveret scrapy` runs the same file.
"""

import gc
from collections.abc import Iterator
from typing import Any

from scrapy import Request
from scrapy.crawler import CrawlerProcess
from scrapy.http import HtmlResponse
from scrapy_redis.spiders import RedisSpider

from shared import REDIS_URL, WORKLOAD, write

SETTINGS: Any = {
    "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
    "SCHEDULER_PERSIST": True,
    "REDIS_URL": REDIS_URL,
    "CONCURRENT_REQUESTS": 500 if WORKLOAD == "slow" else 64,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
    "DOWNLOAD_DELAY": 0,
    "ASYNCIO_EVENT_LOOP": "uvloop.Loop",
    "COOKIES_ENABLED": False,
    "HTTPPROXY_ENABLED": False,
    "METAREFRESH_ENABLED": False,
    "REFERER_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
    "LOG_LEVEL": "ERROR",
}


class Peer(RedisSpider):
    name = "peer"
    custom_settings = SETTINGS
    # It asks Redis for start URLs only when it is idle, so a small batch starves it.
    redis_batch_size = 1000
    offered: set[str] = set()

    def parse(self, response: HtmlResponse) -> Iterator[Request]:
        write(response.url, response.body)
        if WORKLOAD == "links":
            # Remembering links here spares most of the calls to the dupefilter.
            for link in set(response.xpath("//a/@href").getall()) - self.offered:
                self.offered.add(link)
                yield Request(response.urljoin(link))


if __name__ == "__main__":
    gc.set_threshold(50_000)
    process = CrawlerProcess(SETTINGS)
    process.crawl(Peer)
    process.start()
