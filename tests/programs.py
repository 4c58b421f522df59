"""Random programs, run on NumPy and on lazyarr side by side.

Every step is exact in any order of evaluation, so results are compared bit for bit.
"""

import math

import numpy as np
from support import COMPLEXES, DTYPES, assert_same, real_strides

import lazyarr as la
from lazyarr.devices import registry

EXTENTS = [1, 2, 3, 4, 5, 7, 8, 17, 37]
MAX_SIZE = 20_000
UNARY = [
    "-{}",
    "abs({})",
    "xp.square({})",
    "xp.sign({})",
    "{}.copy()",
    "{}.conj().real + 0",
    "{}.imag * 2",
    "xp.copy({})",
    "xp.sqrt(abs({} * 1.0))",
]
BINARY = ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "{} // {}", "{} < {}", "{} == {}", "xp.maximum({}, {})"]


class Program:
    def __init__(self, random, devices=(), loops=False):
        """With `devices`, arrays are also moved among those, and evaluated on them."""
        self.loops = loops
        self.random = random
        self.devices = devices
        self.eager, self.lazy = {"xp": np}, {"xp": la}
        self.names, self.lines = [], []

    def run(self, steps):
        kinds = [self.source] * 2 + [self.map] * 6 + [self.view] * 5 + [self.write] * 4 + [self.reduction] * 3
        kinds += [
            self.centred,
            self.gather,
            self.scatter,
            self.join,
            self.shift,
            self.product,
            self.evaluate,
            self.evaluate,
        ]
        kinds += [self.forget] * 3 + [self.move] * (4 if self.devices else 0) + [self.loop] * (6 if self.loops else 0)
        try:
            for _ in range(steps):
                (self.random.choice(kinds) if self.names else self.source)()
            self.lines.append("# at the end")
            self.compare(self.names)
        except Exception as error:
            error.add_note("\n".join(self.lines))
            raise

    def do(self, line):
        """Run a line on both, unless NumPy refuses it."""
        try:
            with np.errstate(all="ignore"):
                exec(line, self.eager)
        except (TypeError, ValueError, IndexError, OverflowError):
            return False
        self.lines.append(line)
        exec(line, self.lazy)
        return True

    def define(self, expression):
        name = f"v{len(self.lines)}"
        if not self.do(f"{name} = {expression}"):
            return
        mine, theirs = self.lazy[name], self.eager[name]
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        assert real_strides(mine) == real_strides(theirs)
        if theirs.size <= MAX_SIZE:
            self.names.append(name)

    def compare(self, names):
        device = self.random.choice([None, None, *self.devices]) if self.devices else None
        la.eval([self.lazy[name] for name in names], device=device)
        for name in names:
            assert_same(self.lazy[name], self.eager[name], context=name)

    # Choices.

    def pick(self):
        name = self.random.choice(self.names[-3:] if self.random.random() < 0.6 else self.names)
        return name, self.eager[name]

    def shape(self):
        return tuple(self.random.choice(EXTENTS) for _ in range(self.random.choice([0, 1, 1, 2, 2, 2, 3, 3])))

    def data(self, shape):
        dtype = self.random.choice([*DTYPES, *COMPLEXES, "float16", *["float32", "float64", "int64"] * 3])
        name = f"data{len(self.eager)}"
        real, imaginary = np.random.default_rng(self.random.randrange(100)).integers(-5, 6, (2, *shape))
        values = (real + 1j * imaginary if dtype in COMPLEXES else real).astype(dtype)
        self.eager[name], self.lazy[name] = values, values.copy()
        self.lines.append(f"# {name}: {dtype}{list(shape)}")
        return f"xp.array({name}, order={self.random.choice('CCCF')!r})"

    def partner(self, shape):
        """An operand that broadcasts to a shape."""
        fitting = [name for name in self.names if fits(self.eager[name].shape, shape)]
        chance = self.random.random()
        if fitting and chance < 0.65:
            name = self.random.choice(fitting)
            return f"xp.flip({name})" if chance < 0.15 else name
        if chance < 0.85:
            return self.random.choice(["2", "3", "0.5", "1"])
        return self.data(tuple(extent if self.random.random() < 0.7 else 1 for extent in shape))

    def key(self, shape):
        items = []
        for extent in shape:
            start, stop = sorted(self.random.randint(0, extent) for _ in range(2))
            options = [":", ":", "1:", ":-1", "1:-1", "::-1", "::2", f"{start}:{stop}", f"{start}", "None, :"]
            items.append(self.random.choice(options))
        return ", ".join(items) or "..."

    def axes(self, ndim):
        return tuple(sorted(self.random.sample(range(ndim), self.random.randint(min(ndim, 1), ndim))))

    def lookup(self, shape):
        """A key with index arrays, which repeat and broadcast, or masks, among slices and integers."""
        count, random = self.random.choice(EXTENTS), self.random
        items, axis = [], 0
        while axis < len(shape):
            extent, chance, used = shape[axis], random.random(), 1
            if chance < 0.45:
                indices = [random.randint(-extent, extent - 1) for _ in range(count)]
                items.append(random.choice(["{}", "xp.array({})", "xp.array({})[:, None]"]).format(indices))
            elif chance < 0.6:
                used = random.randint(1, len(shape) - axis)
                masked = shape[axis : axis + used]
                items.append(f"xp.arange({math.prod(masked)}).reshape({masked}) % {random.randint(1, 4)} == 0")
            else:
                items.append(random.choice([":", ":", "::-1", "1:", "None, :", str(random.randrange(extent))]))
            axis += used
        return ", ".join(items[: random.randint(1, len(items))])

    # Steps.

    def source(self):
        shape = self.shape()
        generated = [f"xp.ones({shape})", f"xp.arange({math.prod(shape)}).reshape({shape})"]
        self.define(self.random.choice(generated) if self.random.random() < 0.3 else self.data(shape))

    def map(self):
        name, x = self.pick()
        chance, other = self.random.random(), self.partner(x.shape)
        if chance < 0.2:
            self.define(self.random.choice(UNARY).format(name))
        elif chance < 0.3:
            self.define(f"xp.where({name} > 0, {other}, {self.partner(x.shape)})")
        elif chance < 0.35:
            targets = COMPLEXES + {"c": [], "f": DTYPES[-2:]}.get(x.dtype.kind, DTYPES)
            self.define(f"{name}.astype({self.random.choice(targets)!r})")
        elif chance < 0.45 and x.ndim:
            self.define(f"{name}[1:] + {name}[:-1]" if chance < 0.4 else f"{name}[..., None] - {name}[..., None, :]")
        else:
            self.define(self.random.choice(BINARY).format(*self.random.sample([name, other], 2)))

    def view(self):
        name, x = self.pick()
        if not isinstance(x, np.ndarray):
            return
        order, cut = self.random.sample(range(x.ndim), x.ndim), self.random.randint(0, x.ndim)
        shapes = [
            (-1,),
            x.shape[::-1],
            (math.prod(x.shape[:cut]), *x.shape[cut:]),
            (*x.shape[:cut], -1),
            (2, -1),
        ]
        options = [
            f"{name}[{self.key(x.shape)}]",
            f"{name}[{self.key(x.shape)}]",
            f"{name}.transpose({order})",
            f"{name}.reshape({self.random.choice(shapes)})",
            f"xp.broadcast_to({name}, {(self.random.choice(EXTENTS), *x.shape)})",
        ]
        self.define(self.random.choice(options))

    def write(self):
        name, x = self.pick()
        key = self.key(x.shape)
        try:
            shape = eval(f"x[{key}]").shape
        except IndexError:
            return
        value = self.partner(shape)
        if self.random.random() < 0.3:
            value = f"xp.flip({name}[{key}]) * {value}"
        self.assign(name, key, value)

    def scatter(self):
        name, x = self.pick()
        if x.ndim and x.size:
            key = self.lookup(x.shape) if self.random.random() < 0.8 else f"{name} > 1"
            try:
                with np.errstate(all="ignore"):
                    shape = eval(f"{name}[{key}]", self.eager).shape
            except IndexError:
                return
            if x.dtype.kind == "i" and x.flags.writeable and self.random.random() < 0.3:
                self.do(f"xp.add.at({name}, xp.s_[{key}], {self.random.randint(-3, 3)})")
            else:
                self.assign(name, key, self.partner(shape))

    def assign(self, name, key, value):
        x = self.eager[name]
        with np.errstate(all="ignore"):
            try:
                assigned = np.asarray(eval(value, self.eager))
            except (TypeError, OverflowError):
                return
        if (assigned.dtype.kind == "f" and x.dtype.kind in "iu") or assigned.dtype.kind == "c" != x.dtype.kind:
            return  # C leaves the first cast undefined for some values, and the second warns
        operator = self.random.choice(["=", "=", "+=", "*="])
        # NumPy's own assignment is not defined for every overlap, so it gets a copy.
        if operator == "=" and np.may_share_memory(assigned, x):
            value = f"({value}.copy() if xp.__name__ == 'numpy' else {value})"
        self.do(f"{name}[{key}] {operator} {value}")

    def reduction(self):
        name, x = self.pick()
        axes, keepdims = self.axes(x.ndim), self.random.random() < 0.5
        function = self.random.choice(["sum", "sum", "sum", "prod", "max", "min", "any", "all", "argmax", "argmin"])
        if function.startswith("arg"):
            axes = axes[0] if len(axes) == 1 else None
        self.define(self.exact_reduction(function, name, axes, keepdims))

    def exact_reduction(self, function, name, axes, keepdims):
        x = self.eager[name]
        if x.dtype.kind == "c" and function != "sum" and np.isnan(x).any():
            function = "any"  # which NaN is the extreme depends on the order
        if x.dtype.kind in "fc" and (function == "prod" or (function == "sum" and not is_small_and_whole(x))):
            function = "max" if x.dtype.kind == "f" else "all"
        expression = f"xp.{function}({name}, axis={axes}, keepdims={keepdims})"
        # Which of 0 and -0 is the extreme depends on the order.
        return f"({expression} + 0)" if x.dtype.kind in "fc" and function in ("max", "min") else expression

    def centred(self):
        name, x = self.pick()
        axes = self.axes(x.ndim) if self.random.random() < 0.4 else tuple(range(x.ndim))[-1:]
        self.define(f"{name} - {self.exact_reduction(self.random.choice(['sum', 'max']), name, axes, True)}")

    def gather(self):
        name, x = self.pick()
        if x.ndim and x.size:
            self.define(f"{name}[{self.lookup(x.shape)}]")

    def shift(self):
        name, x = self.pick()
        if x.ndim:
            axes, widths = self.axes(x.ndim), [self.random.choices(range(5), k=2) for _ in x.shape]
            mode = self.random.choice(["constant", "edge", "wrap", "reflect", "symmetric"])
            options = f"xp.roll({name}, {self.random.randint(-9, 9)}, {axes})", f"xp.pad({name}, {widths}, {mode!r})"
            self.define(self.random.choice(options))

    def loop(self):
        """Enough small uses for the next ones to run at once, unless everything is compiled."""
        name, x = self.pick()
        if x.ndim and x.size:
            self.do(f"for _ in range(20): {name}[0]")

    def join(self):
        name, x = self.pick()
        others = [other for other in self.names if self.eager[other].shape == x.shape]
        pieces = ", ".join([name, *(self.random.choice(others) for _ in range(self.random.randint(1, 2)))])
        function = self.random.choice(["concatenate", "stack"])
        self.define(f"xp.{function}([{pieces}], axis={self.random.randint(0, x.ndim)})")

    def product(self):
        name, x = self.pick()
        if x.ndim == 2 and is_small_and_whole(x):
            self.define(f"{name} @ {name}.T + 0")

    def evaluate(self):
        names = [self.pick()[0] for _ in range(self.random.randint(1, 3))]
        self.lines.append(f"# eval {names}")
        if self.random.random() < 0.3:  # reading would leave a copy on the host
            la.eval([self.lazy[name] for name in names])
        else:
            self.compare(names)

    def move(self):
        name, x = self.pick()
        if isinstance(x, np.ndarray):
            device = self.random.choice(self.devices)
            self.define(f"xp.array({name}) if xp.__name__ == 'numpy' else {name}.to_device({device!r})")

    def forget(self):
        name = self.names.pop(self.random.randrange(len(self.names)))
        self.do(f"del {name}")


def fits(shape, target):
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


def is_small_and_whole(x):
    """Then sums of its elements, and of their products, are exact; but not in float16."""
    if x.dtype == "float16":
        return False
    x = np.asarray(x, complex)
    return bool(np.all((abs(x) <= 500) & (x == np.round(x))))


def shrink_limits(monkeypatch, device):
    """Make small programs meet what only large ones would: flushes, full kernels, chunks and threads."""
    limits = {
        "lazyarr.running.flush": {"WATCHED_DEPTH": 3, "USUAL_DEPTH": 5, "MAX_DEPTH": 7, "PATIENCE": math.inf},
        "lazyarr.arrays.recording": {"WATCHED_DEPTH": 3, "SUMMARISED_SIZE": 4},
        "lazyarr.operations.regenerate": {"MIN_BYTES": 0},
        "lazyarr.scheduler.trace": {"DEAR_TO_COPY": 0, "EXPANSION_BYTES": 100},
        "lazyarr.devices.cpu.launcher": {"THREAD_COST": 20},
        "lazyarr.devices.codegen.vectors": {"CHUNK_ELEMENTS": 6, "CHUNK_ROWS": 2},
        "lazyarr.devices.opencl.ranges": {"ITEM_COST": 20},
        "lazyarr.devices.opencl.flat": {"GROUP_SIZE": 8, "MAX_ITEMS": 100},
        "lazyarr.devices.opencl.teams": {"NEIGHBOURS": 2, "MIN_TERMS": 2},
        "lazyarr.devices.opencl.scatter": {"KEYS": 500},
        "lazyarr.devices.opencl.schedule": {"PARTIALS_BYTES": 4096},
        "lazyarr.devices.opencl.matmul": {"MIN_CHUNK_DEPTH": 3},
    }
    for module, values in limits.items():
        for name, value in values.items():
            monkeypatch.setattr(f"{module}.{name}", value)
    device = registry.get(device)
    capabilities = device.capabilities._replace(max_cost=8, max_arguments=5, max_row=20, max_buffers=5)
    monkeypatch.setattr(device, "capabilities", capabilities)
