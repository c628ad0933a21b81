"""Measures Leveret alone at size: memory, open files, the ledger's cost, and whether the rate holds."""

import argparse
import json
import shutil
import time
from collections.abc import Callable

import psutil
import redis

from stage import LEVERET, OPTIONS, Stage, cpu_seconds, peak_megabytes, staged


def enqueue(stage: Stage, kind: str, count: int, hosts: int = 200) -> tuple[float, float]:
    """Starts a crawl anew. Returns the producer's rate and its peak memory."""
    stage.leveret("reset", "--yes")
    shutil.rmtree(stage.folder / "results", ignore_errors=True)
    with open(stage.folder / "seeds.txt", "w") as seeds:
        starts = [stage.url(kind, host, hosts).rsplit("/", 1)[0] for host in range(hosts)]
        seeds.writelines(f"{starts[number % hosts]}/{number}\n" for number in range(count))
    stage.leveret("enqueue", "--mark-done", "data:,declare")
    start, memory, producer = time.monotonic(), 0.0, stage.start([LEVERET, "enqueue", "seeds.txt"])
    while producer.poll() is None:
        memory = max(memory, peak_megabytes(producer))
        time.sleep(0.05)
    rate = count / (time.monotonic() - start)
    assert json.loads(stage.leveret("status", "--json"))["ready"] == count
    return rate, memory


def work(stage: Stage, count: int, options: list[str], marks: int = 1) -> None:
    """Runs one worker to the end, and prints its rate, memory and open files after each of `marks` equal parts."""
    store = redis.from_url(stage.environment["REDIS_URL"])
    counts = f"leveret:{{}}:run:{int(store.hget('leveret:{}:meta', 'run'))}:counts"
    worker, start, files = stage.start([LEVERET, "worker", *options]), time.monotonic(), 0
    site_before = cpu_seconds(stage.services["nginx"])
    for mark in range(1, marks + 1):
        while (done := int(store.hget(counts, "fetched") or 0)) < count * mark // marks:
            is_well = worker.poll() is None and not store.hget(counts, "failed")
            assert is_well, (stage.folder / "log").read_text()[-2000:]
            files = max(files, worker.num_fds())
            time.sleep(0.1)
        rate, now = done / (time.monotonic() - start), worker.memory_info().rss / 1e6
        # nginx does the same for every URL, so its cost shows when the machine itself has slowed down.
        site = (cpu_seconds(stage.services["nginx"]) - site_before) / done * 1e6
        memory = f"{now:.0f} MB, peak {peak_megabytes(worker):.0f} MB"
        print(f"  {done:9,} done, {rate:,.0f}/s so far (nginx {site:.0f} µs), {memory}, {files} files", flush=True)
    worker.terminate()
    worker.wait()


def ten_million(stage: Stage) -> None:
    count, store = 10_000_000, redis.from_url(stage.environment["REDIS_URL"])
    stage.leveret("reset", "--yes")
    before = store.info()["used_memory"], stage.services["broker"].memory_info().rss
    rate, memory = enqueue(stage, "fast", count)
    ledger = (store.info()["used_memory"] - before[0]) / count
    broker = (stage.services["broker"].memory_info().rss - before[1]) / count
    disk = sum(file.stat().st_size for file in (stage.folder / ".leveret/rabbitmq").rglob("*.segment")) / count
    print(f"  {rate:,.0f}/s, producer {memory:.0f} MB")
    print(f"  bytes a URL: ledger {ledger:.1f}, broker {broker:.0f}, the broker's disk {disk:.0f}")


def million(stage: Stage) -> None:
    for count, marks in (100_000, 1), (100_000, 1), (1_000_000, 10), (100_000, 1), (100_000, 1):
        enqueue(stage, "fast", count)
        work(stage, count, OPTIONS, marks)


def many_hosts(stage: Stage) -> None:
    enqueue(stage, "fast", 50_000, hosts=50_000)
    work(stage, 50_000, OPTIONS, marks=5)


def size_cap(stage: Stage) -> None:
    enqueue(stage, "huge", 256)
    work(stage, 256, ["--allow-private", "--host-rate", "0", "--timeout", "5m", "--compress", "zstd"])


def waiting(stage: Stage) -> None:
    enqueue(stage, "fast", 20_000, hosts=1)
    workers = [stage.start([LEVERET, "worker", "--allow-private", "--host-rate", "1"]) for _ in range(4)]
    time.sleep(10)
    groups = {"four workers": workers, "broker": [stage.services["broker"]], "redis": [stage.services["redis"]]}
    before = {name: sum(map(cpu_seconds, group)) for name, group in groups.items()}
    time.sleep(100)
    print(" ", *(f"{name} {sum(map(cpu_seconds, group)) - before[name]:.1f}%;" for name, group in groups.items()))
    for worker in workers:
        worker.terminate()
    psutil.wait_procs(workers)


PARTS: dict[str, Callable[[Stage], None]] = {
    "waiting": waiting,
    "million": million,
    "hosts": many_hosts,
    "size-cap": size_cap,
    "ten-million": ten_million,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=list(PARTS), help="default: all")
    chosen = parser.parse_args().part or list(PARTS)
    with staged() as the_stage:
        for part in chosen:
            print(part, flush=True)
            PARTS[part](the_stage)
