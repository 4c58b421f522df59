// The body of a sort of short lines; sorts.py defines the names in capitals.
//
// A task is an element. Its place is the number of those in its line that go before it. On a processor, a line's keys
// are kept as vectors, filled up with the largest key.

const int length = ARGUMENT(0);
global const ELEMENT *const in = (global const ELEMENT *)(buffer0 + ARGUMENT(1));

for (long task = FIRST_TASK, line = task - task % length; task < STOP_TASK; line += length) {
#ifdef VECTOR
    union { ELEMENT each[SHORT_LINE]; VECTOR vectors[SHORT_LINE / 8]; } keys;
    keys.vectors[(length - 1) / 8] = ~(VECTOR)0;
    for (int each = 0; each < length; each++)
        keys.each[each] = KEY(in[line + each]);
#endif
    for (int index = task - line; index < length && task < STOP_TASK; index++, task++) {
        const ELEMENT own = KEY(in[task]);
#ifdef VECTOR
        VECTOR counts = 0, places = (VECTOR)(0, 1, 2, 3, 4, 5, 6, 7);
        for (int each = 0; 8 * each < length; each++, places += (ELEMENT)8) {
            const VECTOR others = keys.vectors[each];
            counts -= AS_VECTOR(others < own | (others == own & places < (ELEMENT)index));
        }
        counts.lo += counts.hi, counts.s01 += counts.s23;
        const int rank = counts.s0 + counts.s1;
#else
        int rank = 0;
        for (int each = 0; each < length; each++) {
            const ELEMENT other = KEY(in[line + each]);
            rank += each < index ? !BEFORE(own, other) : BEFORE(other, own);
        }
#endif
#if HAS_INDICES
        ((global long *)buffer1)[line + rank] = index;
#else
        ((global ELEMENT *)buffer1)[line + rank] = in[task];
#endif
    }
}
