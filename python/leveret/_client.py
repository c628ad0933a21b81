"""Steers a crawl and reads its results. Each call runs the `leveret` command, and so keeps all of its promises."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Json = dict[str, Any]
Seed = str | Mapping[str, Any]
Source = str | os.PathLike[str]


class LeveretError(RuntimeError):
    """The command has failed. The message is its own, with the cause and the remedy."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def command() -> str:
    """The one that was installed with this package, or else the one on the PATH."""
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    found = shutil.which("leveret", path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))
    if found is None:
        raise LeveretError("the `leveret` command is not installed; install the wheel with pip", 127)
    return found


def typed(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return f"{round(value.total_seconds() * 1000)}ms"
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(value).lower() if isinstance(value, bool) else str(value)


def flags(options: Mapping[str, object]) -> list[str]:
    found = []
    for key, values in options.items():
        for value in values if isinstance(values, (list, tuple)) else [values]:
            if value is not None and value is not False:
                found.append("--" + key.replace("_", "-") + ("" if value is True else f"={typed(value)}"))
    return found


class Crawl:
    """A crawl, with the `leveret.toml` and the variables that the command has in `folder`. Keywords are further
    settings, as in `Crawl(name="shop", host_rate=2)`, and those of a method are its command's options."""

    def __init__(self, folder: Source = ".", **settings: object) -> None:
        self._folder = folder
        self._variables = {
            key.upper() if key in ("amqp_url", "redis_url") else f"LEVERET_{key.upper()}": typed(value)
            for key, value in settings.items()
            if value is not None
        }
        # A variable that is mistyped would be ignored.
        known = subprocess.check_output([command(), "--list-settings"], text=True).split() if settings else []
        for key, value in settings.items():
            if isinstance(value, (list, tuple)):
                raise TypeError(f"`{key}` is a list; put it in leveret.toml, or give it to the method that takes it")
            if key not in known:
                raise TypeError(f"there is no setting `{key}`; `leveret --list-settings` lists them")

    def _lines(
        self,
        words: Iterable[Source],
        options: Mapping[str, object],
        seeds: Iterable[Seed] = (),
        shows_log: bool = False,
    ) -> Iterator[Json]:
        arguments = [command(), *map(str, words), "--json", *flags(options)]
        environment = {"LEVERET_INTERPRETER": sys.executable} | dict(os.environ) | self._variables
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                arguments,
                cwd=self._folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if shows_log else log,
            )
            assert process.stdin and process.stdout
            try:
                # If it stops reading, its own error says why.
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    for seed in [seeds] if isinstance(seeds, (str, Mapping)) else seeds:
                        line = json.dumps({"url": seed} if isinstance(seed, str) else dict(seed))
                        process.stdin.write(line.encode() + b"\n")
                        process.stdin.flush()
                yield from map(json.loads, process.stdout)
            except BaseException:
                process.terminate()
                raise
            finally:
                process.stdout.close()
                process.wait()
            log.seek(0)
            said = [line.split("Z ", 1)[-1].strip() for line in log if " INFO " not in line]
            if process.returncode != 0:
                raise LeveretError(
                    "\n".join(said[-20:]) or f"leveret exited with {process.returncode}", process.returncode
                )
            sys.stderr.writelines(f"leveret: {line}\n" for line in said)

    def _one(self, *words: str, seeds: Iterable[Seed] = (), **options: object) -> Json:
        return list(self._lines(words, options, seeds, shows_log=words[0] == "crawl"))[-1]

    def up(self) -> Json:
        """Starts a private RabbitMQ and Redis in the folder, until `down`."""
        return self._one("up")

    def down(self) -> Json:
        return self._one("down")

    def enqueue(self, seeds: Iterable[Seed], **options: Any) -> Json:  # noqa: ANN401
        """Takes URLs or tasks, and returns the counts once the broker has confirmed them. An invalid one raises, after
        the others have been enqueued."""
        return self._one("enqueue", "-", seeds=seeds, **options)

    def run(self, seeds: Iterable[Seed] | None = None, **options: Any) -> Json:  # noqa: ANN401
        """Enqueues, works until the crawl has finished, and returns its summary. With no seeds it resumes."""
        return self._one("crawl", **options) if seeds is None else self._one("crawl", "-", seeds=seeds, **options)

    def status(self) -> Json:
        return self._one("status")

    def watch(self, every: float = 1) -> Iterator[Json]:
        """The status again and again. The last is of the finished crawl."""
        while not (status := self.status())["finished"]:
            yield status
            time.sleep(every)
        yield status

    def wait(self, timeout: float = float("inf")) -> Json:
        end = time.monotonic() + timeout
        for status in self.watch(0.25):
            if not status["finished"] and time.monotonic() > end:
                raise TimeoutError(f"the crawl is {status['state']}, with {status['remaining']} tasks to go")
        return status

    def pause(self) -> Json:
        return self._one("pause")

    def resume(self) -> Json:
        return self._one("resume")

    def stop(self) -> Json:
        return self._one("stop")

    def failed(self, **filters: object) -> list[Json]:
        """The dead letters, by `reason`, `host`, `url`, `run`, `since` and `until`."""
        return list(self._lines(["failed", "list"], filters))

    def retry(self, **filters: Any) -> Json:  # noqa: ANN401
        """It needs a filter, or `all=True`. So does `discard`."""
        return self._one("failed", "retry", **filters)

    def discard(self, **filters: Any) -> Json:  # noqa: ANN401
        return self._one("failed", "discard", **filters)

    def records(self, *sources: Source, **options: object) -> Iterator[Json]:
        """Streams the newest record of each task, with the options of `leveret export`, such as `run="previous"`."""
        return self._lines(["export", *sources], {"format": "jsonl", "to": "-", **options})

    def items(self, *sources: Source, **options: object) -> Iterator[Json]:
        """Streams the items as the rules or the parser gave them."""
        return (item for record in self.records(*sources, **options) for item in record["items"])

    def changes(self, *sources: Source, **options: object) -> Iterator[Json]:
        return self._lines(["changes", *sources], options)


def records(*sources: Source, **options: object) -> Iterator[Json]:
    """Streams the newest record of each task, with the options of `leveret export`, such as `run="previous"`."""
    return Crawl().records(*sources, **options)


def items(*sources: Source, **options: object) -> Iterator[Json]:
    """Streams the items as the rules or the parser gave them."""
    return Crawl().items(*sources, **options)


def frame(*sources: Source, **options: object) -> Any:  # noqa: ANN401
    """A pandas DataFrame with a row for each item, in the columns of `leveret export`."""
    import pandas

    table = pandas.DataFrame(records(*sources, items=True, **options))
    return table.assign(fetched_at=pandas.to_datetime(table["fetched_at"])) if len(table) else table
