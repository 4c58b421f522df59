# Recording. A recipe's nodes depend only on its call's signature, so from the second call on they are stamped out.

cdef enum:
    MAX_TEMPLATES = 8192
    ARRAY, NUMBER, INTEGER, REAL, SEQUENCE, OBJECT  # what stands before each argument in a signature


@cython.final
cdef class Part:
    """One node of a template. Its `parents` are places among the values."""

    cdef object op
    cdef tuple shape, parents
    cdef cnp.dtype dtype
    cdef int64_t count
    cdef bint is_summary

    def __init__(self, Node node not None, tuple parents not None, bint is_summary):
        self.op, self.shape, self.dtype, self.count = node.op, node.shape, node.dtype, node.count
        self.parents, self.is_summary = parents, is_summary


@cython.final
cdef class Template:
    cdef list constants, parts
    cdef cnp.dtype number
    cdef Py_ssize_t place
    cdef Handle result
    cdef str name

    def __init__(self, str name, list constants, cnp.dtype number, list parts, Py_ssize_t place, Handle result):
        self.name, self.constants, self.number, self.parts, self.place = name, constants, number, parts, place
        self.result = result


@cython.final
cdef class Signature:
    """It holds the `objects` that its words have by address. `template` is None until the call comes again."""

    cdef bytes words
    cdef list objects
    cdef object template


cdef dict signatures = {}  # by a hash of the words
cdef Words signature_words  # no Python code runs while it is in use


cdef bint describe(Gate gate, x, list objects) except -1:
    """Add an argument to the signature, and say whether it can be a part of one."""
    cdef Words *words = &signature_words
    cdef Node node
    cdef Layout *layout
    cdef int axis, overflow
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
        if not gate.takes_any_array and (node.marks or not node.pinned):
            return False
        put(words, ARRAY | node.kind << 16 | layout.ndim << 24 | node.borrowed << 30)
        put(words, <int64_t><void *>(<Handle>x)._access)
        put_all(words, node.shape)
        put(words, layout.offset)
        for axis in range(layout.ndim):
            put(words, layout.shape[axis])
            put(words, layout.strides[axis])
    elif gate.takes_any_number and kind is not bool and number_kind(x) != OTHER:
        put(words, NUMBER | number_kind(x) << 16)
    elif kind is int:
        put(words, INTEGER)
        put(words, PyLong_AsLongLongAndOverflow(x, &overflow))
        return not overflow
    elif kind is float:
        real = x
        memcpy(&word, &real, sizeof(word))
        put(words, REAL)
        put(words, word)
    elif kind is tuple and len(<tuple>x) <= MAX_AXES and not gate.takes_any_number:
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


cdef bint describe_call(Gate gate, bint is_own, tuple args, dict options, list objects) except -1:
    signature_words.count = 0
    put(&signature_words, <int64_t><void *>gate)
    put(&signature_words, len(args) << 2 | is_own << 1 | has_default(JIT, AUTO))
    for x in args:
        if not describe(gate, x, objects):
            return False
    if options:
        for name, x in options.items():
            if type(x) is above.array_type or not describe(gate, name, objects) or not describe(gate, x, objects):
                return False
    return True


cdef Template template_for(Gate gate, bint is_own, tuple args, dict options):
    cdef uint64_t digest = 0
    cdef Py_ssize_t place, nbytes
    cdef Signature signature
    if not describe_call(gate, is_own, args, options, None):
        return None
    for place in range(signature_words.count):
        digest = (digest << 5 | digest >> 59) * 0x9E3779B97F4A7C15ULL + <uint64_t>signature_words.data[place]
    key, nbytes = (digest ^ digest >> 29) * 0x9E3779B97F4A7C15ULL >> 34, signature_words.count * sizeof(int64_t)
    signature = signatures.get(key)
    cdef bint may_match = signature is not None and len(signature.words) == nbytes
    if not may_match or memcmp(<char *>signature.words, signature_words.data, nbytes):
        signature, objects = Signature.__new__(Signature), [gate]
        describe_call(gate, is_own, args, options, objects)
        signature.words, signature.objects = bytes_of(&signature_words), objects
        if len(signatures) >= MAX_TEMPLATES:
            signatures.clear()
        signatures[key] = signature
        return None
    if signature.template is None:
        signature.template = above.template_of(gate.recipe, args, options or {}, gate.takes_any_number) or False
    return None if signature.template is False else signature.template


cdef object stamp(Gate gate, Site site, tuple args, dict options):
    """What the gate's recipe would give, or None if it has no template for this call."""
    global calls
    cdef Node node
    cdef Part part
    cdef Handle target
    cdef tuple parents
    cdef Py_ssize_t place
    if site is None or get_value(capturing_now) is not None or not is_lenient():
        return None
    cdef Template template = template_for(gate, site.is_own, args, options)
    if template is None:
        return None
    origin = above.caller(template.name, 1) if site.is_own else None
    calls += 1
    cdef int64_t call = calls
    cdef bint writes = template.result is None
    cdef list values = [], summaries = None
    if writes:  # threads may write to separate parts of one array
        lock_graph()
    try:
        for x in args:
            if type(x) is above.array_type:
                values.append((<Handle>x)._cell.node)
            elif template.number is not None:
                node = new_scalar(template.number)
                if type(x) is not float and type(x) is not int and <tuple>get_value(tapes_now):
                    return None
                if not put_number(x, number_kind(x), node.kind, node.data):
                    return None
                values.append(node)
        if template.constants:
            values.extend(template.constants)
        for part in template.parts:
            parents = PyTuple_New(len(part.parents))
            for place in range(len(part.parents)):
                parent = values[<Py_ssize_t>part.parents[place]]
                Py_INCREF(parent)
                PyTuple_SET_ITEM(parents, place, parent)
            node = Node.__new__(Node)
            if origin is None:
                node.site, node.name, node.call = site, template.name, call
            else:
                node.known_origin = origin
            node.begin(part.op, parents, part.shape, part.dtype, part.count)
            values.append(node)
            if part.is_summary:
                summaries = [*(summaries or ()), node]
        node = values[template.place]
        if writes:
            target = args[0]
            target._cell.node = node
        else:
            target = new_handle(new_cell(node), &template.result.layout, template.result._access)
            target.window = template.result.window
    finally:
        if writes:
            unlock_graph()
    values = parents = parent = None  # or they would count as holders
    if summaries is not None:
        while summaries:
            above.note_summary(summaries.pop())
    if node.depth >= above.watched_depth or node.pinned > above.suspect_bytes:
        node = None
        above.consider(target._cell)
    return target
