# Small work, by NumPy's loops: at once in a loop, and otherwise node by node when it is evaluated.
# Both ways call the same loops on the same layouts, and so give the same bits.


cdef int store(Node node, bint is_needed) except -1:
    """Evaluate a node if it `is_needed`; or else if that is a good way to a small part of it."""
    if node.op is not INPUT and not launch((node,), False):
        (above.evaluate if is_needed else above.store)([node])
    return 0


cdef inline bint is_eager(x, Py_ssize_t limit=SMALL_SIZE) except -1:
    """Whether an array is small, and is stored or can be without cutting large work short."""
    cdef int64_t size = elements_in(&(<Handle>x).layout) if is_usual(x) else 0
    if not 0 < size <= limit:
        return False
    cdef Node node = (<Handle>x)._cell.node
    if node.marks or node.device is not None:
        return False
    return (
        node.data != NULL or node.scale == ENCLOSED or node.count > max(size, SMALL_SIZE)
        or (type(node.op) is Library and size <= SMALL_SIZE)
    )


cdef inline object look_into(Strided *view, x):
    """For an array that `is_eager`. Gives what keeps its memory, or None if it could not be stored."""
    cdef Node node = (<Handle>x)._cell.node
    if not node.data:
        store(node, False)
        if not node.data:
            return None
    locate(view, &(<Handle>x).layout, node)
    return node.owner()


cdef inline int operand_kind(x, Py_ssize_t limit=SMALL_SIZE) except -2:
    if type(x) is above.array_type:
        return (<Handle>x)._cell.node.kind if is_eager(x, limit) else OTHER
    if type(x) is ndarray:
        return kind_of((<cnp.ndarray>x).descr) if 0 < cnp.PyArray_SIZE(<cnp.ndarray>x) <= limit else OTHER
    return number_kind(x)


cdef inline int outline(Strided *view, x, Py_ssize_t limit) except -2:
    """Gives `operand_kind`, and finds the shape, and the strides in any unit."""
    cdef int axis, kind = operand_kind(x, limit)
    view.ndim = 0
    if type(x) is above.array_type:
        view.ndim = (<Handle>x).layout.ndim
        for axis in range(view.ndim):
            view.shape[axis], view.strides[axis] = (<Handle>x).layout.shape[axis], (<Handle>x).layout.strides[axis]
    elif type(x) is ndarray and not look_at(view, <cnp.ndarray>x):
        return OTHER
    return kind


cdef inline object take_operand(Strided *view, x, int given, int kind):
    """In the `kind` that is wanted. Gives what keeps its memory, or None if it is not to be had."""
    if type(x) is above.array_type:
        owner = look_into(view, x)
    elif type(x) is ndarray:
        owner = x if look_at(view, <cnp.ndarray>x) else None
    else:
        view.data, view.ndim, view.kind = <char *>view.bits, 0, kind
        return x if put_number(x, given, kind, view.data) else None
    if owner is None or view.kind == kind or cnp.PyArray_EquivTypenums(view.kind, kind):
        view.kind = kind
        return owner
    return converted(view, kind, owner)


cdef object map_at_once(Gate gate, a, b, bint in_place, Py_ssize_t limit):
    """None unless all is within the limit and usual. `b` is UNKNOWN for a function of one operand."""
    cdef Strided operands[2]
    cdef Strided out
    cdef int place
    cdef int count = 1 if b is UNKNOWN else 2, first = outline(&operands[0], a, limit)
    cdef int second = 0 if count == 1 or first == OTHER else outline(&operands[1], b, limit)
    if first == OTHER or second == OTHER:
        return None
    cdef Loop loop = gate.loop_for(first, second)
    if loop is None or loop.count != count or (limit > SMALL_SIZE and (loop.is_inexact or loop.is_vague)):
        return None
    cdef bint are_floats = cnp.PyTypeNum_ISFLOAT(first) and cnp.PyTypeNum_ISFLOAT(loop.result)
    if in_place and (gate.is_product or not (loop.result == first or are_floats)):
        return None
    if not (product_shape(operands, &out) if gate.is_product else map_shape(operands, count, in_place, &out)):
        return None
    cdef bint is_turned = out.ndim == 2 and not in_place and not gate.is_product and are_turned(operands, count)
    cdef Py_ssize_t size = count_of(&out)
    if size > (SMALL_SIZE if gate.is_product else limit):
        return None
    if gate.is_product and first != second and (is_by_columns(&operands[0]) or is_by_columns(&operands[1])):
        return None  # its cast would have another layout than the recipe's
    if in_place and (out.ndim != operands[0].ndim or size != count_of(&operands[0])):
        return None
    if in_place and not prepare_write((<Handle>a)._cell, b):
        return None
    other = a if count == 1 else take_operand(&operands[1], b, second, loop.operands[1])
    if other is None:
        return None
    # Where the loop cannot fail, and nothing else sees the target, not even the other operand, it writes there.
    if in_place and loop.operands[0] == loop.result == first and not loop.is_inexact and are_floats:
        if may_write((<Handle>a)._cell) or writes_through((<Handle>a)._cell):
            locate(&operands[0], &(<Handle>a).layout, (<Handle>a)._cell.node)
            if (<Handle>a)._cell.node.share is None or not may_overlap(&operands[0], &operands[1]):
                return a if stretch(&operands[1], &out) and run_loop(loop, operands, &operands[0]) else None
    held = take_operand(&operands[0], a, first, loop.operands[0])
    if held is None:
        return None
    if not gate.is_product and not (stretch(&operands[0], &out) and (count == 1 or stretch(&operands[1], &out))):
        return None
    if is_turned:
        for place in range(count):
            turn(&operands[place])
        turn(&out)
    result = new_result(&out, loop.result, size)
    if gate.is_product:
        run_product(loop, operands, &out)
    elif not run_loop(loop, operands, &out):
        return None
    if not in_place:
        return turned(result) if is_turned else result
    held = other = None  # or the target would look shared
    if out.kind != first:
        result = converted(&out, first, result)
    return a if write_strided((<Handle>a)._cell, &(<Handle>a).layout, &out) else None


cdef inline bint map_shape(Strided *operands, int count, bint in_place, Strided *out) noexcept:
    """Says whether the order of NumPy's result is known: it has two axes at most, or is in C order."""
    cdef int axis, gap, place
    out.ndim = max(operands[0].ndim, operands[count - 1].ndim)
    for axis in range(out.ndim):
        out.shape[axis] = 1
    for place in range(count):
        if out.ndim > 2 and not in_place and not is_c_ordered(&operands[place]):
            return False
        gap = out.ndim - operands[place].ndim
        for axis in range(gap, out.ndim):
            out.shape[axis] = max(out.shape[axis], operands[place].shape[axis - gap])
    return True


cdef inline bint are_turned(Strided *operands, int count) noexcept:
    """Whether NumPy's result is a matrix in Fortran order: some operand is, and none is in C order."""
    cdef bint found = False
    cdef Strided *x
    cdef int place
    for place in range(count):
        x = &operands[place]
        if x.ndim == 2 and x.shape[0] > 1 and x.shape[1] > 1 and x.strides[0] and x.strides[1]:
            if is_c_ordered(x):
                return False
            found = True
    return found


cdef Handle turned(Handle x):
    """A new matrix, as its transpose."""
    x.layout.shape[0], x.layout.shape[1] = x.layout.shape[1], x.layout.shape[0]
    x.layout.strides[0], x.layout.strides[1], x.window = 1, x.layout.shape[0], UNKNOWN
    return x


cdef bint product_shape(Strided *operands, Strided *out) noexcept:
    if not (0 < operands[0].ndim <= 2 and 0 < operands[1].ndim <= 2):
        return False
    out.ndim = operands[0].ndim + operands[1].ndim - 2
    out.shape[0] = operands[0].shape[0]
    if operands[1].ndim == 2:
        out.shape[out.ndim - 1] = operands[1].shape[1]
    return operands[0].shape[operands[0].ndim - 1] == operands[1].shape[0]


cdef Handle new_result(Strided *out, int kind, Py_ssize_t size):
    """A stored array of that shape, at which `out` is pointed."""
    cdef Block block
    cdef int axis
    cdef Cell cell = take_spare(size * itemsizes[kind]) if out.ndim else None
    if cell is not None:
        if cell.node.count != size or out.ndim > 1 or len(cell.node.shape) != 1:
            cell.node.shape = tuple_of(out.shape, out.ndim)
        cell.node.dtype, cell.node.kind, cell.node.count = <cnp.dtype>dtypes[kind], kind, size
        cell.node.pinned, cell.node.computed, cell.node.interval = size * itemsizes[kind], False, None
        cell.node.chosen = None
    elif out.ndim:
        block = new_block(size * itemsizes[kind])
        cell = new_cell(new_input(tuple_of(out.shape, out.ndim), dtypes[kind], size, block, block.data))
    else:
        cell = new_cell(new_scalar(dtypes[kind]))
    lay_out(out, cell.node.data, kind)
    cdef Handle x = <Handle>ALLOCATE(above.array_type)
    x._cell, x._access, x.layout.ndim, size = cell, AS_ARRAY if out.ndim else AS_SCALAR, out.ndim, 1
    for axis in range(out.ndim - 1, -1, -1):
        x.layout.shape[axis], x.layout.strides[axis] = out.shape[axis], size
        size *= out.shape[axis]
    return x


cdef Handle new_empty(tuple shape, int kind):
    cdef Block block = new_block(0)
    return result_of(new_input(shape, dtypes[kind], 0, block, block.data))


cdef object of_floats(items):
    """The array of a short list of floats, and perhaps small integers. None for anything else."""
    cdef Strided out
    cdef Py_ssize_t place
    if type(items) is not list or not 0 < len(<list>items) <= SMALL_SIZE:
        return None
    cdef bint has_floats = False
    for item in <list>items:
        if type(item) is float or type(item) is float64:
            has_floats = True
        elif type(item) is not int or not -(1 << 30) < item < 1 << 30:
            return None
    if not has_floats:
        return None
    out.ndim, out.shape[0] = 1, len(<list>items)
    result = new_result(&out, cnp.NPY_DOUBLE, out.shape[0])
    for place in range(min(out.shape[0], len(<list>items))):
        (<double *>out.data)[place] = (<list>items)[place]
    return result


cdef bint make_writable(Cell cell) except -1:
    """Give the cell a stored value that nothing else sees, if that is cheap."""
    cdef Block block
    if is_shared(cell.node):
        return cell.node.share.is_writable
    if may_write(cell):
        return True
    if cell.node.marks or cell.node.device is not None or cell.node.op is SCALAR:
        return False
    if not cell.node.data:
        store(cell.node, False)
    if cell.node.data and cell.node.count > SMALL_SIZE and not may_write(cell) and watch().summaries:
        above.store_readers(cell)
    if cell.node.data and cell.node.count <= SMALL_SIZE and not may_write(cell):
        with bare_lock:  # another thread may be about to point the cell elsewhere
            if cell.node.data and not is_shared(cell.node):
                block = new_block(cell.node.count * itemsizes[cell.node.kind])
                memcpy(block.data, cell.node.data, cell.node.count * itemsizes[cell.node.kind])
                cell.node = new_input(cell.node.shape, cell.node.dtype, cell.node.count, block, block.data)
                block = None  # or it would look shared
    return may_write(cell)


cdef inline bint prepare_write(Cell cell, value) except -1:
    """Evaluates all that a write needs before it reads anything, since a signal's handler may write meanwhile."""
    if type(value) is not above.array_type:
        return make_writable(cell)
    if not (<Handle>value)._cell.node.data:
        store((<Handle>value)._cell.node, False)
    return make_writable(cell) and (<Handle>value)._cell.node.data != NULL


cdef bint write_strided(Cell cell, Layout *layout, Strided *source) except -1:
    """The source has the cell's kind, and is apart from it."""
    cdef Strided target
    if not make_writable(cell):
        return False
    locate(&target, layout, cell.node)
    if not stretch(source, &target):
        return False
    copy_into(&target, source)
    return True


cdef bint write_at_once(Cell cell, Layout *layout, value, Py_ssize_t limit) except -1:
    cdef Strided source
    if not 0 < elements_in(layout) <= limit:
        return False
    if is_usual(value) and not (<Handle>value).layout.ndim and not (<Handle>value)._cell.node.marks:
        store((<Handle>value)._cell.node, False)  # a recorded write needs a new plan for each place
    cdef int given = operand_kind(value, limit), kind = cell.node.kind
    if given != kind and given != OTHER and cnp.PyTypeNum_ISSIGNED(kind) and type(value) is above.array_type:
        if (<Handle>value)._access is AS_SCALAR:  # as a number, it is refused if it does not fit
            value = element_of(<Handle>value, 0, None)
    if type(value) is list or type(value) is tuple:
        value = lent(value, new_loans())
        try:
            value = None if value is UNKNOWN else quietly(numpy.asarray, (value, dtypes[kind]), None)
        except (ValueError, TypeError, OverflowError):
            return False
        given = operand_kind(value)
    if given == OTHER or (cnp.PyTypeNum_ISCOMPLEX(given) and not cnp.PyTypeNum_ISCOMPLEX(kind)):
        return False
    if (limit > SMALL_SIZE and is_vague("cast", given, kind)) or not prepare_write(cell, value):
        return False
    owner = take_operand(&source, value, given, kind)
    if owner is None and type(value) is not above.array_type and type(value) is not ndarray:
        try:
            owner = take_operand(&source, quietly(numpy.asarray, ([value], dtypes[kind]), None)[0], kind, kind)
        except (ValueError, TypeError, OverflowError):
            return False
    if owner is None:
        return False
    if is_shared(cell.node) or (type(value) is above.array_type and (<Handle>value)._cell.node is cell.node):
        owner = gathered(&source)
    return write_strided(cell, layout, &source)
