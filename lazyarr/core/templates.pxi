# Recording. A recipe's nodes depend only on its call's signature, so from the second call on they are stamped out.

cdef enum:
    SIGNATURE_BITS = 13
    MAX_VALUES = 256  # of a template
    ARRAY, NUMBER, INTEGER, REAL, SEQUENCE, OBJECT  # what stands before each argument in a signature


cdef struct Arguments:
    PyObject **items
    Py_ssize_t count


@cython.final
cdef class Part:
    """One node of a template. Its `parents` are places among the values."""

    cdef object op
    cdef tuple shape
    cdef int arity
    cdef int parents[MAX_AXES]
    cdef cnp.dtype dtype
    cdef int64_t count
    cdef bint is_summary

    def __init__(self, Node node not None, tuple parents not None, bint is_summary):
        self.op, self.shape, self.dtype, self.count = node.op, node.shape, node.dtype, node.count
        self.arity, self.is_summary = len(parents), is_summary
        if self.arity > MAX_AXES:
            raise ValueError("the node has too many parents")
        for place, parent in enumerate(parents):
            self.parents[place] = parent


@cython.final
cdef class Template:
    cdef list constants, parts
    cdef cnp.dtype number
    cdef Py_ssize_t place
    cdef Handle result
    cdef str name
    cdef bint has_summaries, has_views

    def __init__(self, str name, list constants, cnp.dtype number, list parts, Py_ssize_t place, Handle result):
        self.name, self.constants, self.number, self.parts, self.place = name, constants, number, parts, place
        self.result, self.has_summaries = result, any([(<Part?>part).is_summary for part in parts])
        self.has_views = any([type((<Part>part).op) is View for part in parts])
        if place >= MAX_VALUES or len(constants) + len(parts) + MAX_AXES > MAX_VALUES:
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


cdef bint describe(Gate gate, x, list objects) except -1:
    """Add an argument to the signature, and say whether it can be a part of one."""
    cdef Words *words = &signature_words
    cdef Node node
    cdef Layout *layout
    cdef int axis, overflow, access, is_whole
    cdef double real
    cdef int64_t word
    kind = type(x)
    if kind is above.array_type:
        if not is_usual(x):
            return False
        node, layout = (<Handle>x)._cell.node, &(<Handle>x).layout
        if not node.count or node.count == INT64_MAX or node.device is not None:
            return False
        # Such a recipe may look at where its operands come from.
        if not gate.takes_any_array and (node.marks or (not node.pinned and node.count > above.regenerated_size)):
            return False
        if is_shared(node) and not gate.is_elementwise and node.pinned >= IN_PLACE:  # its recipe may read it in place
            return False
        is_whole = (<Handle>x).window is None
        access = ((<Handle>x)._access is AS_ARRAY) | ((<Handle>x)._access is AS_SCALAR) << 1
        put(words, ARRAY | access << 8 | is_whole << 10 | node.borrowed << 11 | node.kind << 16 | layout.ndim << 24)
        for axis in range(layout.ndim):
            put(words, layout.shape[axis])
        if not is_whole:
            put_all(words, node.shape)
            put(words, layout.offset)
            for axis in range(layout.ndim):
                put(words, layout.strides[axis])
    elif gate.takes_any_number and kind is not bool and number_kind(x) != OTHER:
        put(words, NUMBER | number_kind(x) << 16)
    elif gate.takes_any_number and kind is not bool:
        return False
    elif kind is int:
        put(words, INTEGER)
        put(words, PyLong_AsLongLongAndOverflow(x, &overflow))
        return not overflow
    elif kind is float:
        real = x
        memcpy(&word, &real, sizeof(word))
        put(words, REAL)
        put(words, word)
    elif kind is tuple and len(<tuple>x) <= MAX_AXES:
        put(words, SEQUENCE | len(<tuple>x) << 16)
        for item in <tuple>x:
            if type(item) is not int or not describe(gate, item, objects):
                return False
    elif x is None or kind is bool or kind is str or kind is type or isinstance(x, cnp.dtype):
        put(words, OBJECT)
        put(words, <int64_t><void *>x)
        if objects is not None:
            objects.append(x)
    else:
        return False
    return True


cdef inline bint describe_call(Gate gate, bint is_own, Arguments args, dict options, list objects) except -1:
    cdef Py_ssize_t place
    signature_words.count = 0
    put(&signature_words, <int64_t><void *>gate)
    put(&signature_words, args.count << 2 | is_own << 1 | has_default(JIT, AUTO))
    for place in range(args.count):
        if not describe(gate, <object>args.items[place], objects):
            return False
    if options:
        for name, x in options.items():
            if type(x) is above.array_type or not describe(gate, name, objects) or not describe(gate, x, objects):
                return False
    return True


cdef inline bint is_described(Signature signature) noexcept:
    cdef Py_ssize_t nbytes = signature_words.count * sizeof(int64_t)
    return signature is not None and len(signature.words) == nbytes and not memcmp(
        PyBytes_AS_STRING(signature.words), signature_words.data, nbytes
    )


cdef Signature signature_for(Gate gate, bint is_own, Arguments args, dict options):
    """Of the call that has been described, if it has come before."""
    cdef uint64_t digest = 0
    cdef Py_ssize_t place
    cdef Signature signature
    for place in range(signature_words.count):
        digest = (digest << 5 | digest >> 59) * 0x9E3779B97F4A7C15ULL + <uint64_t>signature_words.data[place]
    place = (digest ^ digest >> 29) * 0x9E3779B97F4A7C15ULL >> (64 - SIGNATURE_BITS)
    signature = <Signature>signatures[place]
    if not is_described(signature):
        signature = <Signature>signatures[place ^ 1]
        if not is_described(signature):
            signature, objects = Signature.__new__(Signature), [gate]
            describe_call(gate, is_own, args, options, objects)
            signature.words, signature.objects = bytes_of(&signature_words), objects
            signatures[place], signatures[place ^ 1] = signature, signatures[place]
            return None
    return signature


cdef inline Template template_for(Gate gate, Site site, Arguments args, dict options):
    if args.count > MAX_AXES or not describe_call(gate, site.is_own, args, options, None):
        return None
    cdef Signature signature = <Signature>site.signature
    if not is_described(signature):
        signature = site.signature = signature_for(gate, site.is_own, args, options)
        if signature is None:
            return None
    if signature.template is None:
        given = tuple([<object>args.items[place] for place in range(args.count)])
        signature.template = in_one_step(
            above.template_of, (gate.recipe, given, options or {}, gate.takes_any_number)
        ) or False
    return None if signature.template is False else <Template>signature.template


cdef inline object stamp_for(Gate gate, Site site, a, b):
    """`b` is UNKNOWN for a call with one operand."""
    cdef PyObject *items[2]
    items[0], items[1] = <PyObject *>a, <PyObject *>b
    return stamp(gate, site, Arguments(&items[0], 1 if b is UNKNOWN else 2), None)


cdef object stamp(Gate gate, Site site, Arguments args, dict options):
    """What the gate's recipe would give, or None if it has no template for this call."""
    if site is None or get_value(capturing_now) is not None or not is_lenient():
        return None
    cdef Template template = template_for(gate, site, args, options)
    if template is None:
        return None
    cdef Py_ssize_t place
    for place in range(args.count):
        x = <object>args.items[place]
        if type(x) is above.array_type and calls_python(template, (<Handle>x)._cell.node):
            return in_one_step(stamp_later, (template, site, <size_t>args.items, args.count))
    return stamp_out(template, site, args)


cdef inline bint calls_python(Template template, Node operand) except -1:
    """Whether stamping may, for a snapshot or a mark. A handler could then write between two of its reads."""
    if template.result is None and operand.marks:
        return True
    return is_shared(operand) and (template.has_views or operand.pinned >= THREADED_BYTES)


cdef object stamp_later(Template template, Site site, size_t items, Py_ssize_t count):
    return stamp_out(template, site, Arguments(<PyObject **>items, count))


cdef object stamp_out(Template template, Site site, Arguments args):
    cdef Handle target
    cdef Node node
    cdef list summaries = [] if template.has_summaries else None
    origin = above.caller(template.name, 1) if site.is_own else None
    if template.result is None:
        lock_graph()  # threads may write to separate parts of one array
        try:
            target = <Handle>args.items[0]
            node = None if is_shared(target._cell.node) else stamped(template, site, origin, args, summaries)
            if node is None:
                return None
            target._cell.node = node
        finally:
            unlock_graph()
    else:
        node = stamped(template, site, origin, args, summaries)
        if node is None:
            return None
        target = new_handle(new_cell(node), &template.result.layout, template.result._access)
        target.window = template.result.window
    node = None  # or it would count as a holder
    while summaries:
        note_summary(summaries.pop())
    consider(target._cell)
    return target


cdef Node stamped(Template template, Site site, origin, Arguments args, list summaries):
    """The template's last node; or None if a number does not fit it."""
    global calls
    cdef PyObject *values[MAX_VALUES]
    cdef Py_ssize_t place, count = 0
    cdef Node node
    cdef Part part
    cdef tuple parents
    calls += 1
    cdef int64_t call = calls
    try:
        for place in range(args.count):
            x = <object>args.items[place]
            if type(x) is above.array_type:
                values[count] = owned((<Handle>x)._cell.node)
                count += 1
            elif template.number is not None:
                node = new_scalar(template.number)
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
            node.begin(part.op, parents, part.shape, part.dtype, part.count)
            values[count] = owned(node)
            count += 1
            if part.is_summary:
                summaries.append(node)
        return settled(<Node>values[template.place])
    finally:
        for place in range(count):
            Py_XDECREF(values[place])


cdef inline PyObject *owned(x) noexcept:
    Py_INCREF(x)
    return <PyObject *>x
