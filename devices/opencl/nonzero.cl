// The body of the search for a mask's true places; tasks.py defines the names in capitals.
//
// A task is sixteen elements, which it reads at once. It either leaves their count, or, once those have been summed up,
// writes their places.

const long is_counting = ARGUMENT(0), length = ARGUMENT(1), wanted = ARGUMENT(2);
global const uchar *const mask = buffer0 + ARGUMENT(3);
global long *const counts = (global long *)workspace;

for (long task = FIRST_TASK; task < STOP_TASK; task++) {
    const long first = task * 16;
    uint trues = 0;  // a bit for each element
    if (first + 16 <= length) {
        const ulong2 ones = as_ulong2(min(vload16(task, mask), (uchar16)1));
        const ulong2 gathered = ones * 0x0102040810204080UL >> 56;  // the product has a bit from each byte at its top
        trues = gathered.s0 | gathered.s1 << 8;
    } else {
        for (int each = 0; each < length - first; each++)
            trues |= (mask[first + each] != 0) << each;
    }
    if (is_counting) {
        counts[task] = popcount(trues);
        continue;
    }
    long place = counts[task] - popcount(trues);
    for (; trues && place < wanted; trues &= trues - 1)
        ((global long *)buffer1)[place++] = first + 31 - clz(trues & -trues);
}
