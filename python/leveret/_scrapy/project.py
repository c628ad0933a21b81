"""Finds a spider as `scrapy crawl` and `scrapy runspider` do."""

from __future__ import annotations

from scrapy.crawler import Crawler, CrawlerProcess
from scrapy.utils.project import get_project_settings
from scrapy.utils.spider import iter_spider_classes

from leveret._pipe import import_file
from leveret._scrapy import Refused


def load(spider: str, overrides: dict[str, str]) -> tuple[CrawlerProcess, Crawler]:
    settings = get_project_settings()
    settings.setdict(overrides, priority="cmdline")
    # At DEBUG, Scrapy prints more of its own start than the worker does of the whole crawl.
    settings.set("LOG_LEVEL", "INFO", priority="default")
    settings.set("TWISTED_REACTOR_ENABLED", True, priority="cmdline")
    process = CrawlerProcess(settings)
    if spider.endswith(".py"):
        classes = list(iter_spider_classes(import_file(spider)))
        if not classes:
            raise Refused(f"{spider} has no spider with a `name`")
        return process, process.create_crawler(classes[-1])
    names = sorted(process.spider_loader.list())
    if spider not in names:
        known = f"this project has {', '.join(names)}" if names else "run this in a Scrapy project, or name a .py file"
        raise Refused(f"there is no spider `{spider}`; {known}")
    return process, process.create_crawler(spider)
