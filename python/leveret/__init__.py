"""Leveret is a distributed crawler that accounts for every URL. This package writes its parsers and steers it."""

from leveret._client import Crawl, LeveretError, frame, items, records
from leveret._page import Headers, Link, Page, parser

__all__ = ["Crawl", "Headers", "LeveretError", "Link", "Page", "frame", "items", "parser", "records"]
