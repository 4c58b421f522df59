# For compiled functions that have no protocol for other arrays, and go wrong on them. Such a function stays the same
# object, so every name for it is served, and whoever knows it by identity, as Numba does, still does.

cdef extern from *:
    """
    static vectorcallfunc *entry_of(PyObject *function) {
        Py_ssize_t offset = Py_TYPE(function)->tp_vectorcall_offset;
        return offset > 0 ? (vectorcallfunc *)((char *)function + offset) : NULL;
    }
    """
    ctypedef object (*vectorcallfunc)(object, PyObject **, size_t, PyObject *)
    vectorcallfunc *entry_of(object)

cdef dict own_entries = {}


def export_arguments_of(function):
    cdef vectorcallfunc *entry = entry_of(function)
    if entry and entry[0] and function not in own_entries:
        own_entries[function] = <size_t>entry[0]
        entry[0] = <vectorcallfunc><void *>call_with_exports  # whose arguments, to C, lack a const


cdef object call_with_exports(function, PyObject **args, size_t flagged_count, PyObject *names):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged_count)
    given = [<object>args[i] for i in range(count + (len(<tuple>names) if names else 0))]
    exports = [above.for_buffer(x) if isinstance(x, Handle) else x for x in given]
    cdef size_t entry = own_entries[function]
    return (<vectorcallfunc>entry)(function, PySequence_Fast_ITEMS(exports), count, names)
