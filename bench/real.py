"""What the workload of real pages takes from each, with selectolax."""

from selectolax.lexbor import LexborHTMLParser


def item(body: bytes) -> dict[str, str | list[str] | None]:
    tree = LexborHTMLParser(body)

    def values(selector: str, attribute: str = "") -> list[str]:
        found = (node.attrs.get(attribute) if attribute else node.text() for node in tree.css(selector))
        return [text for value in found if value and (text := value.strip())]

    return {
        "heading": next(iter(values("h1")), None),
        "description": next(iter(values("meta[name=description]", "content")), None),
        "sections": values("h2"),
        "links": values("a", "href"),
        "images": values("img", "src"),
    }
