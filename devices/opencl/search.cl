// The body of `searchsorted`; sorts.py defines the names in capitals.
//
// A task is a value. Every search takes the same steps, so a BUNCH of them can wait for their loads together.

const long length = ARGUMENT(0), is_right = ARGUMENT(1);
global const ELEMENT *const sorted = (global const ELEMENT *)(buffer0 + ARGUMENT(2));
global const ELEMENT *const values = (global const ELEMENT *)(buffer1 + ARGUMENT(3));

for (long task = FIRST_TASK; task < STOP_TASK; task += BUNCH) {
    const int count = min(STOP_TASK - task, (long)BUNCH);
    ELEMENT keys[BUNCH];
    long found[BUNCH];
    for (int each = 0; each < BUNCH; each++)
        keys[each] = KEY(values[task + min(each, count - 1)]), found[each] = 0;
    for (long places = length + 1; places > 1; places -= places / 2)
        for (int each = 0; each < BUNCH; each++) {
            const ELEMENT other = KEY(sorted[found[each] + places / 2 - 1]);
            found[each] += places / 2 & -(long)(is_right ? !BEFORE(keys[each], other) : BEFORE(other, keys[each]));
        }
    for (int each = 0; each < BUNCH; each++)
        if (each < count)
            ((global long *)buffer2)[task + each] = found[each];
}
