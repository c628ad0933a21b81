"""scrapy-playwright on the system's Chromium, with eight pages at once and no images. It reads its URLs from a file."""

import json
import shutil
import time
from collections.abc import AsyncIterator
from pathlib import Path

from scrapy import Request, Spider
from scrapy.crawler import CrawlerProcess
from scrapy.http import HtmlResponse
from scrapy_playwright.page import PageMethod


class Peer(Spider):
    name = "peer"

    async def start(self) -> AsyncIterator[Request]:
        for url in Path("seeds.txt").read_text().split():
            wait = PageMethod("wait_for_selector", "li.row", state="attached")
            yield Request(url, meta={"playwright": True, "playwright_page_methods": [wait]})

    def parse(self, response: HtmlResponse) -> None:
        rows = response.css("li.row")
        items = [{"name": row.css("h2::text").get(), "price": float(row.css(".price::text").get())} for row in rows]
        with open("results/peer.jsonl", "a") as results:
            print(json.dumps({"url": response.url, "at": time.time(), "items": items}), file=results)


process = CrawlerProcess(
    {
        "DOWNLOAD_HANDLERS": {"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {
            "executable_path": shutil.which("chromium"),
            "args": [
                "--disable-gpu",
                "--blink-settings=imagesEnabled=false",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
            ],
        },
        "PLAYWRIGHT_MAX_PAGES_PER_CONTEXT": 8,
        "CONCURRENT_REQUESTS": 8,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
        "DOWNLOAD_DELAY": 0,
        "TELNETCONSOLE_ENABLED": False,
        "LOG_LEVEL": "ERROR",
    }
)
process.crawl(Peer)
process.start()
