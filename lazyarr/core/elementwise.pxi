# The inner loop of a map or a gather. A small node gets NumPy's arithmetic, and a large one the very bits of a kernel.

cdef enum:
    MAX_OPERANDS = 3
    ALL_DENSE = 15

cdef extern from *:  # as `devices/cpu/inner_loops.py` writes it
    """
    extern char *lazyarr_inner_loops[];
    """
    char **precompiled_loops "lazyarr_inner_loops"

cdef dict map_loops = {}  # by the row's name, and then by the signature
cdef object copyto = numpy.copyto


cdef Loop new_loop(InnerLoop function, void *extra, int count, int dense=0):
    cdef Loop loop = Loop.__new__(Loop)
    loop.function, loop.extra, loop.count, loop.dense = function, extra, count, dense
    return loop


cdef Loop loop_of_map(Node node):
    """None if only Python can compute it. The first time, this may compile."""
    cdef Node parent
    cdef int64_t signature = 2 * node.kind + (node.count > SMALL_SIZE)
    op, parents = node.op, node.parents
    if type(op) is not Map or (<tuple>op)[1] is not None or node.kind == OTHER or len(parents) > MAX_OPERANDS:
        return None
    for parent in parents:
        if parent.kind == OTHER:
            return None
        signature = (signature * KINDS + parent.kind) * 2 + (len(parent.shape) > 0)
    cdef PyObject *found = PyDict_GetItem(map_loops, (<tuple>op)[0])
    cdef dict loops = <dict>found if found else map_loops.setdefault((<tuple>op)[0], {})
    found = PyDict_GetItem(loops, signature)
    if found:
        return <Loop>found
    cdef Loop loop = find_loop(op, parents, node)
    is_plain = loop is None or node.count <= SMALL_SIZE
    return loops.setdefault(signature, loop if is_plain else with_variants(loop, op, parents, node))


cdef Loop find_loop(op, tuple parents, Node node):
    cdef int given = (<Node>parents[0]).kind
    cdef void *itemsize = <void *>itemsizes[node.kind]
    cdef void *cast
    cdef bint is_large = node.count > SMALL_SIZE
    cdef Loop loop = None
    name = op.name
    if name == "where":
        return new_loop(choose_line, itemsize, 3)
    if name == "real" or (name == "cast" and given == node.kind):
        return new_loop(copy_line, itemsize, 1)
    if name == "imag":
        return new_loop(imaginary_line, itemsize, 1)
    if name == "complex":
        return new_loop(complex_line, <void *>itemsizes[given], 2)
    if name != "cast":
        loop = above.loop_of(op, [parent.dtype for parent in parents], node.dtype)
    elif is_large and (cast := cast_between(given, node.kind)) != NULL:
        loop = new_loop(cast_line, cast, 1, ALL_DENSE)
    if op.operation.may_fail(node.dtype):
        if loop is not None:
            loop.may_fail = True
    elif is_large and (loop is None or loop.is_inexact or is_vague(name, given, node.kind)):
        return kernel_loop(op, parents, node)
    elif is_large and (name == "maximum" or name == "minimum"):
        loop.dense = 3  # with a number for an operand, their loops are no vectors
    return loop


cdef inline bint is_vague(name, int operand, int result) except -1:
    """Whether NumPy's loop may differ from a kernel in a corner: a float that does not fit its cast, or two zeros."""
    if name == "cast":
        return cnp.PyTypeNum_ISFLOAT(operand) and cnp.PyTypeNum_ISUNSIGNED(result) and itemsizes[result] >= 4
    if name == "reciprocal":  # of 0, which is such a cast
        return saturates and cnp.PyTypeNum_ISINTEGER(result)
    return name == "fmax" or name == "fmin"


cdef Loop kernel_loop(op, tuple parents, Node node):
    """A kernel of this one operation, which serves every shape: its operands are contiguous, or single numbers."""
    cdef int varying = sum([(len(parents[place].shape) > 0) << place for place in range(len(parents))]) or 1
    signature = signature_of(op, parents, varying, node)
    with atomic:
        address = above.precompiled_loop(*signature)
        address, code = (address, True) if address else above.compiled_loop(*signature)
    cdef Loop loop = new_loop(<InnerLoop><size_t>address, NULL, len(parents), varying | 1 << len(parents))
    loop.kernel = code
    return loop


cdef Loop with_variants(Loop loop, op, tuple parents, Node node):
    with atomic:
        for varying in range(1, 1 << len(parents)):
            address = above.precompiled_loop(*signature_of(op, parents, varying, node))
            loop.variants[varying] = <InnerLoop><size_t>address
    return loop


cdef tuple signature_of(op, tuple parents, int varying, Node node):
    flags = tuple([bool(varying >> place & 1) for place in range(len(parents))])
    return op, tuple([parent.dtype for parent in parents]), flags, node.dtype


def linked_loop(str symbol not None):
    cdef bytes name = symbol.encode()
    cdef char **entry = precompiled_loops
    while entry[0] and strcmp(entry[0], name):
        entry += 2
    return <size_t>entry[1] if entry[0] else 0


cdef bint apply_map(Node node, Strided *operands, Strided *out) except -1:
    """Of a small one, or one that may fail."""
    cdef Strided *arrays[4]
    cdef Loop loop = loop_of_map(node)
    cdef int place
    if loop is None:
        if node.count > SMALL_SIZE or type(node.op) is not Map or field(node.op, 0) != "cast":
            return False
        quietly(copyto, (as_ndarray(out, None, True), as_ndarray(&operands[0], None), "unsafe"), None)
        return True
    for place in range(loop.count):
        arrays[place] = &operands[place]
        if not stretch(&operands[place], out):
            return False
    if loop.count < 3:
        return run_loop(loop, operands, out)
    arrays[3] = out
    for_each_line(loop.function, loop.extra, arrays, 4, True)
    return True


cdef void imaginary_line(char **places, Py_ssize_t *length, Py_ssize_t *strides, void *extra) noexcept nogil:
    copy_line([places[0] + <Py_ssize_t>extra, places[1]], length, strides, extra)


cdef void complex_line(char **places, Py_ssize_t *length, Py_ssize_t *strides, void *extra) noexcept nogil:
    cdef int part
    for part in range(2):
        copy_line([places[part], places[2] + part * <Py_ssize_t>extra], length, [strides[part], strides[2]], extra)


ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline void choose_each(
    char *mask, Word *yes, Word *no, Word *out, Py_ssize_t length, Py_ssize_t mask_step, Py_ssize_t yes_step,
    Py_ssize_t no_step, Py_ssize_t out_step,
) noexcept nogil:
    """With no branch, since a mask is often random."""
    cdef Py_ssize_t at
    cdef Word chosen
    for at in range(length):
        chosen = <Word>-(mask[at * mask_step] != 0)
        out[at * out_step] = yes[at * yes_step] & chosen | no[at * no_step] & ~chosen


cdef inline void choose(char **places, Py_ssize_t length, Py_ssize_t *strides, Word *out) noexcept nogil:
    """The usual strides are constants, so that those loops are vectors."""
    cdef Word *yes = <Word *>places[1]
    cdef Word *no = <Word *>places[2]
    cdef Py_ssize_t size = sizeof(Word), yes_step = strides[1] // size, no_step = strides[2] // size
    cdef bint is_dense = strides[0] == 1 and strides[3] == size
    if is_dense and yes_step == 1 and no_step == 1:
        choose_each(places[0], yes, no, out, length, 1, 1, 1, 1)
    elif is_dense and yes_step == 0 and no_step == 1:
        choose_each(places[0], yes, no, out, length, 1, 0, 1, 1)
    elif is_dense and yes_step == 1 and no_step == 0:
        choose_each(places[0], yes, no, out, length, 1, 1, 0, 1)
    else:
        choose_each(places[0], yes, no, out, length, strides[0], yes_step, no_step, strides[3] // size)


cdef void choose_line(char **places, Py_ssize_t *length, Py_ssize_t *strides, void *extra) noexcept nogil:
    cdef Py_ssize_t itemsize = <Py_ssize_t>extra
    cdef int place = 1 if places[0][0] else 2
    cdef char *ends[2]
    cdef Py_ssize_t steps[2]
    if not strides[0]:
        ends[0], ends[1], steps[0], steps[1] = places[place], places[3], strides[place], strides[3]
        copy_line(ends, length, steps, extra)
    elif itemsize == 1:
        choose(places, length[0], strides, <uint8_t *>places[3])
    elif itemsize == 2:
        choose(places, length[0], strides, <uint16_t *>places[3])
    elif itemsize == 4:
        choose(places, length[0], strides, <uint32_t *>places[3])
    else:
        for _ in range(itemsize // 8):
            choose(places, length[0], strides, <uint64_t *>places[3])
            for place in range(1, 4):
                places[place] += 8


cdef inline void gather_each(char **places, Py_ssize_t length, Py_ssize_t *strides, size_t itemsize) noexcept nogil:
    cdef char *window = places[0]
    cdef char *moves = places[1]
    cdef char *values = places[2]
    cdef char *moved
    cdef Py_ssize_t at, window_step = strides[0], move_step = strides[1], value_step = strides[2]
    for at in range(length):
        moved = window + at * window_step + (<int64_t *>(moves + at * move_step))[0] * <Py_ssize_t>itemsize
        memcpy(values + at * value_step, moved, itemsize)


cdef void gather_line(char **places, Py_ssize_t *length, Py_ssize_t *strides, void *extra) noexcept nogil:
    cdef Py_ssize_t itemsize = <Py_ssize_t>extra
    if not strides[1] and strides[0] == strides[2] == itemsize:
        memcpy(places[2], places[0] + (<int64_t *>places[1])[0] * itemsize, length[0] * itemsize)
    elif itemsize == 8:  # constants, so that each copy is one instruction
        gather_each(places, length[0], strides, 8)
    elif itemsize == 4:
        gather_each(places, length[0], strides, 4)
    elif itemsize == 2:
        gather_each(places, length[0], strides, 2)
    elif itemsize == 1:
        gather_each(places, length[0], strides, 1)
    else:
        gather_each(places, length[0], strides, 16)
