"""How each contender is given its URLs, and how it is started."""

import json
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pika
import psutil
import redis

from stage import BENCH, LEVERET, OPTIONS, Stage

RULES = """
[[extract]]
each = "li.row"
fields = { name = "h2::text", price = { select = ".price::text", type = "number", decimal = "." } }
"""
#: `real.py` takes the same.
REAL_RULES = """
[[extract]]
[extract.fields]
heading = "h1"
description = "meta[name=description]::attr(content)"
sections = { select = "h2", all = true }
links = { select = "a::attr(href)", all = true }
images = { select = "img::attr(src)", all = true }
"""


@dataclass
class Contender:
    workloads: tuple[str, ...]
    #: Takes the stage, the workload and the URLs. Filling the queue is not timed.
    start: Callable[[Stage, str, list[str]], list[psutil.Popen]]
    #: It is stopped with a signal, and leaves a crawl to reset.
    is_leveret: bool = False
    #: It runs the Scrapy spider.
    is_spider: bool = False


def fill_queue(stage: Stage, messages: Iterable[tuple[str, dict[str, object]]], count: int) -> None:
    """The peers get a durable classic queue, which is their default and is cheaper than a quorum queue."""
    with pika.BlockingConnection(pika.URLParameters(stage.environment["AMQP_URL"])) as connection:
        channel = connection.channel()
        channel.queue_delete("peer")
        channel.queue_declare("peer", durable=True)
        for body, properties in messages:
            channel.basic_publish("", "peer", body, pika.BasicProperties(delivery_mode=2, **properties))
        while channel.queue_declare("peer", passive=True).method.message_count < count:
            time.sleep(0.05)


def enqueue(stage: Stage, workload: str, urls: list[str]) -> None:
    (stage.folder / "seeds.txt").write_text("\n".join(urls))
    (stage.folder / "leveret.toml").write_text({"rules": RULES, "real": REAL_RULES}.get(workload, ""))
    stage.leveret("enqueue", "seeds.txt")


def untuned(stage: Stage, workload: str, urls: list[str]) -> list[psutil.Popen]:
    """One worker, with no option that is about speed but the rate of a host."""
    enqueue(stage, workload, urls)
    more = {"real": [], "links": ["--save", "none", "--follow"]}.get(workload, ["--save", "none"])
    return [stage.start([LEVERET, "worker", "--allow-private", "--host-rate", "0", "--ca-file", "ca.pem", *more])]


def leveret(stage: Stage, workload: str, urls: list[str], rate: str = "0") -> list[psutil.Popen]:
    if workload in ("real", "broad"):
        return untuned(stage, workload, urls)
    enqueue(stage, workload, urls)
    options = [*OPTIONS]
    options[options.index("--host-rate") + 1] = rate
    if workload == "links":
        # One host's eight slots would stay with one of two workers, so this is one worker on both cores.
        return [stage.start([LEVERET, "worker", *options, "--follow"])]
    more = ["--concurrency", {"slow": "500", "rules": "32"}.get(workload, "128"), "--threads", "1"]
    return [stage.start([LEVERET, "worker", *options, *more]) for _ in range(2)]


def rated(stage: Stage, workload: str, urls: list[str]) -> list[psutil.Popen]:
    """A rate that is never reached. It rules out grants, so each request passes its host's gate."""
    return leveret(stage, workload, urls, rate="2000")


def scrapy_redis(stage: Stage, workload: str, urls: list[str]) -> list[psutil.Popen]:
    redis.from_url(stage.environment["REDIS_URL"]).rpush("peer:start_urls", *urls)
    return [stage.start([sys.executable, "-m", "scrapy_peer"], WORKLOAD=workload) for _ in range(2)]


def leveret_scrapy(stage: Stage, workload: str, urls: list[str]) -> list[psutil.Popen]:
    """The spider writes its own results, as it does under scrapy-redis. Leveret's records go elsewhere."""
    redis.from_url(stage.environment["REDIS_URL"]).rpush("peer:start_urls", *urls)
    (stage.folder / "leveret.toml").write_text("")
    command = [LEVERET, "scrapy", str(BENCH / "peers/scrapy_peer.py"), "--allow-private", "--output", "records"]
    command += ["--interpreter", sys.executable, "--threads", "1"]
    path = f"{stage.environment['PYTHONPATH']}:{BENCH.parent}/python"
    return [stage.start(command, WORKLOAD=workload, PYTHONPATH=path) for _ in range(2)]


def celery(stage: Stage, workload: str, urls: list[str]) -> list[psutil.Popen]:
    def message(url: str) -> tuple[str, dict[str, object]]:
        headers = {"lang": "py", "task": "celery_peer.fetch", "id": str(uuid.uuid4())}
        return json.dumps([[url], {}, {}]), {
            "headers": headers,
            "content_type": "application/json",
            "content_encoding": "utf-8",
        }

    fill_queue(stage, map(message, urls), len(urls))
    worker = [sys.executable, "-m", "celery", "-A", "celery_peer", "worker", "-l", "error"]
    worker += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    pool = ["-P", "threads", "-c", "100"] if workload == "slow" else ["-P", "solo"]
    return [
        stage.start([*worker, *pool, "-n", f"w{one}"], C_FORCE_ROOT="1")
        for one in range(2 if workload == "slow" else 3)
    ]


def plain(module: str, processes: int) -> Callable[[Stage, str, list[str]], list[psutil.Popen]]:
    def start(stage: Stage, workload: str, urls: list[str]) -> list[psutil.Popen]:
        fill_queue(stage, ((url, {}) for url in urls), len(urls))
        count = 2 if workload == "slow" else processes
        return [stage.start([sys.executable, "-m", module], WORKLOAD=workload) for _ in range(count)]

    return start


def spider(stage: Stage, _workload: str, urls: list[str]) -> list[psutil.Popen]:
    return [stage.start([str(BENCH / "spider/target/release/examples/peer"), urls[0], "results/spider.jsonl"])]


CONTENDERS = {
    "Leveret": Contender(("fast", "slow", "links", "broad", "rules", "real"), leveret, is_leveret=True),
    "Leveret, untuned": Contender(("fast", "links"), untuned, is_leveret=True),
    "Leveret, with a rate": Contender(("fast",), rated, is_leveret=True),
    "Leveret, Scrapy": Contender(("fast", "links"), leveret_scrapy, is_leveret=True, is_spider=True),
    "aio-pika": Contender(("fast", "slow", "broad", "rules"), plain("aio_peer", 2)),
    "selectolax": Contender(("real",), plain("aio_peer", 2)),
    "pika": Contender(("fast", "slow"), plain("pika_peer", 3)),
    "Celery": Contender(("fast", "slow"), celery),
    "scrapy-redis": Contender(("fast", "slow", "links", "rules"), scrapy_redis, is_spider=True),
    "spider": Contender(("links",), spider),
}
