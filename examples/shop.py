"""Reads the example shop: leveret crawl URL --python examples/shop.py."""

from collections.abc import Iterator

import leveret


@leveret.parser
def parse(page: leveret.Page) -> Iterator[leveret.Link]:
    for link in page.css("a.product"):
        yield page.follow(link, product, priority=10)
    for link in page.css("a.category, a[rel=next]"):
        yield page.follow(link)


@leveret.parser
def product(page: leveret.Page) -> Iterator[dict[str, object]]:
    price = page.css(".price::text").re_first(r"\d[\d,]*\.\d\d")
    if price is None:
        raise ValueError("the page has no price; the shop may have changed")
    yield {"name": page.xpath("normalize-space(//h1)").get(), "price": float(price.replace(",", ""))}
