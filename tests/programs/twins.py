"""Runs a program's lines on NumPy and on lazyarr, and compares what they give."""

import copy
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from support import assert_same, real_strides

import lazyarr as la
from programs import oracle

REFUSALS = TypeError, ValueError, IndexError, OverflowError


class Eager:
    """NumPy alone. `lines` has those that it ran."""

    def __init__(self, names=None):
        self.names, self.lines = oracle.names() | (names or {}), []

    def refusal(self, line):
        """Run the line, or give the error. A function that fails half way must not have written to its arguments."""
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                oracle.check_products(line, self.names)
                if "call(" in line:
                    arrays = {name: x for name, x in self.names.items() if isinstance(x, np.ndarray)}
                    copies = copy.deepcopy(arrays)
                    for name, x in arrays.items():
                        copies[name].flags.writeable = x.flags.writeable
                    exec(line, self.names | copies)
                exec(line, self.names)
        except (*REFUSALS, NameError, AttributeError, MemoryError, oracle.Inexact) as error:
            return error
        return None

    def do(self, line):
        if self.refusal(line):
            return False
        self.lines.append(line)
        return True


class Twins(Eager):
    def __init__(self):
        super().__init__()
        self.unchanging = []  # pairs of an array that lazyarr has lent or borrowed, and a copy
        self.remembered = []  # an inexact expression, its stored operand, and the bits that it first gave
        self.lazy = {
            "xp": la,
            "data": oracle.data,
            "grad": la.grad,
            "conv": lambda x, w, stride, padding: la.nn.conv(x, w, stride, padding),
            "max_pool": lambda x, size, stride: la.nn.max_pool(x, size, stride),
            "apart": lambda x: la.asarray(x) if isinstance(x, np.generic) else x,
            "host": np.asarray,
            "remember": self.remember,
            "moved": lambda x, device: x.to_device(device),
            "saved": saved,
            "borrowed": lambda x: la.borrow(self.watched(x)),
            "streamed": lambda x: la.from_array(self.watched(x)),
            "compiled": la.compile,
            "checkpoint": la.checkpoint,
            "call": oracle.call,
            "evaluate": la.eval,
            "limited": limited,
            "export": lambda x: self.watched(x.numpy() if isinstance(x, la.Array) else x),
            "compare": self.compare,
        }

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if error:
            error.add_note("\n".join(self.lines))

    def do(self, line):
        """A line that NumPy refuses, lazyarr must refuse too, with the same type."""
        refusal = self.refusal(line)
        name, is_definition = line.partition(" = ")[0], line.partition(" = ")[0].isidentifier()
        if refusal and (not isinstance(refusal, REFUSALS) or "call(" in line or "grad(" in line):
            return False
        self.lines.append(line)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            if refusal:
                try:
                    exec(line, self.lazy)
                except next(kind for kind in type(refusal).__mro__ if kind.__module__ == "builtins"):
                    return False
                raise AssertionError(f"NumPy refuses the last line: {refusal!r}")
            exec(line, self.lazy)
        if is_definition and isinstance(theirs := self.names[name], np.ndarray | np.generic):
            mine = self.lazy[name]
            assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
            assert isinstance(mine, np.generic) == isinstance(theirs, np.generic), "one of them is a scalar"
            assert real_strides(mine) == real_strides(theirs)
        return True

    def watched(self, x):
        self.unchanging.append((x, x.copy()))
        return x

    def remember(self, expression, x):
        stored = la.array(x).eval()
        self.remembered.append((code := compile(expression, "repeated", "eval"), stored, bits(code, stored)))

    def compare(self, names, device=None):
        names = [name for name in names.split() if name in self.names]
        la.eval([self.lazy[name] for name in names], device=device)
        for code, stored, first in self.remembered:
            stored.reshape(-1)[:9].tolist()
            assert all(bits(code, stored) == first for _ in range(9)), "a repeat has other bits"
        for name in names:
            mine = self.lazy[name]
            assert_same(la.array(mine) if type(mine) is np.ndarray else mine, self.names[name], context=name)
        for array, before in self.unchanging:
            assert array.tobytes() == before.tobytes(), "borrowed or exported data has changed"


def bits(code, x):
    return np.asarray(eval(code, {"xp": la, "x": x})).tobytes()


def limited(x, share):
    """Evaluate in a share of the memory that it would take. That may be refused, but must spoil nothing."""
    with suppress(MemoryError):
        la.eval(x, memory_limit=1 + int(share * la.plan(x).peak_bytes))


def saved(x, share):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "x.npy")
        try:
            la.save(path, x, memory_limit=1 + int(share * max(x.nbytes, la.plan(x).peak_bytes)))
        except MemoryError:
            la.save(path, x)
        return la.array(la.load(path, "c" if share < 0.5 else None), order="C")


def replay(lines):
    with Twins() as twins:
        for line in lines:
            twins.do(line)
        return twins
