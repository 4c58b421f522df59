"""Draws the README's chart from the first table of docs/performance.md.

python tools/draw_speed.py > docs/speed.svg
"""

import re
import sys
from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
TITLE = "Speed over NumPy on two cores, once compiled (geometric mean)"
WIDTH, LEFT, RIGHT, TOP, ROW = 720, 270, 130, 34, 24


def rows():
    """The programs, their number, and their mean and worst speeds."""
    table = PAGE.read_text("utf-8").split("\n## ")[1]
    return re.findall(r"^\| (.+?) \| (\d+) \| ([\d.]+) \| ([\d.]+) \|", table, re.MULTILINE)


def chart():
    found = rows()
    unit, bottom = (WIDTH - LEFT - RIGHT) / max(float(speed) for _, _, speed, _ in found), TOP + ROW * len(found)
    parts = [f'<text x="10" y="20" font-weight="bold">{TITLE}</text>']
    for y, (programs, count, speed, worst) in zip(range(TOP, bottom, ROW), found, strict=True):
        length = round(float(speed) * unit)
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(programs)} ({count})</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="{ROW - 6}" fill="#3274b5"/>',
            f'<text x="{LEFT + length + 6}" y="{y + 14}">{speed} <tspan fill="#666">(worst {worst})</tspan></text>',
        ]
    parts += [
        f'<path d="M{LEFT + round(unit)} {TOP - 4}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{LEFT + round(unit)}" y="{bottom + 13}" text-anchor="middle">NumPy</text>',
    ]
    size = f'width="{WIDTH}" height="{bottom + 20}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="Arial, sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    sys.stdout.buffer.write(chart().encode())
