// Where the warps that computed the parts of a tile meet, to share the work of adding them up.
//
// OpenCL promises no order among work-groups, so another part may not even have started. A warp therefore waits only
// for a few microseconds. Then it leaves its share to the warp that comes last, and frees its compute unit.
//
// SPLIT is in parts.cl, and the atomics are in hopper.cl.

// A meeting is one word. Its lowest byte has a bit for each share that was left, the next counts the warps that have
// come, and the rest counts the meetings that have ended, so that the word needs no reset.
#define ARRIVAL 0x100u
#define ENDING 0x10000u
#define ARRIVALS(word) ((word) % ENDING / ARRIVAL)
#define PATIENCE 64  // looks at the word

// Returns a bit for each share that this warp must add up. If there is any, it sees what all the others stored.
INLINE uint meet(__global uint *meeting, uint part)
{
    uint shares = 1u << part;
    WARP_BARRIER;
    if (LOCAL_INDEX % 32 == 0) {
        const uint before = add_to_word(meeting, ARRIVAL);
        uint now = before + ARRIVAL;
        if (ARRIVALS(now) == SPLIT) {
            shares |= now % ARRIVAL;
            add_unordered(meeting, ENDING - now % ENDING);
        }
        ROLLED for (uint looks = 0; ARRIVALS(now) < SPLIT && now / ENDING == before / ENDING; looks++) {
            if (looks >= PATIENCE && swap_word(meeting, now, now | shares) == now) {
                shares = 0;
                break;
            }
            now = load_word(meeting);
        }
    }
    WARP_BARRIER;
    return from_lane_zero(shares);
}
