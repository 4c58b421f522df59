"""`vectorize` gives Python's arithmetic, types and exceptions. The oracle is NumPy's, which calls the function."""

import math
import os
import sys
from random import Random

import numpy
import pytest
from support import counting

import lazyarr as la

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

ODD_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-320, 1e300, -1e300, 2.0**53, math.inf, -math.inf, math.nan]
ODD_INTEGERS = [0, 1, -1, 2, -7, 64, 100_003, 2**31, 2**53 - 1, 2**53 + 1, -(2**63)]
TAME = {"x": numpy.linspace(0.1, 0.9, 60), "n": numpy.arange(60) % 9 + 1}
TAME |= {"z": TAME["x"] + 1j * TAME["x"][::-1], "p": TAME["n"] > 4}
TABLE = numpy.arange(10.0) ** 0.5


def outcome(xp, function, operands, **options):
    try:
        made = xp.vectorize(function, **options)(*operands)
    except Exception as error:
        return type(error), str(error)
    results = [numpy.asarray(each) for each in (made if isinstance(made, tuple) else [made])]
    return [(each.dtype, repr(each.tolist())) for each in results]


def is_compiled(function, operands, **options):
    with counting() as counts:
        assert outcome(la, function, operands, **options) == outcome(numpy, function, operands, **options)
    return counts.kernels_launched > 0 and not counts.host_steps


def defined(body):
    """A function of those of `x`, `n`, `z` and `p` that it names, and tame operands for it."""
    code = compile(f"def f():\n {body}", "f.py", "exec").co_consts[0]
    names = [name for name in TAME if name in code.co_names + code.co_varnames] or ["x"]
    exec(f"def f({', '.join(names)}):\n {body}", scope := {"math": math, "np": numpy, "TABLE": TABLE})
    return scope["f"], names


def check_at_the_edges(function, names, random):
    odd = {"x": ODD_FLOATS, "n": ODD_INTEGERS, "p": [False, True]}
    odd["z"] = [complex(random.choice(ODD_FLOATS), random.choice(ODD_FLOATS)) for _ in range(20)]
    for _ in range(25):
        operands = [numpy.array([TAME[name][0], random.choice(odd[name])]) for name in names]
        is_compiled(function, operands)


PROVED = """
    x**2 + x**3 + 2**x + x**0.5; n**4 % 1000003 + n // -2 + (n << 3) - (n >> 1) + (~n & 5 | p); x // 0.3 + x % -0.3
    math.sin(x) * math.exp(x) / math.log(n + 1) + math.sqrt(x) + math.atan2(x, n) + math.erf(x) + math.fmod(x, 0.2)
    np.exp(x) + np.sin(n) + np.tanh(x) + np.fmod(x, -0.3) + np.maximum(x, n) + np.abs(x) + TABLE[n] + len(TABLE)
    round(x * 5) + math.floor(x * 9) + int(-x * 3) + abs(n - 4); z * z + z**3 / (z + n) - 1j * abs(z) + z.real
    0 if x < 0.5 else x; x if x < 0.5 else 0; max(x, 0) * x + min(n, 3); divmod(n, x); 0.2 < x < 0.7 and not p
"""


@pytest.mark.slow
@pytest.mark.parametrize("expression", [each.strip() for each in PROVED.strip().replace("\n", ";").split(";")])
def test_a_kernel_gives_pythons_bits(expression):
    function, names = defined(f"return {expression}")
    mixes_real_and_complex = "z" in names and sys.version_info >= (3, 14)  # which is left to Python
    assert is_compiled(function, [TAME[name] for name in names]) != mixes_real_and_complex
    check_at_the_edges(function, names, Random(0))


@pytest.mark.parametrize(
    "body",
    [
        "s = 0\n for k in range(n): s += x / (k + 1)\n return s",
        "w = z\n for k in range(1, 20, 2):\n  w = w * w + z\n  if abs(w) > 2: return k\n return 0",
        "a, b = 0, 1\n while n > 0: a, b, n = b, a + b, n - 1\n return a",
        "s = 0.0\n for c in (1.0, 0.5, 0.25): s = s * x + c\n return s",
        "assert x < 5, 'too large'\n return x",
    ],
)
def test_so_do_loops(body):
    function, names = defined(body)
    assert is_compiled(function, [TAME[name] for name in names])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "values", "otypes"),
    [
        ("return np.fmod(n, 5)", [-7, -7], None),
        ("return pow(4, n) * 1.0", [1, -1], None),
        ("return n**4 % 1000003", [99_999, 100_001], [int]),
        ("return n * n", [3, 2**40], None),
        ("return n * n", [3, 2**40], [float]),
        ("return n * 100", [1, 2], ["int8"]),
        ("return n - 2", [3, 1], ["uint8"]),
        ("return 1 if x < 1 else x", [0.5, math.nan], None),
        ("return -max(x, 0) * 1.0", [1.0, -1.0], None),
        ("return (n if n > 0 else 0.5) * n * n % 10", [1, 10**8 + 1], [float]),
        ("return x**0.5", [4.0, -8.0], None),
        ("return x**0.5", [4.0, -8.0], [complex]),
        ("return math.log(x)", [1.0, -1.0], None),
        ("return math.exp(x)", [1.0, 1000.0], None),
        ("return math.hypot(x, 0.1) + math.gamma(x)", [0.3, 7.7], None),
        ("return (np.sin(x) > 0) + (np.cos(x) > 0)", [0.5, 2.0], [int]),
        ("return np.exp(x) * (1 + 2j) / (0.3 + 0.7j)", list(TAME["x"]), None),
        ("return isinstance(x, float) + (type(x) is float)", [0.5, 2.0], None),
        ("return TABLE[n]", [1, 10], None),
        ("return TABLE[n > 0]", [1, 0], None),
        ("if x > 0: y = x\n return y", [1.0, -1.0], None),
        ("if x > 0: return x", [1.0, -1.0], None),
        ("if x > 1: raise KeyError('no')\n return x", [1.0, 2.0], None),
    ],
)
def test_where_numba_alone_would_differ(body, values, otypes):
    assert not is_compiled(defined(body)[0], [numpy.array(values)], otypes=otypes)


def test_an_integer_zero_from_a_branch_has_no_sign():
    """Whether it compiles depends on Python's version."""
    function, operands = defined("return -(x if x > 0 else 0) * 1.0")[0], [numpy.array([1.0, -1.0])]
    assert outcome(la, function, operands) == outcome(numpy, function, operands)


FORMS = """
    ({} + {}); ({} - {}); ({} * {}); ({} / {}); ({} // {}); ({} % {}); ({} ** 2); ({} ** x); (-{}); ({} < {}); (not {})
    ({} == {}); ({} and {}); ({} if {} > 0.5 else {}); abs({}); min({}, {}); max({}, {}); int({}); float({}); round({})
    math.sqrt({}); math.cos({}); math.ceil({}); math.copysign({}, {}); np.exp({}); np.minimum({}, {}); ({} & {})
"""


def random_expression(random, depth):
    if not depth:
        return random.choice(["x", "x", "n", "n", "p", "z", "0", "3", "0.5", "-1.5"])
    form = random.choice(FORMS.strip().replace("\n", ";").split(";")).strip()
    return form.format(*(random_expression(random, random.randrange(depth)) for _ in range(3)))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::numpy.exceptions.ComplexWarning")
def test_random_functions():
    count, compiled = int(os.environ.get("FUNCTIONS", 30)), 0
    for seed in range(count):
        random = Random(seed)
        print(body := f"return {random_expression(random, 3)}")
        function, names = defined(body)
        compiled += is_compiled(function, [TAME[name] for name in names])
        check_at_the_edges(function, names, random)
    assert compiled > count / 3
