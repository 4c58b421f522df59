# Compaction by a boolean mask.

cdef inline void compact(
    char *mask, Py_ssize_t length, char *source, Py_ssize_t step, char *out, Py_ssize_t count, size_t nbytes
) noexcept nogil:
    """Eight at a time. Where they differ, each is copied, and the next overwrites it unless it was chosen: a branch
    would often be mispredicted. No more than `count` are written, even if the mask has changed.
    """
    cdef Py_ssize_t at = 0, done = 0, lane
    cdef uint64_t eight
    while at + 8 <= length and done + 8 <= count:
        memcpy(&eight, mask + at, 8)
        if eight == 0x0101010101010101ULL and step == <Py_ssize_t>nbytes:
            memcpy(out + done * nbytes, source + at * step, 8 * nbytes)
            done += 8
        elif eight:
            for lane in range(at, at + 8):
                if nbytes <= 32 or mask[lane]:
                    memcpy(out + done * nbytes, source + lane * step, nbytes)
                done += mask[lane] != 0
        at += 8
    while at < length and done < count:
        if mask[at]:
            memcpy(out + done * nbytes, source + at * step, nbytes)
            done += 1
        at += 1


def select_rows(cnp.ndarray mask not None, cnp.ndarray x not None, cnp.ndarray out not None):
    cdef Py_ssize_t length = cnp.PyArray_SIZE(mask), count = cnp.PyArray_DIM(out, 0)
    cdef size_t nbytes = cnp.PyArray_NBYTES(out) // count
    if not cnp.PyArray_IS_C_CONTIGUOUS(mask) or not (cnp.PyArray_IS_C_CONTIGUOUS(x) or cnp.PyArray_NDIM(x) == 1):
        out[...] = x[mask]
        return
    cdef Py_ssize_t step = cnp.PyArray_STRIDE(x, 0) if cnp.PyArray_NDIM(x) == 1 else nbytes
    cdef char *chosen = <char *>cnp.PyArray_DATA(mask)
    cdef char *source = <char *>cnp.PyArray_DATA(x)
    cdef char *target = <char *>cnp.PyArray_DATA(out)
    with nogil:
        if nbytes == 8:  # constants, so that each copy is one instruction
            compact(chosen, length, source, step, target, count, 8)
        elif nbytes == 4:
            compact(chosen, length, source, step, target, count, 4)
        elif nbytes == 16:
            compact(chosen, length, source, step, target, count, 16)
        elif nbytes == 1:
            compact(chosen, length, source, step, target, count, 1)
        else:
            compact(chosen, length, source, step, target, count, nbytes)


def write_where(Handle x not None, Node mask not None, value, origin):
    if not is_usual(x) or not is_usual(value) or not mask.data or value.dtype != x.dtype or x._cell is value._cell:
        return False
    cdef Site site = sites[slot_of(<void *>origin[0], origin[1])]
    if site is None or site.runs < LOOP_VISITS or not is_plain() or (<Handle>value)._cell.node.marks:
        return False
    if is_shared(x._cell.node) or not prepare_write(x._cell, value):
        return False
    chosen, values = whole_view(result_of(mask), False), whole_view(value, False)
    with bare_lock:  # NumPy may let other threads run, and to those the array would look shared
        if not may_write(x._cell):
            return False
        whole_view(x, True)[chosen] = values
    return True


def are_equal_masks(Node one not None, Node other not None):
    return one.data != NULL and other.data != NULL and one.shape == other.shape and not memcmp(
        one.data, other.data, one.count
    )


def count_true(Node node not None):
    return PyArray_CountNonzero(whole_view(result_of(node), False))
