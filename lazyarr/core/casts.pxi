# Casts of contiguous lines, with a kernel's answers. NumPy offers C no loop for them.

# `char` stands for a boolean.
ctypedef fused Source:
    char
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t
    uint64_t
    float
    double

# An integer keeps its low bits, whatever its sign.
ctypedef fused Target:
    char
    uint8_t
    uint16_t
    int32_t
    int64_t
    float
    double


cdef struct Cast:
    int source, target


cdef Cast all_casts[KINDS][KINDS]
cdef bint saturates = corners.SATURATES


cdef void *cast_between(int source, int target) noexcept:
    """What `cast_line` needs, or NULL if it has no such cast."""
    if source == cnp.NPY_FLOAT16 or target == cnp.NPY_FLOAT16:
        return NULL
    if cnp.PyTypeNum_ISCOMPLEX(source) and not cnp.PyTypeNum_ISCOMPLEX(target):
        return NULL
    all_casts[source][target] = Cast(source, target)
    return &all_casts[source][target]


cdef inline void cast_each(Source *x, Target *out, Py_ssize_t length, Py_ssize_t step) noexcept nogil:
    """A float that does not fit becomes the least integer, as on x86."""
    cdef Py_ssize_t at
    for at in range(length):
        if Source is char or Target is char:
            out[at * step] = x[at] != 0
        elif Source not in floating or Target in floating:
            out[at * step] = <Target>x[at]
        elif Target is int64_t:
            out[at * step] = <int64_t>x[at] if fabs(x[at]) < 2.0**63 else INT64_MIN
        else:
            out[at * step] = <Target>(<int32_t>x[at] if fabs(x[at]) < 2.0**31 else INT32_MIN)


cdef inline void cast_to_integers(Source *x, Target *out, Py_ssize_t length, bint is_unsigned) noexcept nogil:
    """On Arm such a float becomes the nearest integer of 32 or 64 bits, and NaN 0. No uint64 comes here from floats."""
    cdef Py_ssize_t at
    cdef double value, least = 0 if is_unsigned else -2.0**31, most = 2.0**32 - 1 if is_unsigned else 2.0**31 - 1
    if Source in floating and saturates:
        for at in range(length):
            value = x[at] if x[at] == x[at] else 0
            if Target is int64_t:
                out[at] = <int64_t>value if fabs(value) < 2.0**63 else INT64_MAX if value > 0 else INT64_MIN
            else:
                out[at] = <Target><int64_t>min(max(value, least), most)
    else:
        cast_each(x, out, length, 1)


cdef void cast_from(Source *x, char *out, Py_ssize_t length, Cast *cast) noexcept nogil:
    cdef Py_ssize_t itemsize = itemsizes[cast.target]
    cdef bint is_unsigned = cnp.PyTypeNum_ISUNSIGNED(cast.target)
    if cnp.PyTypeNum_ISCOMPLEX(cast.target) and not cnp.PyTypeNum_ISCOMPLEX(cast.source):
        memset(out, 0, length * itemsize)
        if itemsize == 16:
            cast_each(x, <double *>out, length, 2)
        else:
            cast_each(x, <float *>out, length, 2)
    elif cast.target in (cnp.NPY_DOUBLE, cnp.NPY_CDOUBLE):
        cast_each(x, <double *>out, length, 1)
    elif cast.target in (cnp.NPY_FLOAT, cnp.NPY_CFLOAT):
        cast_each(x, <float *>out, length, 1)
    elif cast.target == cnp.NPY_BOOL:
        cast_each(x, out, length, 1)
    elif itemsize == 8:
        cast_to_integers(x, <int64_t *>out, length, is_unsigned)
    elif itemsize == 4:
        cast_to_integers(x, <int32_t *>out, length, is_unsigned)
    elif itemsize == 2:
        cast_to_integers(x, <uint16_t *>out, length, is_unsigned)
    else:
        cast_to_integers(x, <uint8_t *>out, length, is_unsigned)


cdef void cast_line(char **places, Py_ssize_t *lengths, Py_ssize_t *strides, void *extra) noexcept nogil:
    cdef Cast *cast = <Cast *>extra
    cdef char *x = places[0]
    cdef Py_ssize_t length = lengths[0] * (1 + cnp.PyTypeNum_ISCOMPLEX(cast.source))
    cdef Py_ssize_t width = itemsizes[cast.source] * (-1 if cnp.PyTypeNum_ISSIGNED(cast.source) else 1)
    if cast.source in (cnp.NPY_DOUBLE, cnp.NPY_CDOUBLE):
        cast_from(<double *>x, places[1], length, cast)
    elif cast.source in (cnp.NPY_FLOAT, cnp.NPY_CFLOAT):
        cast_from(<float *>x, places[1], length, cast)
    elif cast.source == cnp.NPY_BOOL:
        cast_from(x, places[1], length, cast)
    elif width == -8:
        cast_from(<int64_t *>x, places[1], length, cast)
    elif width == 8:
        cast_from(<uint64_t *>x, places[1], length, cast)
    elif width == -4:
        cast_from(<int32_t *>x, places[1], length, cast)
    elif width == 4:
        cast_from(<uint32_t *>x, places[1], length, cast)
    elif width == -2:
        cast_from(<int16_t *>x, places[1], length, cast)
    elif width == 2:
        cast_from(<uint16_t *>x, places[1], length, cast)
    elif width == -1:
        cast_from(<int8_t *>x, places[1], length, cast)
    else:
        cast_from(<uint8_t *>x, places[1], length, cast)
