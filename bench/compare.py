"""Runs each contender on each workload, checks what it wrote, and prints medians."""

import argparse
import json
import math
import os
import re
import shutil
import statistics
import time
import warnings
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path

import pika
import psutil
import redis

from chart import draw
from contenders import CONTENDERS
from names import own_names
from real import item
from stage import (
    BROAD_HOSTS,
    LINKED_PAGES,
    PAGES_A_HOST,
    REAL_PAGES,
    ROWS,
    TITLE,
    Stage,
    cpu_seconds,
    peak_megabytes,
    staged,
)

WORKLOADS = {
    "fast": "17 KB pages on 200 hosts",
    "slow": "the same, answered after 100 ms",
    "links": "following 50 links a page",
    "broad": "20,000 names, with DNS, TLS, gzip and robots.txt",
    "rules": "rules on 200 KB pages",
    "real": "rules on real pages, gzipped and over TLS",
}
URLS = {"fast": 100_000, "slow": 100_000, "links": LINKED_PAGES, "rules": 20_000, "real": 40_000}
URLS["broad"] = BROAD_HOSTS * PAGES_A_HOST
SPIDER_URLS = 15_000
Figures = dict[str, float]


def unspaced(items: object) -> str:
    """Leveret collapses white space, and the peer is spared that."""
    return re.sub(r"\\[nrt]|\s", "", json.dumps(items, ensure_ascii=False))


class Results:
    """Counts the lines in the results folder as they come, without reading any twice."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.count = folder, 0
        self.read: dict[Path, int] = {}

    def poll(self) -> int:
        for path in self.folder.iterdir():
            with open(path, "rb") as file:
                file.seek(self.read.get(path, 0))
                self.count += file.read().count(b"\n")
                self.read[path] = file.tell()
        return self.count

    def checked_times(self, workload: str, urls: list[str]) -> list[float]:
        """Each line must be a URL that was asked for, once, with the right title and items."""
        lines = [json.loads(line) for path in self.folder.iterdir() for line in path.read_text().split("\n")[:-1]]
        seen = {line["url"] for line in lines}
        assert seen <= set(urls), "a URL that was not asked for"
        # scrapy-redis does not dedupe a start URL, so it fetches that one again through a link.
        assert len(lines) - len(seen) <= (workload == "links"), "a URL was fetched twice"
        assert workload != "links" or len(seen) == len(urls), "a page was missed"
        if workload == "real":
            expected = [unspaced([item(page.read_bytes())]) for page in REAL_PAGES]
            assert all(unspaced(line["items"]) == expected[int(line["url"].split("/")[4])] for line in lines), (
                "wrong items"
            )
        assert workload == "real" or all(line["title"] == TITLE for line in lines), "a wrong title"
        items = [{"name": f"Tea {row}", "price": row + 0.5} for row in range(ROWS)]
        assert workload != "rules" or all(line["items"] == items for line in lines), "wrong items"
        return sorted(line.get("at") or datetime.fromisoformat(line["fetched_at"]).timestamp() for line in lines)


def measure(stage: Stage, name: str, workload: str, seconds: float) -> Figures:
    redis.from_url(stage.environment["REDIS_URL"]).flushall()
    results = Results(stage.folder / "results")
    shutil.rmtree(results.folder, ignore_errors=True)
    results.folder.mkdir()
    urls = [stage.url(workload, number, 1 if workload == "links" else 200) for number in range(URLS[workload])]
    contender = CONTENDERS[name]
    is_spider, is_quick = contender.is_spider, contender.is_leveret and not contender.is_spider
    if is_spider and workload == "fast":
        # Both finish the list, since Leveret turns start URLs into requests long before it fetches them.
        urls = urls[:SPIDER_URLS]
    elif not is_quick and workload in ("fast", "slow", "broad", "real"):
        # A peer is stopped before it gets this far, and filling its queue is slow.
        urls = urls[: int(seconds * {"real": 2500, "broad": 3000}.get(workload, 6000))]
    workers = contender.start(stage, workload, urls[:1] if workload == "links" else urls)
    parts = {service: [process] for service, process in stage.services.items()} | {"worker": workers}

    def used() -> Figures:
        return {part: sum(map(cpu_seconds, processes)) for part, processes in parts.items()}

    def await_results() -> None:
        count, since = results.count, time.monotonic()
        while results.poll() == count:
            assert time.monotonic() - since < 30, (stage.folder / "log").read_text()[-2000:]
            time.sleep(0.05)

    await_results()
    # A spider's processes are the workers' children.
    parts["worker"] = [*workers, *(child for worker in workers for child in worker.children())]
    early, before, memory = results.count, used(), 0.0
    quarters = [(0.0, 0)] * 4
    is_timed = (
        workload in ("rules", "real") or not is_quick and workload != "links" and not (is_spider and workload == "fast")
    )
    end = time.monotonic() + seconds if is_timed else math.inf
    while results.count < len(urls) + (is_spider and workload == "links") and time.monotonic() < end:
        time.sleep(0.1)
        memory = max(memory, *map(peak_megabytes, parts["worker"]))
        if workload == "broad" and is_quick:
            quarter = 4 * results.count // len(urls)
            quarters[quarter] = (workers[0].memory_info().rss / 1e6, max(quarters[quarter][1], workers[0].num_fds()))
        await_results()
    costs = {f"{part} µs": (cpu - before[part]) / (results.count - early) * 1e6 for part, cpu in used().items()}
    if quarters[0][1]:
        print("  by quarter, MB and open files:", *(f"{size:.0f} {files};" for size, files in quarters))
    for worker in workers:
        worker.terminate() if contender.is_leveret else worker.kill()
    psutil.wait_procs(workers)
    if contender.is_leveret:
        stage.leveret("reset", "--yes")
    times = results.checked_times(workload, urls)
    return {"URLs/s": (len(times) - 1) / (times[-1] - times[0]), "MB": memory} | costs


def measure_enqueue(stage: Stage, name: str) -> Figures:
    """Persistent messages, each counted once it is confirmed. Leveret's time includes its start and its dedupe."""
    urls = [stage.url("fast", number) for number in range(100_000 if name == "Leveret" else 1500)]
    if name == "Leveret":
        (stage.folder / "seeds.txt").write_text("\n".join(urls))
        stage.leveret("reset", "--yes")
        stage.leveret("enqueue", "--mark-done", "data:,declare")
        start = time.monotonic()
        assert json.loads(stage.leveret("enqueue", "seeds.txt", "--json"))["enqueued"] == len(urls)
        return {"URLs/s": len(urls) / (time.monotonic() - start)}
    with pika.BlockingConnection(pika.URLParameters(stage.environment["AMQP_URL"])) as connection:
        channel = connection.channel()
        channel.queue_declare("peer", durable=True)
        channel.confirm_delivery()
        start = time.monotonic()
        for url in urls:
            channel.basic_publish("", "peer", url, pika.BasicProperties(delivery_mode=2), mandatory=True)
        return {"URLs/s": len(urls) / (time.monotonic() - start)}


def report(title: str, runs: dict[str, list[Figures]]) -> dict[str, float]:
    print(f"\n{title}")
    medians = {}
    for name, figures in runs.items():
        median = {key: statistics.median(run[key] for run in figures) for key in figures[0]}
        each = " ".join(f"{run['URLs/s']:.0f}" for run in figures)
        print(f"  {name:20}", *(f"{value:7.0f} {key}" for key, value in median.items()), f"  runs: {each}", flush=True)
        medians[name] = median["URLs/s"]
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=[*WORKLOADS, "enqueue"], help="default: all")
    parser.add_argument("--contender", action="append", choices=list(CONTENDERS), help="default: all")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="how long a slow contender runs")
    parser.add_argument("--chart", type=Path, help="write the medians to this SVG file")
    options = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)
    print(f"{os.cpu_count()} cores; medians of {options.runs}; CPU in microseconds a URL")
    panels = {}
    with staged() as stage:
        for workload in options.workload or [*WORKLOADS, "enqueue"]:
            if workload == "real" and not REAL_PAGES:
                print("\nreal pages: skipped, since ../shared/data/articles is not there")
                continue
            if workload == "broad" and os.geteuid() != 0:
                print("\nthe broad crawl: skipped, since its DNS server needs root")
                continue
            able = [name for name, one in CONTENDERS.items() if workload in one.workloads] or ["Leveret", "pika"]
            runs: dict[str, list[Figures]] = {name: [] for name in able if name in (options.contender or able)}
            # Contenders take turns, so that a machine that slows down slows them all.
            with own_names(stage) if workload == "broad" else nullcontext():
                for name in list(runs) * options.runs:
                    is_enqueue = workload == "enqueue"
                    runs[name].append(
                        measure_enqueue(stage, name) if is_enqueue else measure(stage, name, workload, options.seconds)
                    )
            panels[WORKLOADS.get(workload, workload)] = report(WORKLOADS.get(workload, "enqueue, with confirms"), runs)
    if options.chart:
        options.chart.write_text(draw({title: rates for title, rates in panels.items() if title != "enqueue"}))


if __name__ == "__main__":
    main()
