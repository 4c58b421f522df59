// The body of a running sum or product; scan.py defines the names in capitals.
//
// The array is blocks x length x width, and is scanned along its length. A work-item walks one run of one line. It
// either leaves that run's total, or writes the run's results, starting from the scanned total of the runs before it.
// A band is the runs that lie side by side. Each band begins in memory where the one before it ends.

const long totalling = WORD(2), length = WORD(3), width = WORD(4), runs = WORD(5), run_length = WORD(6);
const uint item = get_local_id(0), group = get_local_size(0), depth = WORD(8), taken = WORD(9);
const long first_task = WORD(0) + get_group_id(0) * taken, task = first_task + item;
const bool exists = item < taken && task < WORD(1);

global const ELEMENT *const in = (global const ELEMENT *)buffer0 + WORD(7);
global ELEMENT *const out = (global ELEMENT *)buffer1;
global ELEMENT *const totals = (global ELEMENT *)workspace;
const long column = task % width, run = task / width % runs, block = task / width / runs;
const long first = run * run_length, stop = exists ? min(first + run_length, length) : first;

ELEMENT total = totalling || !run || !exists ? (ELEMENT)(IDENTITY) : totals[task - width];
#define TAKE(index, term) total = (index) ? COMBINE(total, term) : (term)  // a complex 1 times infinity has a NaN

// In narrow bands, neighbours' runs lie far apart. So the group reads `depth` steps of each of its bands together, and
// walks them in local memory.
#if MAY_STAGE
if (depth) {
    const uint side = width, bands = min((long)taken, WORD(1) - first_task) / side, piece = depth * side;
    const uint pitch = (depth | 1) * side;  // odd, or all walkers would be in one bank
    local long *const starts = (local long *)shared;
    local long *const after = starts + group + 1;
    local ELEMENT *const tile = (local ELEMENT *)(after + (size_t)after / 8 % 2);  // a complex128 is aligned to 16
    for (uint n = item; n <= bands; n += group) {
        const long band = first_task / width + n;
        starts[n] = (band / runs * length + band % runs * run_length) * width;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    #define FOR_MY_SHARE(statement) \
        for (uint n = item; n < bands * piece; n += group) { \
            const uint band = n / piece, staged = band * pitch + n % piece; \
            const long place = starts[band] + done * width + n % piece; \
            if (place < starts[band + 1]) \
                statement; \
        }

    for (long done = 0; done < min(run_length, length); done += depth) {
        FOR_MY_SHARE(tile[staged] = in[place])
        barrier(CLK_LOCAL_MEM_FENCE);
        uint mine = item / side * pitch + item % side;
        for (long index = first + done; index < min(first + done + depth, stop); index++, mine += side) {
            TAKE(index, tile[mine]);
            tile[mine] = total;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (!totalling)
            FOR_MY_SHARE(out[place] = tile[staged])
    }
} else
#endif
for (long index = first; index < stop; index++) {
    const long place = (block * length + index) * width + column;
    TAKE(index, in[place]);
    if (!totalling)
        out[place] = total;
}
if (totalling && exists)
    totals[task] = total;
