# NumPy's own inner loops, called on strided memory with none of its dispatch.

cdef enum:
    # The kinds of Python's numbers, which take the other operand's dtype.
    WEAK_INT = KINDS
    WEAK_FLOAT = KINDS + 1
    WEAK_COMPLEX = KINDS + 2
    OPERAND_KINDS = KINDS + 3
    SHORT_LINE = 12  # elements, which take less time than a call
    COLUMN_LENGTH = 256  # so that the rows stay in the nearest cache

ctypedef void (*InnerLoop)(char **, Py_ssize_t *, Py_ssize_t *, void *) noexcept nogil


cdef struct Strided:
    char *data
    int ndim, kind
    Py_ssize_t shape[MAX_AXES]
    Py_ssize_t strides[MAX_AXES]  # in bytes
    double bits[2]  # where a number is kept


cdef object float64 = numpy.float64, int64 = numpy.dtype(numpy.int64).type
cdef int INT64 = numpy.dtype(numpy.int64).num
cdef Py_ssize_t itemsizes[KINDS]
for _number in range(KINDS):
    itemsizes[_number] = 0 if dtypes[_number] is None else dtypes[_number].itemsize


@cython.final
cdef class Loop:
    """Row `index` of a ufunc's `types`. One that `is_inexact` may round by the strides, so it gets contiguous data."""

    cdef InnerLoop function
    cdef void *extra
    cdef int operands[2]
    cdef int count, result
    cdef int dense  # a bit for each operand, and then for the result, that must be contiguous
    cdef InnerLoop variants[8]  # precompiled, by a bit for each operand that is contiguous and no single number
    cdef bint is_inexact, is_vague, may_fail
    cdef object kernel  # if it is one, what keeps that alive

    def __init__(self, cnp.ufunc ufunc not None, int index, bint is_inexact):
        cdef int place
        self.function = <InnerLoop><void *>ufunc.functions[index]
        self.extra = ufunc.data[index] if ufunc.data else NULL
        self.count, self.is_inexact = ufunc.nin, is_inexact
        self.is_vague = is_vague(ufunc.__name__, OTHER, OTHER)
        if not self.function or ufunc.nin > 2 or ufunc.nout != 1:
            raise ValueError(f"{ufunc.__name__} has no loop {index} of one result")
        letters = (<object>ufunc).types[index].replace("->", "")  # NumPy 2.5 hides the field in C
        for place in range(self.count):
            self.operands[place] = numpy.dtype(letters[place]).num
        self.result = numpy.dtype(letters[self.count]).num

    @property
    def addresses(self):
        return <size_t>self.function, <size_t>self.extra


cdef inline int number_kind(x) except -2:
    kind = type(x)
    if kind is float:
        return WEAK_FLOAT
    if kind is int:
        return WEAK_INT
    if kind is float64:
        return cnp.NPY_DOUBLE
    if kind is int64:
        return INT64
    return WEAK_COMPLEX if kind is complex else cnp.NPY_BOOL if kind is bool else kinds.get(kind, OTHER)


cdef bint put_number(x, int given, int kind, char *place) except -1:
    """Says whether it could, with no change of the number's kind or range that NumPy might refuse."""
    cdef int overflow = 0
    cdef int64_t whole_number
    cdef Py_ssize_t bits = 8 * itemsizes[kind]
    if given == kind and kind != cnp.NPY_BOOL:
        if kind == cnp.NPY_DOUBLE:
            (<double *>place)[0] = PyFloat_AS_DOUBLE(x)
        else:
            cnp.PyArray_ScalarAsCtype(x, place)
        return True
    if given == WEAK_INT:
        whole_number = PyLong_AsLongLongAndOverflow(x, &overflow)
        if overflow:
            return False
        if kind == INT64:
            (<int64_t *>place)[0] = whole_number
            return True
        if cnp.PyTypeNum_ISINTEGER(kind):
            if cnp.PyTypeNum_ISUNSIGNED(kind) and (whole_number < 0 or (bits < 64 and whole_number >> bits)):
                return False
            if cnp.PyTypeNum_ISSIGNED(kind) and whole_number >> (bits - 1) not in (0, -1):
                return False
            PyArray_Pack(dtypes[kind], place, x)
            return True
    if kind == cnp.NPY_DOUBLE and given in (WEAK_FLOAT, WEAK_INT, INT64):
        (<double *>place)[0] = x
    elif kind == cnp.NPY_FLOAT and given in (WEAK_FLOAT, WEAK_INT, cnp.NPY_DOUBLE):
        (<float *>place)[0] = <float><double>x
    elif kind == cnp.NPY_CDOUBLE and given in (WEAK_COMPLEX, WEAK_FLOAT, WEAK_INT):
        (<double *>place)[0], (<double *>place)[1] = PyComplex_RealAsDouble(x), PyComplex_ImagAsDouble(x)
    elif kind == cnp.NPY_CFLOAT and given in (WEAK_COMPLEX, WEAK_FLOAT, WEAK_INT):
        (<float *>place)[0], (<float *>place)[1] = PyComplex_RealAsDouble(x), PyComplex_ImagAsDouble(x)
    elif 0 <= given < KINDS and cnp.PyArray_CanCastSafely(given, kind):
        PyArray_Pack(dtypes[kind], place, x)
    else:
        return False
    return True


cdef inline Py_ssize_t count_of(Strided *x) noexcept:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(x.ndim):
        count = times(count, x.shape[axis])
    return count


cdef inline void lay_out(Strided *x, char *data, int kind) noexcept nogil:
    """In C order, for the shape that it has."""
    cdef Py_ssize_t stride = itemsizes[kind]
    cdef int axis
    x.data, x.kind = data, kind
    for axis in range(x.ndim - 1, -1, -1):
        x.strides[axis] = stride
        stride *= x.shape[axis]


cdef bint is_dense(Strided *x) noexcept:
    cdef Py_ssize_t stride = itemsizes[x.kind]
    cdef int axis
    for axis in range(x.ndim - 1, -1, -1):
        if x.shape[axis] > 1 and x.strides[axis] != stride:
            return False
        stride *= x.shape[axis]
    return True


cdef bint is_c_ordered(Strided *x) noexcept:
    """Whether it gives NumPy no cause to lay a result out in another order."""
    cdef Py_ssize_t inner = 0
    cdef int axis
    for axis in range(x.ndim - 1, -1, -1):
        if x.shape[axis] > 1 and x.strides[axis]:
            if abs(x.strides[axis]) < inner:
                return False
            inner = abs(x.strides[axis])
    return True


cdef inline bint stretch(Strided *x, Strided *like) noexcept:
    """Broadcast it to the other's shape, if it can be."""
    cdef int axis, gap = like.ndim - x.ndim
    if gap < 0:
        return False
    for axis in range(like.ndim - 1, -1, -1):
        if axis < gap or x.shape[axis - gap] == 1:
            x.strides[axis] = 0
        elif x.shape[axis - gap] == like.shape[axis]:
            x.strides[axis] = x.strides[axis - gap]
        else:
            return False
        x.shape[axis] = like.shape[axis]
    x.ndim = like.ndim
    return True


cdef void for_each_column(
    InnerLoop function, void *extra, char **places, int count, Py_ssize_t *shape, Py_ssize_t *down, Py_ssize_t *along
) noexcept nogil:
    cdef char *given[4]
    cdef Py_ssize_t length, column, row = 0
    cdef int each
    while row < shape[0]:
        length = min(COLUMN_LENGTH, shape[0] - row)
        for column in range(shape[1]):
            for each in range(count):
                given[each] = places[each] + row * down[each] + column * along[each]
            function(given, &length, down, extra)
        row += length


cdef inline void for_each_row(
    InnerLoop function, void *extra, char **places, int count, Py_ssize_t *shape, Py_ssize_t *down, Py_ssize_t *along
) noexcept nogil:
    cdef char *given[4]
    cdef Py_ssize_t row
    cdef int each
    for row in range(shape[0]):
        for each in range(count):
            given[each] = places[each] + row * down[each]
        function(given, &shape[1], along, extra)


cdef void for_each_line(InnerLoop function, void *extra, Strided **arrays, int count, bint in_any_order) noexcept nogil:
    """They have one shape, with elements. Axes are merged where all of them allow it."""
    cdef Py_ssize_t shape[MAX_AXES + 1]
    cdef Py_ssize_t strides[MAX_AXES + 1][4]
    cdef Py_ssize_t index[MAX_AXES + 1]
    cdef char *places[4]
    cdef int axis, each, last = 0
    cdef bint merges
    if arrays[0].ndim == 1 and arrays[0].shape[0] > 1:
        for each in range(count):
            places[each], strides[0][each] = arrays[each].data, arrays[each].strides[0]
        function(places, arrays[0].shape, strides[0], extra)
        return
    shape[0] = 1
    for each in range(count):
        places[each], strides[0][each] = arrays[each].data, 0
    strides[0][count - 1] = itemsizes[arrays[count - 1].kind]
    for axis in range(arrays[0].ndim):
        if arrays[0].shape[axis] > 1:
            merges = True
            for each in range(count):
                merges &= strides[last][each] == arrays[each].strides[axis] * arrays[0].shape[axis]
            if not merges and shape[last] > 1:
                index[last], shape[last + 1] = 0, 1
                last += 1
            shape[last] *= arrays[0].shape[axis]
            for each in range(count):
                strides[last][each] = arrays[each].strides[axis]
    # Short rows are taken a column at a time, since each call costs as much as a dozen elements.
    cdef bint goes_down = in_any_order and last and shape[last] <= SHORT_LINE and shape[last - 1] > 4 * shape[last]
    cdef bint has_rows = last > 0
    last -= has_rows
    while True:
        if goes_down:
            for_each_column(function, extra, places, count, &shape[last], strides[last], strides[last + 1])
        elif has_rows:
            for_each_row(function, extra, places, count, &shape[last], strides[last], strides[last + 1])
        else:
            function(places, shape, strides[0], extra)
        for axis in range(last - 1, -1, -1):
            index[axis] = index[axis] + 1 if index[axis] + 1 < shape[axis] else 0
            for each in range(count):
                places[each] += strides[axis][each] * (1 if index[axis] else 1 - shape[axis])
            if index[axis]:
                break
        else:
            return


cdef inline void copy_each(
    char *new, char *old, Py_ssize_t length, Py_ssize_t target, Py_ssize_t source, size_t itemsize
) noexcept nogil:
    cdef Py_ssize_t at
    cdef char[16] only
    if source or target != <Py_ssize_t>itemsize:
        for at in range(length):
            memcpy(new + at * target, old + at * source, itemsize)
        return
    memcpy(only, old, itemsize)
    for at in range(length):
        memcpy(new + at * itemsize, only, itemsize)


cdef void copy_line(char **places, Py_ssize_t *length, Py_ssize_t *strides, void *extra) noexcept nogil:
    cdef Py_ssize_t itemsize = <Py_ssize_t>extra, source = strides[0], target = strides[1]
    cdef char *old = places[0]
    cdef char *new = places[1]
    if source == target == itemsize:
        memcpy(new, old, length[0] * itemsize)
    elif itemsize == 8:  # constants, so that each copy is one instruction
        copy_each(new, old, length[0], target, source, 8)
    elif itemsize == 4:
        copy_each(new, old, length[0], target, source, 4)
    elif itemsize == 2:
        copy_each(new, old, length[0], target, source, 2)
    elif itemsize == 1:
        copy_each(new, old, length[0], target, source, 1)
    else:
        copy_each(new, old, length[0], target, source, 16)


cdef inline void copy_into(Strided *target, Strided *source) noexcept:
    cdef Strided *arrays[2]
    arrays[0], arrays[1] = source, target
    for_each_line(copy_line, <void *>itemsizes[source.kind], arrays, 2, True)


cdef Block gathered(Strided *x):
    """Point it at a C-ordered copy."""
    cdef Strided old = x[0]
    cdef Block block = new_block(count_of(x) * itemsizes[x.kind])
    lay_out(x, block.data, x.kind)
    copy_into(x, &old)
    return block


cdef object as_ndarray(Strided *x, owner, bint is_writable=False):
    cdef cnp.dtype dtype = dtypes[x.kind]
    Py_INCREF(dtype)
    cdef int flags = cnp.NPY_ARRAY_WRITEABLE * is_writable
    array = PyArray_NewFromDescr(
        <PyTypeObject *>ndarray, dtype, x.ndim, <cnp.npy_intp *>x.shape, <cnp.npy_intp *>x.strides, x.data, flags, NULL
    )
    cnp.set_array_base(array, owner)
    return array


cdef bint look_at(Strided *x, cnp.ndarray array) noexcept:
    cdef int axis
    x.data, x.ndim, x.kind = <char *>cnp.PyArray_DATA(array), cnp.PyArray_NDIM(array), kind_of(array.descr)
    if x.ndim > MAX_AXES or x.kind == OTHER or not cnp.PyArray_ISALIGNED(array):
        return False
    for axis in range(x.ndim):
        x.shape[axis], x.strides[axis] = cnp.PyArray_DIM(array, axis), cnp.PyArray_STRIDE(array, axis)
    return True


cdef object converted(Strided *x, int kind, owner):
    """Point it at a copy of another dtype."""
    copy = quietly(ndarray.astype, (as_ndarray(x, owner), dtypes[kind], "C"), None)
    look_at(x, copy)
    return copy


cdef bint run_loop(Loop loop, Strided *operands, Strided *out) except -1:
    """The operands have the loop's kinds and the shape of `out`. Says whether the loop took their values."""
    cdef Strided *arrays[3]
    cdef int place, axis
    cdef object copies = None
    for place in range(loop.count):
        arrays[place] = &operands[place]
        if loop.is_inexact and not is_dense(arrays[place]):
            for axis in range(out.ndim):
                if out.shape[axis] > 1 and operands[place].strides[axis]:
                    copies = copies, gathered(arrays[place])
                    break
    arrays[loop.count] = out
    # Some of NumPy's loops of one operand, such as `isnan` and `negative`, go wrong if their result is strided.
    cdef bint in_any_order = loop.count == 2 and not loop.is_inexact
    for_each_line(loop.function, loop.extra, arrays, loop.count + 1, in_any_order)
    if PyErr_Occurred():
        PyErr_Clear()
        return False
    return True


cdef inline bint is_by_columns(Strided *x) noexcept:
    return x.ndim == 2 and x.shape[0] > 1 and x.shape[1] > 1 and 0 < abs(x.strides[0]) < abs(x.strides[1])


cdef inline void turn(Strided *x) noexcept:
    cdef int last = x.ndim - 1
    x.shape[last], x.shape[last - 1] = x.shape[last - 1], x.shape[last]
    x.strides[last], x.strides[last - 1] = x.strides[last - 1], x.strides[last]


cdef Block for_blas(Strided *x, bint by_columns):
    """Make a vector contiguous, and a matrix's rows or columns. Gives the copy, if that takes one."""
    cdef Block copy = None
    cdef int last = x.ndim - 1
    if by_columns:
        turn(x)
    cdef bint has_rows = last > 0 and x.shape[last] > 1 and x.shape[last - 1] > 1
    if not (has_rows and x.strides[last] == itemsizes[x.kind] <= x.strides[last - 1] // x.shape[last]):
        copy = None if is_dense(x) else gathered(x)
        lay_out(x, x.data, x.kind)
    if by_columns:
        turn(x)
    return copy


cdef bint are_equal(Strided a, Strided b) noexcept:
    """They have one shape, and contiguous rows."""
    cdef Py_ssize_t _
    cdef Strided part = a, other = b
    if a.ndim == 1:
        return a.data == b.data or not memcmp(a.data, b.data, a.shape[0] * itemsizes[a.kind])
    part.ndim = other.ndim = a.ndim - 1
    memcpy(part.shape, a.shape + 1, part.ndim * sizeof(Py_ssize_t))
    memcpy(part.strides, a.strides + 1, part.ndim * sizeof(Py_ssize_t))
    memcpy(other.strides, b.strides + 1, part.ndim * sizeof(Py_ssize_t))
    for _ in range(a.shape[0]):
        if not are_equal(part, other):
            return False
        part.data += a.strides[0]
        other.data += b.strides[0]
    return True


cdef tuple prepare_product(Strided *operands, bint first_by_columns, bint second_by_columns):
    """Lay the operands out so that the bits follow from their values and those flags. Gives the copies that it made.

    NumPy takes another routine for a matrix and its own transpose, which it tells by their address.
    """
    copies = for_blas(&operands[0], first_by_columns), for_blas(&operands[1], second_by_columns)
    if first_by_columns == second_by_columns or not 2 <= operands[0].ndim == operands[1].ndim:
        return copies
    cdef Strided rows = operands[<int>first_by_columns], columns = operands[<int>second_by_columns]
    turn(&columns)
    if not memcmp(rows.shape, columns.shape, rows.ndim * sizeof(Py_ssize_t)) and are_equal(rows, columns):
        turn(&rows)
        operands[<int>second_by_columns] = rows
    return copies


cdef bint run_product(Loop loop, Strided *operands, Strided *out) except -1:
    """Of vectors and matrices, into C order."""
    cdef Py_ssize_t extents[4]
    cdef Py_ssize_t strides[9]
    cdef char *places[3]
    cdef int place
    _copies = prepare_product(operands, is_by_columns(&operands[0]), is_by_columns(&operands[1]))
    for place in range(2):
        places[place], strides[place] = operands[place].data, 0
    cdef Strided *a = &operands[0]
    cdef Strided *b = &operands[1]
    cdef Py_ssize_t itemsize = itemsizes[out.kind]
    extents[0], extents[1], extents[2] = 1, a.shape[0] if a.ndim == 2 else 1, b.shape[0]
    extents[3] = b.shape[1] if b.ndim == 2 else 1
    strides[3] = a.strides[0] if extents[1] > 1 else 0
    strides[4] = a.strides[a.ndim - 1] if extents[2] > 1 else itemsize
    strides[5], strides[6] = b.strides[0] if extents[2] > 1 else itemsize, b.strides[1] if extents[3] > 1 else 0
    places[2], strides[2], strides[7], strides[8] = out.data, 0, extents[3] * itemsize, itemsize
    loop.function(places, extents, strides, loop.extra)
    return not PyErr_Occurred()
