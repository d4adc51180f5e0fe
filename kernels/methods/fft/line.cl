// A complex FFT of SIZE points in one work-item's registers, by decimation in frequency.
//
// SIZE     a power of two from 4 to 64
// LEVELS   its logarithm to base 2
// COSINES  the list of cos(2 pi i / SIZE) for i from 0 to SIZE - 1

// A real tile's spectrum mirrors itself, so only this many of its rows are kept.
#define LINES (SIZE / 2 + 1)

__constant float cosines[SIZE] = {COSINES};

// exp(2 pi i * steps / SIZE)
INLINE float2 turn(uint steps)
{
    return (float2)(cosines[steps % SIZE], cosines[(steps + 3 * SIZE / 4) % SIZE]);
}

// Where `transform` leaves result `i`: its six bits reversed, less those that SIZE does not use.
#define RESULT(i) ((((i) & 1) * 32 + ((i) & 2) * 8 + ((i) & 4) * 2 + ((i) & 8) / 2 + ((i) & 16) / 8 + ((i) & 32) / 32) / (64 / SIZE))

// `sign` is -1 for the forward transform and 1 for the inverse, which is not scaled.
INLINE void transform(float2 *line, float sign)
{
    UNROLL for (uint level = 0; level < LEVELS; level++)
        UNROLL for (uint pair = 0; pair < SIZE / 2; pair++) {
            const uint gap = SIZE / 2 >> level, low = pair / gap * 2 * gap + pair % gap, steps = pair % gap << level;
            const float2 difference = line[low] - line[low + gap];
            const float2 quarter = sign * (float2)(-difference.y, difference.x);
            line[low] += line[low + gap];
            line[low + gap] = steps == 0          ? difference
                              : steps == SIZE / 4 ? quarter
                                                  : turn(steps).x * difference + turn(steps).y * quarter;
        }
}
