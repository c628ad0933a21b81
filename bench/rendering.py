"""Pages that a Vue application builds from JSON: against scrapy-playwright, `auto` against `always`, and memory."""

import argparse
import json
import os
import shutil
import statistics
import sys
import time
from datetime import datetime
from pathlib import Path

import psutil

from stage import LEVERET, ROWS, Stage, page, staged

RULES = """
[[extract]]
each = "li.row"
fields = { name = { select = "h2", required = true }, price = { select = ".price", type = "number", decimal = "." } }
"""
APP = """<!doctype html><title>Shop</title><div id=app></div><script src=/vue.js></script><script>
Vue.createApp({ data: () => ({ rows: [] }), async created() { this.rows = await (await fetch('/rows.json')).json() },
  template: `<ul><li class=row v-for="row in rows">
    <h2>{{ row.name }}</h2><span class=price>{{ row.price }}</span></li></ul>`
}).mount('#app')</script>"""
ITEMS = [{"name": f"Tea {row}", "price": row + 0.5} for row in range(ROWS)]


def write_shop(site: Path) -> None:
    """Under /app/ every page needs its scripts, and under /mixed/ one in ten does. The others have scripts too."""
    shutil.copy(Path(os.environ["LEVERET_TOOLS"], "node/node_modules/vue/dist/vue.global.prod.js"), site / "vue.js")
    (site / "rows.json").write_text(json.dumps(ITEMS))
    rows = "".join(f"<li class=row><h2>{item['name']}</h2><span class=price>{item['price']}</span>" for item in ITEMS)
    static = page(f"<script src=/vue.js></script><ul>{rows}</ul>", 17_000)
    for folder in ("app", "mixed"):
        (site / folder).mkdir()
        for number in range(2000):
            (site / folder / str(number)).write_text(APP if folder == "app" or number % 10 == 0 else static)


def megabytes(process: psutil.Process) -> float:
    """Of all its processes, with what they share counted once."""
    total = 0
    for one in [process, *process.children(recursive=True)]:
        try:
            total += one.memory_full_info().pss
        except psutil.Error:
            pass
    return total / 1e6


def crawl(stage: Stage, mode: str, folder: str, pages: int, memory: list[tuple[int, float]] | None = None) -> float:
    """Pages a second, from the process's start to the last record, so that starting the browser counts."""
    results, urls = stage.folder / "results", [stage.url(folder, number, 1) for number in range(pages)]
    shutil.rmtree(results, ignore_errors=True)
    results.mkdir()
    (stage.folder / "seeds.txt").write_text("\n".join(urls))
    command = [sys.executable, "-m", "playwright_peer"]
    if mode != "peer":
        stage.leveret("enqueue", "--fresh", "seeds.txt")
        command = [LEVERET, "worker", "--until-done", "--allow-private", "--render", mode]
        command += ["--host-rate", "0", "--host-concurrency", "8"]

    def lines() -> list[str]:
        return [line for path in results.iterdir() for line in path.read_text().splitlines()]

    start, process = time.time(), stage.start(command)
    while process.poll() is None:
        if memory is not None:
            memory.append((len(lines()), megabytes(process)))
        time.sleep(1)
    records = [json.loads(line) for line in lines()]
    assert sorted(record["url"] for record in records) == sorted(urls), (stage.folder / "log").read_text()[-2000:]
    assert all(record["items"] == ITEMS for record in records), "wrong items"
    times = [record.get("at") or datetime.fromisoformat(record["fetched_at"]).timestamp() for record in records]
    return pages / float(max(times) - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=["peer", "auto", "memory"], help="default: all")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    parts = options.part or ["peer", "auto", "memory"]
    pairs = {"peer": (["always", "peer"], "app", 200), "auto": (["auto", "always"], "mixed", 1000)}
    with staged() as stage:
        write_shop(stage.folder / "site")
        (stage.folder / "leveret.toml").write_text(RULES)
        for modes, folder, pages in (pairs[part] for part in parts if part in pairs):
            runs = [[crawl(stage, mode, folder, pages) for mode in modes] for _ in range(options.runs)]
            for mode, rates in zip(modes, zip(*runs, strict=True), strict=True):
                print(
                    f"/{folder}/ {mode:7} {statistics.median(rates):6.1f} pages/s  runs:", *(f"{r:.1f}" for r in rates)
                )
        if "memory" in parts:
            samples: list[tuple[int, float]] = []
            crawl(stage, "always", "app", 2000, samples)
            for first in range(0, 2000, 250):
                sizes = [size for done, size in samples if first < done <= first + 250]
                print(
                    f"pages {first:4} to {first + 250:4}: {statistics.median(sizes):4.0f} MB, at most {max(sizes):4.0f}"
                )


if __name__ == "__main__":
    main()
