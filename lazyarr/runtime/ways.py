"""Which way an evaluation takes: node by node, an executable, or pieces."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lazyarr.core import Node, compute_small, hooks, launch
from lazyarr.devices import timing
from lazyarr.devices.interrupts import atomic
from lazyarr.runtime import capture, routing, warming
from lazyarr.runtime.blanks import store_blanks
from lazyarr.runtime.runner import NeedsPieces, fulfil, has_small_work, may_need_pieces, plan_whole
from lazyarr.runtime.sources import is_streamed

if TYPE_CHECKING:
    from lazyarr.scheduler.plan import Plan


def plan_nodes(roots: Sequence[Node], device: str | None, memory_limit: int | None) -> Plan:
    plan = plan_whole(roots, device, memory_limit)
    if may_need_pieces(plan, memory_limit) or any(map(is_streamed, roots)):
        from lazyarr.runtime.pieces import running

        passes, summary = running.describe(roots, device, memory_limit, plan.peak_bytes)
        return replace(plan, passes=passes, summary_of_passes=summary)
    return plan


def evaluate(
    roots: Sequence[Node],
    device: str | None = None,
    memory_limit: int | None = None,
    deliver: bool = False,
    is_asked: bool = False,
) -> None:
    """Work that reads from a source, or that is too large, is cut into pieces.

    What the user `is_asked` for gets a plan at once. Other work may first run node by node.
    """
    if device is None and memory_limit is None and launch(roots, is_asked):
        return None
    with atomic():
        return _in_python(roots, device, memory_limit, deliver, is_asked)


def _in_python(
    roots: Sequence[Node], device: str | None, memory_limit: int | None, deliver: bool, is_asked: bool
) -> None:
    if noted := capture.active():
        noted.note_evaluation(roots)
    request = routing.request(roots, device, deliver)._replace(is_asked=is_asked)
    if memory_limit is None:
        store_blanks(request)
    if has_small_work(request):
        with timing.span("plan", "eval"):
            compute_small(roots, memory_limit is None, is_asked)
    if not is_asked and device is None and memory_limit is None and warming.run_while_compiling(request):
        return None
    try:
        return fulfil(request, memory_limit, may_cut=True) if request.unfinished or request.deliveries else None
    except NeedsPieces:
        from lazyarr.runtime.pieces import running
    running.evaluate(roots, device, memory_limit)
    return fulfil(routing.request(roots, device, deliver), None, may_cut=False)


hooks.evaluate = evaluate
