// The body of the batched matrix product; matmul.py defines the names in capitals.
//
// A work-group makes one tile of the result, from one chunk of the inner axis. It brings DEPTH columns of
// the left operand and DEPTH rows of the right into local memory at a time, and each work-item adds up
// ROWS x WIDTH elements in registers. With several chunks, a second dispatch adds their partial sums.

#pragma OPENCL FP_CONTRACT ON  // as in BLAS

#define GROUP (GROUP_ROWS * GROUP_COLUMNS)
#define TILE_ROWS (GROUP_ROWS * ROWS)
#define TILE_COLUMNS (GROUP_COLUMNS * WIDTH)
#define LEFT_PITCH (DEPTH + 1)  // or a column of the tile would lie in one bank of local memory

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

local SUM *const right_tile = (local SUM *)shared;
local SUM *const left_tile = right_tile + DEPTH * TILE_COLUMNS;
const uint item = get_local_id(0), my_row = item / GROUP_COLUMNS * ROWS, my_column = item % GROUP_COLUMNS * WIDTH;
const uint rows_here = min(rows - first_row, (long)TILE_ROWS), columns_here = min(columns - first_column, (long)TILE_COLUMNS);
const long end = min(depth, (chunk + 1) * chunk_depth);

// Neighbouring work-items load neighbouring elements, whichever way an operand lies.
const bool left_by_rows = abs(left_step) <= abs(left_row), right_by_rows = abs(right_column) <= abs(right_step);

VECTOR totals[ROWS];
#pragma unroll
for (int row = 0; row < ROWS; row++)
    totals[row] = 0;

for (long first = chunk * chunk_depth; first < end; first += DEPTH) {
    const uint steps = min(end - first, (long)DEPTH);
    for (uint n = item; n < TILE_ROWS * DEPTH; n += GROUP) {
        const uint row = left_by_rows ? n / DEPTH : n % TILE_ROWS, step = left_by_rows ? n % DEPTH : n / TILE_ROWS;
        left_tile[row * LEFT_PITCH + step] =
            row < rows_here && step < steps ? LOAD(left[row * left_row + (first + step) * left_step]) : 0;
    }
    for (uint n = item; n < DEPTH * TILE_COLUMNS; n += GROUP) {
        const uint step = right_by_rows ? n / TILE_COLUMNS : n % DEPTH;
        const uint column = right_by_rows ? n % TILE_COLUMNS : n / DEPTH;
        right_tile[step * TILE_COLUMNS + column] =
            column < columns_here && step < steps ? LOAD(right[(first + step) * right_step + column * right_column]) : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    VECTOR sums[ROWS];  // apart from the totals, which keeps a long sum accurate
    #pragma unroll
    for (int row = 0; row < ROWS; row++)
        sums[row] = 0;
    for (int step = 0; step < DEPTH; step++) {
        const VECTOR factors = VECTOR_AT( right_tile + step * TILE_COLUMNS + my_column);
        #pragma unroll
        for (int row = 0; row < ROWS; row++)
            sums[row] = sums[row] PLUS left_tile[(my_row + row) * LEFT_PITCH + step] * factors;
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
