"""What the page of a plan and that of a run share: one HTML file, which needs nothing else."""

from __future__ import annotations

import base64
import errno
import hashlib
import os
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import NamedTuple

from lazyarr.scheduler.table import counted
from lazyarr.viz import dot, words


class Tile(NamedTuple):
    """One of the totals at the head of a page."""

    name: str
    figure: str
    note: str
    share: float | None = None


def checked_path(path: str | os.PathLike[str]) -> Path:
    found = Path(path).expanduser()
    if found.is_dir() or not found.parent.is_dir():
        code = errno.EISDIR if found.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), str(found))
    return found


def write(
    path: Path, title: str, tiles: Iterable[Tile], notes: Iterable[str], main: str, style: str, script: str = ""
) -> None:
    """`main` is HTML; `style` and `script` name the page's own assets."""
    code = script and asset(script)
    totals = (
        f"<div><dt>{name}</dt><dd><b>{shown(figure)}</b><span>{bar(share)}{shown(note)}</span></dd></div>"
        for name, figure, note, share in tiles
    )
    page = Template(asset("report.html")).substitute(
        title=shown(title),
        style=asset("report.css") + asset(style) + _palette(),
        script=code,
        script_hash=base64.b64encode(hashlib.sha256(code.encode()).digest()).decode(),
        totals="".join(totals),
        notes="".join(f"<li>{prose(note)}</li>" for note in notes),
        main=main,
    )
    path.write_text(page, "utf-8")


def asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def shown(text: str) -> str:
    return escape(words.printable(text, 400))


def prose(text: str) -> str:
    """What stands between backquotes is code."""
    parts = escape(words.printable(text)).split("`")
    return "".join(f"<code>{part}</code>" if place % 2 else part for place, part in enumerate(parts))


def bar(share: float | None) -> str:
    return "" if share is None else f'<span class="bar"><i style="width:{min(share, 1):.1%}"></i></span>'


def more(count: int, noun: str) -> str:
    return f'<p class="soft">And {counted(count, f"more {noun}")}.</p>' if count > 0 else ""


def numbers(line: words.Line) -> str:
    """Those of its statement."""
    return words.runs(list(words.statement_of(line)))


def statement(line: words.Line) -> str:
    text = "\n".join(map(shown, words.statement_source(line)))
    return f"<code>{text}</code>" if text else '<span class="soft">Python has kept no source here.</span>'


def _palette() -> str:
    """The variables of both schemes, and rules that put them in the place of a picture's colours."""
    light, dark = ("".join(f"--{name}:{pair[scheme]};" for name, pair in dot.PALETTE.items()) for scheme in (0, 1))
    rules = [
        f'svg [{part}="{pair.light}"]{{{part}:var(--{name})}}'
        for name, pair in dot.PALETTE.items()
        for part in ("fill", "stroke")
    ]
    return f":root{{{light}}}@media (prefers-color-scheme:dark){{:root{{{dark}}}}}" + "".join(rules)
