"""Fit the polynomials of the CPU's inlined maths, and write them as a module:

python tools/fit_polynomials.py > devices/codegen/coefficients.py

Each is interpolated at Chebyshev nodes, which is within a fraction of a bit of the best fit.
"""

import mpmath as mp
import numpy

mp.mp.dps = 80


def series(term):
    """The function with these Taylor coefficients; closed forms would cancel near zero."""
    coefficients = [term(mp.mpf(k)) for k in range(90)]
    return lambda x: mp.fsum(c * x**k for k, c in enumerate(coefficients))


def scaled_erfc(t):
    x = 2 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


HALF_LN2 = mp.log(2) / 2 * 1.001
LOG_RANGE = (0, ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2 * 1.001)
QUARTER_TURN = (0, (mp.pi / 4 * 1.01) ** 2)

# name: (function, interval, terms for float32, terms for float64)
POLYNOMIALS = {
    # exp(r) = 1 + r + r**2 P(r)
    "exp": (series(lambda k: 1 / mp.factorial(k + 2)), (-HALF_LN2, HALF_LN2), 6, 11),
    # 2 atanh(s) = 2 s + s**3 P(s**2)
    "log": (series(lambda k: 2 / (2 * k + 3)), LOG_RANGE, 3, 7),
    # 2 atanh(s) = 2 s + (2/3) s**3 + s**5 P(s**2)
    "long log": (series(lambda k: 2 / (2 * k + 5)), LOG_RANGE, 0, 8),
    # For a power of float32: 2 atanh(s) / ln(2) = s P(s**2), and 2**r = P(r)
    "short log2": (series(lambda k: 2 / (2 * k + 1) / mp.log(2)), LOG_RANGE, 0, 5),
    "short exp2": (lambda r: 2**r, (-0.5, 0.5), 0, 7),
    # sin(r) = r + r**3 P(r**2)
    "sin": (series(lambda k: (-1) ** (k + 1) / mp.factorial(2 * k + 3)), QUARTER_TURN, 3, 6),
    # cos(r) = 1 + r**2 P(r**2)
    "cos": (series(lambda k: (-1) ** (k + 1) / mp.factorial(2 * k + 2)), QUARTER_TURN, 4, 7),
    # tan(r) = r + r**3 P(r**2)
    "tan": (lambda z: (mp.tan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, QUARTER_TURN, 7, 15),
    # atan(t) = t + t**3 P(t**2)
    "atan": (series(lambda k: (-1) ** (k + 1) / (2 * k + 3)), (0, 0.25), 5, 13),
    # asin(s) = s + s**3 P(s**2)
    "asin": (series(lambda k: mp.binomial(2 * k + 2, k + 1) / 4 ** (k + 1) / (2 * k + 3)), (0, 0.25), 5, 12),
    # (1 + f) ** (-2/3) = P(f), to half the bits and a few more
    "cbrt": (lambda f: mp.cbrt(1 + f) ** -2, (-0.105, 0.105), 4, 7),
    # erf(x) = x + x P(x**2)
    "erf": (lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, (0, 1), 7, 13),
    # erfc(x) = exp(-x**2) (1 + P(t)) / (1 + 2 x), with t = (x - 2) / (x + 2)
    "erfc": (scaled_erfc, (-1, 0.87), 12, 26),
}

# name: (value, floats that it is the sum of)
CONSTANTS = {
    "ln2": (mp.log(2), 2),
    "log10(2)": (mp.log10(2), 2),
    "log10(e)": (mp.log10(mp.e), 2),
    "pi/2": (mp.pi / 2, 3),
    "2/3": (mp.mpf(2) / 3, 2),
}
# These multiply a float's exponent. The first part is short, so that its product is exact; and both are positive, so
# that their products with an infinity do not cancel.
SHORTENED = "ln2", "log10(2)"


def interpolate(function, interval, terms):
    low, high = map(mp.mpf, interval)
    nodes = [(low + high + (high - low) * mp.cospi((k + mp.mpf(0.5)) / terms)) / 2 for k in range(terms)]
    powers = mp.matrix([[node**k for k in range(terms)] for node in nodes])
    return list(mp.lu_solve(powers, mp.matrix([function(node) for node in nodes])))


def parts(value, count, dtype, is_shortened):
    info = numpy.finfo(dtype)
    for number in range(count):
        part = float(dtype(float(value)))
        if is_shortened and not number:
            unit = mp.ldexp(1, mp.frexp(value)[1] - (info.nmant + 1 - info.nexp))
            part = float(mp.floor(value / unit) * unit)
        yield part
        value -= part


def tables():
    for column, dtype in enumerate((numpy.float32, numpy.float64)):
        table = {
            name: tuple(float(dtype(float(c))) for c in interpolate(function, interval, terms[column]))
            for name, (function, interval, *terms) in POLYNOMIALS.items()
            if terms[column]
        }
        table |= {name: tuple(parts(*each, dtype, name in SHORTENED)) for name, each in CONSTANTS.items()}
        yield dtype.__name__.upper(), table


def main():
    print('"""Written by tools/fit_polynomials.py: polynomials, lowest power first, and constants in parts."""')
    for title, table in tables():
        print(f"\n{title}: dict[str, tuple[float, ...]] = {{")
        for name, numbers in table.items():
            print(f'    "{name}": (', *(f"        {number!r}," for number in numbers), "    ),", sep="\n")
        print("}")


if __name__ == "__main__":
    main()
