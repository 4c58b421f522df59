# Small reductions, by the loops and in the order that NumPy's own would take on a dense copy.

cdef enum:
    ALL_AXES = -MAX_AXES - 1
    NO_IDENTITY = -1

ctypedef int (*Search)(void *, Py_ssize_t, Py_ssize_t *, void *) noexcept

cdef extern from *:
    """
    #define ARGMAX_OF(dtype) ((void *)PyDataType_GetArrFuncs(dtype)->argmax)
    #define ARGMIN_OF(dtype) ((void *)PyDataType_GetArrFuncs(dtype)->argmin)
    """
    Search argmax_of "ARGMAX_OF" (cnp.dtype)
    Search argmin_of "ARGMIN_OF" (cnp.dtype)


cdef object reduce_at_once(Gate gate, tuple args, dict options):
    """Of one axis or of all, with no other option than `keepdims`. None unless the operand is small and usual."""
    cdef Strided x, out
    cdef Py_ssize_t outer = 1, length = 1, inner = 1, place
    cdef int each, axis = ALL_AXES
    if not 0 < len(args) <= 2 - gate.is_norm or type(args[0]) is not above.array_type or not is_eager(args[0]):
        return None
    wanted, keeps = args[1] if len(args) == 2 else None, False
    if options:
        for name, option in options.items():
            if name == "axis" and len(args) == 1:
                wanted = option
            elif name == "keepdims" and type(option) is bool:
                keeps = option
            else:
                return None
    cdef Handle array = <Handle>args[0]
    cdef int given = array._cell.node.kind, ndim = array.layout.ndim
    cdef Loop loop = None if gate.finds else gate.loop_for(given, given)
    if loop is None and not gate.finds:
        return None
    if not ndim or not (wanted is None or (type(wanted) is int and -ndim <= wanted < ndim)):
        return None
    if wanted is not None:
        axis = wanted % ndim
    if (held := look_into(&x, array)) is None:
        return None
    out.ndim = 0
    for each in range(ndim):
        if keeps or (axis != ALL_AXES and each != axis):
            out.shape[out.ndim] = 1 if axis == ALL_AXES or each == axis else x.shape[each]
            out.ndim += 1
    if not gate.finds and not is_c_ordered(&x):  # it is read in the order of its memory
        if ndim > 2:
            return None
        turn(&x)
        axis = axis if axis == ALL_AXES else 1 - axis
    cdef int kind = given if gate.finds else loop.result
    if kind != given or not is_dense(&x) or gate.is_norm:
        held = gathered(&x) if kind == given else converted(&x, kind, held)
    for place in range(count_of(&x) if gate.is_norm else 0):
        if kind == cnp.NPY_DOUBLE:
            (<double *>x.data)[place] *= (<double *>x.data)[place]
        else:
            (<float *>x.data)[place] *= (<float *>x.data)[place]
    for each in range(ndim):
        if axis == ALL_AXES or each == axis:
            length *= x.shape[each]
        else:
            outer, inner = (outer * x.shape[each], inner) if each < axis else (outer, inner * x.shape[each])
    result = new_result(&out, cnp.NPY_INTP if gate.finds else kind, outer * inner)
    cdef char *totals = out.data
    for each in range(outer):
        if gate.finds:
            find(gate.finds > 0, kind, x.data, <Py_ssize_t *>totals, length, inner)
        else:
            fold(loop, x.data, totals, length, inner, gate.identity)
        x.data += length * inner * itemsizes[kind]
        totals += inner * itemsizes[out.kind]
    cdef double *doubles = <double *>out.data
    cdef float *floats = <float *>out.data
    for place in range(outer * inner if gate.is_mean or gate.is_norm else 0):
        if kind == cnp.NPY_DOUBLE:
            doubles[place] = sqrt(doubles[place]) if gate.is_norm else doubles[place] / <double>length
        else:
            floats[place] = sqrtf(floats[place]) if gate.is_norm else floats[place] / <float>length
    return result


cdef int find(
    bint is_largest, int kind, char *rows, Py_ssize_t *positions, Py_ssize_t count, Py_ssize_t width
) except -1:
    """The row of each column's first extreme. NumPy's search takes a contiguous line."""
    cdef Py_ssize_t itemsize = itemsizes[kind]
    cdef Block line = new_block(max(count, 2 * width) * itemsize) if width > 1 else None
    if width >= LANES and kind == cnp.NPY_DOUBLE:
        return find_across(<double *>rows, <double *>line.data, positions, count, width, 1 if is_largest else -1)
    cdef Search search = argmax_of(dtypes[kind]) if is_largest else argmin_of(dtypes[kind])
    cdef char *places[2]
    cdef Py_ssize_t strides[2]
    cdef Py_ssize_t column
    strides[0], strides[1] = width * itemsize, itemsize
    for column in range(width):
        places[0] = places[1] = rows + column * itemsize
        if width > 1:
            places[1] = line.data
            copy_line(places, &count, strides, <void *>itemsize)
        search(places[1], count, &positions[column], NULL)
    return 0


cdef int find_across(
    double *rows, double *best, Py_ssize_t *positions, Py_ssize_t count, Py_ssize_t width, double sign
) noexcept:
    """A row at a time. The rows' numbers are floats meanwhile, so that the loop is vector code. The first NaN wins."""
    cdef double *found = best + width
    cdef double value, number
    cdef Py_ssize_t row, column
    cdef bint wins
    for column in range(width):
        best[column], found[column] = sign * rows[column], 0
    for row in range(1, count):
        rows, number = rows + width, row
        for column in range(width):
            value = sign * rows[column]
            wins = (not value <= best[column]) & (best[column] == best[column])
            best[column], found[column] = value if wins else best[column], number if wins else found[column]
    for column in range(width):
        positions[column] = <Py_ssize_t>found[column]
    return 0


cdef inline int identity_of(reduction) except -2:
    return 0 if reduction == "sum" else 1 if reduction == "prod" else NO_IDENTITY


cdef void fold(Loop loop, char *rows, char *total, Py_ssize_t count, Py_ssize_t width, int identity) noexcept:
    """A fold starts from its identity where that can show: in a sum of -0, and a complex product with an infinity."""
    cdef char *places[3]
    cdef Py_ssize_t strides[3]
    cdef Py_ssize_t row, itemsize = itemsizes[loop.result]
    if identity == 0:
        memset(total, 0, width * itemsize)
    elif identity == 1 and loop.result == cnp.NPY_CDOUBLE:
        for row in range(width):
            (<double *>total)[2 * row], (<double *>total)[2 * row + 1] = 1, 0
    elif identity == 1 and loop.result == cnp.NPY_CFLOAT:
        for row in range(width):
            (<float *>total)[2 * row], (<float *>total)[2 * row + 1] = 1, 0
    else:
        memcpy(total, rows, width * itemsize)
        rows, count = rows + width * itemsize, count - 1
    strides[1] = itemsize
    strides[0] = strides[2] = itemsize if width > 1 else 0  # with no stride, the loop folds a whole line
    for row in range(count if width > 1 else min(count, 1)):
        places[0], places[1], places[2] = total, rows + row * width * itemsize, total
        loop.function(places, &width if width > 1 else &count, strides, loop.extra)
