# The gate that every public function passes. It picks: at once, a template, or the recipe in Python.

cdef object make_array = numpy.array

cdef extern from "Python.h":
    """
    /* A class that is made at run time does not inherit this. */
    static void call_by_vector(PyObject *object, void *function_at, PyTypeObject *base) {
        if (Py_TYPE(object)->tp_call == base->tp_call) {
            Py_TYPE(object)->tp_vectorcall_offset = (char *)function_at - (char *)object;
            Py_TYPE(object)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
        }
    }
    """
    void call_by_vector(object, void *, PyTypeObject *)
    Py_ssize_t PyVectorcall_NARGS(size_t)
    unsigned long Py_TPFLAGS_METHOD_DESCRIPTOR

cdef dict no_options = {}  # which nothing changes


cdef class Gate:
    cdef readonly object recipe
    cdef object at_once, in_bulk, resolve_loop
    cdef list loops
    cdef bint has_templates, takes_any_array, takes_any_number, only_views, binds, falls_back, is_counted
    cdef bint is_elementwise, is_product, is_reduction, is_mean, is_norm
    cdef int identity
    cdef bint writes, is_one_step, prefers_templates, serves_any_size
    cdef int finds  # the position of the largest if positive, and of the least if negative
    cdef int arity, size_at
    cdef void *vectorcall
    cdef dict __dict__

    def __init__(
        self, recipe, *, at_once=None, resolve_loop=None, loop_use="map", arity=2, templates=None, binds=False,
        prefers_templates=False, in_one_step=True, writes=False, falls_back=False, is_counted=True,
        serves_any_size=False, in_bulk=(None, 0),
    ):
        self.recipe, self.at_once, self.resolve_loop, self.arity = recipe, at_once, resolve_loop, arity
        self.binds, self.writes, self.falls_back, self.is_counted = binds, writes, falls_back, is_counted
        self.prefers_templates, (self.in_bulk, self.size_at) = prefers_templates, in_bulk
        self.is_product, self.is_mean = loop_use == "product", loop_use == "mean"
        self.is_norm = loop_use == "linalg.norm"
        self.is_reduction = loop_use not in ("map", "product")
        self.identity = identity_of("sum" if self.is_mean or self.is_norm else loop_use)
        self.is_elementwise = loop_use == "map" and resolve_loop is not None
        self.finds = (loop_use == "argmax") - (loop_use == "argmin")
        self.has_templates, self.takes_any_number = templates is not None, templates == "any operands"
        self.takes_any_array, self.only_views = templates != "stored arrays", templates == "views"
        self.serves_any_size = serves_any_size or self.is_elementwise
        self.is_one_step = in_one_step and (resolve_loop is not None or templates is not None)
        self.vectorcall = <void *>call_gate
        call_by_vector(self, &self.vectorcall, <PyTypeObject *>Gate)

    def __get__(self, instance, owner):
        return PyMethod_New(self, instance) if self.binds and instance is not None else self

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return f"<function {self.__module__}.{self.__qualname__}>"

    def __call__(self, *args, **options):
        return self.call(args, options)

    @cython.final
    cdef object call(self, tuple args, dict options):
        if self.falls_back:
            return self.by_numpy(args, options)
        if (self.is_elementwise or self.is_product) and not options and len(args) == self.arity:
            result = self.quickly(args[0], args[1] if len(args) == 2 else UNKNOWN)
        else:
            result = self.without_recipe(args, options) if self.at_once is not None or self.has_templates else None
        if result is not None:
            return None if result is UNKNOWN else result
        if self.is_one_step or "out" in options:
            return in_one_step(self.recipe, args, options, options.get("out"))
        return self.recipe(*args, **options)

    @cython.final
    cdef object without_recipe(self, tuple args, dict options):
        """None if the recipe must do it, and UNKNOWN for a result of None."""
        cdef Site site = current_site()
        cdef Arguments given = Arguments(PySequence_Fast_ITEMS(args), len(args))
        if self.only_views and (result := stamp(self, site, given, options, False)) is not None:
            return result
        cdef bint is_in_loop = runs_at_once(site)
        if is_in_loop and (result := self.right_away(site, args, options)) is not None:
            return result
        if not self.has_templates or self.only_views:
            return None
        if self.is_elementwise and not any([type(x) is above.array_type for x in args[:self.arity]]):
            return None  # its recipe computes with the numbers
        return stamp(self, site, given, options, is_in_loop)

    @cython.final
    cdef object right_away(self, Site site, tuple args, dict options):
        cdef int64_t limit
        if self.is_elementwise:
            if len(args) + len(options) != self.arity + 1 or (options and "out" not in options):
                return None
            return self.into(args[:self.arity], options["out"] if options else args[self.arity])
        if self.is_reduction and (result := reduce_at_once(self, args, options)) is not None:
            return result
        if self.at_once is make_array and len(args) == 1 and not options and (result := of_floats(args[0])) is not None:
            return result
        if self.at_once is None:
            return None
        if self.prefers_templates:
            result = stamp_again(self, site, Arguments(PySequence_Fast_ITEMS(args), len(args)), options)
            if result is not None:
                return result
        if not self.writes:
            is_unplanned = not self.is_reduction and not self.serves_any_size and has_new_shapes(self, args)
            limit = UNPLANNED_SIZE if is_unplanned else SMALL_SIZE
            return call_at_once(self.at_once, site, args, options, limit)
        try:
            is_written = has_default(FALLBACK, ALLOW) and write_by_numpy(self.at_once, 0, args, options, False)
        except (TypeError, ValueError, IndexError, OverflowError):  # before it has written
            return None
        return UNKNOWN if is_written else None

    @cython.final
    cdef inline Loop loop_for(self, int first, int second):
        cdef int place = first * OPERAND_KINDS + second
        if self.loops is None:
            self.loops = [UNKNOWN] * (OPERAND_KINDS * OPERAND_KINDS)
        loop = self.loops[place]
        if loop is UNKNOWN:
            given = [*dtypes, int, float, complex]
            loop = self.loops[place] = self.resolve_loop(given[first], given[second])
        return <Loop>loop

    @cython.final
    cdef object quickly(self, a, b):
        """For a ufunc or an operator. None if the recipe must do it."""
        cdef Site site
        if type(a) is not above.array_type and type(b) is not above.array_type:
            if number_kind(a) != OTHER and (b is UNKNOWN or number_kind(b) != OTHER):
                return None if self.is_product else self.of_numbers(a, b)
        site = current_site()
        cdef bint has_large = is_large(a) or is_large(b), is_in_loop = not has_large and runs_at_once(site)
        if is_in_loop and (result := map_at_once(self, a, b, False, SMALL_SIZE)) is not None:
            return result
        if is_in_loop and (result := self.with_odd_operands(site, a, b)) is not None:
            return result
        if not self.has_templates:
            return None
        a, b = as_operand(a), as_operand(b)
        # A product fuses with nothing, so one with a small result may as well run now.
        if has_large and (runs_at_once(site) if self.is_product else never_repeats(self, site, a, b)):
            limit = UNPLANNED_SIZE if self.is_product else unplanned_size(a, b)
            if (result := map_at_once(self, a, b, False, limit)) is not None:
                return result
        return stamp_for(self, site, a, b, is_in_loop)

    cdef object with_odd_operands(self, Site site, a, b):
        """Lists, the parts of complex arrays, arrays without elements, and stacks of matrices."""
        first, second = as_plain(a, b), as_plain(b, a)
        if first is not a or second is not b:
            return map_at_once(self, first, second, False, SMALL_SIZE)
        if self.at_once is None or not (self.is_product or is_empty(a) or is_empty(b)):
            return None
        return call_at_once(self.at_once, site, (a,) if b is UNKNOWN else (a, b), None)

    cdef object into(self, tuple args, out):
        """A ufunc's small result, written to `out`. None if the recipe must do it."""
        if not is_eager(out) or (<Handle>out)._access is not AS_ARRAY:
            return None
        for x in args:
            if type(x) is above.array_type and not (is_eager(x) and prepare_write((<Handle>out)._cell, x)):
                return None
        cdef Handle result = map_at_once(self, args[0], args[1] if len(args) == 2 else UNKNOWN, False, SMALL_SIZE)
        cdef Layout *layout = &(<Handle>out).layout
        if result is None or result._cell.node.kind != (<Handle>out)._cell.node.kind:
            return None
        if result.layout.ndim != layout.ndim or memcmp(result.layout.shape, layout.shape, layout.ndim * sizeof(size_t)):
            return None
        return out if write_at_once((<Handle>out)._cell, layout, result, SMALL_SIZE) else None

    cdef object of_numbers(self, a, b):
        """With no array about, NumPy's own scalar is what a program expects."""
        cdef Strided operands[2]
        cdef Strided out
        cdef int first = number_kind(a), second = 0 if b is UNKNOWN else number_kind(b)
        cdef Loop loop = self.loop_for(first, second)
        if loop is None or loop.count != 1 + (b is not UNKNOWN) or not is_lenient():
            return None
        if take_operand(&operands[0], a, first, loop.operands[0]) is None:
            return None
        if b is not UNKNOWN and take_operand(&operands[1], b, second, loop.operands[1]) is None:
            return None
        out.data, out.ndim, out.kind = <char *>out.bits, 0, loop.result
        return PyArray_Scalar(out.data, dtypes[out.kind], NULL) if run_loop(loop, operands, &out) else None

    cdef object by_numpy(self, tuple args, dict options):
        """For a function with no recipe but the fallback."""
        global host_steps
        if self.in_bulk is not None and (drawn := drawn_in_bulk(self, args, options)) is not None:
            return drawn
        if not self.writes:
            return fall_back(self.at_once, args, options, self.is_counted)
        cdef bint is_quick = not listeners and has_default(FALLBACK, ALLOW) and runs_at_once(current_site())
        if not is_quick or not write_by_numpy(self.at_once, self.binds, args, options, True):
            return self.recipe(*args, **options)
        host_steps += self.is_counted
        return None


cdef object call_gate(Gate gate, PyObject **given, size_t flagged_count, PyObject *names):
    """Python's quicker way to call, which makes no dict."""
    cdef Py_ssize_t place, count = PyVectorcall_NARGS(flagged_count)
    cdef tuple args = tuple_from(given, count)
    if not names:
        return gate.call(args, no_options)
    return gate.call(args, {name: <object>given[count + place] for place, name in enumerate(<tuple>names)})


@cython.final
cdef class Method(Gate):
    """One that `binds`. Python is told so, and then calls it with no bound method in between."""


(<PyTypeObject *>Method).tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR


cdef inline object as_operand(x):
    """NumPy's array, or a part of a complex one, as a plain lazy one, so that a template serves it."""
    if type(x) is ndarray:
        lazy = array_on(x, True)
        return x if lazy is None else lazy
    if type(x) is above.array_type and type((<Handle>x)._cell) is not Cell and (<Handle>x).layout.ndim >= 0:
        return new_handle(new_cell((<object>(<Handle>x)._cell).node), &(<Handle>x).layout, (<Handle>x)._access)
    return x


cdef object as_plain(x, other):
    """A short list as NumPy's array; but not for a scalar, by which Python might repeat it."""
    if type(x) is above.array_type:
        return as_operand(x)
    if (type(x) is not list and type(x) is not tuple) or (type(other) is above.array_type and not other.ndim):
        return x
    items = lent(x, new_loans())
    try:
        return x if items is UNKNOWN else numpy.asarray(items)
    except ValueError:
        return x


cdef object in_one_step(recipe, tuple args, dict options=None, out=None):
    """As in NumPy's own calls, no handler runs between reading and writing, unless an evaluation lets it in.

    None does where the result goes to `out`, which may have been read. What takes long is then evaluated beforehand.
    """
    global postponed
    cdef list cells = []
    cdef bint postpones
    if is_usual(out) and is_shared((<Handle>out)._cell.node) and is_exposed():
        above.store([x._cell.node for x in args if is_usual(x)])
    with atomic if out is None else indivisible:
        postpones = stood_in_for and postponed is None and is_main_thread()
        postponed = cells if postpones else postponed
        try:
            result = recipe(*args, **options) if options else recipe(*args)
        finally:
            postponed = None if postpones else postponed
    if cells:
        consider(cells.pop())
    return result


cdef inline bint is_large(x) noexcept:
    return type(x) is above.array_type and elements_in(&(<Handle>x).layout) > SMALL_SIZE


cdef inline bint is_empty(x) noexcept:
    return is_usual(x) and not elements_in(&(<Handle>x).layout)


cdef inline object operate(int number, a, b):
    cdef Gate gate = <Gate>operator_gates[number]
    result = gate.quickly(a, b)
    return result if result is not None else in_one_step(gate.recipe, (a,) if b is UNKNOWN else (a, b))


cdef object operate_in_place(int number, Handle x, other):
    cdef Gate gate = <Gate>in_place_gates[number]
    cdef Site site
    result = None
    if x._access is AS_SCALAR:
        return operate(number, x, other)
    if x._access is AS_ARRAY:
        site = current_site()
        if not is_large(x) and runs_at_once(site):
            result = map_at_once(<Gate>operator_gates[number], x, other, True, SMALL_SIZE)
            if result is None and is_empty(x) and gate.at_once is not None:
                result = call_at_once(gate.at_once, site, (x, other), None)
            elif result is None and (plain := as_plain(other, x)) is not other:
                result = map_at_once(<Gate>operator_gates[number], x, plain, True, SMALL_SIZE)
        if result is None and is_usual(x) and is_shared(x._cell.node):
            result = update_shared(<Gate>operator_gates[number], x, other)
        elif result is None and gate.has_templates:
            if is_large(x) and never_repeats(gate, site, x, other):
                result = map_at_once(<Gate>operator_gates[number], x, other, True, unplanned_size(x, other))
            if result is None:
                result = stamp_for(gate, site, x, as_operand(other))
    return result if result is not None else in_one_step(gate.recipe, (x, other), None, x)


cdef object update_shared(Gate gate, Handle x, other):
    """The write must happen now, and NumPy's loop makes it in one pass, where a kernel would need two copies more."""
    global host_steps
    if listeners or not is_plain() or not is_large(x):
        return None
    if is_usual(other):
        store((<Handle>other)._cell.node, False)
    result = map_at_once(gate, x, other, True, INT64_MAX)
    host_steps += result is not None
    return result


def define_operator(str name, Gate gate not None, Gate in_place=None):
    operator_gates[OPERATORS.index(name)], in_place_gates[OPERATORS.index(name)] = gate, in_place


def define_ufunc(ufunc, Gate gate not None):
    ufunc_gates[ufunc] = gate


def define_assignment(Gate gate not None):
    global assignment
    assignment = gate


def define_masked_fill(Gate gate not None):
    global masked_fill
    masked_fill = gate
