// Writes out the matrix that has a row for each output pixel and a column for each tap and channel.
//
// One work-item writes PIECES runs of the matrix, ITEMS runs apart; a work-group shares nothing. A run lies
// along a row for NHWC and along a column for NCHW. It is read in one load where LOAD_WIDTH allows, else value
// by value. Rows are filled up to MATRIX_DEPTH, and padding holds the input's zero point.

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
