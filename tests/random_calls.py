"""Random calls of NumPy's functions, with the rare arguments that random programs never pass. A call is its text."""

import inspect
import operator
import random
import warnings
import zlib

import numpy as np
from support import real_strides, sample

import lazyarr as la
from lazyarr.graph.arguments import Unsupported

DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8", "f8", "f8", ">f8", "c8", "c16"]
NUMBERS = "0 1 2 -1 3 2.5 -0.5 True 300 1j np.float32(2) np.int8(3) np.uint64(2)"
# Values for each parameter, separated by spaces. ARRAY is an operand of about the call's shape, and ROW one row of it.
CHOICES = {
    "a b x y x1 x2 m v z f A ary arr array other prototype object element sample": "ARRAY " * 7 + "ROW NUMBER",
    "values test_elements prepend append val value fill_value min max a_min a_max": "ARRAY ROW NUMBER NUMBER None",
    "tup arrays choicelist": "[ARRAY] [ARRAY,ARRAY] (ARRAY,ARRAY,ARRAY) [ARRAY,ROW] ARRAY",
    "condition where": "MASK MASK True False",
    "condlist": "[MASK] [MASK,MASK]",
    "weights aweights fweights": "None abs(ARRAY) abs(ROW)",
    "dtype to": " ".join(map(repr, DTYPES)) + " None None int float bool",
    "from_": "'i4' 'f8' 'u1'",
    "axis": "0 0 1 -1 -1 -2 2 None None (0,) (0,1) (-1,0) () np.int8(0)",
    "axis1 axis2 axisa axisb axisc source destination": "0 1 -1 -2 2",
    "axes": "None (0,1) (1,0) (0,) (-1,) (2,0,1) (0,0) 0 1 [1,0]",
    "order": "'C' 'F' 'K' 'A' 'f' None",
    "casting": "'no' 'equiv' 'safe' 'same_kind' 'unsafe' 'unsafe'",
    "keepdims subok copy endpoint retstep density hermitian equal_nan assume_unique stable sparse rowvar bias upper "
    "include_initial returned wrap invert full_matrices compute_uv deg": "True False 1 0 None",
    "initial default nan posinf neginf start stop": "NUMBER",
    "n k N M offset decimals num ddof correction ndmin edge_order": "0 1 1 2 3 -1 -2 7 None np.int64(2) True",
    "shape s dimensions reps window_shape": "() 2 (2,) (3,2) (1,3) (2,1,3) (0,) -1 (-1,1) SHAPE SHAPE",
    "shift repeats indices indices_or_sections": "0 1 2 -1 [1] [0,1] [1,0,2] (2,1) [] INDICES",
    "mode": "'raise' 'wrap' 'clip' 'constant' 'edge' 'reflect' 'symmetric'",
    "pad_width": "0 1 (1,2) (5,0) [(1,0),(0,2)] [[1]]",
    "norm": "None 'ortho' 'forward' 'backward'",
    "kind": "'stable' 'mergesort'",
    "q": "0 1 0.5 [0.25,1] np.float32(0.5) [[0.1],[0.9]] 50",
    "method": "'linear' 'lower' 'higher' 'nearest' 'midpoint' 'hazen' 'inverted_cdf'",
    "ord p": "None 0 1 -1 2 3 np.inf -np.inf 'fro' 'nuc'",
    "bins": "1 4 [-9,0,3,9] (2,3)",
    "range": "None (-4,4) (2,2) [(-4,4),(0,9)]",
    "rtol atol d": "0.5 1 1e-5",
    "side": "'left' 'right'",
    "indexing": "'xy' 'ij'",
    "UPLO": "'L' 'U'",
    "requirements": "None 'C' 'F' ['W','O']",
    "*args *arys *arrays *xi *arrays_and_dtypes": "ARRAY ARRAY,ROW ROW,NUMBER",
    "*shape": "-1 1,-1 (-1,1) SHAPE",
    "*axes": "None 1,0 (0,) 2,0,1",
    "*varargs": "2 0.5,2",
}
CHOICES = {name: values.split() for names, values in CHOICES.items() for name in names.split()} | {"self": ["LAZY"]}


def parameters_of(name):
    """None if a value that the function needs is not among the choices."""
    try:
        found = inspect.signature(operator.attrgetter(name)(np)).parameters.values()
    except ValueError:
        return None
    named = {"*" * (each.kind is each.VAR_POSITIONAL) + each.name: each for each in found}
    needed = {key for key, each in named.items() if each.default is each.empty and each.kind is not each.VAR_KEYWORD}
    return named if needed <= CHOICES.keys() else None


class Draw(random.Random):
    def __init__(self, name, seed, extents):
        super().__init__(zlib.crc32(f"{name} {seed}".encode()))
        self.shape = tuple(self.choices(extents, k=self.choice([0, 1, 1, 2, 2, 2, 3])))
        if self.random() < 0.4:
            self.shape = self.shape[:1] * len(self.shape)
        self.dtype = self.choice(DTYPES)

    def array(self, shape, dtype=None, forms=("C", "C", "C", "F", "reversed", "list")):
        dtype = dtype or self.choice([self.dtype, self.dtype, self.choice(DTYPES)])
        return f"array({shape}, {dtype!r}, {self.choice(forms)!r}, {self.randrange(100)})"

    def value(self, key):
        text = self.choice(CHOICES[key])
        for word, draw in {
            "ARRAY": lambda: self.array(self.shape),
            "LAZY": lambda: self.array(self.shape, forms=["C", "F", "reversed"]),
            "ROW": lambda: self.array(self.shape[-1:]),
            "MASK": lambda: f"({self.array(self.shape, 'i1', ['C', 'F'])} > 0)",
            "INDICES": lambda: f"({self.array(self.shape, 'i8', ['C'])} % 2)",
            "NUMBER": lambda: self.choice(NUMBERS.split()),
            "SHAPE": lambda: str(self.shape),
        }.items():
            while word in text:
                text = text.replace(word, draw(), 1)
        return text


def call_of(name, seed, extents=(0, 1, 2, 2, 3, 3, 3, 4)):
    draw, parameters, given, by_name = Draw(name, seed, extents), parameters_of(name), [], False
    for key, each in parameters.items():
        if key not in CHOICES or (each.default is not each.empty and draw.random() > 0.3):
            by_name = True
        elif each.kind is each.VAR_POSITIONAL:
            given += [] if by_name else [draw.value(key)]
        else:
            is_free = each.kind is each.POSITIONAL_OR_KEYWORD and key != "self"
            by_name |= each.kind is each.KEYWORD_ONLY or (is_free and draw.random() < 0.25)
            given.append(f"{key}=" * by_name + draw.value(key))
    head = f"{given.pop(0)}.{name.removeprefix('ndarray.')}" if name.startswith("ndarray.") else f"xp.{name}"
    text = f"{head}({', '.join(given)})"
    if "out" in parameters and ("where=" in text or draw.random() < 0.3):
        plain = outcome(text, np)
        shape, dtype = draw.shape, None
        if not isinstance(plain, Exception) and isinstance(plain[0], np.ndarray | np.generic):
            shape, dtype = plain[0].shape, draw.choice([plain[0].dtype.str, None])
        text = f"{head}({', '.join([*given, 'out=' + draw.array(shape, dtype, ['C', 'F', 'reversed'])])})"
    return text


def outcome(text, xp, hold=None):
    """The result and the operands after the call, or its error. `hold` turns NumPy's array into an operand."""
    operands = []

    def array(shape, dtype, form, seed):
        data = np.array(sample(shape, dtype, seed), order="F" if form == "F" else "C")
        if form == "list":
            return data.tolist()
        operands.append(hold(data) if hold else data)
        return operands[-1][::-1] if form == "reversed" and shape else operands[-1]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result = eval(text, {"xp": xp, "np": np, "array": array})
        except Exception as error:
            return error
        la.eval(*(each for each in leaves(result) if isinstance(each, la.Array)))
    return result, operands


def leaves(result):
    return [leaf for each in result for leaf in leaves(each)] if isinstance(result, tuple | list) else [result]


HOLDS = {"stored": lambda data: la.array(data), "pending": lambda data: la.array(data).copy("K"), "shared": la.asarray}


def compare(text, hold, strides=True):
    """Whether NumPy takes the call. If it does, results and operands must be the same afterwards."""
    want, got = outcome(text, np), outcome(text, la, hold)
    if isinstance(want, Exception):
        assert not isinstance(got, Unsupported | RecursionError | AssertionError), f"{text} raises {got!r}"
        return False
    assert not isinstance(got, Exception), f"{text} raises {got!r}"
    least_rtol = 1e-5 if any(single in text for single in ("f2", "f4", "c8", "float32")) else 1e-11
    for mine, theirs in zip(leaves(got), leaves(want), strict=True):
        if not isinstance(theirs, np.ndarray | np.generic):
            np.testing.assert_equal(mine, theirs, text)
            continue
        assert (np.shape(mine), mine.dtype) == (theirs.shape, theirs.dtype), text
        assert not strides or real_strides(mine) == real_strides(theirs), text
        if theirs.dtype.kind in "fc":
            rtol = max(30 * np.finfo(theirs.dtype).eps, least_rtol)
            np.testing.assert_allclose(np.array(mine), theirs, rtol, rtol, err_msg=text)
        else:
            np.testing.assert_array_equal(np.array(mine), theirs, text)
    return True
