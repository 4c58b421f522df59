"""How an array looks in a notebook."""

from __future__ import annotations

import sys
from html import escape
from typing import Any

import numpy

from lazyarr.scheduler.table import NO_FORMULAS, format_bytes, html_table
from lazyarr.viz import words
from lazyarr.viz.engine import engine_of

FRAME = "display:inline-block;border:1px solid #8792a3;border-radius:6px;padding:6px 12px"


def card(x: Any) -> str:
    """The values of a stored array, and the plan of a pending one. This evaluates nothing."""
    engine = engine_of("Array", [x])
    labels = [words.printable(node.label) for node, _ in engine.outputs("Array", [x]) if node.label is not None]
    facts = [*labels, format_bytes(x.nbytes), f"{'stored' if x.evaluated else 'pending'} on {x.device}"]
    head = f"<b>{words.type_of(x.dtype, x.shape)}</b> · {escape(' · '.join(facts))}"
    if x.evaluated:
        body = f'<pre style="margin:6px 0 0">{escape(repr(x))}</pre>'
    else:
        plan = html_table(engine.plan(x, device=None, memory_limit=None))
        summary = "Its plan; <code>print</code> or <code>.eval()</code> shows its values"
        body = f'<details><summary style="cursor:pointer">{summary}</summary>{plan}</details>'
    return f'<div class="{NO_FORMULAS}" style="{FRAME}">{head}{body}</div>'


def bundle(x: Any) -> dict[str, str]:
    """An array that NumPy would show whole is computed, as by `repr`; so is any, for a shell that shows only text."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    is_only_text = shell and "text/html" not in shell.display_formatter.active_types
    if is_only_text or x.evaluated or x.size <= numpy.get_printoptions()["threshold"]:
        text = repr(x)
    else:
        text = f"<lazyarr.Array {words.type_of(x.dtype, x.shape)}, pending>"
    return {"text/plain": text} | ({} if is_only_text else {"text/html": card(x)})
