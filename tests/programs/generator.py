"""Writes a random program line by line, choosing each line by the values that NumPy has so far."""

import math

import numpy as np
from support import COMPLEXES, DTYPES

from programs import oracle
from programs.twins import Eager

EXTENTS = [1, 2, 3, 4, 5, 7, 8, 17, 37] * 6 + [0, 16, 64, 131, 1030]
MAX_SIZE = 20_000
ALL_DTYPES = [*DTYPES, *COMPLEXES, "float16"]
UNARY = [
    *("-{}", "abs({})", "~{}", "{} ** 2", "{}.copy()", "{}.conj().real + 0", "{}.imag * 2", "xp.sqrt(abs({} * 1.0))"),
    *(f"xp.{name}({{}})" for name in ("square", "sign", "copy", "floor", "rint", "isnan", "isfinite", "logical_not")),
    *("xp.clip({}, 1, 3)", "xp.zeros_like({})", "xp.full_like({}, 3)", "xp.nan_to_num({})", "xp.tril({})"),
]
BINARY = [
    *(f"{{}} {operator} {{}}" for operator in [*"++--**/", "//", "%", "<", ">=", "==", *"&|^", "<<", ">>"]),
    *(f"xp.{name}({{}}, {{}})" for name in ("maximum", "minimum", "fmax", "fmod", "copysign", "logical_xor")),
]
NUMBERS = ["2", "3", "0.5", "1", "0", "-1", "-0.0", "1.0", "True"]
INDEX_ARRAYS = ["{}", "xp.array({})", "xp.array({})[:, None]", "xp.array([{0}, {0}[::-1]]).T"]
REDUCTIONS = ["sum", "sum", "sum", "prod", "max", "min", "mean", "any", "all", "argmax", "argmin", "count_nonzero"]
# How often each kind of step is taken.
RECORDING = {"map": 12, "view": 10, "write": 8, "reduction": 5, "centred": 2, "gather": 2, "scatter": 2, "join": 2}
RECORDING |= {"shift": 2, "product": 3, "scan": 1, "slide": 1, "step_in_time": 2}
AROUND = {"source": 4, "evaluate": 5, "forget": 8, "limit": 3, "function": 1, "call": 3, "gradient": 1}
AROUND |= {"share": 4, "use_shared": 8, "reinterpret": 2, "mistake": 3, "repeat": 1, "tally": 2}
INEXACT = [
    "xp.sin(x)",
    "xp.exp(x * 0.1)",
    "(x * 0.1).sum()",
    "(x * 0.1 + 1e4).var(0)",
    "xp.tanh(x) * x",
    "abs(x) ** 0.3",
]


class Program:
    """`run` has the lines done by `twins`. With `devices`, arrays are also moved among those and evaluated on them."""

    prefix, numbers, unary, binary, reductions = "v", NUMBERS, UNARY, BINARY, REDUCTIONS

    def __init__(self, random, twins, devices=(), loops=False):
        self.random, self.twins, self.devices = random, twins, devices
        self.weights = RECORDING | AROUND | {"move": 8 * bool(devices), "loop": 6 * loops}
        self.names, self.functions, self.count = [], [], 0
        self.shared = []  # NumPy's own arrays in both twins, on the memory of lazy ones

    def run(self, steps):
        self.take(steps)
        self.names += self.shared
        self.random.shuffle(self.names)
        for names in self.names if self.random.random() < 0.1 else [" ".join(self.names)]:
            self.twins.do(f"compare({names!r})")

    def take(self, steps):
        for kind in self.random.choices(list(self.weights), list(self.weights.values()), k=steps):
            getattr(self, kind)(*self.pick()) if self.names else self.source()

    def fresh(self):
        self.count += 1
        return f"{self.prefix}{self.count}"

    def define(self, expression, replacing=None):
        """Most values of real programs have no name for long, so the operand's is often taken over."""
        name = replacing if replacing and self.random.random() < 0.35 else self.fresh()
        if not self.twins.do(f"{name} = {expression}"):
            return False
        self.names = [*(each for each in self.names if each != name), name]
        if self.twins.names[name].size > MAX_SIZE:
            self.twins.do(f"{name} = {name}.ravel()[:: {self.twins.names[name].size // 1000}]")
        return True

    def preview(self, expression):
        trial = Eager(self.twins.names)
        return np.asarray(trial.names["it"]) if trial.do(f"it = {expression}") else None

    # Choices.

    def pick(self):
        name = self.random.choice(self.names[-3:] if self.random.random() < 0.6 else self.names)
        return name, self.twins.names[name]

    def shape(self):
        while True:
            shape = tuple(self.random.choices(EXTENTS, k=self.random.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4])))
            if math.prod(shape) <= MAX_SIZE:
                return shape

    def data(self, shape, dtype=None):
        dtype = dtype or self.random.choice([*ALL_DTYPES, *["float32", "float64", "int64"] * 3])
        values = f"data({self.random.randrange(100)}, {shape}, {str(dtype)!r})"
        return f"xp.array({values}, order={self.random.choice('CCCF')!r})"

    def partner(self, shape):
        """An operand that broadcasts to a shape."""
        fitting = [name for name in self.names if fits(self.twins.names[name].shape, shape)]
        chance = self.random.random()
        if fitting and chance < 0.65:
            name = self.random.choice(fitting)
            return f"xp.flip({name})" if chance < 0.15 else name
        if chance < 0.85:
            return self.random.choice(self.numbers)
        return self.data(tuple(extent if self.random.random() < 0.7 else 1 for extent in shape))

    def key(self, shape):
        items = []
        for extent in shape:
            start, stop = sorted(self.random.randint(0, extent) for _ in range(2))
            options = [":", ":", "1:", ":-1", "1:-1", "::-1", "::2", "::-3", f"{start}:{stop}", f"{start}", "None, :"]
            items.append(self.random.choice(options))
        return ", ".join(items) or "..."

    def axes(self, ndim):
        return tuple(sorted(self.random.sample(range(ndim), self.random.randint(min(ndim, 1), ndim))))

    def lookup(self, shape):
        """A key with index arrays, which repeat and broadcast, or masks, among slices and integers."""
        count, random = self.random.choice(EXTENTS[:9]), self.random
        integers = [name for name in self.names if (x := self.twins.names[name]).dtype.kind == "i" and x.size < 40]
        items, axis = [], 0
        while axis < len(shape):
            extent, chance, used = shape[axis], random.random(), 1
            if integers and chance < 0.1:
                items.append(f"{random.choice(integers)} % {min(extent, 100)}")
            elif chance < 0.45:
                indices = [random.randint(-extent, extent - (chance > 0.11)) for _ in range(count)]
                items.append(random.choice(INDEX_ARRAYS).format(indices))
            elif chance < 0.6:
                used = random.randint(1, len(shape) - axis)
                masked = shape[axis : axis + used]
                items.append(f"xp.arange({math.prod(masked)}).reshape({masked}) % {random.randint(1, 4)} == 0")
            else:
                items.append(random.choice([":", ":", "::-1", "1:", "None, :", str(random.randrange(extent))]))
            axis += used
        return ", ".join(items[: random.randint(1, len(items))])

    def positive_zero(self, expression):
        """For a result in which the sign of a zero depends on the order."""
        value = self.preview(expression)
        return f"({expression} + 0)" if value is not None and value.dtype.kind in "fc" else expression

    def reduced(self, function, name, axes, keepdims):
        expression = f"xp.{function}({name}, axis={axes}, keepdims={keepdims})"
        return self.positive_zero(expression) if function in ("max", "min", "prod") else expression

    # Steps that record.

    def map(self, name, x):
        chance, other = self.random.random(), self.partner(x.shape)
        if chance < 0.2:
            self.define(self.random.choice(self.unary).format(name), name)
        elif chance < 0.3:
            self.define(f"xp.where({name}.real > 0.5, {name}, {other})", name)
        elif chance < 0.36:
            self.cast(name, x)
        elif chance < 0.45 and x.ndim and x.size * x.shape[-1] < 20 * MAX_SIZE:
            pairs = f"{name}[1:] + {name}[:-1]" if chance < 0.41 else f"{name}[..., None] - {name}[..., None, :]"
            self.define(pairs, name)
        else:
            self.define(self.random.choice(self.binary).format(*self.random.sample([name, other], 2)), name)

    def cast(self, name, x):
        self.define(
            f"xp.astype({name}, {self.random.choice(COMPLEXES if x.dtype.kind == 'c' else ALL_DTYPES)!r})", name
        )

    def view(self, name, x):
        if not isinstance(x, np.ndarray):
            return
        order, cut = self.random.sample(range(x.ndim), x.ndim), self.random.randint(0, x.ndim)
        shapes = [(-1,), x.shape[::-1], (math.prod(x.shape[:cut]), *x.shape[cut:]), (*x.shape[:cut], -1), (2, -1)]
        options = [
            *[f"{name}[{self.key(x.shape)}]"] * 4,
            *[f"{name}.transpose({order})", f"{name}.reshape({self.random.choice(shapes)})"] * 2,
            f"xp.broadcast_to({name}, {(self.random.choice(EXTENTS[:9]), *x.shape)})",
            self.random.choice([f"xp.diagonal({name})", f"{name}.ravel('F')", f"xp.squeeze({name})"]),
        ]
        self.define(self.random.choice(options), name)

    def write(self, name, x):
        key, chance = self.key(x.shape), self.random.random()
        if (target := self.preview(f"{name}[{key}]")) is None:
            return
        value = self.partner(target.shape)
        if chance < 0.25:
            self.assign(name, key, f"xp.flip({name}[{key}]) * {value}")
        elif chance < 0.4 and x.ndim:
            here, there = self.random.sample(["1:", ":-1", ":0:-1", "-2::-1"], 2)
            axes = self.random.choice(["", "..., "])
            self.assign(name, axes + here, f"{name}[{axes}{there}]{self.random.choice(['', ' * 2'])}")
        elif chance < 0.5 and target.ndim:
            where = self.random.choice(["", f", where={name}[{key}].real > 0.5"])
            self.twins.do(f"xp.subtract({value}, {name}[{key}], out={name}[{key}]{where})")
        else:
            self.assign(name, key, value)

    def scatter(self, name, x):
        if not (x.ndim and x.size):
            return
        key = self.lookup(x.shape) if self.random.random() < 0.8 else f"{name}.real > 1.5"
        target = self.preview(f"{name}[{key}]")
        if target is None:
            self.assign(name, key, "1")
        elif x.dtype.kind == "i" and x.flags.writeable and self.random.random() < 0.4:
            self.twins.do(f"xp.add.at({name}, xp.s_[{key}], {self.random.randint(-3, 3)})")
        elif target.size <= MAX_SIZE:
            self.assign(name, key, self.partner(target.shape))

    def assign(self, name, key, value):
        dtype, assigned = self.twins.names[name].dtype, self.preview(value)
        kind = dtype.kind
        if assigned is None or (assigned.dtype.kind == "f" and kind in "iu") or assigned.dtype.kind == "c" != kind:
            return  # C leaves the first cast undefined for some values, and the second warns
        operator = self.random.choice(["=", "=", "+=", "*="])
        self.twins.do(f"{name}[{key}] {operator} {f'apart({value})' if operator == '=' else value}")

    def step_in_time(self, name, x):
        """A stencil that writes to what it reads, again and again."""
        inner, before, after = (f"{name}[..., {each}]" for each in ("1:-1", ":-2", "2:"))
        body = self.random.choice([f"{inner} = {before} - {after}", f"{inner} += {after}", f"{name} = {name} + {name}"])
        if x.ndim and x.dtype.kind != "b" and x.flags.writeable:
            pause = self.random.choice(["", "", f"; evaluate({name})"])
            self.twins.do(f"for _ in range({self.random.randint(2, 6)}): {body}{pause}")

    def reduction(self, name, x):
        axes, function = self.axes(x.ndim), self.random.choice(self.reductions)
        if function.startswith("arg"):
            axes = axes[0] if len(axes) == 1 else None
        self.define(self.reduced(function, name, axes, self.random.random() < 0.5), name)

    def centred(self, name, x):
        axes = self.axes(x.ndim) if self.random.random() < 0.4 else tuple(range(x.ndim))[-1:]
        function = self.random.choice([each for each in ("sum", "max") if each in self.reductions])
        self.define(f"{name} - {self.reduced(function, name, axes, True)}", name)

    def gather(self, name, x):
        if x.ndim and x.size:
            self.define(f"{name}[{self.lookup(x.shape)}]", name)

    def shift(self, name, x):
        if x.ndim:
            axes, widths = self.axes(x.ndim), [self.random.choices(range(5), k=2) for _ in x.shape]
            mode = self.random.choice(["constant", "edge", "wrap", "reflect", "symmetric"])
            options = [f"xp.roll({name}, {self.random.randint(-9, 9)}, {axes})", f"xp.pad({name}, {widths}, {mode!r})"]
            options = [*options, *options, f"xp.tile({name}, 2)", f"xp.repeat({name}, 3, {axes[0]})"]
            self.define(self.random.choice(options), name)

    def join(self, name, x):
        others = [other for other in self.names if self.twins.names[other].shape == x.shape]
        pieces = ", ".join([name, *self.random.choices(others, k=self.random.randint(1, 2))])
        function = self.random.choice(["concatenate", "stack"])
        self.define(f"xp.{function}([{pieces}], axis={self.random.randint(0, x.ndim)})", name)

    def product(self, name, x):
        if not x.ndim or x.size > MAX_SIZE // 4:
            return
        inner, columns = x.shape[-1], self.random.choice(EXTENTS[:9])
        matrix, vector = self.data((inner, columns), x.dtype), self.data((inner,))
        options = [f"xp.matmul({name}, {matrix})", f"xp.matmul({name}, {vector})", f"xp.tensordot({name}, {matrix}, 1)"]
        options += [f"xp.einsum('...i,...i', {name}, {name})", f"xp.einsum('...i,ij->j...', {name}, {matrix})"]
        options += [f"xp.matmul({name}, {name}.mT)"] * 2 * (x.ndim > 1 and x.shape[-2] < 200)
        self.define(f"{self.positive_zero(self.random.choice(options))}.copy()", name)

    def scan(self, name, x):
        options = ["xp.cumsum({}, {})", "xp.sort({}, {})", "xp.argsort({}, {}, stable=True)"]
        if x.ndim:
            function = self.random.choice(options if "max" in self.reductions else options[:1])
            self.define(self.positive_zero(function.format(name, self.random.randrange(x.ndim))), name)

    def slide(self, name, x):
        if x.ndim in (2, 3) and x.size and x.shape[-1] < 100 and x.dtype.kind in "fc":
            image, random = f"{name}[None]" if x.ndim == 2 else name, self.random
            taps, stride = random.randint(1, min(4, x.shape[-2])), random.randint(1, 3)
            weights = self.data((taps, x.shape[-1], random.choice(EXTENTS[:9])), x.dtype)
            options = [f"conv({image}, {weights}, {stride}, {random.randint(0, 2)})"] * 2
            options += [f"max_pool({image}, {taps}, {stride})"] * (x.dtype.kind == "f")
            self.define(f"({random.choice(options)} + 0).copy()", name)

    # Steps around those.

    def source(self, *_):
        shape, dtype = self.shape(), self.random.choice(ALL_DTYPES)
        outside = f"data({self.random.randrange(100)}, {shape}, {dtype!r})"
        options = [f"xp.ones({shape})", f"xp.arange({math.prod(shape)}).reshape({shape})"]
        self.define(
            self.random.choice([*options, f"borrowed({outside})", f"streamed({outside})", *[self.data(shape)] * 7])
        )

    def evaluate(self, name, x):
        names, chance = [name, *(self.pick()[0] for _ in range(self.random.randint(0, 2)))], self.random.random()
        if chance < 0.4:  # reading would leave a copy on the host
            self.twins.do(f"evaluate({', '.join(names)})")
        elif chance < 0.5:
            self.twins.do(f"export({name})")
        else:
            self.twins.do(f"compare({' '.join(names)!r}, {self.random.choice([None, None, *self.devices])!r})")

    def limit(self, name, x):
        share, chance = self.random.choice([0.3, 0.6, 0.9]), self.random.random()
        if chance < 0.4 and x.ndim:
            self.define(f"saved({name}, {share})", name)
            return
        if chance < 0.8 and x.ndim:  # a small result of large steps is what can be cut
            self.random.choice([self.scan, self.join, self.product, self.shift])(name, x)
            self.reduction(self.names[-1], self.twins.names[self.names[-1]])
        self.twins.do(f"limited({self.names[-1]}, {share})")

    def share(self, name, x):
        other = self.fresh()
        if isinstance(x, np.ndarray) and self.random.random() < 0.5:
            self.twins.do(f"{other} = host({name})")
        else:
            self.twins.do(f"{other} = {self.data(shape := self.shape()).replace('xp.array', 'host', 1)}")
            forms = ["xp.asarray({})", "xp.ravel({})", "xp.transpose({})", f"xp.asarray({{}}[{self.key(shape)}, ...])"]
            self.define(self.random.choice(forms).format(other))
        self.shared.append(other)

    def use_shared(self, name, x):
        if not self.shared:
            return
        other, chance = self.random.choice(self.shared), self.random.random()
        shape = self.twins.names[other].shape
        if chance < 0.5:
            self.twins.do(f"{other}[{self.key(shape)}] {self.random.choice(['= 1', '= 0', '*= True', '+= True'])}")
        elif chance < 0.7:
            self.define(f"xp.where({other}.real > 0, {other}, xp.array(3, 'int8'))")
        elif chance < 0.85:
            self.twins.do(f"compare({other!r})")
        else:
            self.shared.remove(other)
            self.twins.do(f"del {other}")

    def reinterpret(self, name, x):
        """Not floats as integers, since the bits of a NaN are the processor's."""
        if isinstance(x, np.ndarray) and x.dtype.kind in "iuc":
            dtypes = [x.real.dtype.name] if x.dtype.kind == "c" else ["int8", "uint8", "int16", "uint32", "int64"]
            self.define(f"{name}.view({self.random.choice(dtypes)!r})", name)

    def tally(self, name, x):
        """Sizes that the data decides, sums through indices, and transforms whose results are whole numbers."""
        if not (x.ndim and x.size):
            return
        mask, axis = f"({name}.real > 0.5)", self.random.randrange(x.ndim)
        bins, length = f"({mask} * 5 + ({name}.real < -1) * 2).ravel()", x.shape[axis] + self.random.randint(1, 3)
        options = [
            f"xp.nonzero({name})[{axis}]",
            f"xp.flatnonzero({mask})",
            f"xp.bincount({bins}, {self.random.choice(['None', f'xp.arange({x.size}) * 0.1'])})",
            f"xp.histogram({bins}, {self.random.choice(['4', '3, (1, 5)', '[0, 2, 2.5, 9]'])})[0]",
            f"xp.searchsorted(xp.sort({name}, None), {name}, {self.random.choice(['left', 'right'])!r})",
            f"xp.rint(xp.fft.irfft(xp.fft.rfft({mask}, {length}, {axis}) ** 2, {length}, {axis})) + 0",
        ]
        self.define(f"({self.random.choice(options)}).copy()", name)

    def mistake(self, name, x):
        """A line that NumPy refuses for its values, after which the program goes on."""
        if x.ndim and x.size:
            bad = f"xp.where({name}.real.ravel()[:3] > 0.5, {len(x)}, {-len(x) - 1})"
            forms = [f"{name}[{bad}]", f"{name}[{bad}] = 1", f"{name}[{bad}] *= 2", f"2 ** -abs({bad})"]
            assert not self.twins.do(self.random.choice([*forms, f"xp.take({name}, {bad}, 0)"]))

    def repeat(self, name, x):
        if x.ndim and x.size:
            self.twins.do(f"remember({self.random.choice(INEXACT)!r}, {name})")

    def forget(self, *_):
        self.twins.do(f"del {self.names.pop(self.random.randrange(len(self.names)))}")

    def move(self, name, x):
        if isinstance(x, np.ndarray):
            self.define(f"moved({name}, {self.random.choice(self.devices)!r})", name)

    def loop(self, name, x):
        """A few lines on small or large arrays, often enough to run at once or to be launched by the core."""
        (other, y), function = self.pick(), self.fresh()
        body = Body(self.random, {"a": x.copy("K"), "b": y.copy("K"), "n": 1})
        body.take(self.random.randint(2, 6))
        lines = ["a, b = a.copy('K'), b.copy('K')", *body.twins.lines, f"return {body.names[-1]},"]
        self.twins.do("\n    ".join([f"def {function}(a, b, n):", *lines]))
        result, pause = self.fresh(), self.random.choice(["", "; evaluate({})"])
        call = f"{result}, = call({function}, {name}, {other}, 1){pause.format(result)}"
        if self.twins.do(f"for _ in range(20): {call}") and self.twins.names[result].size <= MAX_SIZE:
            self.names.append(result)

    def function(self, name, x):
        """One that is called again with other data and numbers, compiled or not. It may read a global."""
        (other, y), function = self.pick(), self.fresh()
        body = Body(self.random, {"a": x.copy("K"), "b": y.copy("K"), "n": 1})
        first = self.random.choice(["pass", f"b = {other}.copy('K')"])
        body.take(self.random.randint(2, 8))
        results = dict.fromkeys(body.names[-self.random.randint(1, 2) :])
        text = "\n    ".join([f"def {function}(a, b, n):", first, *body.twins.lines, f"return {', '.join(results)},"])
        self.twins.do(self.random.choice(["@compiled\n", "@compiled\n", ""]) + text)
        self.functions.append((function, len(results), [(each.shape, each.dtype) for each in (x, y)]))
        for _ in range(self.random.randint(1, 4)):
            self.call()
            if first != "pass" and self.random.random() < 0.6:
                self.write(other, y)

    def call(self, *_):
        if not self.functions:
            return
        function, count, signature = self.random.choice(self.functions[-2:])
        arguments = []
        for shape, dtype in signature:
            alike = [name for name in self.names if (x := self.twins.names[name]).shape == shape and x.dtype == dtype]
            arguments.append(self.random.choice([*alike, self.data(shape, dtype)]))
        numbers = self.random.choice([*[[each] for each in (0, 1, 2, 3, -1, 1.0)], [2, 3, 2, 4]])
        for number in numbers:  # a graph takes the short way from its third time
            results = [self.fresh() for _ in range(count)]
            if self.twins.do(f"{', '.join(results)}, = call({function}, {', '.join(arguments)}, {number})"):
                self.names += [name for name in results if self.twins.names[name].size <= MAX_SIZE]
                if numbers[1:] or self.random.random() < 0.5:
                    self.twins.do(f"evaluate({', '.join(results)})")

    def gradient(self, name, x):
        if not (0 < x.size <= 60 and np.all(np.isin(x, range(-9, 10)))):
            shape = tuple(self.random.choices(EXTENTS[:6], k=self.random.randint(0, 2)))
            x = oracle.data(1, shape, "float64")
            name = f"xp.array(data(1, {shape}, 'float64'))"
        body, function = Polynomial(self.random, {"a": np.array(x.real, complex, order="C")}), self.fresh()
        body.take(self.random.randint(2, 7))
        last = body.names[-1]
        result = f"return xp.sum({last} * {body.data(body.twins.names[last].shape)})"
        text = "\n    ".join([f"def {function}(a):", "a = a[...].copy()", *body.twins.lines, result])
        self.twins.do(self.random.choice(["@checkpoint\n", "", ""]) + text)
        slope = self.random.choice(["grad({})", "grad({})", "compiled(grad({}))"]).format(function)
        self.define(f"({slope}(xp.astype({name}.real, 'float64')) + 0).copy()")


class Body(Program):
    """Of a function. Its lines run on NumPy alone while they are chosen."""

    prefix, numbers = "t", [*NUMBERS, *["n"] * 8]

    def __init__(self, random, arguments):
        super().__init__(random, Eager(arguments))
        self.weights = RECORDING
        self.names = [name for name in arguments if name != "n"]

    def key(self, shape):
        return self.random.choice(["n", "n : n + 2"]) if shape and self.random.random() < 0.2 else super().key(shape)


class Polynomial(Body):
    """The body of a function whose derivative is exact. Each of its values depends on the argument."""

    numbers, reductions = ["2", "3", "-1"], ["sum"]
    unary, binary = ["-{}", "{} ** 2", "{}.copy()", "xp.square({})"], ["{} + {}", "{} - {}", "{} * {}"]
    key = Program.key

    def __init__(self, random, arguments):
        super().__init__(random, arguments)
        self.weights = RECORDING | {"evaluate": 2}

    def data(self, shape, dtype=None):
        return f"xp.array(data({self.random.randint(1, 7)}, {shape}, 'float64'))"

    def cast(self, name, x):
        self.define(f"xp.maximum({name}, 0.5) * 2", name)

    def evaluate(self, name, x):
        self.twins.do(f"evaluate({name})")


def fits(shape, target):
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))
