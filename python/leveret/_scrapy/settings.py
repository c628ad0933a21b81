"""Maps a spider's settings to Leveret's options, and refuses by name those that it cannot honour."""

from __future__ import annotations

import logging
import math
from typing import Any
from urllib.parse import quote

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object

from leveret._scrapy import Refused

#: These must be at their defaults.
REFUSED = {
    "DOWNLOADER": "Leveret is the downloader",
    "DOWNLOAD_HANDLERS": "Leveret is the downloader; for a browser, see --render",
    "DOWNLOAD_SLOTS": 'give each host a table such as [hosts."shop.example"] in leveret.toml',
    "DOWNLOAD_BIND_ADDRESS": "use --proxy",
    "DOWNLOAD_FAIL_ON_DATALOSS": "a body that is cut short always fails",
    "DOWNLOADER_CLIENTCONTEXTFACTORY": "see --ca-file and --client-cert",
    "DOWNLOADER_CLIENT_TLS_CIPHERS": "Leveret has its own TLS",
    "DOWNLOADER_CLIENT_TLS_METHOD": "Leveret has its own TLS",
    "DOWNLOAD_TLS_MIN_VERSION": "Leveret has its own TLS",
    "DOWNLOAD_TLS_MAX_VERSION": "Leveret has its own TLS",
    "HTTPCACHE_ENABLED": "see --warc",
    "JOBDIR": "the same command resumes a crawl",
    "REQUEST_FINGERPRINTER_CLASS": "Leveret is the dupefilter; see --ignore-param",
    "ROBOTSTXT_USER_AGENT": "robots.txt is read for `leveret` and `*`",
}
#: Leveret does their work.
REPLACED = {
    "DOWNLOADER_MIDDLEWARES_BASE": ".robotstxt. .downloadtimeout. .useragent. .retry. .httpcompression. "
    ".cookies. .httpproxy. .stats. .httpcache. .ajaxcrawl.",
    "EXTENSIONS_BASE": ".telnet. .throttle. .remote_control. .logstats. .spiderstate.",
}
#: Scrapy lays the project's settings over a crawler's once more when it starts.
ABOVE_ALL = 100
NO_FILTER = "scrapy.dupefilters.BaseDupeFilter"
STAND_INS = {
    "SCHEDULER": ("scrapy.core.scheduler.Scheduler", "scrapy_redis.scheduler.Scheduler"),
    "DUPEFILTER_CLASS": ("scrapy.dupefilters.RFPDupeFilter", "scrapy_redis.dupefilter.RFPDupeFilter", NO_FILTER),
}


def path_of(component: object) -> str:
    return component if isinstance(component, str) else f"{component.__module__}.{component.__qualname__}"  # type: ignore[attr-defined]


def is_on(settings: BaseSettings, part: str) -> bool:
    """Whether the project has left one of Scrapy's own downloader middlewares in."""
    return any(part in path_of(one) for one in build_component_list(settings.getwithbase("DOWNLOADER_MIDDLEWARES")))


def has_cookies(settings: BaseSettings) -> bool:
    return settings.getbool("COOKIES_ENABLED") and is_on(settings, ".cookies.")


def refusals(settings: BaseSettings) -> list[str]:
    found = []
    for name, remedy in REFUSED.items():
        usual = getattr(default_settings, name, None)
        if isinstance(usual, dict):
            differs = any(settings.getdict(name).values())
        else:
            differs = settings.getbool(name) != usual if isinstance(usual, bool) else settings[name] not in (usual, "")
        found += [f"{name} ({remedy})"] * differs
    for name, known in STAND_INS.items():
        if path_of(settings[name]) not in known:
            found.append(f"{name} = {path_of(settings[name])} (Leveret is the scheduler and the dupefilter)")
    for pipeline in build_component_list(settings.getwithbase("ITEM_PIPELINES")):
        if any(base.__name__ == "MediaPipeline" for base in getattr(load_object(pipeline), "__mro__", ())):
            found.append(f"{path_of(pipeline)} (it downloads by itself; yield a request for each file, with --files)")
    return found


def options(settings: BaseSettings, spider: Spider) -> dict[str, object]:
    def own(name: str) -> Any:  # noqa: ANN401
        """A spider's attribute, such as `download_delay`, beats the setting."""
        return getattr(spider, name.lower(), settings[name])

    def is_set(name: str) -> bool:
        return hasattr(spider, name.lower()) or bool(settings.getpriority(name))

    delay, by_address = float(own("DOWNLOAD_DELAY")), int(settings.get("CONCURRENT_REQUESTS_PER_IP") or 0)
    at_once = by_address or int(getattr(spider, "max_concurrent_requests", settings["CONCURRENT_REQUESTS_PER_DOMAIN"]))
    if settings.getbool("AUTOTHROTTLE_ENABLED"):
        at_once = min(at_once, math.ceil(settings.getfloat("AUTOTHROTTLE_TARGET_CONCURRENCY")))
    statuses = [status for status in map(int, settings.getlist("RETRY_HTTP_CODES")) if 200 <= status < 500]
    queue = path_of(settings.get("SCHEDULER_QUEUE_CLASS") or "")
    found: dict[str, object] = {
        "save": "none",
        "exec_processes": 1,
        "host_rate": 1 / delay if delay > 0 else 0,
        "host_concurrency": at_once,
        "limit_by": "ip" if by_address else None,
        "concurrency": settings.getint("CONCURRENT_REQUESTS") or None if is_set("CONCURRENT_REQUESTS") else None,
        "retries": settings.getint("RETRY_TIMES")
        if settings.getbool("RETRY_ENABLED") and is_on(settings, ".retry.")
        else 0,
        "retry_status": ",".join(str(status) for status in statuses if status not in (408, 429)) or None,
        "user_agent": own("USER_AGENT") or None,
        "ignore_robots": not (settings.getbool("ROBOTSTXT_OBEY") and is_on(settings, ".robotstxt.")),
        "cookie_jar": has_cookies(settings),
        "timeout": f"{round(float(own('DOWNLOAD_TIMEOUT')) * 1000)}ms",
        "max_body": int(own("DOWNLOAD_MAXSIZE")) or 2**30 if is_set("DOWNLOAD_MAXSIZE") else None,
        "order": "fifo" if queue.endswith(("FifoQueue", "SpiderQueue")) else None,
        "idle_timeout": getattr(spider, "max_idle_time", 0) or None if is_fed(spider) else None,
    }
    if queue.endswith(("LifoQueue", "SpiderStack")):
        found["order"] = "lifo"
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in found.items()
        if value is not None
    }


def is_fed(spider: Spider) -> bool:
    return any(base.__name__ == "RedisMixin" for base in type(spider).__mro__)


def feed_of(spider: Any) -> dict[str, str]:  # noqa: ANN401
    """Where a scrapy-redis spider takes its start URLs from."""
    pool = spider.server.connection_pool
    how = pool.connection_kwargs
    if "host" not in how:
        raise Refused("the spider's Redis must be one server with a host and a port; set REDIS_URL in its settings")
    scheme = "rediss" if "SSL" in pool.connection_class.__name__ else "redis"
    user = f"{quote(how.get('username') or '', '')}:{quote(how['password'], '')}@" if how.get("password") else ""
    host = f"[{how['host']}]" if ":" in how["host"] else how["host"]
    return {"url": f"{scheme}://{user}{host}:{how.get('port', 6379)}/{how.get('db', 0)}", "key": spider.redis_key}


def describe(crawler: Crawler, arguments: dict[str, str]) -> dict[str, object]:
    # The process that serves will say all that Scrapy has to say.
    logging.disable(logging.WARNING)
    spider = crawler.spider = crawler.spidercls.from_crawler(crawler, **arguments)
    crawler.addons.load_settings(crawler.settings)
    if found := refusals(crawler.settings):
        raise Refused(f"Leveret cannot honour {'; '.join(found)}. Remove that, or override it with -s NAME=VALUE")

    return {
        "name": spider.name,
        "options": options(crawler.settings, spider),
        "feed": feed_of(spider) if is_fed(spider) else None,
    }


def hand_over(settings: BaseSettings) -> None:
    """Takes out of Scrapy what Leveret does in its place."""
    for base, parts in REPLACED.items():
        own = {path: None for path in settings[base] if any(part in path for part in parts.split())}
        name = base.removesuffix("_BASE")
        settings.set(name, settings.getdict(name) | own, priority=ABOVE_ALL)
    settings.set("SCHEDULER", "leveret._scrapy.runner.Scheduler", priority=ABOVE_ALL)
