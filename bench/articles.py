"""How close `--save article` and trafilatura come to the expected text, by F1 over runs of four words."""

import json
import re
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path

import trafilatura
from selectolax.lexbor import LexborHTMLParser

from stage import ARTICLES, LEVERET


def runs(text: str) -> Counter[tuple[str, ...]]:
    words = re.findall(r"\w+", text)
    return Counter(tuple(words[start : start + 4]) for start in range(len(words) - 3))


def leveret(page: Path) -> str:
    command = [LEVERET, "try", str(page), "--save", "article", "--json"]
    return str(json.loads(subprocess.check_output(command)).get("article", {}).get("text", ""))


def python(page: Path) -> str:
    return trafilatura.extract(page.read_bytes(), include_comments=False) or ""


def main() -> None:
    """The folder has a NAME.html and a NAME.expected.html for each page."""
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ARTICLES
    for name, extract in {"Leveret": leveret, "trafilatura": python}.items():
        precisions, recalls = [], []
        for path in sorted(folder.glob("*.expected.html")):
            expected = runs(LexborHTMLParser(path.read_text()).text(separator=" "))
            found = runs(extract(folder / path.name.replace(".expected", "")))
            shared = (found & expected).total()
            precisions.append(shared / max(found.total(), 1))
            recalls.append(shared / expected.total())
        precision, recall = statistics.mean(precisions), statistics.mean(recalls)
        score = statistics.harmonic_mean([precision, recall])
        print(f"{name:12} F1 {score:.3f}  precision {precision:.3f}  recall {recall:.3f}  on {len(recalls)} pages")


if __name__ == "__main__":
    main()
