# Calling NumPy's own functions: stored arrays are lent to them, and their results are taken in.

cdef enum:
    COPIED_BYTES = 512  # up to which a result is copied into a spare cell, which is quicker than a new one

cdef set special_options = {"out", "device", "copy", "like"}
cdef list no_pairs = []
cdef object no_memory = new_block(0)


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Loans:
    """The arguments of one call. Only a fallback takes large arrays, and objects that the core does not know."""

    cdef list pairs  # each lazy array, and then what NumPy gets for it
    cdef list pending  # nodes that a fallback must have evaluated first
    cdef int64_t count, limit  # of elements: in all, and in one array
    cdef bint is_fallback, has_strangers


cdef inline Loans new_loans(bint is_fallback=False):
    cdef Loans loans = Loans.__new__(Loans)
    loans.pairs, loans.limit, loans.is_fallback = no_pairs, SMALL_SIZE, is_fallback
    return loans


cdef object lent(x, Loans loans, int depth=0):
    """An argument as NumPy's, and read-only; or UNKNOWN."""
    kind = type(x)
    if kind is above.array_type:
        return lent_array(<Handle>x, loans) if is_usual(x) else UNKNOWN
    if kind is list or kind is tuple:
        return lent_items(x, loans, depth + 1)
    if x is None or kind is str or number_kind(x) != OTHER or kind is type:
        return x
    if loans.is_fallback:
        loans.has_strangers |= kind is not ndarray
        return UNKNOWN if isinstance(x, (list, tuple, dict)) or (callable(x) and not isinstance(x, type)) else x
    if kind is ndarray:
        if operand_kind(x) == OTHER:
            return UNKNOWN
        array = x.view()
        cnp.PyArray_CLEARFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_WRITEABLE)
        loans.count += cnp.PyArray_SIZE(<cnp.ndarray>x)
        return array
    if kind is range:
        return UNKNOWN if x[SMALL_SIZE:] else x  # its `len` may overflow
    return x if x is Ellipsis or kind is slice or isinstance(x, cnp.dtype) else UNKNOWN


cdef object lent_array(Handle x, Loans loans):
    cdef Strided view
    cdef Node node = x._cell.node
    cdef int64_t size = elements_in(&x.layout)
    if node.marks or node.device is not None or (loans.is_fallback and is_shared(node)):
        return UNKNOWN
    if not size:
        if x._access is not AS_ARRAY:
            return UNKNOWN
        locate(&view, &x.layout, node)
        view.data, owner = (<Block>no_memory).data, no_memory
    elif loans.is_fallback and not node.data:
        if node.op is INPUT or (size < node.count and node.count > SMALL_SIZE):  # a part is evaluated alone
            return UNKNOWN
        loans.pending = loans.pending or []
        loans.pending.append(node)
        return x
    elif not (loans.is_fallback or is_eager(x, loans.limit)) or (owner := look_into(&view, x)) is None:
        return UNKNOWN
    if x._access is AS_SCALAR:
        array = PyArray_Scalar(view.data, dtypes[view.kind], NULL)
    else:
        array = as_ndarray(&view, owner, not size)
    if loans.pairs is no_pairs:
        loans.pairs = [x, array]
    else:
        loans.pairs.append(x)
        loans.pairs.append(array)
    loans.count += size
    return array


cdef object lent_items(items, Loans loans, int depth):
    """A list in which nothing changes is kept."""
    cdef list copy = None
    cdef Py_ssize_t place = 0
    if depth > MAX_AXES or (len(items) > SMALL_SIZE and not loans.is_fallback):
        return UNKNOWN
    loans.count += len(items)
    for item in items:
        new = item if type(item) is float or type(item) is int else lent(item, loans, depth)
        if new is not item:
            if new is UNKNOWN:
                return UNKNOWN
            if copy is None:
                copy = list(items)
            if place >= len(copy):  # another thread has changed the list
                return UNKNOWN
            copy[place] = new
        place += 1
    return items if copy is None else copy if type(items) is list else tuple(copy)


cdef object lent_options(dict options, Loans loans):
    cdef dict named = options
    if not options:
        return options
    for name, x in options.items():
        if x is not None and (name == "out" if loans.is_fallback else name in special_options):
            return UNKNOWN
        new = lent(x, loans)
        if new is not x:
            if new is UNKNOWN:
                return UNKNOWN
            named = dict(options) if named is options else named
            named[name] = new
    return named


cdef object cell_of(PyObject *owner, int kind):
    """A cell with the memory of an array that NumPy has just made, as one line; or None."""
    cdef Block block
    if not IS_A(owner, <PyObject *>ndarray) or not OWNS_DATA(owner) or IS_WEAKLY_HELD(owner):
        return None
    cdef cnp.ndarray array = <cnp.ndarray>owner
    cdef int64_t count = cnp.PyArray_SIZE(array)
    cdef char *data = <char *>cnp.PyArray_DATA(array)
    if kind == OTHER or kind_of(array.descr) != kind:
        return None
    if cnp.PyArray_IS_C_CONTIGUOUS(array):
        return new_cell(new_input((count,), array.descr, count, array, data))
    if count > UNPLANNED_SIZE:
        return None
    block = new_block(count * itemsizes[kind])
    memcpy(block.data, data, count * itemsizes[kind])
    return new_cell(new_input((count,), array.descr, count, block, block.data))


cdef object adopted(PyObject *result, cell=None):
    """A lazy array of one that NumPy has just made, if only the caller holds it and it is plain. Otherwise None.

    A `cell` is that of its base, which it shares with other results.
    """
    cdef Strided view
    cdef Layout layout
    cdef Handle x
    if REFERENCES(result) > 1 or not IS_A(result, <PyObject *>ndarray):
        return None
    if not look_at(&view, <cnp.ndarray>result):
        return None
    cdef Py_ssize_t size = count_of(&view), nbytes = size * itemsizes[view.kind]
    cdef char *data = view.data
    if not size:
        return new_empty(tuple_of(view.shape, view.ndim), view.kind)
    if not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>result) or (cell is None and not is_exclusive(result)):
        return None
    if cell is None and is_dense(&view):
        if nbytes <= COPIED_BYTES or (size <= SMALL_SIZE and not OWNS_DATA(result)):
            x = new_result(&view, view.kind, size)
            memcpy(view.data, data, nbytes)
            x._access = AS_ARRAY
            return x
        if OWNS_DATA(result):
            return result_of(new_input(tuple_of(view.shape, view.ndim), dtypes[view.kind], size, <object>result, data))
    cdef PyObject *owner = BASE_OF(result) if BASE_OF(result) else result
    if cell is None and (cell := cell_of(owner, view.kind)) is None:
        return None
    if view.kind != (<Cell>cell).node.kind or not fit(&layout, &view, <cnp.ndarray>owner, 0):
        return None
    data = <char *>cnp.PyArray_DATA(<cnp.ndarray>owner)
    if reach(&view, False) < data or reach(&view, True) > data + (<Cell>cell).node.pinned:
        return None
    return new_handle(<Cell>cell, &layout, AS_ARRAY)


cdef bint fit(Layout *layout, Strided *view, cnp.ndarray base, Py_ssize_t offset) noexcept:
    """The window of a view of `base`, which begins at `offset`. Says whether it has whole steps and no repeats."""
    cdef Py_ssize_t itemsize = itemsizes[view.kind], moved = view.data - <char *>cnp.PyArray_DATA(base)
    cdef int axis
    layout.ndim, layout.offset = view.ndim, offset + moved // itemsize
    for axis in range(view.ndim):
        layout.shape[axis], layout.strides[axis] = view.shape[axis], view.strides[axis] // itemsize
        if view.strides[axis] % itemsize or (view.shape[axis] > 1 and not view.strides[axis]):
            return False
    return not moved % itemsize and count_of(view) <= cnp.PyArray_SIZE(base)


cdef object taken(PyObject *result, Loans loans):
    """What a recipe, or else the fallback, would give where NumPy gave this; or None."""
    cdef Strided view
    cdef Layout layout
    cdef Handle x = None
    cdef Py_ssize_t place
    if not IS_A(result, <PyObject *>ndarray):
        return taken_other(result, loans)
    new = adopted(result)
    if new is not None:
        return new
    for place in range(0, len(loans.pairs), 2):
        if <PyObject *>loans.pairs[place + 1] == result:
            return loans.pairs[place]
    if loans.is_fallback or not look_at(&view, <cnp.ndarray>result):
        return None
    for place in range(0, len(loans.pairs), 2):
        loan = loans.pairs[place + 1]
        if type(loan) is ndarray and BASE_OF(result) in (<PyObject *>loan, BASE_OF(<PyObject *>loan)):
            if x is None:
                x, viewed = <Handle>loans.pairs[place], loan
            elif x._cell is not (<Handle>loans.pairs[place])._cell:  # a copy, which lies where its original does
                return None
    if x is not None:
        is_view = view.kind == x._cell.node.kind and fit(&layout, &view, viewed, x.layout.offset)
        return new_view(x, &layout) if is_view else None
    return above.asarray(<object>result) if is_exclusive(result) else None  # or it is a view of NumPy's argument


cdef object taken_other(PyObject *result, Loans loans):
    cdef Strided out
    cdef Py_ssize_t place
    kind = type(<object>result)
    if kind is bool or (loans.is_fallback and (kind is str or number_kind(<object>result) != OTHER)):
        return <object>result
    if kind in kinds:
        out.ndim = 0
        x = new_result(&out, kinds[kind], 1)
        cnp.PyArray_ScalarAsCtype(<object>result, out.data)
        return x
    cdef bint is_plain_sequence = kind is tuple or kind is list
    if REFERENCES(result) > 1 or not (is_plain_sequence or (issubclass(kind, tuple) and hasattr(kind, "_make"))):
        return None
    cell, taken_items = common_cell(PySequence_Fast_ITEMS(<object>result), len(<object>result)), []
    for place in range(len(<object>result)):
        item = PySequence_Fast_ITEMS(<object>result)[place]
        x = taken(item, loans) if cell is None else adopted(item, cell)
        if x is None:
            return None
        taken_items.append(x)
    return kind(taken_items) if is_plain_sequence else kind._make(taken_items)


cdef object common_cell(PyObject **items, Py_ssize_t count):
    """That of an array of which several results are the only views, as those of `nonzero` are; or None."""
    cdef PyObject *item
    for item in items[:count]:
        if not IS_A(item, <PyObject *>ndarray) or not BASE_OF(item) or BASE_OF(item) != BASE_OF(items[0]):
            return None
    if count < 2 or REFERENCES(BASE_OF(items[0])) != count:
        return None
    return cell_of(BASE_OF(items[0]), kind_of((<cnp.ndarray>items[0]).descr))


cdef object call_at_once(function, Site site, tuple args, dict options, int64_t limit=SMALL_SIZE):
    """None unless the arguments are within the limit, and the result is about as small. It cannot write to them."""
    cdef Loans loans = new_loans()
    loans.limit = limit
    given = lent_items(args, loans, 0)
    named = UNKNOWN if given is UNKNOWN else lent_options(options, loans)
    if named is UNKNOWN or not has_default(FALLBACK, ALLOW):  # the recipe might have fallen back
        return None
    try:
        result = within_allowance(function, given, named, loans.count)
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, MemoryError) as error:
        if any([is_intruder(frame) for frame, _ in walk_tb(error.__traceback__)]):
            raise
        if isinstance(error, MemoryError):
            site.visits = 0  # so that the next calls do not try
        return None
    if limit > SMALL_SIZE and type(result) is ndarray and is_vague("cast", cnp.NPY_DOUBLE, kind_of(result.dtype)):
        return None  # it may have been cast from floats
    return None if result is None else taken(<PyObject *>result, loans)


cdef bint write_by_numpy(function, Py_ssize_t place, tuple args, dict options, bint is_fallback) except -1:
    """Says whether it called a function that writes to the argument at that place, and runs no Python code."""
    cdef Loans loans = new_loans(is_fallback)
    if len(args) <= place or not is_usual(args[place]) or (<Handle>args[place])._access is not AS_ARRAY:
        return False
    cdef Handle target = <Handle>args[place]
    others, named = lent_items(args[place + 1:], loans, 0), lent_options(options, loans)
    if loans.pending:
        evaluate_pending(loans)
        others, named = lent_items(args[place + 1:], loans, 0), lent_options(options, loans)
    if others is UNKNOWN or named is UNKNOWN or loans.pending or loans.has_strangers or is_empty(target):
        return False
    if (is_fallback and not target._cell.node.data and is_large(target)) or not make_writable(target._cell):
        return False
    with bare_lock:  # NumPy may let other threads run, and to those the array would look shared
        if not (may_write(target._cell) or writes_through(target._cell)):
            return False
        given = (*args[:place], whole_view(target, True), *others)
        function(*given, **named) if is_fallback else quietly(function, given, named)
    return True


cdef int evaluate_pending(Loans loans) except -1:
    nodes, loans.pending, loans.pairs = list(dict.fromkeys(loans.pending)), None, no_pairs
    if not launch(nodes, False):
        above.evaluate(nodes)
    return 0


cpdef object fall_back(function, tuple args, dict options, bint is_counted):
    global host_steps
    cdef Loans loans = new_loans(True)
    given = UNKNOWN if listeners else lent_items(args, loans, 0)
    named = UNKNOWN if given is UNKNOWN else lent_options(options, loans)
    cdef bint takes_arrays = bool(loans.pairs or loans.pending)
    if named is UNKNOWN or (takes_arrays and not (may_fall_back() and is_processor_in_use())):
        return above.fall_back(function, args, options, True, is_counted)
    if loans.pending:
        if any(map(above.is_streamed, loans.pending)):  # it may be too large
            return above.fall_back(function, args, options, True, is_counted)
        evaluate_pending(loans)
        given, named = lent_items(args, loans, 0), lent_options(options, loans)
        if given is UNKNOWN or named is UNKNOWN or loans.pending:
            return above.fall_back(function, args, options, True, is_counted)
    try:
        if stopwatch is not None and is_counted and takes_arrays:
            result = timed_fallback(stopwatch, function, given, named)
        else:
            result = function(*given, **named) if named else function(*given)
    except (ValueError, TypeError, FloatingPointError) as error:  # it may have wanted to write to an argument
        outcome = [error, None]
    else:
        if result is None or number_kind(result) != OTHER:
            host_steps += is_counted and takes_arrays
            return result
        if (takes_arrays or may_fall_back()) and (new := taken(<PyObject *>result, loans)) is not None:
            host_steps += is_counted and (takes_arrays or holds_array(new))
            return with_origin(new, function, loans)
        outcome = [result, list(zip(loans.pairs[::2], loans.pairs[1::2]))]
    result = given = named = loans = None  # or the arguments would look shared
    return above.fall_back(function, args, options, True, is_counted, outcome)


cdef object timed_fallback(Stopwatch timer, function, given, named):
    timer.begin("fallback", function.__name__)
    try:
        return function(*given, **named) if named else function(*given)
    finally:
        timer.end()


cdef inline bint may_fall_back() except -1:
    return has_default(FALLBACK, ALLOW) and is_plain()


cdef bint holds_array(result) except -1:
    if isinstance(result, (tuple, list)):
        return any([holds_array(each) for each in result])
    return type(result) is above.array_type


cdef object with_origin(result, function, Loans loans):
    """Outside a loop, plans and pictures name the fallback that made an input."""
    global calls
    cdef Site site = users_site()
    if site is None or site.visits >= LOOP_VISITS:
        return result
    site.visits += 1
    calls += 1
    name = f"{getattr(function, '__qualname__', None) or function.__name__} (fallback)"
    for x in result if isinstance(result, (tuple, list)) else (result,):
        if type(x) is above.array_type and not any([x is each for each in loans.pairs]):
            (<Handle>x)._cell.node.known_origin = site.code, site.instruction, name, calls
    return result


def looked_at(x):
    return whole_view(x, False) if is_eager(x) and (<Handle>x)._cell.node.data else None


cdef object whole_view(Handle x, bint is_writable):
    cdef Strided view
    locate(&view, &x.layout, x._cell.node)
    return as_ndarray(&view, x._cell.node.owner(), is_writable)


def release(Cell cell not None):
    cdef Strided view
    cdef Layout layout
    if not may_write(cell) or cell.node.kind == OTHER or len(cell.node.shape) > MAX_AXES:
        return None
    read_shape(&layout, cell.node.shape)
    locate(&view, &layout, cell.node)
    return as_ndarray(&view, cell.node.owner(), True)
