// Brings the left matrix into local memory. A piece is 16 bytes of one pixel's channels, and a chunk is the
// pieces that are loaded together.
//
// HALO            a chunk holds channels of each input pixel under the tile, and serves every tap. Otherwise
//                 it holds a stretch of the reduction for each row of the tile, as im2col would have it.
// CHUNK_PIECES    pieces of a chunk for each such pixel or row
// ELEMENT_BYTES   the size of IN_TYPE
// COPY_BYTES      the widest aligned load; from four on, the device can copy it without registers
// CACHED          copies pass through the L1 cache, which pays where many work-groups read the same few pixels
// LOADERS         work-items that load
// These are for HALO. Without it, FOLD and STEP_TAPS are 1.
// STRIP           the width of a strip of the output that runs down through all images; rows count along it
// HALO_H, HALO_W  lines and columns of the input under a tile
// LINE_PITCH      bytes from one of those lines to the next in local memory
// FOLD            neighbouring taps that share a piece, where the channels would fill half of it or less
// STEP_TAPS       taps in a step, with those that share a piece counted as one
// LINE_ITEMS      work-items that share the pixels of one of those lines, for each piece
// NARROW          the taps of a row of the window lie side by side in the right matrix, to fill its width. So a
//                 step's taps are one below the other, and a strip's last columns give no output of their own.
// The tensors and the window are in common.cl, BLOCK_M, CHUNKS and WARPS_K in tile.cl, and SPLIT in parts.cl.

#define PIECE (16 / ELEMENT_BYTES)
#define PIXEL_PIECES CEIL_DIV(IN_C, PIECE)
#define COPIED (COPY_BYTES / ELEMENT_BYTES)

#if QUANTISED
#define PADDING settled((uint)(INPUT_ZERO & 255) * 0x01010101)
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

// Whether some of a chunk is written by ordinary stores, and not by copies.
#define CHUNK_STORES (COPY_BYTES < 4 || FOLD > 1 || QUANTISED && PADDED)

// The piece at `from`, which starts at `channel` of a pixel in column x.
INLINE void load_piece(__local uchar *memory, uint to, __global const IN_TYPE *from, uint channel, bool inside, uint x,
                       uint padding)
{
#if COPY_BYTES >= 4 && FOLD == 1
#if QUANTISED && PADDED
    if (!inside) {
        *(__local uint4 *)(memory + to) = padding;
        return;
    }
#endif
    UNROLL for (uint i = 0; i < PIECE; i += COPIED) {
        const bool wanted = inside & (IN_C % (HALO ? CHUNK_PIECES * PIECE * SPLIT * CHUNKS : PIECE) == 0 || channel + i < IN_C);
        COPY_LEFT(memory, to + i * ELEMENT_BYTES, from + i * IN_STRIDE_C, wanted);
    }
#else
    uint words[4] = {0, 0, 0, 0};
    UNROLL for (uint i = 0; i < MIN(PIECE, FOLD * IN_C); i += COPIED) {
        const uint along = i / IN_C * DILATION_X, byte = i * ELEMENT_BYTES;
        const bool wanted = inside & (FOLD > 1 ? x + along < IN_W : channel + i < IN_C);
        __global const IN_TYPE *value = from + (along * IN_STRIDE_W + i % IN_C * IN_STRIDE_C);
#if COPY_BYTES == 4
        words[byte / 4] = wanted ? *(__global const uint *)value : padding;
#else
        words[byte / 4] |= (uint)(wanted ? *(__global const Bits *)value : (Bits)padding) << (byte % 4 * 8);
#endif
    }
    *(__local uint4 *)(memory + to) = (uint4)(words[0], words[1], words[2], words[3]);
#endif
}

#if HALO
#define PIXEL_PITCH ((CHUNK_PIECES | 1) * 16)  // odd, so that eight neighbours lie in different banks
#define STRIP_OUTPUTS (STRIP - NARROW * (KERNEL_X - 1) * DILATION_X)
#define STRIPS CEIL_DIV(OUT_W, STRIP_OUTPUTS)
#define STRIP_ROWS (OUT_N * OUT_H * STRIP)
#define IMAGE_LINES ((OUT_H - 1) * STEP_Y + (KERNEL_Y - 1) * DILATION_Y + 1)
#define TAPS_X (NARROW ? 1 : CEIL_DIV(KERNEL_X, FOLD))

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

// The last taps of a row overlap those before them. A zero weight beyond the window would let a NaN in from there.
INLINE uint tap_at(uint tap)
{
    const uint x = KERNEL_X % FOLD ? MIN(tap % TAPS_X * FOLD, KERNEL_X - FOLD) : tap % TAPS_X * FOLD;
    return tap / TAPS_X * (DILATION_Y * LINE_PITCH) + x * (DILATION_X * PIXEL_PITCH);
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
    const uint row = block_m / STRIPS * BLOCK_M + m, x = block_m % STRIPS * STRIP_OUTPUTS + row % STRIP;
    return (OUT_W % STRIP_OUTPUTS == 0 || x < OUT_W) && row % STRIP < STRIP_OUTPUTS ? row / STRIP * OUT_W + x : ROWS;
}

typedef struct {
    uint line, group;
    int left;
} Source;

INLINE void find_source(Source *source, uint block_m, uint group, uint item)
{
    source->line = line_of(block_m / STRIPS * BLOCK_M);
    source->group = group;
    source->left = (int)(block_m % STRIPS * STRIP_OUTPUTS * STEP_X) - PAD_X;
}

// A work-item takes one piece of every LINE_ITEMS-th pixel along a line, so that it works out few addresses.
INLINE void load_chunk(__local uchar *memory, uint at, __global const IN_TYPE *lhs, const Source *source, uint chunk,
                       uint item, EPILOGUE)
{
    const uint padding = PADDING;
#if IN_START
    lhs += IN_START;
#endif
#if LINE_ITEMS == HALO_W
    _Pragma("unroll 4")
#else
    ROLLED
#endif
    for (uint index = item; index < HALO_H * LINE_ITEMS * CHUNK_PIECES; index += LOADERS) {
        const uint place = IN_PLANAR ? index % (HALO_H * LINE_ITEMS) : index / CHUNK_PIECES;
        const uint piece = IN_PLANAR ? index / (HALO_H * LINE_ITEMS) : index % CHUNK_PIECES;
        const uint down = place / LINE_ITEMS, along = place % LINE_ITEMS, channel = (chunk * CHUNK_PIECES + piece) * PIECE;
        const uint line = source->line + down, image = OUT_N > 1 ? line / IMAGE_LINES : 0;
        const uint y = line - image * IMAGE_LINES - PAD_Y, x = source->left + along;
        __global const IN_TYPE *from = lhs + (int)(image * IN_STRIDE_N + source->group * IN_STRIDE_G + y * IN_STRIDE_H
                                                   + x * IN_STRIDE_W + channel * IN_STRIDE_C);
        const uint to = at + down * LINE_PITCH + along * PIXEL_PITCH + piece * 16;
        UNROLL for (uint i = 0; i < HALO_W; i += LINE_ITEMS)
            if (i + LINE_ITEMS <= HALO_W || along + i < HALO_W)
                load_piece(memory, to + i * PIXEL_PITCH, from + i * IN_STRIDE_W, channel,
                           (image < IN_N) & (y < IN_H) & (FOLD > 1 || x + i < IN_W), x + i, padding);
    }
}
#else
#define LOADS CEIL_DIV(BLOCK_M * CHUNK_PIECES, LOADERS)
#define ROWS_A_LOAD (LOADERS / CHUNK_PIECES)
#define LOAD_M(i) (IN_PLANAR ? ((i) * LOADERS + item) % BLOCK_M : (i) * ROWS_A_LOAD + item / CHUNK_PIECES)
#define LOAD_PIECE(i) (IN_PLANAR ? ((i) * LOADERS + item) / BLOCK_M : item % CHUNK_PIECES)

// Rows change the order of their pieces, so that eight neighbours lie in different banks. Padding would do
// that too, but a copy is much slower if one line of the cache lands in two lines of local memory.
#define PIXEL_PITCH (CHUNK_PIECES * 16)
INLINE uint swizzled(uint m, uint piece) { return (piece ^ m / MAX(8 / CHUNK_PIECES, 1) % MIN(CHUNK_PIECES, 8)) * 16; }
INLINE uint row_at(uint block_m, uint m) { return m * PIXEL_PITCH; }
INLINE uint tap_at(uint tap) { return 0; }
INLINE uint piece_at(uint piece) { return swizzled(LOCAL_INDEX % 16, piece); }
INLINE uint pixel_of(uint block_m, uint m) { return block_m * BLOCK_M + m; }

// Evenly spaced rows need no origins of their own, which saves registers.
#define ROW_SPACING (STEP_X * IN_STRIDE_W)
#define EVEN_ROWS (!IN_PLANAR && !PADDED && (OUT_H == 1 || STEP_Y * IN_STRIDE_H == OUT_W * ROW_SPACING) \
                   && (OUT_N == 1 || IN_STRIDE_N == OUT_H * OUT_W * ROW_SPACING))

typedef struct {
    Origin origins[EVEN_ROWS ? 1 : LOADS];
    uint first_row;
} Source;

INLINE void find_source(Source *source, uint block_m, uint group, uint item)
{
    source->first_row = block_m * BLOCK_M + LOAD_M(0);
#if EVEN_ROWS
    source->origins[0].offset = source->first_row * ROW_SPACING + group * IN_STRIDE_G;
#if IN_START
    source->origins[0].offset += IN_START;
#endif
#else
    UNROLL for (uint i = 0; i < LOADS; i++)
        source->origins[i] = row_origin(block_m * BLOCK_M + LOAD_M(i), group);
#endif
}

INLINE void load_chunk(__local uchar *memory, uint at, __global const IN_TYPE *lhs, const Source *source, uint chunk,
                       uint item, EPILOGUE)
{
    const uint padding = PADDING;
    UNROLL for (uint i = 0; i < LOADS; i++) {
        const uint piece = chunk * CHUNK_PIECES + LOAD_PIECE(i), tap = TAPS > 1 ? piece / PIXEL_PIECES : 0;
        const uint channel = (piece - tap * PIXEL_PIECES) * PIECE, m = LOAD_M(i);
        const Origin origin = source->origins[EVEN_ROWS ? 0 : i];
        __global const IN_TYPE *from = lhs + (origin.offset + (tap_offset(tap) + (int)channel * IN_STRIDE_C));
        bool inside = SPLIT * CHUNKS * CHUNK_PIECES == TAPS * PIXEL_PIECES || piece < TAPS * PIXEL_PIECES;
#if EVEN_ROWS
        from += i * ROWS_A_LOAD * ROW_SPACING;
        inside &= ROWS % BLOCK_M == 0 || source->first_row + i * ROWS_A_LOAD < ROWS;
#else
        inside &= tap_inside(origin, tap);
#endif
        const uint to = at + m * PIXEL_PITCH + swizzled(IN_PLANAR || ROWS_A_LOAD % 8 ? m : LOAD_M(0), LOAD_PIECE(i));
        if ((i + 1) * LOADERS <= BLOCK_M * CHUNK_PIECES || i * LOADERS + item < BLOCK_M * CHUNK_PIECES)
            load_piece(memory, to, from, channel, inside, 0, padding);
    }
}
#endif

// The same as piece_at(first + own), in a form that leaves the compiler a constant where it can.
INLINE uint own_piece_at(uint first, uint own)
{
    return HALO && CHUNK_PIECES % (2 * WARPS_K) == 0 ? own * 16 + piece_at(first) : piece_at(first + own);
}
