# NumPy's random streams in bulk, where NumPy makes a call for each number. `ops.bulk_draws` reads and sets the states.

cdef enum:
    LEAST_DRAW = 1 << 12
    BATCH = 1024  # numbers that are made at a time, in the nearest cache
    TWISTER_WORDS = 624
    TWISTER_SHIFT = 397

cdef extern from "numpy/random/bitgen.h":
    ctypedef struct bitgen_t:
        void *state
        uint32_t (*next_uint32)(void *) noexcept nogil

cdef extern from "portable.h":
    ctypedef struct Wide:
        uint64_t high, low
    Wide multiply_add(Wide, Wide, Wide) nogil


cdef object drawn_in_bulk(Gate gate, tuple args, dict options):
    """None unless its size is large, and all else is usual."""
    cdef Py_ssize_t place
    cdef double size = elements_of(options.get("size")) if options else 1
    for place in range(gate.size_at, len(args)):
        size *= elements_of(args[place])
    if size < LEAST_DRAW or listeners or not may_fall_back():
        return None
    if 8 * size > above.suspect_bytes and postponed is None:  # a loop's earlier draws should go first
        release_pinned(watch(), users_site())
    drawn = gate.in_bulk(args, options)
    return None if drawn is None else with_origin(drawn, gate.at_once, new_loans())


cdef double elements_of(size) except? -1:
    """1 for what is no size."""
    cdef double product = 1
    cdef int overflow
    for extent in size if type(size) is tuple or type(size) is list else (size,):
        if type(extent) is int or type(extent) is int64:
            product *= PyLong_AsLongLongAndOverflow(extent, &overflow)
    return product


@cython.final
cdef class LegacyIntegers:
    """`RandomState.randint`, bound or not. NumPy makes arrays even for one integer, which takes most of its time."""

    cdef object numpys, stream
    cdef dict __dict__

    def __init__(self, numpys):
        self.numpys, self.stream = numpys, getattr(numpys, "__self__", None)

    def __call__(self, *args, **options):
        cdef Py_ssize_t count = len(args) - (self.stream is None)
        drawn = None
        if not options and 0 < count <= 2:
            stream = args[0] if self.stream is None else self.stream
            drawn = one_integer(stream, args[len(args) - 2] if count == 2 else 0, args[len(args) - 1])
        return self.numpys(*args, **options) if drawn is None else drawn


cdef object one_integer(stream, low, high):
    """By NumPy's interface for C. None unless the bounds are valid and fit 32 bits."""
    if not (type(low) is int or type(low) is int64) or not (type(high) is int or type(high) is int64):
        return None
    if not -2**31 <= low < high <= 2**31 or not isinstance(stream, numpy.random.RandomState):
        return None
    bits = stream._bit_generator
    capsule, lock = bits.capsule, bits.lock
    cdef bitgen_t *source = <bitgen_t *>PyCapsule_GetPointer(<PyObject *>capsule, "BitGenerator")
    cdef uint32_t reach = <int64_t>high - <int64_t>low - 1, mask = mask_for(reach), word = 0
    lock.acquire()
    while reach and (word := source.next_uint32(source.state) & mask) > reach:
        pass
    lock.release()
    return <int64_t>low + word


cdef inline uint32_t mask_for(uint32_t reach) noexcept:
    cdef int shift
    for shift in (1, 2, 4, 8, 16):
        reach |= reach >> shift
    return reach


# PCG64.

cdef struct Leap:  # from a state to a later one
    Wide factor, increment


cdef struct Congruential:
    Wide state
    Leap leap
    double start, length
    double *out


cdef inline Wide after(Wide state, Leap leap) noexcept nogil:
    return multiply_add(state, leap.factor, leap.increment)


cdef inline Leap doubled(Leap leap) noexcept nogil:
    """Two steps of a multiply-add are another multiply-add."""
    return Leap(multiply_add(leap.factor, leap.factor, Wide(0, 0)), after(leap.increment, leap))


cdef Wide advanced(Wide state, Leap leap, uint64_t count) noexcept nogil:
    while count:
        if count & 1:
            state = after(state, leap)
        leap, count = doubled(leap), count >> 1
    return state


cdef inline double fraction_of(Wide state) noexcept nogil:
    cdef uint64_t folded = state.high ^ state.low, turn = state.high >> 58
    return <int64_t>((folded >> turn | folded << (-turn & 63)) >> 11) * 2.0**-53


cdef int64_t congruential_part(int64_t *words, char *_, int64_t first, int64_t end, int64_t phase) noexcept nogil:
    """As two streams side by side, since each step must wait for the last."""
    cdef Congruential draw = (<Congruential *>words)[0]
    cdef Leap leap = doubled(draw.leap)
    cdef Wide even = advanced(draw.state, draw.leap, first + 1), odd = after(even, draw.leap)
    while first + 1 < end:
        draw.out[first] = draw.start + draw.length * fraction_of(even)
        draw.out[first + 1] = draw.start + draw.length * fraction_of(odd)
        even, odd, first = after(even, leap), after(odd, leap), first + 2
    if first < end:
        draw.out[first] = draw.start + draw.length * fraction_of(even)
    return 0


def fill_from_pcg64(state, increment, double start, double length, cnp.ndarray out not None):
    cdef Congruential draw
    cdef int64_t count = cnp.PyArray_SIZE(out)
    draw.state, draw.leap.increment = Wide(state >> 64, state % 2**64), Wide(increment >> 64, increment % 2**64)
    draw.leap.factor = Wide(0x2360ED051FC65DA4ULL, 0x4385DF649FCCF645ULL)
    draw.start, draw.length, draw.out = start, length, <double *>cnp.PyArray_DATA(out)
    share(congruential_part, &draw, count, count)
    draw.state = advanced(draw.state, draw.leap, count)
    return <object>draw.state.high << 64 | draw.state.low


# The Mersenne Twister.

cdef inline uint32_t twisted(uint32_t word, uint32_t following, uint32_t far) noexcept nogil:
    return far ^ (word & 0x80000000U | following & 0x7FFFFFFFU) >> 1 ^ -(following & 1) & 0x9908B0DFU


cdef struct Normals:
    double mean, spread
    double *out


cdef int64_t normals_part(int64_t *words, char *workspace, int64_t first, int64_t end, int64_t phase) noexcept nogil:
    """From points of the unit disc, by the polar method. The C library's `log` is the one that NumPy calls."""
    cdef Normals draw = (<Normals *>words)[0]
    cdef double x, y, square, factor
    cdef int64_t pair
    for pair in range(first, end):
        x, y = draw.out[2 * pair], draw.out[2 * pair + 1]
        square = x * x + y * y
        factor = sqrt(-2.0 * log(square) / square)
        draw.out[2 * pair] = draw.mean + draw.spread * (factor * y)
        draw.out[2 * pair + 1] = draw.mean + draw.spread * (factor * x)
    return 0


@cython.final
cdef class Twister:
    """A draw that rejects some candidates asks for no more than it still lacks, and so ends where NumPy's would."""

    cdef readonly uint32_t key[TWISTER_WORDS]
    cdef readonly Py_ssize_t position

    def __init__(self, cnp.ndarray key not None, Py_ssize_t position):
        if key.nbytes != sizeof(self.key) or not 0 <= position <= TWISTER_WORDS:
            raise ValueError("that is no state of a Mersenne Twister")
        memcpy(self.key, cnp.PyArray_DATA(key), sizeof(self.key))
        self.position = position

    cdef void twist(self) noexcept nogil:
        cdef uint32_t *key = self.key
        cdef Py_ssize_t at, last = TWISTER_WORDS - 1
        for at in range(TWISTER_WORDS - TWISTER_SHIFT):
            key[at] = twisted(key[at], key[at + 1], key[at + TWISTER_SHIFT])
        for at in range(TWISTER_WORDS - TWISTER_SHIFT, last):
            key[at] = twisted(key[at], key[at + 1], key[at + TWISTER_SHIFT - TWISTER_WORDS])
        key[last], self.position = twisted(key[last], key[0], key[TWISTER_SHIFT - 1]), 0

    cdef void next_words(self, uint32_t *out, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t at, length
        cdef uint32_t word
        cdef uint32_t *key
        while count:
            if self.position == TWISTER_WORDS:
                self.twist()
            key, length = self.key + self.position, min(count, TWISTER_WORDS - self.position)
            for at in range(length):
                word = key[at] ^ key[at] >> 11
                word ^= word << 7 & 0x9D2C5680U
                word ^= word << 15 & 0xEFC60000U
                out[at] = word ^ word >> 18
            out, count, self.position = out + length, count - length, self.position + length

    cdef void next_floats(self, double *out, Py_ssize_t count, double start, double length) noexcept nogil:
        cdef uint32_t words[2 * BATCH]
        cdef double fraction
        cdef Py_ssize_t at, batch
        while count:
            batch = min(count, BATCH)
            self.next_words(words, 2 * batch)
            for at in range(batch):
                fraction = <int32_t>(words[2 * at] >> 5) * 2.0**-27 + <int32_t>(words[2 * at + 1] >> 6) * 2.0**-53
                out[at] = start + length * fraction
            out, count = out + batch, count - batch

    def uniform(self, double start, double length, cnp.ndarray out not None):
        with nogil:
            self.next_floats(<double *>cnp.PyArray_DATA(out), cnp.PyArray_SIZE(out), start, length)

    def normal_pairs(self, double mean, double spread, cnp.ndarray out not None):
        cdef Normals draw = Normals(mean, spread, <double *>cnp.PyArray_DATA(out))
        cdef double points[2 * BATCH]
        cdef double x, y, square
        cdef Py_ssize_t at, batch, found = 0, pairs = cnp.PyArray_SIZE(out) // 2
        with nogil:
            while found < pairs:
                batch = min(pairs - found, BATCH)
                self.next_floats(points, 2 * batch, -1, 2)
                for at in range(batch):
                    x = draw.out[2 * found] = points[2 * at]
                    y = draw.out[2 * found + 1] = points[2 * at + 1]
                    square = x * x + y * y
                    found += (square < 1) & (square != 0)
        share(normals_part, &draw, pairs, 6 * pairs)

    def integers(self, int64_t first, uint32_t reach, cnp.ndarray out not None):
        cdef long *numbers = <long *>cnp.PyArray_DATA(out)  # as NumPy's are, which on Windows have 32 bits
        cdef uint32_t words[BATCH]
        cdef uint32_t mask = mask_for(reach)
        cdef Py_ssize_t at, batch, found = 0, count = cnp.PyArray_SIZE(out)
        with nogil:
            while found < count:
                batch = min(count - found, BATCH)
                self.next_words(words, batch)
                for at in range(batch):
                    numbers[found] = <long>(first + (words[at] & mask))
                    found += words[at] & mask <= reach
