"""What every Python peer does with a page. The title comes from a regular expression, which is the quickest way."""

import json
import os
import re
import time

AMQP_URL, REDIS_URL = os.environ["AMQP_URL"], os.environ["REDIS_URL"]
WORKLOAD = os.environ.get("WORKLOAD", "")
TITLE = re.compile(rb"<title>(.*?)</title>")
# The peers never sync it.
output = open(f"results/{os.getpid()}.jsonl", "ab", buffering=0)

if WORKLOAD == "rules":
    from lxml import etree

    ROWS = etree.XPath("//li[contains(concat(' ', @class, ' '), ' row ')]")
if WORKLOAD == "real":
    from real import item


def write(url: str, body: bytes) -> None:
    title = TITLE.search(body)
    line = {"url": url, "title": title and title[1].decode(), "at": time.time()}
    if WORKLOAD == "rules":
        rows = ROWS(etree.HTML(body))
        line["items"] = [
            {"name": row.findtext("h2"), "price": float(row.findtext("span[@class='price']"))} for row in rows
        ]
    if WORKLOAD == "real":
        line["items"] = [item(body)]
    output.write(json.dumps(line).encode() + b"\n")
