"""The notation of `einsum`: from its arguments to a label for each axis."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from lazyarr.graph import arguments

# A letter's label is its place here, as in NumPy's lists of numbers. An ellipsis's axes count back from -1.
LETTERS = ascii_uppercase + ascii_lowercase
MAX_LENGTH = 10_000
MAX_OPERANDS = 1024
Labels = tuple[int, ...]


def separated(given: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts as text and the operands, from either way of calling."""
    if len(given) < 2:
        raise ValueError("einsum: needs subscripts and at least one operand")
    if isinstance(given[0], str | bytes):
        return given[0] if isinstance(given[0], str) else given[0].decode(), given[1:]
    check_operands("einsum", len(given) // 2)
    text = ",".join(map(_spelled, given[1::2]))
    return (f"{text}->{_spelled(given[-1])}", given[:-1:2]) if len(given) % 2 else (text, given[::2])


def check_operands(name: str, count: int) -> None:
    if count > MAX_OPERANDS:
        raise arguments.past_a_limit(ValueError(f"{name}: takes at most {MAX_OPERANDS} operands, not {count}"))


def _spelled(sublist: Sequence[Any]) -> str:
    text = ""
    for count, item in enumerate(sublist):
        if count > arguments.MAX_RANK:  # one more is allowed, for an ellipsis that stands for nothing
            raise arguments.too_many_axes("einsum")
        if item is not ... and not 0 <= arguments.integer("einsum", "a subscript", item) < len(LETTERS):
            raise ValueError(f"einsum: subscript {item} is not between 0 and {len(LETTERS) - 1}")
        text += "..." if item is ... else LETTERS[item]
    return text


@lru_cache(maxsize=1024)
def parsed(text: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """The labels of each operand, and of the result."""
    if len(text) > MAX_LENGTH:
        raise arguments.past_a_limit(
            ValueError(f"einsum: subscripts have at most {MAX_LENGTH} characters, not {len(text)}")
        )
    left, arrow, right = text.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"einsum: {text!r} has subscripts for {len(terms)} operands, but {len(ranks)} were given")
    inputs = tuple(
        [_labels(term, rank - len(term.replace("...", ""))) for term, rank in zip(terms, ranks, strict=True)]
    )
    for term, labels, rank in zip(terms, inputs, ranks, strict=True):
        if len(labels) != rank:
            raise ValueError(f"einsum: subscripts {term!r} do not fit an operand with {rank} dimensions")
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        return inputs, tuple(sorted(label for label, count in counts.items() if label < 0 or count == 1))
    unnamed = sum(label < 0 for label in counts)
    if unnamed and "..." not in right:
        raise ValueError(f"einsum: the output of {text!r} needs an ellipsis for the axes that have no letter")
    output = _labels(right, unnamed)
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise ValueError(f"einsum: each output subscript of {text!r} must be there once, and be in an input")
    return inputs, output


def _labels(term: str, unnamed: int) -> Labels:
    match = re.fullmatch(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)", term)
    if not match:
        raise ValueError(f"einsum: subscripts are letters and at most one ellipsis, not {term!r}")
    return (*map(LETTERS.index, match[1]), *range(-unnamed if match[2] else 0, 0), *map(LETTERS.index, match[3]))
