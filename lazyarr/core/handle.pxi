# The array handle: a window onto a cell, and the operators.

# Python's own order of the comparisons follows these.
cdef enum:
    NEG, POS, ABS, INVERT, ADD, SUB, MUL, TRUEDIV, FLOORDIV, MOD, POW, AND, OR, XOR, LSHIFT, RSHIFT, MATMUL, COMPARISONS

OPERATORS = tuple(
    "neg pos abs invert add sub mul truediv floordiv mod pow and or xor lshift rshift matmul lt le eq ne gt ge".split()
)
cdef dict ufunc_gates = {}
cdef list operator_gates = [None] * len(OPERATORS), in_place_gates = [None] * len(OPERATORS)
cdef Gate assignment, masked_fill


cdef struct Layout:
    int ndim  # or -1, if it has too many axes to be kept here
    Py_ssize_t offset
    Py_ssize_t shape[MAX_AXES]
    Py_ssize_t strides[MAX_AXES]  # in elements


cdef int read_shape(Layout *layout, tuple shape) except -1:
    cdef int axis
    cdef int64_t stride = 1
    layout.ndim, layout.offset = len(shape) if len(shape) <= MAX_AXES and size_of(shape) < INT64_MAX else -1, 0
    for axis in range(layout.ndim - 1, -1, -1):
        layout.shape[axis], layout.strides[axis] = shape[axis], stride
        stride = times(stride, layout.shape[axis] or 1)
    return 0


cdef inline object field(record, Py_ssize_t place):
    """Of a named tuple, whose items Python would look up by a call."""
    return (<tuple>record)[place] if isinstance(record, tuple) else record[place]


cdef int read_window(Layout *layout, window) except -1:
    cdef int axis
    read_shape(layout, field(window, 0))
    cdef tuple strides = field(window, 1)
    layout.offset = field(window, 2)
    for axis in range(layout.ndim):
        layout.strides[axis] = strides[axis]
    return 0


cdef tuple tuple_of(Py_ssize_t *numbers, int count):
    cdef tuple made = PyTuple_New(count)
    cdef object number
    cdef int place
    for place in range(count):
        number = numbers[place]
        Py_INCREF(number)
        PyTuple_SET_ITEM(made, place, number)
    return made


cdef inline int64_t elements_in(Layout *layout) noexcept:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(layout.ndim):
        count = times(count, layout.shape[axis])
    return count


cdef inline void locate(Strided *x, Layout *layout, Node node) noexcept:
    cdef Py_ssize_t itemsize = itemsizes[node.kind]
    cdef int axis
    x.data, x.ndim, x.kind = node.data + layout.offset * itemsize, layout.ndim, node.kind
    for axis in range(layout.ndim):
        x.shape[axis], x.strides[axis] = layout.shape[axis], layout.strides[axis] * itemsize


@cython.no_gc
cdef class Handle:
    cdef readonly Cell _cell
    cdef public object _access, _part
    cdef object window
    cdef Layout layout
    cdef object __weakref__

    def __init__(self, cell, window=None, access=Access.WRITABLE):
        if not isinstance(cell, Cell):
            raise TypeError("Array is not called directly; use asarray, zeros and the like")
        disown(self)
        self._cell, self._access = cell, access
        self._window = window

    def __dealloc__(self):
        disown(self)
        if type(self._cell) is Cell and REFERENCES(<void *>self._cell) == 1:
            keep_spare(self._cell)

    def _viewed(self, window, access):
        note_owner(self)
        return type(self)(self._cell, window, access)

    @property
    def _owner(self):
        return <object>self._cell.owner if self._cell.owner else None

    @property
    def _lender(self):
        cdef Node node = self._cell.node
        if type(self._cell) is not Cell or type(node.memory) is not ndarray or type(node.memory.base) is not tuple:
            return None
        return node.memory.base[0] if is_shared(node) or is_immutable(node.memory.base[0]) else None

    @property
    def _window(self):
        if self.window is UNKNOWN:
            window = Window(self.shape, tuple_of(self.layout.strides, self.layout.ndim), self.layout.offset)
            self.window = None if window == whole((<object>self._cell).node.shape) else window
        return self.window

    @_window.setter
    def _window(self, window):
        if window is None:
            read_shape(&self.layout, (<object>self._cell).node.shape)
        else:
            read_window(&self.layout, window)
        self.window, self._part = window, None

    @property
    def _layout(self):
        return self._window or whole((<object>self._cell).node.shape)

    @property
    def shape(self):
        return self._layout[0] if self.layout.ndim < 0 else tuple_of(self.layout.shape, self.layout.ndim)

    @shape.setter
    def shape(self, shape):
        self._set_shape(shape)

    @property
    def dtype(self):
        return self._cell.node.dtype if type(self._cell) is Cell else (<object>self._cell).node.dtype

    @property
    def ndim(self):
        return len(self.shape) if self.layout.ndim < 0 else self.layout.ndim

    @property
    def size(self):
        return prod(self.shape) if self.layout.ndim < 0 else elements_in(&self.layout)

    @property
    def T(self):
        cdef int axis, ndim = self.layout.ndim
        if ndim <= 0:
            return self.transpose()
        cdef Handle turned = new_view(self, &self.layout)
        for axis in range(ndim):
            turned.layout.shape[axis] = self.layout.shape[ndim - 1 - axis]
            turned.layout.strides[axis] = self.layout.strides[ndim - 1 - axis]
        return turned

    def _number(self, name, bint is_step=False):
        """The value of a 0-d array, as NumPy's scalar. What `is_step` in it, as `int` is, has a derivative of zero."""
        if self.layout.ndim:
            raise TypeError(f"{name}: only a 0-d array converts to a Python scalar, not one of shape {self.shape}")
        if not is_step and (type(self._cell) is not Cell or self._cell.node.marks):
            above.note_read([(<object>self._cell).node])
        return element_of(self, 0, None)

    def __len__(self):
        if not self.layout.ndim:
            raise TypeError("len() of a 0-d array")
        return self.shape[0] if self.layout.ndim < 0 else self.layout.shape[0]

    def __bool__(self):
        if self.size != 1:
            which = "array with more than one element" if self.size else "empty array"
            raise ValueError(f"The truth value of an {which} is ambiguous. Its shape is {self.shape}; use any or all")
        return bool(self.reshape(()) if self.layout.ndim < 0 else element_of(self, 0, None))

    def __int__(self):
        return int(Handle._number(self, "int", True))

    def __float__(self):
        return float(Handle._number(self, "float"))

    def __index__(self):
        if self.dtype.kind not in "iu":
            raise TypeError(f"only an integer array can be an index, not one of {self.dtype}")
        return int(Handle._number(self, "index"))

    def __getitem__(self, key):
        return get_item(self, key)

    def __setitem__(self, key, value):
        set_item(self, key, value)

    def __delitem__(self, key):
        raise ValueError("cannot delete array elements")

    def __array_ufunc__(self, ufunc, str method, a, b=UNKNOWN, /, *others, **options):
        cdef Gate gate = <Gate>ufunc_gates.get(ufunc)
        if gate is not None and not options and not others and method == "__call__":
            # NumPy's scalar makes itself a 0-d array to compare.
            result = gate.quickly(a[()] if type(a) is ndarray and not a.ndim else a, b)
            if result is not None:
                return result
        return above.array_ufunc(ufunc, method, (a,) if b is UNKNOWN else (a, b, *others), options)

    def __richcmp__(self, other, int comparison):
        return operate(COMPARISONS + comparison, self, other)

    def __pow__(left, right, modulus):
        return operate(POW, left, right) if modulus is None else NotImplemented

    def __ipow__(self, other):
        return operate_in_place(POW, self, other)

    def __neg__(self):
        return operate(NEG, self, UNKNOWN)

    def __pos__(self):
        return operate(POS, self, UNKNOWN)

    def __abs__(self):
        return operate(ABS, self, UNKNOWN)

    def __invert__(self):
        return operate(INVERT, self, UNKNOWN)

    def __add__(left, right):
        return operate(ADD, left, right)

    def __iadd__(self, other):
        return operate_in_place(ADD, self, other)

    def __sub__(left, right):
        return operate(SUB, left, right)

    def __isub__(self, other):
        return operate_in_place(SUB, self, other)

    def __mul__(left, right):
        return operate(MUL, left, right)

    def __imul__(self, other):
        return operate_in_place(MUL, self, other)

    def __truediv__(left, right):
        return operate(TRUEDIV, left, right)

    def __itruediv__(self, other):
        return operate_in_place(TRUEDIV, self, other)

    def __floordiv__(left, right):
        return operate(FLOORDIV, left, right)

    def __ifloordiv__(self, other):
        return operate_in_place(FLOORDIV, self, other)

    def __mod__(left, right):
        return operate(MOD, left, right)

    def __imod__(self, other):
        return operate_in_place(MOD, self, other)

    def __and__(left, right):
        return operate(AND, left, right)

    def __iand__(self, other):
        return operate_in_place(AND, self, other)

    def __or__(left, right):
        return operate(OR, left, right)

    def __ior__(self, other):
        return operate_in_place(OR, self, other)

    def __xor__(left, right):
        return operate(XOR, left, right)

    def __ixor__(self, other):
        return operate_in_place(XOR, self, other)

    def __lshift__(left, right):
        return operate(LSHIFT, left, right)

    def __ilshift__(self, other):
        return operate_in_place(LSHIFT, self, other)

    def __rshift__(left, right):
        return operate(RSHIFT, left, right)

    def __irshift__(self, other):
        return operate_in_place(RSHIFT, self, other)

    def __matmul__(left, right):
        return operate(MATMUL, left, right)

    def __imatmul__(self, other):
        return operate_in_place(MATMUL, self, other)


cdef extern from *:
    """
    #define SET_BUFFER_SLOT(type, function) ((type)->tp_as_buffer->bf_getbuffer = (getbufferproc)(function))

    static destructor free_handle;

    static void free_array(PyObject *array) {
        PyTypeObject *type = Py_TYPE(array);
        free_handle(array);
        Py_DECREF(type);
    }

    static void make_as_light_as_its_base(PyTypeObject *type) {
        binaryfunc divmod = type->tp_as_number->nb_divmod;
        *type->tp_as_number = *type->tp_base->tp_as_number;
        type->tp_as_number->nb_divmod = divmod;
        free_handle = type->tp_base->tp_dealloc;
        type->tp_flags &= ~Py_TPFLAGS_HAVE_GC;
        type->tp_dealloc = free_array;
        type->tp_free = PyObject_Free;
    }
    """
    void SET_BUFFER_SLOT(PyTypeObject *, void *)
    void make_as_light_as_its_base(PyTypeObject *)


cdef int lend_buffer(x, Py_buffer *view, int flags) except -1:
    """That of NumPy's array on the same memory, which the view then holds in place of `x`."""
    shared = shared_at_once(x)
    return PyObject_GetBuffer(above.for_buffer(x) if shared is None else shared, view, flags)


def define_array(type array_type not None):
    """A class statement makes the collector track each instance, and looks up each operator by name. This undoes it."""
    if array_type.__base__ is not Handle or array_type.__slots__ or above.array_type is not None:
        raise TypeError("the array type must add only methods to Handle, and be defined once")
    make_as_light_as_its_base(<PyTypeObject *>array_type)
    SET_BUFFER_SLOT(<PyTypeObject *>array_type, <void *>lend_buffer)
    above.array_type = array_type


cdef inline Handle new_handle(Cell cell, Layout *layout, access):
    cdef Handle x = <Handle>ALLOCATE(above.array_type)
    cdef int axis
    x._cell, x._access, x.window = cell, access, UNKNOWN
    x.layout.ndim, x.layout.offset = layout.ndim, layout.offset
    for axis in range(layout.ndim):
        x.layout.shape[axis], x.layout.strides[axis] = layout.shape[axis], layout.strides[axis]
    return x


cdef inline Handle new_view(Handle x, Layout *layout):
    note_owner(x)
    return new_handle(x._cell, layout, x._access)


cdef inline void note_owner(Handle x) noexcept:
    if not x._cell.owner:
        x._cell.owner = <PyObject *>x


cdef inline void disown(Handle x) noexcept:
    if x._cell is not None and x._cell.owner == <PyObject *>x:
        x._cell.owner = NULL


cdef Handle result_of(Node node):
    """A new array. As in NumPy, one without axes acts as a scalar."""
    cdef Handle x = <Handle>ALLOCATE(above.array_type)
    x._cell, x._access = new_cell(node), AS_ARRAY if node.shape else AS_SCALAR
    read_shape(&x.layout, node.shape)
    return x


cdef inline bint is_usual(x) noexcept:
    """Whether it is an array that the core can work on."""
    return (
        type(x) is above.array_type and (<Handle>x).layout.ndim >= 0 and type((<Handle>x)._cell) is Cell
        and (<Handle>x)._cell.node.kind != OTHER
    )
