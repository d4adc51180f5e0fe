// Brings the left matrix into local memory. A piece is 16 bytes of one pixel's channels, and a chunk is the
// pieces that are loaded together.
//
// HALO            a chunk holds channels of each input pixel under the tile, and serves every tap. Otherwise
//                 it holds a stretch of the reduction for each row of the tile, as im2col would have it.
// CHUNK_PIECES    pieces of a chunk for each such pixel or row
// ELEMENT_BYTES   the size of IN_TYPE
// COPY_BYTES      the widest aligned load; from four on, the device can copy it without registers
// CACHED          copies pass through the L1 cache, which pays where many work-groups read the same few pixels
// These are for HALO. Without it, FOLD and STEP_TAPS are 1.
// STRIP           the width of a strip of the output that runs down through all images; rows count along it
// HALO_H, HALO_W  lines and columns of the input under a tile
// LINE_PITCH      bytes from one of those lines to the next in local memory
// FOLD            neighbouring taps that share a piece, where the channels would fill half of it or less
// STEP_TAPS       taps in a step, with those that share a piece counted as one
// The tensors and the window are in common.cl, BLOCK_M and CHUNKS in mma.cl, and SPLIT in parts.cl.

#define PIECE (16 / ELEMENT_BYTES)
#define PIXEL_PIECES CEIL_DIV(IN_C, PIECE)
#define COPIED (COPY_BYTES / ELEMENT_BYTES)

#if QUANTISED
#define PADDING ((uint)(INPUT_ZERO & 255) * 0x01010101)
#else
#define PADDING 0
#endif
#if COPY_BYTES == 16 && !CACHED
#define COPY_LEFT copy_uncached
#else
#define COPY_LEFT PASTE(copy_, COPY_BYTES)
#endif
#if COPY_BYTES == 1
#define Bits uchar
#else
#define Bits ushort
#endif

// The piece at `offset` in the input, which starts at `channel` of a pixel in column x.
INLINE void load_piece(__local uchar *memory, uint to, __global const IN_TYPE *lhs, int offset, uint channel,
                       bool inside, uint x, EPILOGUE)
{
#if COPY_BYTES >= 4 && FOLD == 1
#if QUANTISED && PADDED
    if (!inside) {
        *(__local uint4 *)(memory + to) = PADDING;
        return;
    }
#endif
    UNROLL for (uint i = 0; i < PIECE; i += COPIED) {
        const bool wanted = inside & (IN_C % (HALO ? CHUNK_PIECES * PIECE * SPLIT * CHUNKS : PIECE) == 0 || channel + i < IN_C);
        COPY_LEFT(memory, to + i * ELEMENT_BYTES, lhs + (wanted ? offset + (int)i * IN_STRIDE_C : 0), wanted);
    }
#else
    uint words[4] = {0, 0, 0, 0};
    UNROLL for (uint i = 0; i < MIN(PIECE, FOLD * IN_C); i += COPIED) {
        const uint along = i / IN_C * DILATION_X, byte = i * ELEMENT_BYTES;
        const bool wanted = inside & (FOLD > 1 ? x + along < IN_W : channel + i < IN_C);
        __global const IN_TYPE *from = lhs + offset + (along * IN_STRIDE_W + i % IN_C * IN_STRIDE_C);
#if COPY_BYTES == 4
        words[byte / 4] = wanted ? *(__global const uint *)from : PADDING;
#else
        words[byte / 4] |= (uint)(wanted ? *(__global const Bits *)from : (Bits)PADDING) << (byte % 4 * 8);
#endif
    }
    *(__local uint4 *)(memory + to) = (uint4)(words[0], words[1], words[2], words[3]);
#endif
}

#if HALO
#define PIXEL_PITCH ((CHUNK_PIECES | 1) * 16)  // odd, so that eight neighbours lie in different banks
#define STRIPS CEIL_DIV(OUT_W, STRIP)
#define STRIP_ROWS (OUT_N * OUT_H * STRIP)
#define IMAGE_LINES ((OUT_H - 1) * STEP_Y + (KERNEL_Y - 1) * DILATION_Y + 1)
#define TAPS_X CEIL_DIV(KERNEL_X, FOLD)

// The lines of all padded images, one below the other: the first that a row of the strip reads.
INLINE uint line_of(uint row)
{
    row = MIN(row, STRIP_ROWS - 1) / STRIP;
    return OUT_N > 1 ? row / OUT_H * IMAGE_LINES + row % OUT_H * STEP_Y : row * STEP_Y;
}

INLINE uint row_at(uint block_m, uint m)
{
    const uint first = block_m / STRIPS * BLOCK_M;
    return (line_of(first + m) - line_of(first)) * LINE_PITCH + (first + m) % STRIP * (STEP_X * PIXEL_PITCH);
}

INLINE uint tap_at(uint tap)
{
    return tap / TAPS_X * (DILATION_Y * LINE_PITCH) + tap % TAPS_X * (FOLD * DILATION_X * PIXEL_PITCH);
}

// Where a step's piece lies from its row's start. Those that only fill the step up meet zero weights.
INLINE uint piece_at(uint piece)
{
    piece = MIN(piece, STEP_TAPS * CHUNK_PIECES - 1);
    return tap_at(piece / CHUNK_PIECES) + piece % CHUNK_PIECES * 16;
}

// The output pixel of a tile's row, or ROWS if there is none.
INLINE uint pixel_of(uint block_m, uint m)
{
    const uint row = block_m / STRIPS * BLOCK_M + m, x = block_m % STRIPS * STRIP + row % STRIP;
    return OUT_W % STRIP == 0 || x < OUT_W ? row / STRIP * OUT_W + x : ROWS;
}

typedef struct {
    uint line, group;
    int left;
} Source;

INLINE void find_source(Source *source, uint block_m, uint group, uint item)
{
    source->line = line_of(block_m / STRIPS * BLOCK_M);
    source->group = group;
    source->left = (int)(block_m % STRIPS * STRIP * STEP_X) - PAD_X;
}

INLINE void load_chunk(__local uchar *memory, uint at, __global const IN_TYPE *lhs, const Source *source, uint chunk,
                       uint item, EPILOGUE)
{
    _Pragma("unroll 4") for (uint index = item; index < HALO_H * HALO_W * CHUNK_PIECES; index += ITEMS) {
        const uint pixel = IN_PLANAR ? index % (HALO_H * HALO_W) : index / CHUNK_PIECES;
        const uint piece = IN_PLANAR ? index / (HALO_H * HALO_W) : index % CHUNK_PIECES;
        const uint line = source->line + pixel / HALO_W, image = OUT_N > 1 ? line / IMAGE_LINES : 0;
        const uint y = line - image * IMAGE_LINES - PAD_Y, x = source->left + pixel % HALO_W;
        const uint channel = (chunk * CHUNK_PIECES + piece) * PIECE;
        const int offset = image * IN_STRIDE_N + source->group * IN_STRIDE_G + y * IN_STRIDE_H + x * IN_STRIDE_W
                           + channel * IN_STRIDE_C;
        load_piece(memory, at + pixel / HALO_W * LINE_PITCH + pixel % HALO_W * PIXEL_PITCH + piece * 16, lhs, offset,
                   channel, (image < IN_N) & (y < IN_H) & (FOLD > 1 || x < IN_W), x, epilogue);
    }
}
#else
#define LOADS CEIL_DIV(BLOCK_M * CHUNK_PIECES, ITEMS)
#define LOAD_M(index) (IN_PLANAR ? (index) % BLOCK_M : (index) / CHUNK_PIECES)
#define LOAD_PIECE(index) (IN_PLANAR ? (index) / BLOCK_M : (index) % CHUNK_PIECES)

// Rows change the order of their pieces, so that eight neighbours lie in different banks. Padding would do
// that too, but a copy is much slower if one line of the cache lands in two lines of local memory.
#define PIXEL_PITCH (CHUNK_PIECES * 16)
INLINE uint swizzled(uint m, uint piece) { return (piece ^ m / MAX(8 / CHUNK_PIECES, 1) % MIN(CHUNK_PIECES, 8)) * 16; }
INLINE uint row_at(uint block_m, uint m) { return m * PIXEL_PITCH; }
INLINE uint tap_at(uint tap) { return 0; }
INLINE uint piece_at(uint piece) { return swizzled(LOCAL_INDEX % 16, piece); }
INLINE uint pixel_of(uint block_m, uint m) { return block_m * BLOCK_M + m; }

typedef struct {
    Origin origins[LOADS];
} Source;

INLINE void find_source(Source *source, uint block_m, uint group, uint item)
{
    UNROLL for (uint i = 0; i < LOADS; i++)
        source->origins[i] = row_origin(block_m * BLOCK_M + LOAD_M(i * ITEMS + item), group);
}

INLINE void load_chunk(__local uchar *memory, uint at, __global const IN_TYPE *lhs, const Source *source, uint chunk,
                       uint item, EPILOGUE)
{
    UNROLL for (uint i = 0; i < LOADS; i++) {
        const uint index = i * ITEMS + item;
        const uint own = IN_PLANAR || ITEMS % CHUNK_PIECES ? LOAD_PIECE(index) : LOAD_PIECE(item);
        const uint piece = chunk * CHUNK_PIECES + own, tap = TAPS > 1 ? piece / PIXEL_PIECES : 0;
        const uint channel = (piece - tap * PIXEL_PIECES) * PIECE;
        const bool exists = SPLIT * CHUNKS * CHUNK_PIECES == TAPS * PIXEL_PIECES || piece < TAPS * PIXEL_PIECES;
        if (EXISTS(index, BLOCK_M * CHUNK_PIECES))
            load_piece(memory, at + LOAD_M(index) * PIXEL_PITCH + swizzled(LOAD_M(index), own), lhs,
                       source->origins[i].offset + (tap_offset(tap) + (int)channel * IN_STRIDE_C), channel,
                       exists & tap_inside(source->origins[i], tap), 0, epilogue);
    }
}
#endif
