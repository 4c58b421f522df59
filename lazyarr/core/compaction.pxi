# Moving the rows that a mask chooses, between an array and a dense copy of them.

cdef enum:
    MAX_PARTS = 64  # for threads
    STRETCH = 1024  # places

cdef object COMPACTION = Library("compaction")


def compact(cnp.ndarray mask not None, cnp.ndarray x not None, cnp.ndarray out not None):
    cdef Strided source, target
    if not (
        cnp.PyArray_IS_C_CONTIGUOUS(mask) and look_at(&source, x) and look_at(&target, out)
        and move_chosen(<char *>cnp.PyArray_DATA(mask), cnp.PyArray_SIZE(mask), &source, &target, False)
    ):
        out[...] = x[mask]


LIBRARY[COMPACTION.name] = compact


cdef struct Chosen:
    char *mask
    char *x
    char *rows
    Py_ssize_t length, step, nbytes, part_length
    Py_ssize_t firsts[MAX_PARTS + 1]  # the row at which each part of the mask begins
    bint writes


cdef bint move_chosen(char *mask, Py_ssize_t length, Strided *x, Strided *rows, bint writes) except -1:
    """Between an array and the dense rows of it that a mask chooses. Says whether its layout allows that."""
    cdef Chosen chosen
    cdef Py_ssize_t part, start, found, count = rows.shape[0], nbytes = count_of(rows) // count * itemsizes[rows.kind]
    if x.ndim > 1 and not is_dense(x):
        return False
    cdef int64_t nanoseconds = length // 16 + count * nbytes // BYTES_PER_NANOSECOND
    cdef int64_t parts = 1 if writes else min(MAX_PARTS, 1 + helpers_for(nanoseconds))
    chosen.mask, chosen.x, chosen.rows, chosen.writes = mask, x.data, rows.data, writes
    chosen.length, chosen.nbytes, chosen.step = length, nbytes, x.strides[0] if x.ndim == 1 else nbytes
    chosen.part_length, chosen.firsts[0], chosen.firsts[parts] = (length + parts - 1) // parts, 0, count
    for part in range(1, parts):
        start = (part - 1) * chosen.part_length
        found = count_set(mask + start, min(chosen.part_length, length - start))
        chosen.firsts[part] = min(count, chosen.firsts[part - 1] + found)
    return carry_out(job_of(move_parts, &chosen, parts, parts - 1), parts - 1, nanoseconds, writes)


cdef int64_t move_parts(int64_t *words, char *workspace, int64_t first, int64_t end, int64_t phase) noexcept nogil:
    """The chosen places of a stretch are listed first, with no branch that depends on single ones.

    It stops at the rows that were counted, in case a borrowed mask has changed.
    """
    cdef Chosen *chosen = <Chosen *>words
    cdef uint16_t places[STRETCH + 8]
    cdef Py_ssize_t start = first * chosen.part_length, stop = min(end * chosen.part_length, chosen.length)
    cdef Py_ssize_t row = chosen.firsts[first], step = chosen.step, nbytes = chosen.nbytes, found
    cdef char *x
    cdef char *rows
    while start < stop:
        found = min(chosen.firsts[end] - row, list_set(chosen.mask + start, min(stop - start, STRETCH), places))
        x, rows = chosen.x + start * step, chosen.rows + row * nbytes
        if found == STRETCH and step == nbytes:
            memcpy(x if chosen.writes else rows, rows if chosen.writes else x, found * nbytes)
        elif nbytes == 8:  # constants, so that each copy is one instruction
            move_rows(&places[0], found, x, step, rows, 8, chosen.writes)
        elif nbytes == 4:
            move_rows(&places[0], found, x, step, rows, 4, chosen.writes)
        elif nbytes == 16:
            move_rows(&places[0], found, x, step, rows, 16, chosen.writes)
        elif nbytes == 1:
            move_rows(&places[0], found, x, step, rows, 1, chosen.writes)
        else:
            move_rows(&places[0], found, x, step, rows, nbytes, chosen.writes)
        start, row = start + STRETCH, row + found
    return 0


cdef Py_ssize_t count_set(char *mask, Py_ssize_t length) noexcept nogil:
    """In bytes for as long as those can hold it, so that a vector has many."""
    cdef Py_ssize_t at, total = 0
    cdef uint8_t count
    while length > 0:
        count = 0
        for at in range(min(length, 240)):
            count += mask[at] != 0
        mask, length, total = mask + 240, length - 240, total + count
    return total


ctypedef fused Place:
    uint16_t
    uint32_t


cdef inline void move_rows(
    Place *places, Py_ssize_t count, char *x, Py_ssize_t step, char *rows, Py_ssize_t nbytes, bint writes
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count if writes else 0):
        memcpy(x + places[at] * step, rows + at * nbytes, nbytes)
    for at in range(0 if writes else count):
        memcpy(rows + at * nbytes, x + places[at] * step, nbytes)


# For each pattern of eight places, those that are set and their number.
cdef uint16_t set_places[256][8]
cdef uint8_t set_counts[256]
for _pattern in range(256):
    for _place in range(8):
        set_places[_pattern][set_counts[_pattern]] = _place
        set_counts[_pattern] += _pattern >> _place & 1


cdef Py_ssize_t list_set(char *mask, Py_ssize_t length, uint16_t *places) noexcept nogil:
    """Eight places are read as a little-endian word, whose product gathers a bit from each byte."""
    cdef uint64_t eight, pattern, low = 0x7F7F7F7F7F7F7F7FULL, start = 0
    cdef uint64_t listed[2]
    cdef Py_ssize_t at, found = 0
    for at in range(length // 8):
        memcpy(&eight, mask + 8 * at, 8)
        pattern = (((eight & low) + low | eight) & ~low) * 0x0002040810204081ULL >> 56
        memcpy(listed, set_places[pattern], 16)
        listed[0], listed[1], start = listed[0] + start, listed[1] + start, start + 0x0008000800080008ULL
        memcpy(places + found, listed, 16)
        found += set_counts[pattern]
    for at in range(length // 8 * 8, length):
        places[found] = at
        found += mask[at] != 0
    return found


cdef bytes listed(char *mask, Py_ssize_t length, Py_ssize_t count):
    cdef bytes chosen = bytes(count * sizeof(uint32_t))
    cdef uint32_t *next_place = <uint32_t *>PyBytes_AS_STRING(chosen)
    cdef uint16_t places[STRETCH + 8]
    cdef Py_ssize_t at, found, start = 0
    while start < length:
        found = min(count, list_set(mask + start, min(length - start, STRETCH), places))  # as in `move_parts`
        for at in range(found):
            next_place[at] = start + places[at]
        next_place, count, start = next_place + found, count - found, start + STRETCH
    return chosen


cdef bint move_listed(Node mask, Strided *x, Strided *rows, bint writes) noexcept:
    """As `move_chosen`, if the mask's places are known. Several arrays are often read through one mask."""
    if mask.chosen is None or (x.ndim > 1 and not is_dense(x)):
        return False
    cdef uint32_t *places = <uint32_t *>PyBytes_AS_STRING(mask.chosen)
    cdef Py_ssize_t count = rows.shape[0], nbytes = count_of(rows) // count * itemsizes[rows.kind]
    cdef Py_ssize_t step = x.strides[0] if x.ndim == 1 else nbytes
    if nbytes == 8:
        move_rows(places, count, x.data, step, rows.data, 8, writes)
    else:
        move_rows(places, count, x.data, step, rows.data, nbytes, writes)
    return True
