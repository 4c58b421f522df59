"""How things are put in pictures and tables."""

from __future__ import annotations

import io
import linecache
import os
import textwrap
import tokenize
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import groupby

from lazyarr.redacting import redacted
from lazyarr.scheduler.operations import DType
from lazyarr.scheduler.origin import Site
from lazyarr.scheduler.window import Shape

Line = tuple[str, int]  # a file, and a number in it

MAX_RUNS = 3  # of lines that are named together
MAX_STATEMENT = 12  # lines


def printable(text: str, most: int = 10_000) -> str:
    """On one line, with escapes for what no font or markup could carry."""
    text = text if len(text) <= most else text[: most - 1] + "…"
    if text.isprintable():
        return text
    unfit = "Cc", "Cs", "Cn", "Zl", "Zp"
    return "".join(ascii(each)[1:-1] if unicodedata.category(each) in unfit else each for each in text)


def type_of(dtype: DType | str, shape: Shape) -> str:
    return f"{dtype}{list(shape)}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    if 0 < seconds < 1e-6:
        return f"{seconds * 1e9:.0f} ns"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def repeats(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def times(count: int) -> str:
    return f" × {count}" if count > 1 else ""


def line_of(site: Site) -> Line:
    return site.file, site.line


def source_of(line: Line) -> str:
    """With its indentation, and without credentials. It is empty where Python has kept no source."""
    return redacted(linecache.getline(*line)).rstrip().expandtabs(4)


def statement_of(line: Line) -> range:
    """The numbers of the lines of its statement, or of the head of its block. A very long one comes in parts."""
    file, number = line
    whole = _statements("".join(linecache.getlines(file))).get(number, range(number, number + 1))
    return whole[(number - whole.start) // MAX_STATEMENT * MAX_STATEMENT :][:MAX_STATEMENT]


def first_of(line: Line) -> Line:
    return line[0], statement_of(line).start


def statement_source(line: Line) -> list[str]:
    return textwrap.dedent("\n".join(source_of((line[0], number)) for number in statement_of(line))).split("\n")


@lru_cache(maxsize=16)
def _statements(source: str) -> dict[int, range]:
    found, first = dict[int, range](), 0
    with suppress(tokenize.TokenError, SyntaxError):  # the file may have changed since it ran
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            if token.type == tokenize.NEWLINE and first:
                lines, first = range(first, token.start[0] + 1), 0
                found.update(dict.fromkeys(lines, lines))
            elif token.type != tokenize.COMMENT and token.string.strip():
                first = first or token.start[0]
    return found


def places(lines: Iterable[Line]) -> str:
    """Such as "job.py:3-5, 9"."""
    found = []
    for file, own in groupby(sorted({line for line in lines if line[0]}), lambda line: line[0]):
        found.append(f"{os.path.basename(file)}:{runs([number for _, number in own])}")
    return "; ".join(found[:2] + ["…"] * (len(found) > 2))


def runs(numbers: list[int]) -> str:
    """Of ascending numbers."""
    spans = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    shown = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
    return ", ".join(shown if len(shown) <= MAX_RUNS else [*shown[: MAX_RUNS - 1], "…", shown[-1]])


def listed(names: Iterable[str], most: int = 4) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most] + ["…"] * (len(distinct) > most))


def tallied(names: Iterable[str], most: int = 3) -> str:
    """Such as "multiply × 3, add"."""
    return listed((name + times(count) for name, count in Counter(names).items()), most)
