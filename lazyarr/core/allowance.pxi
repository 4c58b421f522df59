# Only NumPy knows how large the result of `zeros`, `tile` or `where` will be. So a call that is run at once has an
# allocator that refuses what is large, and is then recorded instead.

cdef enum:
    WIDEST_ITEM = 16  # bytes

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void *ctx
        void *(*malloc)(void *, size_t) noexcept nogil
        void *(*calloc)(void *, size_t, size_t) noexcept nogil
    ctypedef struct PyDataMem_Handler:
        PyDataMemAllocator allocator
    object PyDataMem_SetHandler(object)
    PyObject *PyDataMem_DefaultHandler
    object PyCapsule_New(void *, const char *, void *)
    void *PyCapsule_GetPointer(PyObject *, const char *) except NULL

cdef PyDataMem_Handler usual_handler = (
    <PyDataMem_Handler *>PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler")
)[0]
cdef PyDataMem_Handler sparing_handler = usual_handler
cdef size_t allowed_bytes = 0
cdef PyFrameObject *calling_frame = NULL


cdef bint is_intruder(frame) except -1:
    """Whether it is that of a signal's handler or a finaliser, which has broken into the call."""
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in ("numpy", "lazyarr")


cdef bint is_the_calls_own() noexcept with gil:
    frame = <object><PyObject *>PyEval_GetFrame() if PyEval_GetFrame() and calling_frame else None
    while frame is not None and <void *>frame != <void *>calling_frame:
        if is_intruder(frame):
            return False
        frame = frame.f_back
    return frame is not None


cdef void *sparing_malloc(void *context, size_t nbytes) noexcept nogil:
    return NULL if nbytes > allowed_bytes and is_the_calls_own() else usual_handler.allocator.malloc(context, nbytes)


cdef void *sparing_calloc(void *context, size_t count, size_t itemsize) noexcept nogil:
    if count * itemsize > allowed_bytes and is_the_calls_own():
        return NULL
    return usual_handler.allocator.calloc(context, count, itemsize)


sparing_handler.allocator.malloc, sparing_handler.allocator.calloc = sparing_malloc, sparing_calloc
cdef object sparing = quiet.copy()
PyContext_Enter(sparing)
PyDataMem_SetHandler(PyCapsule_New(&sparing_handler, "mem_handler", NULL))
PyContext_Exit(sparing)


cdef object within_allowance(function, tuple args, dict options, int64_t count):
    """As `quietly`, but no array may be much larger than the `count` of elements given. None if another call runs."""
    global allowed_bytes, calling_frame
    if REFERENCES(<void *>sparing) > 1:
        return None
    PyContext_Enter(sparing)
    allowed_bytes, calling_frame = (SMALL_SIZE + count) * WIDEST_ITEM, PyEval_GetFrame()
    try:
        return function(*args, **options) if options else function(*args)
    finally:
        calling_frame = NULL
        PyContext_Exit(sparing)
