"""This process's end of version 2 of the `--exec` protocol."""

from __future__ import annotations

import fcntl
import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

#: A dead letter keeps 2,000 characters.
LONGEST_ERROR = 1900
#: Many pages then come with one read.
PIPE_SIZE = 1024 * 1024
OWN_FOLDER = os.path.dirname(__file__)


class Pipe:
    """Takes stdin and stdout for itself, so that whatever the user's code or its children print goes to stderr."""

    def __init__(self) -> None:
        self.input, self._output = os.dup(0), open(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        # Only Linux can, and only while the user's pipes are within their allowance.
        with suppress(AttributeError, OSError):
            fcntl.fcntl(self.input, fcntl.F_SETPIPE_SZ, PIPE_SIZE)
        self._unread = bytearray()
        self._head: dict[str, Any] | None = None
        self.has_ended = False

    def receive(self) -> Iterator[tuple[dict[str, Any], bytes]]:
        """Reads once, and gives the messages that are now whole, each with its body."""
        chunk = os.read(self.input, PIPE_SIZE)
        self.has_ended = not chunk
        self._unread += chunk
        while True:
            if self._head is None:
                end = self._unread.find(b"\n")
                if end < 0:
                    return
                self._head = json.loads(self._unread[:end])
                del self._unread[: end + 1]
            length = self._head.get("length", 0)
            if len(self._unread) < length:
                return
            head, body, self._head = self._head, bytes(self._unread[:length]), None
            del self._unread[:length]
            yield head, body

    def send(self, *messages: str) -> None:
        try:
            self._output.write("\n".join(messages).encode(errors="replace") + b"\n")
            self._output.flush()
        except BrokenPipeError:
            # The worker has died, and its tasks have gone to others.
            os._exit(1)

    def greet(self, **facts: object) -> None:
        self.send(json.dumps({"protocol": 2, **facts}))


def described(error: BaseException) -> str:
    """The error first, for lists that show one line; then the last frames of its traceback, without our own."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((OWN_FOLDER, "<frozen"))
    ]
    summary = "".join(traceback.format_exception_only(error)).strip()[: LONGEST_ERROR // 2]
    lines = "".join(traceback.format_list(frames)).rstrip()[len(summary) - LONGEST_ERROR + 40 :]
    return f"{summary}\nTraceback (most recent call last):\n{lines}" if frames else summary


def import_file(path: str) -> Any:  # noqa: ANN401
    """Its folder joins the path, so that it can import its neighbours."""
    import importlib

    folder, name = os.path.split(os.path.abspath(path))
    if not os.path.isfile(path):
        raise FileNotFoundError(f"there is no file {path}")
    sys.path.insert(0, folder)
    return importlib.import_module(name.removesuffix(".py"))
