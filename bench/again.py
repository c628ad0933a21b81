"""The time and the memory of `changes`, `export` and `recrawl` over two runs, in which 1% of the pages change."""

import argparse
import json
import shutil
import subprocess
import time
from hashlib import sha256
from pathlib import Path

from stage import LEVERET, Stage, peak_megabytes, staged


def write_runs(folder: Path, pages: int) -> None:
    folder.mkdir()
    for night in (1, 2):
        with open(folder / f"{night}.jsonl", "w") as file:
            for page in range(pages):
                url, has_changed = f"http://shop-{page % 1000}.invalid/p/{page}", night == 2 and page % 100 == 0
                parts = b"".join(len(part).to_bytes(4, "big") + part for part in (b"GET", url.encode(), b""))
                revisit = {"etag": f'"{page}"', "hash": f"{page + has_changed:016x}", "rules": "1".zfill(16)}
                record = {
                    "id": sha256(parts).hexdigest()[:32],
                    "url": url,
                    "outcome": "fetched",
                    "final_url": url,
                    "fetched_at": f"2026-01-0{night}T00:00:01.000Z",
                    "run": f"2026-01-0{night}T00:00:00Z",
                    "itemized": True,
                    "items": [{"sku": page, "name": f"Tea {page}", "price": 10 + has_changed}],
                    "revisit": revisit | ({"again": "all"} if night == 2 else {}),
                }
                if night == 2 and not has_changed:
                    record |= {"unchanged": True, "items": []}
                print(json.dumps(record), file=file)


def measure(stage: Stage, *arguments: str) -> str:
    start, command = time.monotonic(), [LEVERET, *arguments, "--log-level", "warn"]
    process = subprocess.Popen(command, cwd=stage.folder, env=stage.environment, stdout=subprocess.DEVNULL)
    memory = 0.0
    while process.poll() is None:
        memory = max(memory, peak_megabytes(process))
        time.sleep(0.02)
    assert process.returncode == 0, arguments
    return f"{time.monotonic() - start:6.1f} s {memory:5.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=int, nargs="*", default=[1_250_000, 5_000_000])
    with staged() as stage:
        for records in parser.parse_args().records:
            write_runs(stage.folder / "results", records // 2)
            for command in ("changes", "changes --key sku", "export --items", "recrawl"):
                to = [] if command == "recrawl" else ["--to", "out.jsonl"]
                print(f"{records:10,} records  {command:18}", measure(stage, *command.split(), *to), flush=True)
                with open(stage.folder / "out.jsonl") as rows:
                    assert sum(1 for _ in rows) == records // (200 if "changes" in command else 2)
            assert json.loads(stage.leveret("status", "--json"))["remaining"] == records // 2
            stage.leveret("reset", "--yes")
            shutil.rmtree(stage.folder / "results")


if __name__ == "__main__":
    main()
