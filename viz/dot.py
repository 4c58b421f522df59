"""DOT with users' text in it, its colours, and a `Digraph` that draws itself with or without the `dot` program."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import graphviz

from lazyarr.viz.words import printable

MAX_WIDTH = 56  # characters of a row

NO_LAYOUT = (
    "viz: drawing needs Graphviz. Install its Python build with `pip install 'pygraphviz>=2'` (lazyarr's extra `viz`), "
    "or its `dot` program. A picture's DOT text, in `.source`, needs neither."
)


class Colour(NamedTuple):
    """Pictures have the light one, and a report swaps in the other."""

    light: str
    dark: str


PALETTE = {
    "ink": Colour("#1c2330", "#e7ebf2"),
    "soft": Colour("#556072", "#a6b0c0"),
    "paper": Colour("#ffffff", "#161b23"),
    "rule": Colour("#8792a3", "#6d7889"),
    "kernel": Colour("#e9f1fd", "#1c2e4a"),
    "library": Colour("#f1eafb", "#32264b"),
    "host": Colour("#fde9e4", "#4d2620"),
    "transfer": Colour("#e2f5f3", "#173c3a"),
    "input": Colour("#f1f3f6", "#252c37"),
    "stored": Colour("#fdf2d3", "#41371a"),
    "output": Colour("#dcf3df", "#1b3d25"),
}
INK, SOFT, PAPER, RULE = (PALETTE[name].light for name in ("ink", "soft", "paper", "rule"))


class Picture(graphviz.Digraph):  # type: ignore[misc]
    """Where there is no `dot` program, it draws through pygraphviz."""

    def pipe(self, format: str | None = None, *args: Any, **options: Any) -> Any:
        if shutil.which("dot"):
            return super().pipe(format, *args, **options)
        if (format or self.format).lower() not in graphviz.FORMATS:
            raise ValueError(f"unknown format: {format!r}")
        try:
            import pygraphviz
        except ImportError:
            raise ImportError(NO_LAYOUT) from None
        engine, encoding = options.get("engine") or self.engine, options.get("encoding")
        drawn = pygraphviz.AGraph(string=self.source).draw(format=format or self.format, prog=engine)
        return drawn.decode(encoding) if encoding else drawn

    def render(
        self,
        filename: Any = None,
        directory: Any = None,
        view: bool = False,
        cleanup: bool = False,
        format: str | None = None,
        **options: Any,
    ) -> Any:
        if shutil.which("dot"):
            return super().render(filename, directory=directory, view=view, cleanup=cleanup, format=format, **options)
        named = options.get("outfile") and Path(directory or self.directory, options["outfile"])
        format = format or (named.suffix[1:] if named else self.format)
        drawn = self.pipe(format, engine=options.get("engine"))
        source = Path(self.save(filename or (named and named.with_suffix(".gv").absolute()), directory=directory))
        path = named or source.with_name(f"{source.name}.{format}")
        path.write_bytes(drawn)
        if cleanup:
            source.unlink()
        if view:
            graphviz.view(path)
        return str(path)


def picture(name: str, **settings: str) -> Picture:
    font = {"fontname": "Arial", "fontsize": "11", "fontcolor": INK}
    spacing = {"nodesep": "0.2", "ranksep": "0.26", "pad": "0.15", "nslimit": "4", "mclimit": "0.5"}
    return Picture(
        name,
        graph_attr={**font, **spacing, "bgcolor": PAPER, **settings},
        node_attr={**font, "shape": "box", "color": RULE, "margin": "0.14,0.05", "height": "0.2", "width": "0.2"},
        edge_attr={**font, "fontsize": "9", "fontcolor": SOFT, "color": RULE, "arrowsize": "0.6"},
    )


def tooltip(given: str) -> str:
    """Here Graphviz reads backslashes twice."""
    return _text(given, 200).replace("\\", "\\\\")


def _text(given: str, most: int) -> str:
    """Graphviz reads backslashes even in an HTML-like label, and entities a second time."""
    defused = re.sub(r"&(?=#?\w+;)", "&\u2060", printable(given, most))
    return escape(defused).replace("\\", "\\\\")


def label(
    head: str, rows: Iterable[str] = (), notes: Iterable[str] = (), align: str = "CENTER", width: int = MAX_WIDTH
) -> str:
    """A bold row, plain ones, and small ones. Empty rows are left out."""
    styles = [("<B>{}</B>", [head]), ("{}", rows), (f'<FONT COLOR="{SOFT}" POINT-SIZE="9">{{}}</FONT>', notes)]
    cells = (style.format(_text(row, width)) for style, own in styles for row in own if row.strip())
    table = "".join(f'<TR><TD ALIGN="{align}">{cell}</TD></TR>' for cell in cells) or "<TR><TD></TD></TR>"
    return f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{table}</TABLE>>'


def link(picture: Picture, source: str, target: str, leads_back: bool, **look: Any) -> None:
    """An edge that closes a loop is turned, so that the loop is laid out in its own order."""
    picture.edge(*((target, source) if leads_back else (source, target)), dir="back" if leads_back else None, **look)


def filled(colour: str, style: str = "", **settings: str) -> dict[str, str]:
    return {"style": ",".join(filter(None, ["filled", style])), "fillcolor": PALETTE[colour].light, **settings}


# Each differs by its outline as well as by its colour.
VALUES = {
    "operation": filled("paper", "rounded"),
    "input": filled("input", shape="note"),
    "stored": filled("stored", shape="cylinder", margin="0.14,0.1"),
    "output": filled("output", peripheries="2", color=INK),
}
STEPS = {
    "kernel": filled("kernel", "rounded", color=RULE),
    "library": filled("library", color=RULE, penwidth="2"),
    "host": filled("host", "dashed", color=INK),
    "transfer": filled("transfer", "dotted,rounded", color=INK),
}
CRITICAL = {"penwidth": "2", "color": SOFT}
