// How attention on matrix units keeps its keys and values in local memory. The macros are in mma.cl and operands.cl.
//
// Rows are cut into lines of 128 bytes, and a stage has the first lines of all its rows before the second ones. Each of
// eight neighbouring rows puts its pieces of 16 bytes in another order, so that they lie in different banks. This is
// the order that `wgmma` calls the 128-byte swizzle.

#define DEEP CEIL_DIV(DEPTH, 16)
#define WIDE CEIL_DIV(VALUE_DEPTH, 16)
#define STAGE (PARTS * TILE)
#define LINES_BYTES (STAGE * 128)
#define VALUES_AT (CEIL_DIV(DEEP, 4) * LINES_BYTES)
#define STAGE_BYTES (VALUES_AT + CEIL_DIV(WIDE, 4) * LINES_BYTES)

INLINE uint piece_at(uint row, uint piece) { return piece / 8 * LINES_BYTES + row * 128 + (piece ^ row) % 8 * 16; }
