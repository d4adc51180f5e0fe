// In a joined launch, fetches the first steps of the weights while the work-group waits for its input.
//
// Takes the work-group's place. Leaves `early`, the count of those steps. The macros are in wgmma.cl, tile.cl and common.cl.

#define EARLY_BYTES 98304  // more would hold the input up
    uint early;
    // steps/joining/bodies.py makes this a one. The assembler takes either as a constant.
    asm("{ .reg .b32 is_joined; mov.b32 is_joined, 0; mov.b32 %0, is_joined; }" : "=r"(early));
    early *= MIN(RHS_BUFFERS, CEIL_DIV(EARLY_BYTES, RHS_BYTES));
    // This is `copy_block` without a branch round it, which the compiler might move past the wait.
    const uint own = LOCAL_INDEX - ITEMS;
    asm volatile("{ .reg .pred wanted; setp.lt.u32 wanted, %4, %5; @wanted mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %3;"
                 "@wanted cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0]; }"
                 :: "r"(SHARED(memory, RIGHT_FULL(own))), "r"(SHARED(memory, RIGHT_AT(own))),
                    "l"(rhs + ((size_t)panel * STEPS + own) * RHS_BYTES), "r"(RHS_BYTES), "r"(own), "r"(early) : "memory");
