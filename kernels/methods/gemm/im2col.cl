// Writes out the matrix that has a row for each output pixel and a column for each tap and channel.
//
// Work-items share nothing. A run (epilogue.cl) lies along a row for NHWC and along a column for NCHW. The
// padding holds the input's zero point.
//
// PIECES        runs that a work-item writes, ITEMS runs apart
// LOAD_WIDTH    values in one read of the input; it divides WRITE_WIDTH
// MATRIX_DEPTH  columns of the matrix, filled up to whole vectors for NHWC
// Types and tensors are in common.cl.

#define DEPTH (TAPS * IN_C)
#define GROUP_RUNS (ROWS * MATRIX_DEPTH / WRITE_WIDTH)

KERNEL void im2col(__global IN_TYPE *restrict matrix, __global const IN_TYPE *restrict in, EPILOGUE)
{
    UNROLL for (uint piece = 0; piece < PIECES; piece++) {
        const uint index = (GROUP_INDEX * PIECES + piece) * ITEMS + LOCAL_INDEX;
        const uint group = index / GROUP_RUNS, first = index % GROUP_RUNS * WRITE_WIDTH;
        if (group < IN_G) {
            Run run;
            UNROLL for (uint i = 0; i < WRITE_WIDTH; i += LOAD_WIDTH) {
                const uint row = IN_PLANAR ? first % ROWS + i : first / MATRIX_DEPTH;
                const uint k = IN_PLANAR ? first / ROWS : first % MATRIX_DEPTH + i;
                const Origin origin = row_origin(row, group);
#if QUANTISED
                VEC(ACC, LOAD_WIDTH) values = INPUT_ZERO;
#else
                VEC(ACC, LOAD_WIDTH) values = 0;
#endif
                if (tap_inside(origin, k / IN_C) & (MATRIX_DEPTH == DEPTH || k < DEPTH))
                    values = READ(IN_TYPE, LOAD_WIDTH, in + (origin.offset + tap_offset(k / IN_C) + (int)(k % IN_C) * IN_STRIDE_C));
                UNROLL for (uint lane = 0; lane < LOAD_WIDTH; lane++)
                    LANE(run, i + lane) = LANE(values, lane);
            }
            write_run(matrix + index * WRITE_WIDTH, run, 0, epilogue);
        }
    }
}
