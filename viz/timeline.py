"""The memory timeline of a report: steps run to the right, and each buffer is a band as high as its bytes."""

from __future__ import annotations

from collections import defaultdict
from html import escape

from lazyarr.scheduler.table import format_bytes
from lazyarr.viz import words
from lazyarr.viz.outline import Life, Outline

MAX_BUFFERS = 300  # if there are more, a grey shape behind them shows the total
MAX_STAYS = 24  # that are drawn apart in one buffer
MAX_TICKS = 30
HEIGHT_FOR_TEXT = 0.11  # of the whole


def html(outline: Outline) -> str:
    buffers = defaultdict[int, list[Life]](list)
    for life in outline.lives.values():
        if life.nbytes:
            buffers[life.buffer].append(life)
    if not buffers:
        return "<p>This plan takes no new memory.</p>"
    largest = sorted(buffers.values(), key=lambda own: -own[0].nbytes * (own[-1].last - own[0].first + 1))[:MAX_BUFFERS]
    floors, count = _floors(largest), len(outline.steps)
    top = max(outline.plan.peak_bytes, *(floor + own[0].nbytes for floor, own in zip(floors, largest, strict=True)))
    bars = [bar for own, floor in zip(largest, floors, strict=True) for bar in _bars(outline, own, floor, top)]
    live = [step.memory.live_bytes for step in outline.plan.steps]
    shape = "".join(f"V{1 - nbytes / top:.4f}H{number}" for number, nbytes in enumerate(live, 1))
    ticks = range(1, count + 1, -(-count // (MAX_TICKS if count < 100 else MAX_TICKS // 3)))
    is_partial = len(largest) < len(buffers) or any(step.kind == "transfer" for step in outline.plan.steps)
    highest = live.index(max(live))
    side = f"left:{highest / count:.2%}" if 2 * highest < count else f"right:{1 - (highest + 1) / count:.2%}"
    peak = f"peak {format_bytes(max(live))}, at step {highest + 1}"
    total = (
        f'<svg viewBox="0 0 {count} 1" preserveAspectRatio="none" aria-hidden="true"><path d="M0 1{shape}V1"/></svg>'
    )
    return (
        f'<div class="chart">{total * is_partial}{"".join(bars)}'
        f'<div class="peak" style="{side};bottom:{max(live) / top:.2%}">{peak}</div>'
        + "".join(f'<span class="tick" style="left:{(number - 0.5) / count:.2%}">{number}</span>' for number in ticks)
        + "</div>"
    )


def _floors(buffers: list[list[Life]]) -> list[int]:
    """Each buffer lies as low as those before it leave room."""
    placed: list[tuple[int, int, int, int]] = []
    for own in buffers:
        first, last, nbytes, floor = own[0].first, own[-1].last, own[0].nbytes, 0
        for low, high in sorted((low, high) for low, high, start, end in placed if start <= last and first <= end):
            if low - floor >= nbytes:
                break
            floor = max(floor, high)
        placed.append((floor, floor + nbytes, first, last))
    return [floor for floor, *_ in placed]


def _bars(outline: Outline, lives: list[Life], floor: int, top: int) -> list[str]:
    """A value that is overwritten shares that step with the next."""
    stays = [[life] for life in lives] if len(lives) <= MAX_STAYS else [lives]
    edges = [own[0].first - (0.5 if own[0].after in outline.steps[own[0].first].inputs else 1) for own in stays]
    bars, count = [], len(outline.steps)
    for own, left, right in zip(stays, edges, [*edges[1:], lives[-1].last], strict=True):
        life, value = own[0], max(own[0].value, ~own[0].value)
        name = (outline.title(value) if life.value >= 0 else "staging") + words.times(len(own))
        facts = [
            name,
            format_bytes(life.nbytes),
            outline.type(value),
            words.places([words.line_of(outline.site(value))]),
        ]
        whole = [*facts, f"steps {life.first}-{own[-1].last}", outline.placement(life.first, life.value)]
        title, text = (escape(words.printable(" · ".join(filter(None, each)))) for each in (whole, facts))
        kind = "output" if own[-1].value in outline.plan.asked else "stored"
        place = f"left:{left / count:.3%};width:{(right - left) / count:.3%};bottom:{floor / top:.2%}"
        bars.append(
            f'<div class="life {kind}" data-step="{outline.group_of[life.first]}" title="{title}" '
            f'style="{place};height:{life.nbytes / top:.2%}">'
            f"{('↻ ' if life.after is not None else '') + text if life.nbytes >= HEIGHT_FOR_TEXT * top else ''}</div>"
        )
    return bars
