// The body of one pass of Stockham's transform, which needs no reordering; fft.py defines the names in capitals.
//
// A task is a butterfly. It reads RADIX elements that are a whole `part` of a block apart, so neighbouring tasks read
// neighbouring elements in every pass and along any axis. It writes them a `stride` apart.

const long part = ARGUMENT(0), stride = ARGUMENT(1), step = ARGUMENT(2), fine_bits = ARGUMENT(3);
global const COMPLEX *const roots = (global const COMPLEX *)workspace;
global const COMPLEX *const in = (global const COMPLEX *)buffer0;
global COMPLEX *const out = (global COMPLEX *)buffer1;

constant REAL cosines[] = {COSINES}, sines[] = {SINES};
#define PUT(k, y) out[to + column + (k) * stride] = row ? TIMES(y, TWIDDLE(k)) : (y)

long block = FIRST_TASK / part, row = FIRST_TASK % part / stride, column = FIRST_TASK % stride;
for (long task = FIRST_TASK; task < STOP_TASK; column = 0) {
#if IS_PROCESSOR  // whose work-item takes a whole row; on a GPU these would only fill registers
#define TWIDDLE(k) twiddles[k]
    COMPLEX twiddles[RADIX];
#pragma unroll
    for (int k = 1; k < RADIX; k++)
        twiddles[k] = ROOT(row * step * k);
#else
#define TWIDDLE(k) ROOT(row * step * (k))
#endif
    const long from = (block * RADIX * part + row * stride), to = (block * part + row * stride) * RADIX;
    for (; column < stride && task < STOP_TASK; column++, task++) {
        COMPLEX x[RADIX];
#pragma unroll
        for (int k = 0; k < RADIX; k++)
            x[k] = in[from + column + k * part];
#if RADIX == 2
        out[to + column] = x[0] + x[1], PUT(1, x[0] - x[1]);
#elif RADIX == 4
        const COMPLEX evens = x[0] + x[2], odds = x[1] + x[3], gap = x[0] - x[2], turned = CLOCKWISE(x[1] - x[3]);
        out[to + column] = evens + odds, PUT(1, gap + turned), PUT(2, evens - odds), PUT(3, gap - turned);
#else
        COMPLEX total = x[0];
#pragma unroll
        for (int k = 1; k <= RADIX / 2; k++) {
            const COMPLEX gap = x[k] - x[RADIX - k];
            x[k] += x[RADIX - k], x[RADIX - k] = gap, total += x[k];
        }
        out[to + column] = total;
#if IS_PROCESSOR
#pragma unroll
#else  // one result at a time, or a radix of 13 takes over 128 registers
#pragma unroll 1
#endif
        for (int j = 1; j <= (IS_PROCESSOR ? RADIX / 2 : RADIX - 1); j++) {
            COMPLEX even = x[0], odd = 0;
#pragma unroll
            for (int k = 1; k <= RADIX / 2; k++)
                even += x[k] * cosines[j * k % RADIX], odd += x[RADIX - k] * sines[j * k % RADIX];
            PUT(j, even + CLOCKWISE(odd));
            if (IS_PROCESSOR)
                PUT(RADIX - j, even - CLOCKWISE(odd));
        }
#endif
    }
    if (++row * stride == part)
        row = 0, block++;
}
