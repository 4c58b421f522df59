# The reduction of a node. A large sum of floats takes the order that `scheduler/sums.py` lays down for kernels.

cdef enum:
    LANES = 8
    BLOCK = 16
    COLUMNS = 256  # that are summed side by side

cdef dict fold_ufuncs = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


cdef struct Loops:  # of a sum, in terms: the first, all between, and the last; or only one, and then `last` is 0
    Py_ssize_t first, between, last, chunk


cdef Loop loop_of_row(name, int kind):
    key = name, (kind * KINDS + kind) * KINDS + kind
    if key not in row_loops:
        row_loops[key] = above.loop_of(Map(name), [dtypes[kind]] * 2, dtypes[kind])
    return row_loops[key]


cdef bint reduce_node(op, Strided *x, Strided *out) except -1:
    cdef tuple axes = (<tuple>op)[1]
    cdef Py_ssize_t row, outer = 1, length = 1, inner = 1, itemsize = itemsizes[x.kind]
    cdef int axis, identity = identity_of((<tuple>op)[0])
    cdef bint is_large = count_of(x) > SMALL_SIZE
    name = fold_ufuncs.get((<tuple>op)[0])
    cdef Loop loop = None if name is None else loop_of_row(name, x.kind)
    if name is not None and loop is None:
        return False
    if not axes:
        if x.ndim or name is None:
            return False
        fold(loop, x.data, out.data, 1, 1, identity)
        return True
    if is_large and name is not None and (cnp.PyTypeNum_ISFLOAT(x.kind) or cnp.PyTypeNum_ISCOMPLEX(x.kind)):
        reduce_floats(name, loop, x, out, above.sum_order(tuple_of(x.shape, x.ndim), axes))
        return True
    if <int>axes[len(axes) - 1] - <int>axes[0] >= len(axes):
        return False
    for axis in range(x.ndim):
        if axis < <int>axes[0]:
            outer *= x.shape[axis]
        elif axis > <int>axes[len(axes) - 1]:
            inner *= x.shape[axis]
        else:
            length *= x.shape[axis]
    copy = None if is_dense(x) else gathered(x)
    cdef bint is_largest = (<tuple>op)[0] == "argmax"
    for row in range(outer):
        if name is None:
            find(is_largest, x.kind, x.data, <Py_ssize_t *>out.data + row * inner, length, inner)
        else:
            fold(loop, x.data, out.data + row * inner * itemsize, length, inner, identity)
        x.data += length * inner * itemsize
    return True


cdef Py_ssize_t pick_axes(Strided *x, Strided *picked, tuple axes) except -1:
    """Appends them, and gives their volume."""
    cdef Py_ssize_t volume = 1
    cdef int axis
    for axis in axes:
        picked.shape[picked.ndim], picked.strides[picked.ndim] = x.shape[axis], x.strides[axis]
        picked.ndim += 1
        volume *= x.shape[axis]
    return volume


cdef int reduce_floats(name, Loop loop, Strided *x, Strided *out, order) except -1:
    cdef Strided terms, unrolled
    cdef Loops loops
    cdef tuple looped = order.looped
    terms.data, terms.kind, terms.ndim, unrolled.ndim = x.data, x.kind, 0, 0
    cdef Py_ssize_t outer = pick_axes(x, &terms, order.outer), length = pick_axes(x, &terms, looped)
    cdef Py_ssize_t inner = pick_axes(x, &terms, order.inner), itemsize = itemsizes[x.kind], row
    if not looped:
        pick_axes(x, &unrolled, order.unrolled)
        return chain(loop, &terms, &unrolled, out.data, name == "add")
    cdef Block copy = None
    if pick_axes(x, &unrolled, order.unrolled) > 1:
        copy = new_block(count_of(&terms) * itemsize)
        chain(loop, &terms, &unrolled, copy.data, False)
    elif not is_dense(&terms):
        copy = gathered(&terms)
    if name != "add":
        for row in range(outer):
            extremes(name, loop, &terms, row * length * inner, out.data + row * inner * itemsize, length, inner)
        return 0
    loops.first, loops.chunk = x.shape[<int>looped[0]], order.chunk
    loops.last = x.shape[<int>looped[len(looped) - 1]] if len(looped) > 1 else 0
    loops.between = length // loops.first // (loops.last or 1)
    cdef int parts = 1 + cnp.PyTypeNum_ISCOMPLEX(x.kind)
    cdef bint across = order.across
    with nogil:
        if itemsize == 8 * parts:
            sum_rows(<double *>terms.data, <double *>out.data, outer, length, inner * parts, &loops, across)
        else:
            sum_rows(<float *>terms.data, <float *>out.data, outer, length, inner * parts, &loops, across)
    return 0


cdef int chain(Loop loop, Strided *terms, Strided *unrolled, char *result, bint starts_at_zero) except -1:
    """Folds the terms at each place of the short axes, from left to right, and points `terms` at the result."""
    cdef Strided operands[2]
    cdef Strided total = terms[0]
    cdef Py_ssize_t place, rest
    cdef int axis
    lay_out(&total, result, terms.kind)
    if starts_at_zero:
        memset(result, 0, count_of(&total) * itemsizes[total.kind])
    for place in range(count_of(unrolled)):
        operands[0], operands[1], rest = total, terms[0], place
        for axis in range(unrolled.ndim - 1, -1, -1):
            operands[1].data += rest % unrolled.shape[axis] * unrolled.strides[axis]
            rest //= unrolled.shape[axis]
        if place or starts_at_zero:
            run_loop(loop, operands, &total)
        else:
            copy_into(&total, &operands[1])
    terms[0] = total
    return 0


cdef int extremes(
    name, Loop loop, Strided *terms, Py_ssize_t start, char *out, Py_ssize_t length, Py_ssize_t width
) except -1:
    """As in a kernel, -0 is less than 0, and a NaN has every bit set. Read as integers, zeros are in that order."""
    cdef Py_ssize_t column, itemsize = itemsizes[terms.kind]
    cdef char *rows = terms.data + start * itemsize
    cdef Block as_integers = None
    cdef double value
    cdef bint is_negative
    fold(loop, rows, out, length, width, NO_IDENTITY)
    for column in range(width):
        value = (<double *>out)[column] if itemsize == 8 else (<float *>out)[column]
        if value != value:
            memset(out + column * itemsize, 255, itemsize)
        elif value == 0:
            if as_integers is None:
                as_integers = new_block(width * itemsize)
                loop = loop_of_row(name, INT64 if itemsize == 8 else cnp.NPY_INT32)
                fold(loop, rows, as_integers.data, length, width, NO_IDENTITY)
            if itemsize == 8:
                is_negative = (<int64_t *>as_integers.data)[column] < 0
                (<double *>out)[column] = -0.0 if is_negative else 0.0
            else:
                is_negative = (<int32_t *>as_integers.data)[column] < 0
                (<float *>out)[column] = -0.0 if is_negative else 0.0
    return 0


cdef inline void carry(floating *state, Py_ssize_t width, Py_ssize_t pitch) noexcept nogil:
    """A state is the blocks, the totals and the errors, each `pitch` after the last."""
    cdef Py_ssize_t lane
    cdef floating before, after, taken
    for lane in range(width):
        before = state[pitch + lane]
        after = before + state[lane]
        taken = after - before
        state[2 * pitch + lane] += (before - (after - taken)) + (state[lane] - taken)
        state[lane], state[pitch + lane] = 0, after


cdef inline floating sum_of(floating *state, Py_ssize_t pitch) noexcept nogil:
    cdef floating error = state[2 * pitch]
    error = error if error == error else <floating>0
    return state[pitch] + (error + state[0])


cdef inline void add_lanes(floating *block, floating *terms, Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    """Named one by one, the lanes stay in registers."""
    cdef floating a = 0, b = 0, c = 0, d = 0, e = 0, f = 0, g = 0, h = 0
    cdef Py_ssize_t lane
    for _ in range(count // LANES):
        a, b, c, d = a + terms[0], b + terms[step], c + terms[2 * step], d + terms[3 * step]
        e, f, g, h = e + terms[4 * step], f + terms[5 * step], g + terms[6 * step], h + terms[7 * step]
        terms += LANES * step
    block[0], block[1], block[2], block[3], block[4], block[5], block[6], block[7] = a, b, c, d, e, f, g, h
    for lane in range(count % LANES):
        block[lane] += terms[lane * step]


cdef inline floating sum_along(
    floating *terms, Py_ssize_t lines, Py_ssize_t length, Py_ssize_t step, bint ends_lines
) noexcept nogil:
    cdef floating state[3 * LANES]
    cdef Py_ssize_t start, lane
    if not ends_lines and length <= BLOCK * LANES:  # the totals would stay zero
        add_lanes(state, terms, length, step)
    else:
        memset(state, 0, sizeof(state))
        for _ in range(lines):
            start = 0
            while start < length:
                add_lanes(state, terms + start * step, min(BLOCK * LANES, length - start), step)
                start += BLOCK * LANES
                if ends_lines or start < length:
                    carry(state, LANES, LANES)
            terms += length * step
        for lane in range(LANES):
            state[lane] = sum_of(state + lane, LANES)
    return ((state[0] + state[4]) + (state[2] + state[6])) + ((state[1] + state[5]) + (state[3] + state[7]))


cdef inline void sum_across(
    floating *terms, floating *sums, Py_ssize_t lines, Py_ssize_t length, Py_ssize_t step, Py_ssize_t width,
    bint ends_lines,
) noexcept nogil:
    cdef floating state[3 * COLUMNS]
    cdef Py_ssize_t at, column
    for at in range(3):
        memset(state + at * COLUMNS, 0, width * sizeof(floating))
    for _ in range(lines):
        at = 0
        while at < length:
            if at + 4 <= length:  # the same order, in fewer passes over the state
                for column in range(width):
                    state[column] = (
                        state[column] + terms[column] + terms[step + column] + terms[2 * step + column]
                        + terms[3 * step + column]
                    )
                terms, at = terms + 4 * step, at + 4
            else:
                for column in range(width):
                    state[column] += terms[column]
                terms, at = terms + step, at + 1
            if ends_lines if at == length else at % BLOCK == 0:
                carry(state, width, COLUMNS)
    for column in range(width):
        sums[column] = sum_of(state + column, COLUMNS)


cdef void sum_rows(
    floating *terms, floating *out, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, Loops *loops, bint across
) noexcept nogil:
    cdef floating sums[COLUMNS]
    cdef floating of_chunks[3 * COLUMNS]
    cdef floating *first
    cdef Py_ssize_t row, column, width, start, extent, lines, line, lane
    for row in range(outer):
        column = 0
        while column < inner:
            width, start = min(COLUMNS if across else 1, inner - column), 0
            if loops.chunk:
                memset(of_chunks, 0, sizeof(of_chunks))
            while start < loops.first:
                extent = min(loops.chunk or loops.first, loops.first - start)
                lines, line = extent * loops.between if loops.last else 1, loops.last or extent
                first = terms + (row * length + start * loops.between * (loops.last or 1)) * inner + column
                if across:
                    sum_across(first, sums, lines, line, inner, width, loops.last != 0)
                elif inner == 1:  # a constant, so that the loads are vectors
                    sums[0] = sum_along(first, lines, line, 1, loops.last != 0)
                else:
                    sums[0] = sum_along(first, lines, line, inner, loops.last != 0)
                if loops.chunk:
                    memcpy(of_chunks, sums, width * sizeof(floating))
                    carry(of_chunks, width, COLUMNS)
                start += extent
            for lane in range(width):
                out[row * inner + column + lane] = sum_of(of_chunks + lane, COLUMNS) if loops.chunk else sums[lane]
            column += width
