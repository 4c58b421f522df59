// The body of the batched matrix product; matmul.py defines the names in capitals.
//
// A work-group makes one tile of the result, from one chunk of the inner axis. It brings DEPTH columns of
// the left operand and DEPTH rows of the right into local memory at a time, and each work-item adds up
// ROWS x WIDTH elements in registers. With several chunks, a second dispatch adds their partial sums.

#pragma OPENCL FP_CONTRACT ON  // as in BLAS

#define GROUP (GROUP_ROWS * GROUP_COLUMNS)
#define TILE_ROWS (GROUP_ROWS * ROWS)
#define TILE_COLUMNS (GROUP_COLUMNS * WIDTH)
#define LINES (GROUP / DEPTH)

const long start = WORD(0), stop = WORD(1), combining = WORD(2);
const long rows = WORD(3), columns = WORD(4), depth = WORD(5), chunks = WORD(6), chunk_depth = WORD(7);
const long results = WORD(8);
const long left_row = WORD(10), left_step = WORD(11), right_step = WORD(13), right_column = WORD(14);
global ELEMENT *const out = (global ELEMENT *)buffer2;
global SUM *const partials = (global SUM *)workspace;

if (combining) {
    const long place = start + get_global_id(0);
    if (place < stop) {
        SUM total = 0;
        for (long chunk = 0; chunk < chunks; chunk++)
            total = total PLUS partials[chunk * results + place];
        out[place] = total;
    }
    return;
}

const long tiles_across = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS, tiles_down = (rows + TILE_ROWS - 1) / TILE_ROWS;
long rest = start + get_group_id(0);
const long first_column = rest % tiles_across * TILE_COLUMNS;
rest /= tiles_across;
const long first_row = rest % tiles_down * TILE_ROWS;
rest /= tiles_down;
const long chunk = rest % chunks, matrix = rest / chunks;

global const ELEMENT *left = (global const ELEMENT *)buffer0 + WORD(9) + first_row * left_row;
global const ELEMENT *right = (global const ELEMENT *)buffer1 + WORD(12) + first_column * right_column;
rest = matrix;
#pragma unroll
for (int axis = 0; axis < BATCH_AXES; axis++) {  // the last one first
    const long extent = WORD(15 + 3 * axis), index = rest % extent;
    left += index * WORD(16 + 3 * axis);
    right += index * WORD(17 + 3 * axis);
    rest /= extent;
}

local SUM *const right_tile = (local SUM *)(shared + -(size_t)shared % ALIGNMENT / 8);
local SUM *const left_tile = right_tile + DEPTH * RIGHT_PITCH;
const uint item = get_local_id(0), my_row = item / GROUP_COLUMNS * ROWS, my_column = item % GROUP_COLUMNS * WIDTH;
const uint rows_here = min(rows - first_row, (long)TILE_ROWS), columns_here = min(columns - first_column, (long)TILE_COLUMNS);
const long end = min(depth, (chunk + 1) * chunk_depth);

// A work-item brings in one step of every LINES-th row or column. Neighbours load neighbours, whichever way an operand
// lies. A tile is stored step by step, so that a work-item reads its factors as vectors.
#define BRING_IN(tile, pitch, lines, lines_here, operand, line_stride, step_stride) { \
    const bool lies_along_steps = abs(step_stride) <= abs(line_stride); \
    const uint step = lies_along_steps ? item % DEPTH : item / LINES, line = lies_along_steps ? item / DEPTH : item % LINES; \
    const uint stop = first + step < end ? lines_here : 0; \
    long place = line * line_stride + (first + step) * step_stride; \
    _Pragma("unroll") for (uint n = 0; n < lines; n += LINES, place += LINES * line_stride) \
        tile[step * pitch + line + n] = line + n < stop ? LOAD(operand[place]) : 0; \
}

VECTOR totals[ROWS];
#pragma unroll
for (int row = 0; row < ROWS; row++)
    totals[row] = 0;

for (long first = chunk * chunk_depth; first < end; first += DEPTH) {
    BRING_IN(left_tile, LEFT_PITCH, TILE_ROWS, rows_here, left, left_row, left_step)
    BRING_IN(right_tile, RIGHT_PITCH, TILE_COLUMNS, columns_here, right, right_column, right_step)
    barrier(CLK_LOCAL_MEM_FENCE);

    VECTOR sums[ROWS];  // apart from the totals, which keeps a long sum accurate
    #pragma unroll
    for (int row = 0; row < ROWS; row++)
        sums[row] = 0;
    for (int step = 0; step < DEPTH; step++) {
        const VECTOR factors = *(local VECTOR *)(right_tile + step * RIGHT_PITCH + my_column);
        #pragma unroll
        for (int row = 0; row < ROWS; row += 4) {
            const FOUR four = *(local FOUR *)(left_tile + step * LEFT_PITCH + my_row + row);
            sums[row] = sums[row] PLUS four.x * factors;
            sums[row + 1] = sums[row + 1] PLUS four.y * factors;
            sums[row + 2] = sums[row + 2] PLUS four.z * factors;
            sums[row + 3] = sums[row + 3] PLUS four.w * factors;
        }
    }
    #pragma unroll
    for (int row = 0; row < ROWS; row++)
        totals[row] = totals[row] PLUS sums[row];
    barrier(CLK_LOCAL_MEM_FENCE);
}

#pragma unroll
for (int row = 0; row < ROWS; row++) {
    SUM elements[WIDTH];
    VSTORE(totals[row], 0, elements);
    const long place = (matrix * rows + first_row + my_row + row) * columns + first_column + my_column;
    #pragma unroll
    for (int column = 0; column < WIDTH; column++) {
        if (my_row + row >= rows_here || my_column + column >= columns_here)
            continue;
        if (chunks > 1)
            partials[chunk * results + place + column] = elements[column];
        else
            out[place + column] = elements[column];
    }
}
