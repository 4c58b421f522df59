# The gate that every public function passes. It picks: at once, a template, or the recipe in Python.

cdef object make_array = numpy.array
cdef set special_options = {"out", "device", "copy", "like"}


cdef class Gate:
    cdef readonly object recipe
    cdef object at_once, resolve_loop
    cdef list loops
    cdef bint has_templates, takes_any_array, takes_any_number, binds, falls_back, is_counted
    cdef bint is_elementwise, is_product, is_reduction, starts_at_zero
    cdef int finds  # the position of the largest if positive, and of the least if negative
    cdef dict __dict__

    def __init__(
        self, recipe, *, at_once=None, resolve_loop=None, loop_use="map", templates=None, binds=False,
        falls_back=False, is_counted=True,
    ):
        self.recipe, self.at_once, self.resolve_loop = recipe, at_once, resolve_loop
        self.binds, self.falls_back, self.is_counted = binds, falls_back, is_counted
        self.is_product, self.starts_at_zero = loop_use == "product", loop_use == "sum"
        self.is_reduction = loop_use not in ("map", "product")
        self.is_elementwise = loop_use == "map" and resolve_loop is not None
        self.finds = (loop_use == "argmax") - (loop_use == "argmin")
        self.has_templates, self.takes_any_number = templates is not None, templates == "any operands"
        self.takes_any_array = templates in ("any operands", "any arrays")

    def __get__(self, instance, owner):
        return PyMethod_New(self, instance) if self.binds and instance is not None else self

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return f"<function {self.__module__}.{self.__qualname__}>"

    def __call__(self, *args, **options):
        cdef Site site
        if self.falls_back:
            return self.by_numpy(args, options)
        if self.resolve_loop is not None and not self.is_reduction:
            if not options and 0 < len(args) <= 2:
                result = self.quickly(args[0], args[1] if len(args) == 2 else UNKNOWN)
                if result is not None:
                    return result
            elif len(options) == 1 and "out" in options and 0 < len(args) <= 2 and not self.is_product:
                result = self.into(args, options["out"])
                if result is not None:
                    return result
        elif self.at_once is not None or self.has_templates:
            site, result = current_site(), None
            if self.at_once is not None and runs_at_once(site):
                if self.is_reduction:
                    result = reduce_at_once(self, args, options)
                elif self.at_once is make_array and len(args) == 1 and not options:
                    result = of_floats(args[0])
                if result is None:
                    result = self.call_at_once(args, options)
            if result is None and self.has_templates:
                result = stamp(self, site, Arguments(PySequence_Fast_ITEMS(args), len(args)), options)
            if result is not None:
                return result
        if self.has_templates or self.resolve_loop is not None or "out" in options:
            return in_one_step(self.recipe, args, options, options.get("out"))
        return self.recipe(*args, **options)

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
            if self.at_once is not None and number_kind(a) != OTHER and (b is UNKNOWN or number_kind(b) != OTHER):
                return self.of_numbers(a, b)
            return None
        site = current_site()
        cdef bint has_large = is_large(a) or is_large(b)
        if not has_large and runs_at_once(site):
            result = map_at_once(self, a, b, False, SMALL_SIZE)
            if result is not None:
                return result
        if not self.has_templates:
            return None
        a, b = as_operand(a), as_operand(b)
        result = stamp_for(self, site, a, b)
        if result is None and has_large and never_repeats(site):
            return map_at_once(self, a, b, False, UNPLANNED_SIZE)
        return result

    cdef object into(self, tuple args, out):
        """A ufunc's small result, written to `out`. None if the recipe must do it."""
        if not is_eager(out) or (<Handle>out)._access is not AS_ARRAY or not runs_at_once(current_site()):
            return None
        for x in args:
            if type(x) is above.array_type and not (is_eager(x) and prepare_write((<Handle>out)._cell, x)):
                return None
        result = map_at_once(self, args[0], args[1] if len(args) == 2 else UNKNOWN, False, SMALL_SIZE)
        if result is None or result.shape != out.shape or result.dtype != out.dtype:
            return None
        return out if write_at_once((<Handle>out)._cell, &(<Handle>out).layout, result, SMALL_SIZE) else None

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

    cdef object call_at_once(self, tuple args, dict options):
        """NumPy gets read-only arrays, so a call that would write to one fails, and is left to the recipe."""
        cdef list loans = []
        given = lent_items(args, loans, 0)
        named = lent_options(options, loans)
        if given is UNKNOWN or named is UNKNOWN:
            return None
        try:
            result = quietly(self.at_once, given, named)
        except (TypeError, ValueError, IndexError, ArithmeticError, AttributeError):
            return None
        return taken(<PyObject *>result, loans)

    cdef object by_numpy(self, tuple args, dict options):
        """For a function with no recipe but the fallback. A call that is given no array needs little of that."""
        global host_steps
        cdef Py_ssize_t place
        for place in range(self.binds, len(args)):
            if not is_setting(args[place]):
                return self.recipe(*args, **options)
        for x in options.values() if options else no_arguments:
            if not is_setting(x):
                return self.recipe(*args, **options)
        if listeners or (self.binds and args and type(args[0]) is above.array_type):
            return self.recipe(*args, **options)
        result = self.at_once(*args, **options) if options else self.at_once(*args)
        if number_kind(result) != OTHER or result is None:
            return result
        if has_default(FALLBACK, ALLOW) and runs_at_once(current_site()):
            new = adopted(<PyObject *>result)
            if new is not None:
                host_steps += self.is_counted
                return new
        return above.taken_in(self.at_once, result, self.is_counted)


cdef inline object as_operand(x):
    """NumPy's array as a lazy one, so that a template serves it."""
    if type(x) is not ndarray:
        return x
    lazy = array_on(x, True)
    return x if lazy is None else lazy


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


cdef inline bint is_setting(x) except -1:
    if type(x) is tuple:
        for item in <tuple>x:
            if type(item) is not int:
                return False
        return True
    return x is None or type(x) is str or type(x) is type or number_kind(x) != OTHER


cdef object lent_options(dict options, list loans):
    if not options:
        return options
    cdef dict named = {}
    for name, x in options.items():
        named[name] = x = lent(x, loans)
        if x is UNKNOWN or name in special_options:
            return UNKNOWN
    return named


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
        if result is None and is_usual(x) and is_shared(x._cell.node):
            result = update_shared(<Gate>operator_gates[number], x, other)
        elif result is None and gate.has_templates:
            result = stamp_for(gate, site, x, as_operand(other))
            if result is None and is_large(x) and never_repeats(site):
                result = map_at_once(<Gate>operator_gates[number], x, other, True, UNPLANNED_SIZE)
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
