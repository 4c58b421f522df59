// The body of one pass of a stable radix sort, by one byte of the keys; radix.py defines the names in capitals.
//
// Each line is cut into segments, and a work-group takes one. It counts its segment's digits, learns where each digit's
// elements start, and moves them there. The table has a row of counts for each segment, and a row of totals for each
// line; between counting and moving, `SUMMING` turns each count into the sum of those above it.

#define DIGITS 256
#define ROWS_AT_ONCE 16  // of the table, since a load that follows a store would wait for it

const long task = WORD(0) + get_group_id(0), phase = WORD(1), length = WORD(2), segments = WORD(3), span = WORD(4);
const uint byte = WORD(5);
const long line = task / segments, segment = task % segments;
global const ELEMENT *const in = (global const ELEMENT *)(buffer0 + WORD(6)) + line * length;
global ELEMENT *const out = (global ELEMENT *)(buffer1 + WORD(7)) + line * length;
#define TABLE(line, row, digit) ((global long *)(workspace + WORD(8)))[((line) * (segments + 1) + (row)) * DIGITS + (digit)]

#if IS_ALONE
const uint item = 0, items = 1;
long starts[DIGITS];
#define COUNT(digit) starts[digit]
#define MEET()
#else
const uint item = get_local_id(0), items = get_local_size(0), mask_words = (items + 31) / 32;
local long *const starts = (local long *)shared;
local uint *const holders = (local uint *)(shared + DIGITS);  // for each digit, a bit for each work-item that has it
#define COUNT(digit) holders[digit]
#define MEET() barrier(CLK_LOCAL_MEM_FENCE)
#endif

// Every phase passes every barrier, since not all drivers can build one that is inside a branch.
const long first = segment * span, stop = min(first + span, length);
const long counted = phase & COUNTING ? stop : first, moved = phase & MOVING ? stop : first;

if (phase == SUMMING && task * items + item < WORD(9) * DIGITS) {
    const long its_line = (task * items + item) / DIGITS, digit = (task * items + item) % DIGITS;
    long sum = 0;
    for (long top = 0; top < segments; top += ROWS_AT_ONCE) {
        long counts[ROWS_AT_ONCE];
#pragma unroll
        for (int row = 0; row < ROWS_AT_ONCE; row++)
            counts[row] = TABLE(its_line, min(top + row, segments - 1), digit);
#pragma unroll
        for (int row = 0; row < ROWS_AT_ONCE; row++) {
            if (top + row < segments) {
                TABLE(its_line, top + row, digit) = sum;
                sum += counts[row];
            }
        }
    }
    TABLE(its_line, segments, digit) = sum;
}
#if IS_ALONE
if (phase == SUMMING)
    return;
#endif

for (uint digit = item; digit < DIGITS; digit += items)
    COUNT(digit) = 0;
MEET();
for (long index = first + item; index < counted; index += items) {
    const ELEMENT element = in[index];
#if IS_ALONE
    COUNT(DIGIT(KEY(element), byte))++;
#else
    atomic_inc(&COUNT(DIGIT(KEY(element), byte)));
#endif
}
MEET();
for (uint digit = item; digit < DIGITS; digit += items) {
    if (phase == COUNTING)
        TABLE(line, segment, digit) = COUNT(digit);
    starts[digit] = phase == MOVING ? TABLE(line, segments, digit) : COUNT(digit);
}
MEET();
if (item == 0 && phase & MOVING) {
    long sum = 0;
    for (uint digit = 0; digit < DIGITS; digit++) {
        const long count = starts[digit];
        starts[digit] = sum;
        sum += count;
    }
}
MEET();
if (phase == MOVING)
    for (uint digit = item; digit < DIGITS; digit += items)
        starts[digit] += TABLE(line, segment, digit);

#if HAS_INDICES
#define MOVE(element, index, place) \
    out[place] = element, \
    ((global long *)buffer3)[line * length + place] = byte ? ((global const long *)buffer2)[line * length + index] : index
#else
#define MOVE(element, index, place) out[place] = element
#endif

#if IS_ALONE
for (long index = first; index < moved; index++) {
    const ELEMENT element = in[index];
    const long place = starts[DIGIT(KEY(element), byte)]++;
    MOVE(element, index, place);
}
#else
for (uint word = item; word < DIGITS * mask_words; word += items)
    holders[word] = 0;
MEET();
for (long tile = first; tile < moved; tile += items) {
    const long index = tile + item;
    const bool exists = index < moved;
    const ELEMENT element = in[exists ? index : tile];
    const uint digit = DIGIT(KEY(element), byte), bit = 1u << item % 32;
    if (exists)
        atomic_or(&holders[item / 32 * DIGITS + digit], bit);
    MEET();
    uint rank = 0, count = 0;
    for (uint word = 0; word < mask_words; word++) {
        const uint those = holders[word * DIGITS + digit];
        rank += popcount(those & (word < item / 32 ? ~0u : word == item / 32 ? bit - 1 : 0));
        count += popcount(those);
    }
    const long place = starts[digit] + rank;
    if (exists)
        MOVE(element, index, place);
    MEET();
    if (exists && rank == count - 1) {
        starts[digit] = place + 1;
        for (uint word = 0; word < mask_words; word++)
            holders[word * DIGITS + digit] = 0;
    }
    MEET();
}
#endif
