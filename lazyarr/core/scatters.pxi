# Writes through indices, with no plan. Of the writes to one place the last stays, and sums are rounded as NumPy's are.
#
# Threads share long rows by the rule of `devices/codegen/owners.py`: all walk the indices in order, and each writes
# only to the blocks of the destination that it owns. For single elements that costs what it gains, so one thread
# writes those, and prefetches.

cdef enum:
    OWNED_BLOCK = 1 << 15  # bytes
    OWNED_ROW = 4096  # bytes of a row for each thread beyond the first
    OWNED_BYTES = 1 << 20  # in all; less is in one core's cache
    PREFETCH_DISTANCE = 32  # elements
    FAR = 1 << 19  # bytes between one write and the next, from which they mostly miss the cache
    SAMPLES = 8
    GOLDEN = 40503  # of 2¹⁶, which spreads blocks at any stride evenly

cdef extern from "portable.h":
    void prefetch "PREFETCH" (void *) nogil


cdef struct Scatter:
    Strided *arrays[3]  # the window, the moves and the values
    InnerLoop line
    Py_ssize_t itemsize
    int64_t owners, owner


cdef inline int64_t time_to_share(Strided *values) noexcept:
    cdef int64_t nbytes = times(count_of(values), itemsizes[values.kind])
    return nbytes // BYTES_PER_NANOSECOND if nbytes >= OWNED_BYTES else 0


cdef int64_t helpers_for_scatter(window, Strided *moves, int kind) except -1:
    cdef Strided target, stretched = moves[0]
    target.data, target.kind = NULL, kind
    if not look_through(&target, window) or not target.ndim or not stretch(&stretched, &target):
        return 0
    cdef int last = target.ndim - 1
    cdef int64_t most = target.shape[last] * itemsizes[kind] // OWNED_ROW
    if not most or stretched.strides[last] or target.strides[last] != itemsizes[kind]:
        return 0
    return min(most, helpers_for(time_to_share(&target)))


cdef bint scatter(Strided *window, Strided *moves, Strided *values, bint adds, int64_t count) except -1:
    """With the helpers that `helpers_for_scatter` gave."""
    cdef Scatter work = Scatter([window, moves, values], scatter_line, itemsizes[window.kind], count + 1, 0)
    if not stretch(moves, window):
        return False
    if adds:
        work.line = add_line
    if count:
        return carry_out(job_of(scatter_owned, &work, count + 1, count), count, time_to_share(window), True)
    for_each_line(work.line, <void *>work.itemsize, work.arrays, 3, False)
    return True


cdef int64_t scatter_owned(int64_t *words, char *workspace, int64_t first, int64_t end, int64_t phase) noexcept nogil:
    cdef Scatter work = (<Scatter *>words)[0]
    for work.owner in range(first, end):
        for_each_line(owned_line, &work, work.arrays, 3, False)
    return 0


cdef void owned_line(char **places, Py_ssize_t *length, Py_ssize_t *strides, void *extra) noexcept nogil:
    """Of a contiguous row. An element lies in the block of its first byte."""
    cdef Scatter *work = <Scatter *>extra
    cdef uint64_t address = <size_t>(places[0] + (<int64_t *>places[1])[0] * work.itemsize)
    cdef Py_ssize_t done = 0, run, room
    while done < length[0]:
        run, room = length[0] - done, OWNED_BLOCK - address % OWNED_BLOCK
        if run * work.itemsize > room:
            run = (room + work.itemsize - 1) // work.itemsize
        if <int64_t>(address // OWNED_BLOCK * GOLDEN & 0xFFFF) * work.owners >> 16 == work.owner:
            work.line(
                [places[0] + done * strides[0], places[1], places[2] + done * strides[2]], &run, strides,
                <void *>work.itemsize,
            )
        done, address = done + run, address + run * work.itemsize


cdef inline Py_ssize_t prefetched(char **places, Py_ssize_t length, Py_ssize_t *strides, size_t size) noexcept nogil:
    """How many of a line's writes prefetch a later one's place: none, unless a sample of them lie far apart."""
    cdef Py_ssize_t sample, gap, far = 0
    cdef char *moves
    if length < SAMPLES * PREFETCH_DISTANCE:
        return 0
    for sample in range(SAMPLES):
        moves = places[1] + sample * (length // SAMPLES) * strides[1]
        gap = ((<int64_t *>(moves + strides[1]))[0] - (<int64_t *>moves)[0]) * <Py_ssize_t>size
        far += not -FAR < gap < FAR
    return length - PREFETCH_DISTANCE if 2 * far >= SAMPLES else 0


cdef inline void put_element(char *place, char *value, size_t size, bint adds) noexcept nogil:
    if not adds:
        memcpy(place, value, size)
    elif size == 8:
        (<double *>place)[0] += (<double *>value)[0]
    else:
        (<float *>place)[0] += (<float *>value)[0]


cdef inline void put_each(char **places, Py_ssize_t length, Py_ssize_t *strides, size_t size, bint adds) noexcept nogil:
    """The last two are constants wherever this is inlined."""
    cdef char *window = places[0]
    cdef char *moves = places[1]
    cdef char *values = places[2]
    cdef Py_ssize_t at, window_step = strides[0], move_step = strides[1], value_step = strides[2]
    cdef Py_ssize_t early = prefetched(places, length, strides, size)
    if adds and not move_step and window_step == value_step == <Py_ssize_t>size:
        window += (<int64_t *>moves)[0] * size
        for at in range(length):
            put_element(window + at * size, values + at * size, size, adds)
        return
    for at in range(length):
        if at < early:
            prefetch(window + (<int64_t *>(moves + PREFETCH_DISTANCE * move_step))[0] * size)
        put_element(window + (<int64_t *>moves)[0] * size, values, size, adds)
        window, moves, values = window + window_step, moves + move_step, values + value_step


cdef void scatter_line(char **places, Py_ssize_t *length, Py_ssize_t *strides, void *extra) noexcept nogil:
    cdef Py_ssize_t itemsize = <Py_ssize_t>extra
    if not strides[1] and strides[0] == strides[2] == itemsize:
        memcpy(places[0] + (<int64_t *>places[1])[0] * itemsize, places[2], length[0] * itemsize)
    elif itemsize == 8:
        put_each(places, length[0], strides, 8, False)
    elif itemsize == 4:
        put_each(places, length[0], strides, 4, False)
    elif itemsize == 2:
        put_each(places, length[0], strides, 2, False)
    elif itemsize == 1:
        put_each(places, length[0], strides, 1, False)
    else:
        put_each(places, length[0], strides, 16, False)


cdef void add_line(char **places, Py_ssize_t *length, Py_ssize_t *strides, void *extra) noexcept nogil:
    """Of floats."""
    if <Py_ssize_t>extra == 8:
        put_each(places, length[0], strides, 8, True)
    else:
        put_each(places, length[0], strides, 4, True)
