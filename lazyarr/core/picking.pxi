# Small reads and writes through index arrays and masks, at once.

cdef struct Rows:  # those that a key picks, of a C-ordered array
    Py_ssize_t *places  # in bytes
    Py_ssize_t count, nbytes


cdef Block find_rows(Handle x, key, Rows *rows, Strided *picked):
    """For a mask, or lines of valid positions, on the first axes. Gives what keeps the `rows`; otherwise None."""
    cdef Strided source, index
    cdef Py_ssize_t place, position, extent, step
    cdef int axis, used = 0
    cdef Block block = None
    locate(&source, &x.layout, x._cell.node)
    if not source.ndim or not is_dense(&source) or not count_of(&source):
        return None
    for item in <tuple>key if type(key) is tuple else (key,):
        kind = operand_kind(item) if type(item) is above.array_type or type(item) is ndarray else OTHER
        if kind not in (INT64, cnp.NPY_BOOL) or (held := take_operand(&index, item, kind, kind)) is None:
            return None
        if kind == cnp.NPY_BOOL:
            if item is not key or not 0 < index.ndim <= source.ndim or not is_dense(&index):
                return None
            if memcmp(index.shape, source.shape, index.ndim * sizeof(Py_ssize_t)):
                return None
            used, extent = index.ndim, count_of(&index)
            block, step = new_block(extent * sizeof(Py_ssize_t)), count_of(&source) // extent * itemsizes[source.kind]
            rows.places, rows.count = <Py_ssize_t *>block.data, 0
            for place in range(extent):
                rows.places[rows.count] = place * step
                rows.count += index.data[place] != 0
            break
        if index.ndim != 1 or used == source.ndim or (used and index.shape[0] != rows.count):
            return None
        if not used:
            block, rows.count = new_block(index.shape[0] * sizeof(Py_ssize_t)), index.shape[0]
            rows.places = <Py_ssize_t *>memset(block.data, 0, rows.count * sizeof(Py_ssize_t))
        extent, step = source.shape[used], source.strides[used]
        for place in range(rows.count):
            position = (<int64_t *>(index.data + place * index.strides[0]))[0]
            if not -extent <= position < extent:
                return None
            rows.places[place] += (position + extent * (position < 0)) * step
        used += 1
    if block is None:
        return None
    picked.ndim, picked.shape[0], rows.nbytes = 1 + source.ndim - used, rows.count, itemsizes[source.kind]
    for axis in range(used, source.ndim):
        picked.shape[1 + axis - used] = source.shape[axis]
        rows.nbytes *= source.shape[axis]
    return block if count_of(picked) <= SMALL_SIZE else None


cdef inline void copy_row(char *target, char *source, Py_ssize_t nbytes) noexcept:
    if nbytes == 8:
        memcpy(target, source, 8)
    else:
        memcpy(target, source, nbytes)


cdef object read_rows(Handle x, key):
    cdef Rows rows
    cdef Strided out
    cdef Py_ssize_t place
    if not x._cell.node.data or (held := find_rows(x, key, &rows, &out)) is None:
        return None
    cdef Node node = x._cell.node
    if not node.data:  # another thread has written to it meanwhile
        return None
    if not rows.count:
        return new_empty(tuple_of(out.shape, out.ndim), node.kind)
    result = new_result(&out, node.kind, count_of(&out))
    cdef char *start = node.data + x.layout.offset * itemsizes[node.kind]
    for place in range(rows.count):
        copy_row(out.data + place * rows.nbytes, start + rows.places[place], rows.nbytes)
    return result


cdef bint write_rows(Handle x, key, value) except -1:
    """Of a number that fits, or an array of the same dtype."""
    cdef Rows rows
    cdef Strided source, picked
    cdef Py_ssize_t place
    cdef int kind = x._cell.node.kind, given = operand_kind(value)
    if given == OTHER or (given != kind and (type(value) is above.array_type or type(value) is ndarray)):
        return False
    if (held := find_rows(x, key, &rows, &picked)) is None or not rows.count or not prepare_write(x._cell, value):
        return False
    owner = take_operand(&source, value, given, kind)
    if owner is None or not stretch(&source, &picked):
        return False
    if picked.ndim > 1 or is_shared(x._cell.node) or (type(value) is above.array_type and value._cell is x._cell):
        owner = gathered(&source)
    if not (may_write(x._cell) or writes_through(x._cell)):
        return False
    cdef char *start = x._cell.node.data + x.layout.offset * itemsizes[kind]
    for place in range(rows.count):
        copy_row(start + rows.places[place], source.data + place * source.strides[0], rows.nbytes)
    return True


cdef inline bint is_long_range(x) except -1:
    return type(x) is range and len(x) > 8 and max(abs(x.start), abs(x.stop), abs(x.step)) < 1 << 31


cdef object small_key(Handle x, key):
    """In NumPy's terms, if what it selects is small. Otherwise UNKNOWN."""
    cdef int64_t size = 1, longest = 1
    cdef Py_ssize_t start, stop, step
    cdef int axis = 0, each
    key = lent(key, new_loans())
    if key is UNKNOWN:
        return key
    if type(key) is tuple:  # NumPy would convert a range number by number
        key = tuple([numpy.arange(item.start, item.stop, item.step) if is_long_range(item) else item for item in key])
    for item in <tuple>key if type(key) is tuple else (key,):
        if type(item) is bool or (item is Ellipsis and elements_in(&x.layout) > SMALL_SIZE):
            return UNKNOWN
        if item is Ellipsis:
            size, axis = elements_in(&x.layout), x.layout.ndim  # at most
        elif type(item) is slice and axis < x.layout.ndim:
            PySlice_Unpack(item, &start, &stop, &step)
            size = times(size, PySlice_AdjustIndices(x.layout.shape[axis], &start, &stop, step))
        elif type(item) is ndarray:
            each, stop = cnp.PyArray_NDIM(<cnp.ndarray>item), cnp.PyArray_SIZE(<cnp.ndarray>item)
            longest = times(longest, stop) if each > 1 else max(longest, stop)
            axis += each - 1 if cnp.PyArray_ISBOOL(<cnp.ndarray>item) else 0
        elif type(item) is list or type(item) is tuple or type(item) is range:
            longest = max(longest, numpy.size(item) if item and type(item[0]) is not int else len(item))
        axis += item is not None
    for each in range(axis, x.layout.ndim):
        size = times(size, x.layout.shape[each])
    return key if times(size, longest) <= SMALL_SIZE else UNKNOWN


cdef inline bint may_pick(Handle x) except -1:
    return not x._cell.node.marks and x._cell.node.device is None and x._access is not AS_SCALAR


cdef object gather_at_once(Handle x, key):
    if not may_pick(x):
        return None
    result = read_rows(x, key)
    if result is not None:
        return result
    cdef Loans loans = new_loans()
    try:
        key = small_key(x, key)
        if key is not UNKNOWN and not x._cell.node.data:
            store(x._cell.node, False)
        if key is UNKNOWN or not x._cell.node.data:
            return None
        loans.pairs = [x, whole_view(x, False)]
        value = loans.pairs[1][key]
    except (IndexError, TypeError, ValueError):
        return None
    return value if type(value) in kinds else taken(<PyObject *>value, loans)


cdef bint scatter_at_once(Handle x, key, value) except -1:
    """NumPy checks the indices before it writes."""
    if not may_pick(x):
        return False
    if write_rows(x, key, value):
        return True
    try:
        key = small_key(x, key)
        value = UNKNOWN if key is UNKNOWN else lent(value, new_loans())
        if value is UNKNOWN or value is None or type(value) is str or not is_safe_for(value, x._cell.node):
            return False
        if type(value) is ndarray and value.base is x._cell.node.owner():
            value = value.copy()
        if not make_writable(x._cell):
            return False
        with bare_lock:  # NumPy may let other threads run, and to those the array would look shared
            if not (may_write(x._cell) or writes_through(x._cell)):
                return False
            whole_view(x, True)[key] = value
    except (IndexError, TypeError, ValueError, OverflowError):
        return False
    return True


cdef bint is_safe_for(value, Node node) except -1:
    cdef int kind = kind_of((<cnp.ndarray>value).descr) if type(value) is ndarray else number_kind(value)
    if kind == node.kind or (node.kind == cnp.NPY_DOUBLE and kind in (WEAK_INT, WEAK_FLOAT)):
        return True
    given = numpy.asarray(value) if type(value) is list or type(value) is tuple else value
    return numpy.can_cast(numpy.result_type(given, node.dtype), node.dtype)
