// The body that makes the table for `ROOT`; fft.py defines the names in capitals.
//
// The angle is brought within an eighth of a turn in integers, so that it is rounded only once it is small.

const long order = ARGUMENT(0), fine_bits = ARGUMENT(1), fine = 1L << fine_bits;
global COMPLEX *const roots = (global COMPLEX *)workspace;

for (long task = FIRST_TASK; task < STOP_TASK; task++) {
    const long power = task < fine ? task : task - fine << fine_bits;
    const long quarters = (4 * power + order / 2) / order;
    const REAL half_turns = (REAL)(4 * power - quarters * order) / (REAL)(2 * order);
    const REAL sine = sinpi(half_turns), cosine = cospi(half_turns);
    COMPLEX root = quarters & 1 ? (COMPLEX)(-sine, -cosine) : (COMPLEX)(cosine, -sine);
    if (quarters & 2)
        root = -root;
    if (task < fine)  // less one, which keeps the digits of a small angle
        root.x = quarters ? root.x - 1 : -sine * sine / (1 + cosine);
    roots[task] = root;
}
