"""A small device with memory of its own. It interprets each kernel over the whole grid of its loops at once.

It is for reading, not for speed: where this calls NumPy, a real device would generate code.
"""

import numpy

import lazyarr
from lazyarr.devices import Capabilities, DataError, Device
from lazyarr.scheduler.kernel import Apply, Argument, Fold, Load, Position
from lazyarr.scheduler.operations import OPERATIONS, POSITIONAL, REDUCTIONS


class Buffer:
    borrowed = False

    def __init__(self, nbytes):
        self.bytes = numpy.empty(nbytes + -nbytes % 8, numpy.uint8)


class GridDevice(Device):
    memory = "grid"
    capabilities = Capabilities(dtypes=frozenset(map(numpy.dtype, "?bBhHiIlLqQfd")))

    def allocate(self, nbytes):
        return Buffer(nbytes)

    def upload(self, buffer, offset, data):
        buffer.bytes[offset : offset + data.size] = data

    def download(self, buffer, offset, out):
        out[:] = buffer.bytes[offset : offset + out.size]

    def copy(self, copy, frame):
        source, target = (frame.buffers[side.value].bytes.view(copy.dtype) for side in (copy.source, copy.target))
        target[positions(*copy.target.window)] = source[positions(*copy.source.window)]

    def prepare(self, launch, frame):
        return lambda: interpret(launch, frame)


def positions(extents, strides, offset):
    """An array with an axis for each loop. Those that do not move the position have length 1."""
    grids = numpy.indices(extents, sparse=True)
    start = numpy.full([1] * len(extents), offset)
    return sum((grid * stride for grid, stride in zip(grids, strides, strict=True) if stride), start)


def interpret(launch, frame):
    kernel, values = launch.kernel, []

    def locate(access, moved_by=None):
        place = launch.places[access]
        offset = place.offset + (0 if place.moved_by is None else frame.offsets[place.moved_by])
        return positions(launch.extents, place.strides, offset) + (0 if moved_by is None else values[moved_by])

    def elements(access, dtype):
        return frame.buffers[launch.places[access].value].bytes.view(dtype)

    for number, value in enumerate(kernel.values):
        match value:
            case Argument(_, scalar):
                result = numpy.full([1] * kernel.loops, frame.scalars[launch.scalars[scalar]])
            case Position(_, access):
                result = locate(access)
            case Load(dtype, access, moved_by):
                result = elements(access, dtype)[locate(access, moved_by)]
            case Apply(dtype, name, args):
                result = apply(name, [values[arg] for arg in args], dtype, launch.sources[number])
            case Fold(dtype, name, args):
                loops = next(each.loops for each in kernel.passes if number in each.folds)
                result = fold(name, values[args[0]], dtype, loops, launch.extents)
        values.append(result)
    for each in kernel.passes:
        for value, access, moved_by in each.stores:
            places, stored = numpy.broadcast_arrays(locate(access, moved_by), values[value])
            elements(access, stored.dtype)[places] = stored


def apply(name, operands, dtype, source):
    result = numpy.empty(numpy.broadcast_shapes(*map(numpy.shape, operands)), dtype)
    try:
        with numpy.errstate(all="ignore"):
            OPERATIONS[name].reference(*map(numpy.asarray, operands), out=result)
    except (IndexError, ValueError) as error:
        raise DataError(source, error) from None  # lazyarr adds the user's line
    return result


def fold(name, terms, dtype, loops, extents):
    terms = numpy.broadcast_to(terms, [extents[axis] if axis in loops else n for axis, n in enumerate(terms.shape)])
    rows = numpy.moveaxis(terms, loops, range(-len(loops), 0))
    rows = rows.reshape(*rows.shape[: -len(loops)], -1)
    if name in POSITIONAL:
        return numpy.expand_dims(getattr(rows, name)(-1), loops)
    with numpy.errstate(all="ignore"):
        return numpy.expand_dims(getattr(numpy, REDUCTIONS[name]).reduce(rows, -1, dtype), loops)


if __name__ == "__main__":
    lazyarr.devices.register("grid", GridDevice)
    x = lazyarr.asarray(numpy.random.default_rng(0).random((200, 300)), device="grid")
    y = lazyarr.exp(x - x.max(-1, keepdims=True))
    y = y / y.sum(-1, keepdims=True)
    print(lazyarr.plan(y), y.sum(-1)[:3], sep="\n\n")
    print(lazyarr.stats())
