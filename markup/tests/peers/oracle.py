"""Answers a JSON list of questions with the library that the argument names."""

import json
import math
import sys

import parsel
from lxml import etree
from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser


def shown(found):
    if isinstance(found, float):
        return None if not math.isfinite(found) else int(found) if found.is_integer() else found
    if not isinstance(found, etree._Element):
        return found
    return f"<{found.tag}>{found.xpath('string()')[:40]}" if isinstance(found.tag, str) else found.text or ""


def lxml(question):
    selector = parsel.Selector(question["page"], type=question["type"])
    root = selector.root.getroottree()
    answers = [root.xpath(one, namespaces=selector.namespaces) for one in question["expressions"]]
    return [[shown(found) for found in (answer if isinstance(answer, list) else [answer])] for answer in answers]


def lexbor(question):
    tree = LexborHTMLParser(question["page"])
    # lexbor counts the doctype and comments as siblings of <html>.
    while beside := tree.root.prev or tree.root.next:
        beside.decompose()
    numbers = {node.mem_id: number for number, node in enumerate(tree.css("*"))}
    return [sorted({numbers[node.mem_id] for node in tree.css(one)}) for one in question["selectors"]]


def commonmark(text):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)


if len(sys.argv) > 1:
    json.dump([globals()[sys.argv[1]](question) for question in json.load(sys.stdin)], sys.stdout)
