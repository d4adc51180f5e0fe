// From sums to stored results. `Operands.epilogue` in core/operands.py lays out the `epilogue` buffer.
//
// A run is the vector of results that one store writes. Types, QUANTISED, NVIDIA and MESA are in common.cl.
//
// WRITE_WIDTH     elements of a run; undefined in a program that writes no runs
// WRITE_CHANNELS  they are neighbouring channels; otherwise they are pixels of one channel
// FINISH          the sums are the layer's output, so bias, activation and requantisation apply
// ALL_CHANNELS    output channels of all groups together
// BIAS            the layer has a bias
// SLOPES          negative values are scaled by their channel's slope (leaky_relu and prelu)
// RELU, RELU6     values are clamped below at 0, and above at 6; relu6 sets both
//
// In a whole model, a generated formula takes the place of the bias and the activation (steps/convolution/epilogue.py).
// FUSED         this is such a program, and `epilogue` stands for all the buffers that the formula reads
// FUSED_WIDTH   elements that the formula takes at once; it divides WRITE_WIDTH
// FUSED_ORIGIN  the formula must know where a run is, so the last of those buffers is the output's start
// FUSED_RESIDUAL  one of those buffers that is laid out as the result is, if there is one
// CENTRED       the weights' zero point is 0. Such a program is given INPUT_ZERO and WEIGHT_ZERO.
// There, a finished value of another type than WIDE is passed on as its bits.

#if QUANTISED
#define WIDE int
#if !FUSED
#define INPUT_ZERO epilogue[0]
#define WEIGHT_ZERO epilogue[1]
#endif
#define READ_INPUT(n, p) (READ(IN_TYPE, n, p) - INPUT_ZERO)
#else
#define WIDE float
#define READ_INPUT(n, p) READ(IN_TYPE, n, p)
#endif
#if FUSED
#define EPILOGUE TENSORS
#define epilogue tensors
#else
#define EPILOGUE __global const WIDE *restrict epilogue
#endif

#ifdef WRITE_WIDTH
typedef VEC(ACC, WRITE_WIDTH) Run;
typedef VEC(WIDE, WRITE_WIDTH) WideRun;

// core/source.py writes the header's length in. The C runtime finds it here, to check a bundle's buffer by it.
#if WRITE_CHANNELS
#define PER_CHANNEL(row) GLOBAL_VEC(WIDE, WRITE_WIDTH, epilogue + $HEADER_WORDS * QUANTISED + (row) * ALL_CHANNELS + channel)
#else
#define PER_CHANNEL(row) (WideRun)(epilogue[$HEADER_WORDS * QUANTISED + (row) * ALL_CHANNELS + channel])
#endif

#if QUANTISED && !FUSED
// Scales by multiplier * 2^(exponent - 31). Arm Compute Library and TFLite round twice: half up after 31
// bits, then half away from zero. One addend does both, and all but its sign depends on the channel alone.
INLINE int requantise(int sum, int multiplier, int exponent, EPILOGUE)
{
    const int up = MAX(exponent, 0), down = MAX(-exponent, 0);
    const int reach = up ? MAX((1 << 30) >> up, 1) : INT_MAX;  // any larger sum saturates too
    const long above = ((1 << 30) >> up) + (down ? 1L << (30 + down) : 0), below = above - (down ? 1L << 31 : 0);
    sum = min(max(sum, -reach), reach);
    const int value = (int)(((long)sum * multiplier + ((SLOPES ? sum ^ multiplier : sum) < 0 ? below : above)) >> (31 - exponent));
    return min(max(value, epilogue[3] - epilogue[2]), epilogue[4] - epilogue[2]) + epilogue[2];
}
#endif

#if FUSED
typedef VEC(WIDE, FUSED_WIDTH) Piece;
INLINE Piece finish(Piece result, uint at, uint channel, TENSORS);
INLINE void store(__global OUT_TYPE *out, Piece values, uint at, TENSORS);
#if NVIDIA
INLINE void read_ahead(uint at, uint channel, TENSORS);
#endif

// `at` is the run's offset in the layer's dense output.
#if MESA
INLINE Piece piece_of(WideRun value, uint i)
{
    Piece piece;
    UNROLL for (uint lane = 0; lane < FUSED_WIDTH; lane++)
        LANE(piece, lane) = LANE(value, i * FUSED_WIDTH + lane);
    return piece;
}
#define PIECE(i) piece_of(value, i)
#else
#define PIECE(i) ((Piece *)&value)[i]
#endif

INLINE WideRun finish_fused(Run sums, uint at, uint channel, EPILOGUE)
{
    WideRun value = WIDEN(WRITE_WIDTH, sums);
    UNROLL for (uint i = 0; i < WRITE_WIDTH / FUSED_WIDTH; i++) {
        Piece piece = finish(PIECE(i), at + i * FUSED_WIDTH, channel + i * FUSED_WIDTH, epilogue);
#if MESA
        UNROLL for (uint lane = 0; lane < FUSED_WIDTH; lane++)
            LANE(value, i * FUSED_WIDTH + lane) = LANE(piece, lane);
#else
        PIECE(i) = piece;
#endif
    }
    return value;
}

INLINE void store_fused(__global OUT_TYPE *out, WideRun value, uint at, EPILOGUE)
{
    UNROLL for (uint i = 0; i < WRITE_WIDTH / FUSED_WIDTH; i++)
        store(out, PIECE(i), at + i * FUSED_WIDTH, epilogue);
}

INLINE void write_run(__global OUT_TYPE *to, Run sums, uint channel, EPILOGUE)
{
#if FUSED_ORIGIN
    const uint at = to - origin;
#else
    const uint at = 0;
#endif
    store_fused(to - at, finish_fused(sums, at, channel, epilogue), at, epilogue);
}
#else
// `channel` is the run's first, counted over all groups.
INLINE WideRun finish_run(Run sums, uint channel, EPILOGUE)
{
    WideRun value = WIDEN(WRITE_WIDTH, sums);
#if FINISH
#if BIAS
    value += PER_CHANNEL(0);
#endif
#if QUANTISED
    WideRun multipliers = PER_CHANNEL(1), exponents = PER_CHANNEL(2);
#if SLOPES
    multipliers = value < 0 ? PER_CHANNEL(3) : multipliers;
    exponents = value < 0 ? PER_CHANNEL(4) : exponents;
#endif
    UNROLL for (int i = 0; i < WRITE_WIDTH; i++)
        LANE(value, i) = requantise(LANE(value, i), LANE(multipliers, i), LANE(exponents, i), epilogue);
#else
#if SLOPES
    value = value < 0.0f ? value * PER_CHANNEL(1) : value;
#endif
#if RELU
    value = value < 0.0f ? (WideRun)(0.0f) : value;
#endif
#if RELU6
    value = value > 6.0f ? (WideRun)(6.0f) : value;
#endif
#endif
#endif
    return value;
}

INLINE void write_run(__global OUT_TYPE *to, Run sums, uint channel, EPILOGUE)
{
    WRITE(OUT_TYPE, WRITE_WIDTH, to, finish_run(sums, channel, epilogue));
}
#endif
#endif
