"""OCANNL's notation for `einsum`: from text to the axes of each operand and of the result."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple, NoReturn

MAX_LENGTH = 2_000
ROWS = "batch", "output", "input"  # in the order that an array has them

_SIGNS = r"=>|->|=\+|<\+|\.\.\.|\.\.\s*\w+\s*\.\.|[|;,*+^]"
_LETTERS = re.compile(rf"\s*({_SIGNS}|[0-9]|[^\W\d]|\S|$)")
_WORDS = re.compile(rf"\s*({_SIGNS}|[0-9]{{1,18}}|[^\W\d]\w*|\S|$)")
_ENDS = "", "=>", "->", "|", ";"


class Position(NamedTuple):
    """An axis whose index is `offset` plus each label's times its factor. With two labels it is a window."""

    terms: tuple[tuple[int, str], ...]
    offset: int = 0
    is_padded: bool = False


class Join(NamedTuple):
    """An axis made of segments. A number is the size of one that nothing reads or writes."""

    segments: tuple[str | int, ...]


class Run(NamedTuple):
    name: str


Axis = Position | Join | Run
Part = tuple[Axis, ...]


class Spec(NamedTuple):
    operands: tuple[Part, ...]
    result: Part


def is_ocannls(text: str) -> bool:
    return "=" in text or ";" in text or "|" in text


def plain(label: str) -> Position:
    return Position(((1, label),))


def is_written(label: str) -> bool:
    """Labels that lazyarr makes up, for a `_` or the axes of a run, have a space."""
    return " " not in label


@lru_cache(maxsize=1024)
def parsed(name: str, text: str) -> Spec:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"{name}: a spec has at most {MAX_LENGTH} characters, not {len(text)}")
    return _Parser(name, text).spec()


class _Parser:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self.has_words = any(sign in text for sign in ",*+^")
        self.in_result = False
        self.end = 0
        self.token = ""
        self.take()

    def take(self) -> str:
        match = (_WORDS if self.has_words else _LETTERS).match(self.text, self.end)
        assert match
        taken, self.token, self.start, self.end = self.token, match[1], match.start(1), match.end()
        return taken

    def accept(self, *tokens: str) -> str:
        return self.take() if self.token in tokens else ""

    def refuse(self, problem: str) -> NoReturn:
        shown = re.sub(r"\s", " ", self.text)
        raise ValueError(f"{self.name}: {problem}, at column {self.start + 1} of\n  {shown}\n  {' ' * self.start}^")

    def expected(self, what: str) -> NoReturn:
        self.refuse(f"expected {what} but found {repr(self.token) if self.token else 'the end'}")

    def spec(self) -> Spec:
        operands = [self.part()]
        while self.accept(";"):
            operands.append(self.part())
        if not self.accept("=>"):
            self.expected("';' or '=>'")
        self.in_result = True
        result = self.part()
        if self.token:
            self.expected("the end")
        return Spec(tuple(operands), result)

    def part(self) -> Part:
        rows, row = {}, self.row()
        for kind, sign in (("batch", "|"), ("input", "->")):
            if self.accept(sign):
                rows[kind], row = row, self.row()
        rows["output"] = row
        return tuple([Run(f"{kind} ") if each == Run("") else each for kind in ROWS for each in rows.get(kind, ())])

    def row(self) -> list[Axis]:
        axes: list[Axis] = []
        while self.token not in _ENDS:
            if not self.token.startswith(".."):
                axes.append(self.axis())
            elif any(isinstance(each, Run) for each in axes):
                self.refuse("a row has at most one run of axes")
            else:
                name = self.take().strip(". \t\n\r")
                axes.append(Run(f"{name} " if name in ROWS else name))
            is_apart = isinstance(axes[-1], Run) or self.token.startswith("..") or self.token in _ENDS
            if self.has_words and not self.accept(",") and not is_apart:
                self.expected("','")
        return axes

    def axis(self) -> Position | Join:
        if self.token == "_":
            if self.in_result:
                self.refuse("the result has no axis for '_' to skip")
            label = f"_ {self.start}"
            self.take()
            return plain(label)
        first = self.term()
        if self.token == "^":
            segments = [self.segment(first)]
            while self.accept("^"):
                segments.append(self.segment(self.term()))
            labels = [each for each in segments if isinstance(each, str)]
            if len(set(labels)) < len(labels):
                self.refuse("an axis has each segment once")
            return Join(tuple(segments))
        terms, is_padded = [first], False
        while sign := self.accept("+", "<+", "=+"):
            terms.append(self.term())
            is_padded |= sign == "=+"
        moving = tuple([(factor, label) for factor, label in terms if label])
        if len(moving) > 2 or (is_padded and len(moving) < 2) or (len(moving) == 2 and moving[0][1] == moving[1][1]):
            self.refuse("a window has two different labels, and any other position at most one")
        return Position(moving, sum(factor for factor, label in terms if not label), is_padded)

    def segment(self, term: tuple[int, str]) -> str | int:
        if term[1] and term[0] != 1:
            self.refuse("a segment is a label or a number")
        return term[1] or term[0]

    def term(self) -> tuple[int, str]:
        """A factor and a label; or a number, with no label."""
        factor = 1
        if self.token.isascii() and self.token.isdigit():
            factor = int(self.take())
            if not factor and self.token == "*":
                self.refuse("a stride or dilation is at least 1")
            if not self.accept("*"):
                return factor, ""
        if self.token == "_" or not (self.token[:1].isalpha() or self.token[:1] == "_"):
            self.expected("a label")
        return factor, self.take()
