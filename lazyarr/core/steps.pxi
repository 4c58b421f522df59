# What a rewritten script calls in place of its operators and functions; see `interop.boundary`.
# Whatever is not lazy is called from here with no frame in between, so warnings and tracebacks are the script's own.

cdef extern from *:
    """
    typedef struct { PyDataMem_Handler handler; char *data; size_t nbytes; PyObject *owner; } Loan;

    static void *loan_malloc(void *loan, size_t nbytes) { return malloc(nbytes); }
    static void *loan_calloc(void *loan, size_t count, size_t nbytes) { return calloc(count, nbytes); }
    static void loan_free(void *loan, void *data, size_t nbytes) { if (data != ((Loan *)loan)->data) free(data); }
    static void *loan_realloc(void *context, void *data, size_t nbytes) {
        Loan *loan = context;
        if (data != loan->data) return realloc(data, nbytes);
        void *moved = malloc(nbytes);
        return moved ? memcpy(moved, data, Py_MIN(nbytes, loan->nbytes)) : NULL;
    }
    static void end_loan(PyObject *capsule) {
        Loan *loan = PyCapsule_GetPointer(capsule, "mem_handler");
        Py_DECREF(loan->owner);
        free(loan);
    }
    static int own_base(PyObject *array) {
        Loan *loan = malloc(sizeof(Loan));
        if (!loan) return PyErr_NoMemory(), -1;
        PyArrayObject_fields *fields = (PyArrayObject_fields *)array;
        PyDataMem_Handler handler = {"lazyarr", 1, {loan, loan_malloc, loan_calloc, loan_realloc, loan_free}};
        *loan = (Loan){handler, fields->data, PyArray_NBYTES((PyArrayObject *)array), fields->base};
        if (!(fields->mem_handler = PyCapsule_New(loan, "mem_handler", end_loan))) return free(loan), -1;
        fields->base = NULL;
        fields->flags |= NPY_ARRAY_OWNDATA;
        return 0;
    }

    static PyGetSetDef *getset_of(PyObject *descriptor) { return ((PyGetSetDescrObject *)descriptor)->d_getset; }
    static void replace_getter(PyObject *descriptor, getter get) {
        static PyGetSetDef replaced;
        replaced = *getset_of(descriptor);
        replaced.get = get;
        ((PyGetSetDescrObject *)descriptor)->d_getset = &replaced;
    }
    """
    ctypedef object (*getter)(object, void *)
    ctypedef struct PyGetSetDef:
        getter get
    ctypedef struct PyMethodDef:
        const char *ml_name
        void *ml_meth
        int ml_flags
    int METH_FASTCALL, METH_KEYWORDS, METH_O
    PyObject *Py_True
    PyObject *Py_False
    int own_base(object) except -1
    PyGetSetDef *getset_of(object)
    void replace_getter(object, getter)
    object PyCFunction_New(PyMethodDef *, object)
    PyObject *PyObject_Vectorcall(PyObject *, PyObject **, size_t, PyObject *)
    PyObject *PyObject_VectorcallMethod(PyObject *, PyObject **, size_t, PyObject *)
    Py_ssize_t PyTuple_GET_SIZE(PyObject *)

cdef set unevaluated = set()  # the addresses of `Deferred` values, which thus die with their last use
cdef getter read_code = NULL


@cython.final
@cython.no_gc
cdef class Deferred:
    cdef public object array, view, value
    cdef unsigned long thread

    def __init__(self, array=None, view=None):
        self.array, self.view, self.thread = array, view, PyThread_get_thread_ident()
        if array is not None:
            unevaluated.add(<size_t><void *>self)

    def __dealloc__(self):
        if self.array is not None:
            unevaluated.discard(<size_t><void *>self)

    # Only code that looks into its caller's variables can meet one.
    def __richcmp__(self, other, int comparison):
        raise TypeError(CARRIED)

    def __bool__(self):
        raise TypeError(CARRIED)

    def __array__(self, *args, **options):
        raise TypeError(CARRIED)


CARRIED = "lazyarr has fused this local variable away; to keep it, name it in a string in its function"
cdef Deferred fused_away = Deferred()


def take_unevaluated():
    cdef size_t address
    taken = [<Deferred><void *>address for address in unevaluated]
    taken = [x for x in taken if (<Deferred>x).thread == PyThread_get_thread_ident()]
    unevaluated.difference_update([<size_t><void *>x for x in taken])
    return taken


@cython.final
cdef class Threshold:
    cdef public int64_t nbytes

    def __init__(self):
        self.nbytes = INT64_MAX


cdef int64_t broadcast_bytes(PyObject **args, Py_ssize_t count) noexcept:
    """Those of NumPy's arrays among the arguments, or 0 if none has axes; and all there are if one is deferred."""
    cdef int64_t extents[MAX_AXES]
    cdef int64_t size = 1
    cdef int rank = 0, ndim, axis
    cdef cnp.npy_intp *shape
    cdef PyObject *x
    for x in args[:count]:
        if IS_A(x, <PyObject *>Deferred):
            return INT64_MAX
        if IS_A(x, <PyObject *>ndarray):
            ndim, shape = cnp.PyArray_NDIM(<cnp.ndarray>x), cnp.PyArray_DIMS(<cnp.ndarray>x)
            for axis in range(min(ndim, MAX_AXES)):
                extents[axis] = max(shape[ndim - 1 - axis], extents[axis] if axis < rank else 0)
            rank, size = max(rank, min(ndim, MAX_AXES)), max(size, cnp.PyArray_ITEMSIZE(<cnp.ndarray>x))
    for axis in range(rank):
        size = times(size, extents[axis])
    return size if rank else 0


cdef PyObject *call_step(PyObject *threshold, PyObject **args, Py_ssize_t count, PyObject *names) noexcept:
    cdef Py_ssize_t total = count + (PyTuple_GET_SIZE(names) if names else 0)
    cdef int64_t nbytes = broadcast_bytes(args, total)
    cdef bint is_large = nbytes >= (<Threshold>threshold).nbytes
    if stopwatch is not None and (<Threshold>threshold).nbytes < INT64_MAX:  # or it only looks something up
        note_call(0 < nbytes and not is_large, nbytes)
    if not is_large and not len(unevaluated):
        return PyObject_Vectorcall(args[0], args + 1, count - 1, names)
    cdef PyObject *given = pack(NULL, args, total)
    cdef PyObject *question[3]
    question[0], question[1] = given, names if names else NO_ARGUMENTS
    question[2] = Py_True if is_large else Py_False
    cdef PyObject *answer = PyObject_Vectorcall(<PyObject *>above.step, question, 3, NULL)
    Py_XDECREF(given)
    if not answer or not IS_A(answer, <PyObject *>list):
        return answer
    args = PySequence_Fast_ITEMS(<object>answer)
    cdef PyObject *result = PyObject_Vectorcall(args[0], args + 1, count - 1, names)
    Py_XDECREF(answer)
    return result


cdef PyObject *pack(PyObject *unused, PyObject **args, Py_ssize_t count) except NULL:
    return owned(tuple_from(args, count))


cdef object call_real(PyObject *unused, x):
    return above.realise(x) if type(x) is Deferred else x


cdef object call_spent(PyObject *unused, x):
    if type(x) is not Deferred:
        return x
    return fused_away if (<Deferred>x).value is None else (<Deferred>x).value


cdef object call_settle(PyObject *unused, PyObject **args, Py_ssize_t count):
    return above.settle() if len(unevaluated) else None


cdef PyMethodDef step_method = PyMethodDef("step", <void *>call_step, METH_FASTCALL | METH_KEYWORDS)
cdef PyMethodDef method_method = PyMethodDef("method", <void *>PyObject_VectorcallMethod, METH_FASTCALL | METH_KEYWORDS)
cdef PyMethodDef pack_method = PyMethodDef("pack", <void *>pack, METH_FASTCALL)
cdef PyMethodDef real_method = PyMethodDef("real_value", <void *>call_real, METH_O)
cdef PyMethodDef spent_method = PyMethodDef("spent", <void *>call_spent, METH_O)
cdef PyMethodDef settle_method = PyMethodDef("settle", <void *>call_settle, METH_FASTCALL)

# Built-in functions, which the interpreter calls in half the time that Cython's own take.
packed = PyCFunction_New(&pack_method, None)
real_value = PyCFunction_New(&real_method, None)
spent = PyCFunction_New(&spent_method, None)
settle = PyCFunction_New(&settle_method, None)


def stepper(Threshold threshold not None):
    return PyCFunction_New(&step_method, threshold)


def method_caller(str name not None):
    return PyCFunction_New(&method_method, name)


def make_owner(cnp.ndarray data not None):
    own_base(data)


@cython.final
cdef class AsWritten:
    cdef object code

    def __init__(self, code):
        self.code = code


cdef object read_code_as_written(function, void *closure):
    code = read_code(function, closure)
    cdef tuple constants = code.co_consts
    last = constants[len(constants) - 1] if constants else None
    return (<AsWritten>last).code if type(last) is AsWritten else code


def show_code_as_written(descriptor):
    global read_code
    if not read_code:
        read_code = getset_of(descriptor).get
        replace_getter(descriptor, read_code_as_written)
