// Finds this work-item's share of the product.
//
// Takes `rhs`. Leaves its place in the work-group (`item`, `lane`, `warp_m`, `warp_n`, `warp_k`), the work-group's
// `tile` (`group`, `block_m`, `block_n`) and `part` of the reduction, and `panel`, the packed weights for those.
// The macros are in tile.cl, parts.cl and common.cl.

    const uint item = LOCAL_INDEX % ITEMS, lane = item % 32, warp = item / 32;
    const uint warp_n = warp % WARPS_N, warp_m = warp / WARPS_N % WARPS_M, warp_k = warp / (WARPS_N * WARPS_M);
    const uint tile = GROUP_INDEX / SPLIT, part = GROUP_INDEX % SPLIT;
    const uint block_n = tile % BLOCKS_N, block_m = tile / BLOCKS_N % BLOCKS_M;
    const uint group = OUT_G > 1 ? tile / (BLOCKS_N * BLOCKS_M) : 0;
    __global const uchar *panel = rhs + (size_t)((group * BLOCKS_N + block_n) * SPLIT + part) * (STEPS * RHS_BYTES);
