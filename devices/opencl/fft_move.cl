// The body that moves lines into and out of the passes; fft.py defines the names in capitals, and its flags.
//
// A task is an element of the target: blocks x length x columns. Either side may be some columns of a wider array.

const long flags = ARGUMENT(0), length = ARGUMENT(1), columns = ARGUMENT(2), n = ARGUMENT(3), fine_bits = ARGUMENT(4);
const long given = ARGUMENT(5), in_length = ARGUMENT(6), in_width = ARGUMENT(7), out_width = ARGUMENT(9);
const REAL scale = SCALE(ARGUMENT(11));
global const COMPLEX *const roots = (global const COMPLEX *)workspace;
global const SOURCE *const in = (global const SOURCE *)buffer0 + ARGUMENT(8);
global TARGET *const out = (global TARGET *)buffer1 + ARGUMENT(10);

long block = FIRST_TASK / columns / length, index = FIRST_TASK / columns % length, column = FIRST_TASK % columns;
for (long task = FIRST_TASK; task < STOP_TASK; task++) {
    const bool is_mirrored = flags & HERMITIAN && 2 * index > n && index < n;
    const long from = is_mirrored ? n - index : flags & MAKE_FILTER ? min(index, length - index) : index;
    COMPLEX z = 0;
    if (from < given)
        z = flags & MAKE_FILTER ? (COMPLEX)(1, 0) : LOAD((block * in_length + from) * in_width + column);
    if (flags & HERMITIAN && (index == 0 || 2 * index == n))
        z.y = 0;
    if (flags & FILTER) {
        const COMPLEX factor = ((global const COMPLEX *)buffer2)[index];
        z = TIMES(z, factor);
    }
    if (is_mirrored != !!(flags & CONJUGATE_BEFORE))
        z.y = -z.y;
    if (flags & CHIRP) {
        const ulong k = flags & MAKE_FILTER ? from : index;
        const long power = k * k % (2 * n);
        const COMPLEX chirp = ROOT(power);
        z = TIMES(z, chirp);
    }
    if (flags & CONJUGATE_AFTER)
        z.y = 0 - z.y;
    if (flags & REAL_ENDS && (index == 0 || 2 * index == n))
        z.y = 0;
    out[(block * length + index) * out_width + column] = STORED(z * scale);
    if (++column == columns) {
        column = 0;
        if (++index == length)
            index = 0, block++;
    }
}
