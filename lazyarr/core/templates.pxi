# Recording. A recipe's nodes depend only on its call's signature, so from the second call on they are stamped out.

cdef enum:
    SIGNATURE_BITS = 13
    MAX_VALUES = 256  # of a template
    MAX_ITEMS = 32  # of a list in a signature, and of the arrays of a call
    MAX_NESTING = 3
    MAX_MOVES = 32  # of one window, that are remembered
    ARRAY, NUMBER, VALUE, TUPLE, LIST, SLICE, OBJECT  # what stands before each argument in a signature

cdef object new_tuple = getattr(tuple, "__new__")  # with no Python code, which that of a named tuple has


cdef struct Arguments:
    PyObject **items
    Py_ssize_t count


cdef struct Operands:  # the arrays among the arguments, and the number that is a slot
    PyObject *arrays[MAX_ITEMS]
    PyObject *number
    int count
    bint omits_sizes


@cython.final
cdef class Part:
    """One node of a template. Its `parents` are places among the values.

    Its window may move with that of the operand that it `follows`, which had this `offset`.
    """

    cdef object op
    cdef tuple shape
    cdef int arity
    cdef int parents[MAX_AXES]
    cdef cnp.dtype dtype
    cdef int64_t count
    cdef bint is_summary
    cdef Py_ssize_t follows, offset
    cdef dict moved_ops  # by the operand's offset

    def __init__(self, Node node not None, tuple parents not None, bint is_summary, follows, offset):
        self.follows, self.offset, self.moved_ops = follows, offset, {}
        self.op, self.shape, self.dtype, self.count = node.op, node.shape, node.dtype, node.count
        self.arity, self.is_summary = len(parents), is_summary
        if self.arity > MAX_AXES:
            raise ValueError("the node has too many parents")
        for place, parent in enumerate(parents):
            self.parents[place] = parent

    cdef bint suits_any_size(self) except -1:
        """Whether it is a map, or a reduction to one number."""
        return type(self.op) is Map or (type(self.op) is Reduce and not self.shape)

    cdef object op_at(self, Py_ssize_t offset):
        op = self.op if offset == self.offset else self.moved_ops.get(offset)
        if op is None:
            if len(self.moved_ops) == MAX_MOVES:
                self.moved_ops = {}
            shape, strides, start = <tuple>(<tuple>self.op)[0]
            window = new_tuple(Window, (shape, strides, start + offset - self.offset))
            op = self.moved_ops[offset] = new_tuple(type(self.op), (window, *(<tuple>self.op)[1:]))
        return op


@cython.final
cdef class Output:
    """A result that is laid out as its `model`: the value at a place; or a view of the operand there, `moved` on."""

    cdef Handle model  # None for the operand itself
    cdef Py_ssize_t place, moved
    cdef bint is_view

    def __init__(self, Handle model, Py_ssize_t place, moved=None):
        if model is not None and model.layout.ndim < 0:
            raise ValueError("the result has a layout that the core cannot copy")
        self.model, self.place, self.is_view, self.moved = model, place, moved is not None, moved or 0

    cdef bint is_whole(self) except -1:
        return self.model is None or (not self.is_view and self.model._window is None)


@cython.final
cdef class Template:
    cdef list constants, parts, outputs
    cdef cnp.dtype number
    cdef object container  # of the outputs, if there are several
    cdef Py_ssize_t written, new_state  # the places of an operand and of its next value, or -1
    cdef str name
    cdef bint has_summaries, has_views, is_small, is_one_view, suits_any_size

    def __init__(
        self, str name, list constants, cnp.dtype number, list parts, list outputs, container, written, new_state
    ):
        self.name, self.constants, self.number, self.parts = name, constants, number, parts
        self.outputs, self.container, self.written, self.new_state = outputs, container, written, new_state
        self.has_summaries = any([(<Part?>part).is_summary for part in parts])
        self.has_views = any([type((<Part>part).op) is View for part in parts])
        self.is_small = all([(<Part>part).count <= SMALL_SIZE for part in parts])
        self.suits_any_size = (
            all([(<Part>part).suits_any_size() for part in parts]) and not any([each.shape for each in constants])
            and all([(<Output>each).is_whole() for each in outputs])
        )
        self.is_one_view = written < 0 and container is None and (<Output?>outputs[0]).is_view
        if len(constants) + len(parts) + MAX_ITEMS >= MAX_VALUES:
            raise ValueError("the recipe has too many nodes")


@cython.final
cdef class Signature:
    """It holds the `objects` that its words have by address. `template` is None until the call comes again."""

    cdef bytes words
    cdef list objects
    cdef object template


cdef list signatures = [None] * (1 << SIGNATURE_BITS)  # by a hash of the words; two neighbours share their places
cdef Words signature_words  # no Python code runs while it is in use


def forget_calls():
    forget_sites()
    forget_costs()
    signatures[:] = [None] * len(signatures)
    forget_layouts()
    map_loops.clear()
    structure_for.cache_clear()


cdef inline uint64_t mixed(uint64_t digest, int64_t word) noexcept:
    return (digest << 5 | digest >> 59) * 0x9E3779B97F4A7C15ULL + <uint64_t>word


cdef inline Py_ssize_t place_for(uint64_t digest) noexcept:
    return (digest ^ digest >> 29) * 0x9E3779B97F4A7C15ULL >> (64 - SIGNATURE_BITS)


cdef inline bint is_whole_cell(Handle x) except -1:
    cdef Layout layout
    if x.window is not UNKNOWN or elements_in(&x.layout) != x._cell.node.count:
        return x.window is None
    read_shape(&layout, x._cell.node.shape)
    return is_same_window(x, x._cell, &layout)


cdef bint describe_array(Gate gate, Handle x, bint omits_sizes) except -1:
    cdef Words *words = &signature_words
    cdef Node node = x._cell.node
    cdef Layout *layout = &x.layout
    cdef int axis, access, is_whole = not gate.only_views and is_whole_cell(x)
    if not node.count or node.count == INT64_MAX or node.device is not None:
        return False
    # Such a recipe may look at where its operands come from.
    if not gate.takes_any_array and (
        node.marks or node.op is SCALAR or (not node.pinned and node.count > above.regenerated_size)
    ):
        return False
    # Its recipe may read it in place.
    if is_shared(node) and not (gate.is_elementwise or gate.only_views) and node.pinned >= IN_PLACE:
        return False
    access = (x._access is AS_ARRAY) | (x._access is AS_SCALAR) << 1
    put(words, ARRAY | access << 8 | is_whole << 10 | node.borrowed << 11 | node.kind << 16 | layout.ndim << 24)
    for axis in range(layout.ndim):
        put(words, -1 if omits_sizes and layout.shape[axis] > 1 else layout.shape[axis])
    if not is_whole:
        for axis in range(layout.ndim):
            put(words, layout.strides[axis])
        if not gate.only_views:
            put_all(words, node.shape)
            put(words, layout.offset if elements_in(layout) >= node.count else 0)  # a part may be anywhere
    return True


cdef bint describe(Gate gate, x, int depth, Operands *operands, list objects) except -1:
    """Add an argument to the signature, and say whether it can be a part of one. Options have a `depth` of 1."""
    cdef Words *words = &signature_words
    cdef int overflow = 0, given
    cdef int64_t bits[2]
    kind = type(x)
    if kind is above.array_type:
        if not is_usual(x) or operands.count == MAX_ITEMS:
            return False
        operands.arrays[operands.count] = <PyObject *>x
        operands.count += 1
        return describe_array(gate, <Handle>x, operands.omits_sizes)
    if x is None or kind is bool or kind is str or kind is type or x is Ellipsis:
        given = OTHER
    elif kind is tuple or kind is list:
        if len(x) > MAX_ITEMS or depth > MAX_NESTING:
            return False
        put(words, (TUPLE if kind is tuple else LIST) | len(x) << 16)
        for item in x:
            if not describe(gate, item, depth + 1, operands, objects):
                return False
        return True
    elif kind is slice:
        put(words, SLICE)
        for item in (x.start, x.stop, x.step):
            if not (item is None or type(item) is int) or not describe(gate, item, 1, operands, objects):
                return False
        return True
    elif (given := number_kind(x)) == OTHER and not isinstance(x, cnp.dtype):
        return False
    if given == OTHER:
        put(words, OBJECT)
        put(words, <int64_t><void *>x)
        if objects is not None:
            objects.append(x)
    elif gate.takes_any_number and not depth:
        if operands.number:
            return False
        put(words, NUMBER | given << 16)
        operands.number = <PyObject *>x
    else:
        bits[0] = bits[1] = 0
        if given == WEAK_INT:
            bits[0] = PyLong_AsLongLongAndOverflow(x, &overflow)
        elif given < KINDS:
            cnp.PyArray_ScalarAsCtype(x, bits)
        else:
            put_number(x, given, cnp.NPY_CDOUBLE, <char *>bits)
        put(words, VALUE | given << 16)
        put(words, bits[0])
        put(words, bits[1])
    return not overflow


cdef inline bint describe_call(
    Gate gate, bint is_own, Arguments args, dict options, Operands *operands, list objects
) except -1:
    cdef Py_ssize_t place
    signature_words.count, operands.count, operands.number = 0, 0, NULL
    put(&signature_words, <int64_t><void *>gate)
    put(&signature_words, args.count << 2 | is_own << 1 | has_default(JIT, AUTO))
    for place in range(args.count):
        if not describe(gate, <object>args.items[place], 0, operands, objects):
            return False
    if options:
        for name, x in options.items():
            if not describe(gate, name, 1, operands, objects) or not describe(gate, x, 1, operands, objects):
                return False
    return True


cdef inline bint is_described(Signature signature) noexcept:
    cdef Py_ssize_t nbytes = signature_words.count * sizeof(int64_t)
    return signature is not None and len(signature.words) == nbytes and not memcmp(
        PyBytes_AS_STRING(signature.words), signature_words.data, nbytes
    )


cdef Signature signature_for(Gate gate, bint is_own, Arguments args, dict options, bint omits_sizes):
    """Of the call that has been described, if it has come before."""
    cdef uint64_t digest = 0
    cdef Py_ssize_t place
    cdef Signature signature
    cdef Operands operands
    operands.omits_sizes = omits_sizes
    for place in range(signature_words.count):
        digest = mixed(digest, signature_words.data[place])
    place = place_for(digest)
    signature = <Signature>signatures[place]
    if not is_described(signature):
        signature = <Signature>signatures[place ^ 1]
        if not is_described(signature):
            signature, objects = Signature.__new__(Signature), [gate]
            if describe_call(gate, is_own, args, options, &operands, objects):
                signature.words, signature.objects = bytes_of(&signature_words), objects
                if signatures[place] is not None:
                    signatures[place ^ 1] = signatures[place]
                signatures[place] = signature
            return None
    return signature


cdef Node shared_shape(Operands *operands):
    """If all that have axes are whole, large and of one shape: the node of one. Their maps are the same at any size."""
    cdef Node node, found = None
    cdef int place
    for place in range(operands.count):
        node = (<Handle>operands.arrays[place])._cell.node
        if not is_whole_cell(<Handle>operands.arrays[place]):
            return None
        if node.shape:
            if node.count <= SMALL_SIZE or (found is not None and node.shape != found.shape):
                return None
            found = node
    return found


cdef inline Template template_for(Gate gate, Site site, Arguments args, dict options, Operands *operands):
    """The `operands` are borrowed, perhaps from a list: they last only until Python code runs."""
    if site is None or get_value(capturing_now) is not None or not is_lenient():
        return None
    operands.omits_sizes = False
    if not describe_call(gate, site.is_own, args, options, operands, None):
        return None
    cdef Signature signature = <Signature>site.signature
    cdef Node model
    if not is_described(signature):
        signature = site.signature = signature_for(gate, site.is_own, args, options, False)
        if signature is None and gate.serves_any_size:
            operands.omits_sizes = True
            is_plain = describe_call(gate, site.is_own, args, options, operands, None)
            model = shared_shape(operands) if is_plain else None
            # The recipe of a far larger sum has more nodes.
            if model is not None and not (gate.is_reduction and model.count > UNPLANNED_SIZE):
                signature = signature_for(gate, site.is_own, args, options, True)
            model = None
        if signature is None:
            return None
    if signature.template is None:
        given = tuple_from(args.items, args.count)
        number = <object>operands.number if operands.number else None
        made = in_one_step(above.template_of, (gate.recipe, given, options or {}, number, gate.only_views))
        if not describe_call(gate, site.is_own, args, options, operands, None) or not is_described(signature):
            return None
        serves = made and (not operands.omits_sizes or (<Template>made).suits_any_size)
        signature.template = made if serves else False
    return None if signature.template is False else <Template>signature.template


cdef inline object stamp_for(Gate gate, Site site, a, b, bint is_in_loop=False):
    """`b` is UNKNOWN for a call with one operand."""
    cdef PyObject *items[2]
    items[0], items[1] = <PyObject *>a, <PyObject *>b
    return stamp(gate, site, Arguments(&items[0], 1 if b is UNKNOWN else 2), None, is_in_loop)


cdef object stamp(Gate gate, Site site, Arguments args, dict options, bint is_in_loop):
    """What the gate's recipe would give, with UNKNOWN for None; or None if it has no template for this call."""
    cdef Operands operands
    cdef Template template = template_for(gate, site, args, options, &operands)
    return None if template is None else stamp_holding(template, site, &operands, is_in_loop)


cdef object stamp_again(Gate gate, Site site, Arguments args, dict options):
    """In a loop, if the line's last call had this signature and a template. It makes none."""
    cdef Operands operands
    cdef Signature signature = <Signature>site.signature
    operands.omits_sizes = False
    if signature is None or type(signature.template) is not Template:
        return None
    if describe_call(gate, site.is_own, args, options, &operands, None) and is_described(signature):
        return stamp_holding(<Template>signature.template, site, &operands, True)
    site.signature = None
    return None


cdef object stamp_holding(Template template, Site site, Operands *operands, bint is_in_loop):
    """In a loop, small work is computed at once."""
    cdef int place
    cdef bint calls_python = False, computes = is_in_loop and template.is_small, are_stored = True
    cdef Node node
    if template.is_one_view:
        return view_for(<Output>template.outputs[0], operands)
    for place in range(operands.count):
        Py_INCREF(<object>operands.arrays[place])
    try:
        for place in range(operands.count):  # for a snapshot or a mark; a handler could then write between two reads
            node = (<Handle>operands.arrays[place])._cell.node
            are_stored &= node.data != NULL and not node.marks
            calls_python |= template.written >= 0 and len(node.marks) > 0
            calls_python |= is_shared(node) and (template.has_views or node.pinned >= THREADED_BYTES)
        node = None
        if calls_python:
            result = in_one_step(stamp_later, (template, site, <size_t>operands))
        else:
            result = stamp_out(template, site, operands, not (computes and are_stored))
        if computes and result is not None:
            are_stored &= not listeners and not claimed_nodes
            settle_small(<object>operands.arrays[template.written] if template.written >= 0 else result, are_stored)
        return result
    finally:
        for place in range(operands.count):
            Py_XDECREF(operands.arrays[place])


cdef int settle_small(result, bint are_stored) except -1:
    """If the operands `are_stored`, there is only the template to compute, and no need to look at a graph."""
    if type(result) is not above.array_type:
        for x in result:
            settle_small(x, are_stored)
        return 0
    cdef Node node = (<Handle>result)._cell.node
    if node.data or node.scale != ENCLOSED or node.marks:
        return 0
    return compute_from_below(node, True) if are_stored and node.depth < MAX_VALUES else store(node, False)


cdef int compute_from_below(Node node, bint is_root) except -1:
    cdef Node parent
    for parent in node.parents:
        if not parent.data:
            compute_from_below(parent, False)
    parent = None  # or an update could not take over its memory
    return compute(node) if is_root or type(node.op) is not View else 0


cdef object stamp_later(Template template, Site site, size_t operands):
    return stamp_out(template, site, <Operands *>operands, True)


cdef inline object view_for(Output output, Operands *operands):
    cdef Handle x = <Handle>operands.arrays[output.place]
    if output.model is None:
        return x
    cdef Handle view = new_view(x, &output.model.layout)
    view.layout.offset, view._access = x.layout.offset + output.moved, output.model._access
    return view


cdef object stamp_out(Template template, Site site, Operands *operands, bint stays_pending):
    cdef Handle target
    cdef list summaries = [] if template.has_summaries and stays_pending else None
    origin = above.caller(template.name, 1) if site.is_own and template.parts else None
    if template.written < 0:
        result = stamped(template, site, origin, operands, summaries)
    else:
        target = <Handle>operands.arrays[template.written]
        lock_graph()  # threads may write to separate parts of one array
        try:
            result = None if is_shared(target._cell.node) else stamped(template, site, origin, operands, summaries)
        finally:
            unlock_graph()
    if result is None:
        return None
    while summaries:
        note_summary(summaries.pop())
    if template.container is None:
        consider((<Handle>result)._cell if template.written < 0 else target._cell)
        return result
    for target in result:
        consider(target._cell)
    return template.container(result)


cdef object stamped(Template template, Site site, origin, Operands *operands, list summaries):
    """The result, or a list of them; or None if the number does not fit."""
    global calls
    cdef PyObject *values[MAX_VALUES]
    cdef Py_ssize_t place, count = 0
    cdef Node node, model = shared_shape(operands) if operands.omits_sizes else None
    cdef Part part
    cdef tuple parents
    calls += 1
    cdef int64_t call = calls
    try:
        for place in range(operands.count):
            values[count] = owned((<Handle>operands.arrays[place])._cell.node)
            count += 1
        if template.number is not None:
            node, x = new_scalar(template.number), <object>operands.number
            if not put_number(x, number_kind(x), node.kind, node.data):
                return None
            values[count] = owned(node)
            count += 1
        for x in template.constants:
            values[count] = owned(x)
            count += 1
        for x in template.parts:
            part = <Part>x
            parents = PyTuple_New(part.arity)
            for place in range(part.arity):
                PyTuple_SET_ITEM(parents, place, <object>owned(<object>values[part.parents[place]]))
            node = Node.__new__(Node)
            if origin is None:
                node.site, node.name, node.call = site, template.name, call
            else:
                node.known_origin = origin
            op = part.op if part.follows < 0 else part.op_at((<Handle>operands.arrays[part.follows]).layout.offset)
            if model is not None and part.shape:
                node.begin(op, parents, model.shape, part.dtype, model.count)
            else:
                node.begin(op, parents, part.shape, part.dtype, part.count)
            values[count] = owned(node)
            count += 1
            if part.is_summary and summaries is not None:
                summaries.append(node)
        if template.written >= 0:
            (<Handle>operands.arrays[template.written])._cell.node = settled(<Node>values[template.new_state])
        if template.container is None:
            return output_of(<Output>template.outputs[0], values, operands) if template.outputs else UNKNOWN
        return [output_of(<Output>x, values, operands) for x in template.outputs]
    finally:
        for place in range(count):
            Py_XDECREF(values[place])


cdef inline object output_of(Output output, PyObject **values, Operands *operands):
    if output.is_view:
        return view_for(output, operands)
    cdef Handle model = output.model
    cdef Handle x = new_handle(new_cell(settled(<Node>values[output.place])), &model.layout, model._access)
    x.window = model.window
    if operands.omits_sizes:
        read_shape(&x.layout, x._cell.node.shape)
    return x


cdef inline PyObject *owned(x) noexcept:
    Py_INCREF(x)
    return <PyObject *>x


cdef inline tuple tuple_from(PyObject **items, Py_ssize_t count):
    cdef tuple made = PyTuple_New(count)
    cdef Py_ssize_t place
    for place in range(count):
        PyTuple_SET_ITEM(made, place, <object>owned(<object>items[place]))
    return made
