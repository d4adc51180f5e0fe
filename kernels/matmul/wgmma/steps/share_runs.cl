// Adds up the parts of a tile that several work-groups share. Each warp writes its runs out, meets the same warp of
// the other work-groups, and adds up every SPLIT-th run. That is its share (meeting.cl).
//
// Takes `runs`, `part`, which it changes, and `partial` and `arrived` for this warp's meeting. Leaves its shares of
// the tile in `out`. The macros are in tile.cl, parts.cl, epilogue.cl and common.cl.

// A lane moves at most 16 bytes at a time, so that a warp's bytes are neighbours.
#define MOVED MIN(WRITE_WIDTH, 4)
#define OF_RUN(r, i) ((SharedValues *)&runs[r])[i]
#define SHARED_RUN(part, r, i) ((__global SharedValues *)partial)[(((part) * RUNS + (r)) * (WRITE_WIDTH / MOVED) + (i)) * 32 + lane]
#if WRITE_WIDTH == 8
    typedef VEC(ACC, 4) SharedValues;
#else
    typedef Run SharedValues;
#endif
    UNROLL for (uint r = 0; r < RUNS; r++)
        UNROLL for (uint i = 0; i < WRITE_WIDTH / MOVED; i++)
            SHARED_RUN(part, r, i) = OF_RUN(r, i);
    ROLLED for (uint shares = meet((__global uint *)arrived, part); shares; shares ^= 1u << part) {
        part = 31 - clz(shares);
        UNROLL for (uint r = 0; r * SPLIT < RUNS; r++) {
            runs[r] = 0;
            UNROLL for (uint from = 0; from < SPLIT; from++)
                UNROLL for (uint i = 0; i < WRITE_WIDTH / MOVED; i++)
                    OF_RUN(r, i) += SHARED_RUN(from, MIN(RUN_NUMBER(r), RUNS - 1), i);
        }
        #include "../../mma/steps/write_runs.cl"
    }
