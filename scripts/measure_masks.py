"""Shows what the named masks change in real text, so that a reader can count the false matches.

    python scripts/measure_masks.py PATH... [--show]

A path is a JSON Lines file of conversations, as the benchmarks take, or a folder. In a folder,
each source file and each page of documentation is one text. `--show` prints what was replaced.
"""

import argparse
import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bench.corpus import conversations
from turnlog.items import texts_of
from turnlog.items.masks import NAMED_MASKS

_SUFFIXES = {".py", ".js", ".md", ".rst", ".txt"}


def texts_in(path: Path) -> Iterator[str]:
    if path.is_file():
        yield from texts_of(conversations(path))
    for file in sorted(path.rglob("*")):
        if file.suffix in _SUFFIXES and file.is_file():
            yield file.read_text("utf-8", errors="replace")


def replaced(text: str, masked: str) -> Iterator[str]:
    """Yields the pieces of `text` that a label stands for in `masked`."""
    first, *others = re.split(r"\[(?:card|iban|email|api_key)\]", masked)
    done = len(first)
    for number, kept in enumerate(others, 1):
        stop = text.find(kept, done + 1) if number < len(others) else len(text) - len(kept)
        yield text[done:stop]
        done = stop + len(kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    texts = [text for path in options.paths for text in texts_in(path)]
    size = sum(map(len, texts))
    print(f"{len(texts):,} texts, {size:,} characters")
    for name, mask in NAMED_MASKS.items():
        started = time.process_time()
        pairs = [(text, mask(text)) for text in texts]
        speed = size / (time.process_time() - started) / 1e6
        found = Counter(each for pair in pairs if pair[0] != pair[1] for each in replaced(*pair))
        print(
            f"{name}: {found.total():,} matches of {len(found):,} different values, "
            f"at {speed:.0f} million characters a second"
        )
        for value, count in found.most_common() if options.show else ():
            print(f"  {count:5} {value[:100]!r}")


if __name__ == "__main__":
    main()
