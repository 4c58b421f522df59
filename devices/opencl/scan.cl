// The body of a running sum or product; scan.py defines the names in capitals.
//
// The array is blocks x length x width, and is scanned along its length. A work-item walks one run of one line. It
// either leaves that run's total, or writes the run's results, starting from the scanned total of the runs before it.

const long task = WORD(0) + get_global_id(0), totalling = WORD(2);
const long length = WORD(3), width = WORD(4), runs = WORD(5), run_length = WORD(6);
if (task >= WORD(1))
    return;

global const ELEMENT *const in = (global const ELEMENT *)buffer0 + WORD(7);
global ELEMENT *const out = (global ELEMENT *)buffer1;
global ELEMENT *const totals = (global ELEMENT *)workspace;
const long column = task % width, run = task / width % runs, block = task / width / runs;
const long first = run * run_length, stop = min(first + run_length, length);

ELEMENT total = totalling || !run ? (ELEMENT)(IDENTITY) : totals[task - width];
for (long index = first; index < stop; index++) {
    const long place = (block * length + index) * width + column;
    total = index ? COMBINE(total, in[place]) : in[place];  // a complex 1 times infinity has a NaN
    if (!totalling)
        out[place] = total;
}
if (totalling)
    totals[task] = total;
