"""Reads the example shop with XPath: leveret crawl URL --exec "python3 examples/parser.py".

Needs parsel. Each line of stdin is a page, and gets one line of stdout in answer, so log to stderr.
"""

import json
import sys
from typing import Any
from urllib.parse import urljoin

from parsel import Selector

# XPath, priority, label
LINKS = [
    ("//a[@class='product']/@href", 10, "product"),
    ("//a[@class='category']/@href", 5, ""),
    ("//a[@rel='next']/@href", 1, ""),
]


def parse(page: dict[str, Any]) -> dict[str, Any]:
    # A binary response has no `body`.
    html = Selector(text=page.get("body") or "", type="html")
    if page["label"] == "product":
        return parse_product(html)
    follow = [
        {"url": urljoin(page["final_url"], href), "priority": priority, "label": label}
        for xpath, priority, label in LINKS
        for href in html.xpath(xpath).getall()
    ]
    return {"items": [], "follow": follow}


def parse_product(html: Selector) -> dict[str, Any]:
    price = html.xpath("//p[@class='price']/text()").re_first(r"\d[\d,]*\.\d\d")
    if price is None:
        return {"error": "the page has no price; the shop may have changed"}
    stock = html.xpath("//p[@class='stock']/text()").re_first(r"\d+")
    item = {
        "name": html.xpath("normalize-space(//h1)").get(),
        "price": float(price.replace(",", "")),
        "stock": int(stock) if stock else None,
    }
    return {"items": [item], "follow": []}


if __name__ == "__main__":
    # Bytes, because the pages are UTF-8 whatever the locale.
    for line in sys.stdin.buffer:
        print(json.dumps(parse(json.loads(line))), flush=True)
