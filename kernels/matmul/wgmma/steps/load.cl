// All that the loading warpgroup does: it fills each buffer as soon as that is free, in the order of their use.
//
// Takes the work-group's place, and `early`. The macros are in wgmma.cl, tile.cl, gather.cl, epilogue.cl and common.cl.

        const uint loader = LOCAL_INDEX % LOADERS;
        Ring left = {0, 1}, right = {0, 1};
        EACH_TILE {
            Source source;
            find_source(&source, block_m, group, loader);
            ROLLED for (uint step = 0; step < STEPS; step++) {
#if NVIDIA && FUSED
                if (block_m != worker || step >= early)
#endif
                if (loader == 0 && (!RESIDENT || block_m == worker)) {
                    if (!RESIDENT)
                        await_gate(memory, RIGHT_FREE(right.buffer), right.odd);
                    copy_block(memory, RIGHT_FULL(right.buffer), RIGHT_AT(right.buffer),
                               rhs + ((size_t)panel * STEPS + step) * RHS_BYTES, RHS_BYTES);
                }
                right = next_in(right, RHS_BUFFERS);
                if (step % CHUNK_STEPS == 0) {
                    await_gate(memory, LEFT_FREE(left.buffer), left.odd);
                    load_chunk(memory, LEFT_AT(left.buffer), lhs, &source, part * CHUNKS + step / CHUNK_STEPS, loader, epilogue);
                    arrive_after_copies(memory, LEFT_FULL(left.buffer), CHUNK_STORES);
                    left = next_in(left, LHS_BUFFERS);
                }
            }
        }
        AWAIT_ALL_COPIES;
