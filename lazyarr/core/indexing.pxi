# `x[key]` and `x[key] = value`.

cdef enum:
    ADVANCED, ELEMENT, WINDOW  # what a key selects; a bad one counts as advanced, and Python then says what is wrong


cdef inline bint is_integer(item) except -1:
    if type(item) is int or type(item) is int64:
        return True
    if type(item) is above.array_type:
        return (<Handle>item)._access is AS_SCALAR and item.dtype.kind in "iu"
    return isinstance(item, generic) and item.dtype.kind in "iu"


cdef int select(Layout *old, key, Layout *new) except -1:
    cdef PyObject *only = <PyObject *>key
    cdef Py_ssize_t count = len(<tuple>key) if type(key) is tuple else 1
    cdef Py_ssize_t place, start, stop, step, extent
    cdef int axis = 0, skipped, overflow
    cdef bint has_ellipsis = False
    if old.ndim < 0 or count > MAX_AXES:
        return ADVANCED
    new.ndim, new.offset = 0, old.offset
    for place in range(count):
        item = (<tuple>key)[place] if type(key) is tuple else <object>only
        if type(item) is slice:
            if axis == old.ndim or new.ndim == MAX_AXES:
                return ADVANCED
            PySlice_Unpack(item, &start, &stop, &step)
            extent = PySlice_AdjustIndices(old.shape[axis], &start, &stop, step)
            new.shape[new.ndim], new.strides[new.ndim] = extent, old.strides[axis] * (step if extent > 1 else 1)
            new.offset += start * old.strides[axis] if extent else 0
            new.ndim += 1
            axis += 1
        elif item is None:
            if new.ndim == MAX_AXES:
                return ADVANCED
            new.shape[new.ndim], new.strides[new.ndim] = 1, 0
            new.ndim += 1
        elif item is Ellipsis:
            skipped = old.ndim - axis
            for start in range(place + 1, count):
                skipped -= (<tuple>key)[start] is not None
            if has_ellipsis or skipped < 0 or not keep_axes(old, axis, skipped, new):
                return ADVANCED
            has_ellipsis = True
            axis += skipped
        elif axis < old.ndim and is_integer(item):
            start = PyLong_AsLongLongAndOverflow(item, &overflow)
            if overflow or not -old.shape[axis] <= start < old.shape[axis]:
                return ADVANCED
            new.offset += (start + old.shape[axis] if start < 0 else start) * old.strides[axis]
            axis += 1
        else:
            return ADVANCED
    if not keep_axes(old, axis, old.ndim - axis, new):
        return ADVANCED
    return WINDOW if new.ndim or has_ellipsis else ELEMENT


cdef inline bint keep_axes(Layout *old, int first, int count, Layout *new) noexcept:
    cdef int axis
    if new.ndim + count > MAX_AXES:
        return False
    for axis in range(first, first + count):
        new.shape[new.ndim], new.strides[new.ndim] = old.shape[axis], old.strides[axis]
        new.ndim += 1
    return True


cdef inline object number_at(Node node, Py_ssize_t position):
    cdef char *place = node.data + position * itemsizes[node.kind]
    return new_float64((<double *>place)[0]) if node.kind == cnp.NPY_DOUBLE else PyArray_Scalar(place, node.dtype, NULL)


cdef object element_of(Handle x, Py_ssize_t moved_by, key):
    """As NumPy's scalar. Only for a `key` may it stay in the graph."""
    cdef Node node = x._cell.node
    if type(x._cell) is Cell and node.kind != OTHER and not node.marks:
        if not node.data and get_value(capturing_now) is None and (node.count == 1 or key is not None):
            store(node, node.count == 1)
        if node.data:
            return number_at(node, x.layout.offset + moved_by)
    node = None
    return x._scalar() if key is None else above.read(x, key)


cdef object get_item(Handle x, key):
    cdef Layout layout
    cdef int selected = select(&x.layout, key, &layout)
    if selected == ELEMENT:
        return element_of(x, layout.offset - x.layout.offset, key)
    if selected == WINDOW and x._access is not AS_SCALAR:
        return new_view(x, &layout)
    if selected == ADVANCED and is_usual(x):
        site = current_site()
        if runs_at_once(site) and (result := gather_at_once(x, key)) is not None:
            return result
        if (masked := with_mask(x, key)) and (result := read_masked(masked[0], masked[1], site)) is not None:
            return result
    return above.read(x, key)


cdef int set_item(Handle x, key, value) except -1:
    cdef Layout layout
    cdef int selected = select(&x.layout, key, &layout)
    cdef Site site
    cdef PyObject *items[3]
    if x._access is AS_ARRAY and is_usual(x):
        if selected == ELEMENT and set_element(x._cell, layout.offset, value):
            return 0
        if selected == ELEMENT and number_kind(value) == OTHER and not (is_usual(value) and not value.ndim):
            above.write(x, key, value)  # unlike a window, an element takes no sequence
            return 0
        if selected != ADVANCED and is_usual(value) and is_same_window(<Handle>value, x._cell, &layout):
            return 0  # as `a[i] += v` ends
        site, is_small = current_site(), selected != ADVANCED and elements_in(&layout) <= SMALL_SIZE
        if selected == ADVANCED:
            if runs_at_once(site) and scatter_at_once(x, key, value):
                return 0
            if (masked := with_mask(x, key)) and write_masked(masked[0], masked[1], value, site):
                return 0
            if is_large(key) and key.dtype.kind == "b" and number_kind(value) != OTHER:
                items[0], items[1], items[2] = <PyObject *>x, <PyObject *>key, <PyObject *>value
                if stamp(masked_fill, site, Arguments(&items[0], 3), None, False) is not None:
                    return 0
        elif is_small and runs_at_once(site) and write_at_once(x._cell, &layout, value, SMALL_SIZE):
            return 0
        else:
            part = new_handle(x._cell, &layout, AS_ARRAY)
            if not is_small and never_repeats(assignment, site, part, value):
                if write_at_once(x._cell, &layout, value, UNPLANNED_SIZE):
                    return 0
            if stamp_for(assignment, site, part, value) is not None:
                return 0
    in_one_step(above.write, (x, key, value))
    return 0


cdef bint is_same_window(Handle x, Cell cell, Layout *layout) noexcept:
    cdef size_t nbytes = layout.ndim * sizeof(Py_ssize_t)
    return (
        x._cell is cell and x.layout.ndim == layout.ndim and x.layout.offset == layout.offset
        and not memcmp(x.layout.shape, layout.shape, nbytes) and not memcmp(x.layout.strides, layout.strides, nbytes)
    )


cdef bint set_element(Cell cell, Py_ssize_t position, value) except -1:
    """In place, if that can be."""
    cdef double bits[2]
    cdef int given = number_kind(value), kind = cell.node.kind
    if given == OTHER and is_usual(value) and type((<Handle>value)._cell.node) is Scalar and not value.ndim:
        value = (<Handle>value)._cell.node.value
        given = number_kind(value)
    if given == OTHER or (given != kind and not is_lenient()):
        return False
    if not put_number(value, given, kind, <char *>bits) or not (may_write(cell) or writes_through(cell)):
        return False
    if itemsizes[kind] == 8:
        memcpy(cell.node.data + position * 8, bits, 8)
    else:
        memcpy(cell.node.data + position * itemsizes[kind], bits, itemsizes[kind])
    return True
