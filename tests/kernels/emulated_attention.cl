// steps/attention/instructions.cl for Intel's CPU runtime, from NVIDIA's PTX manual. See emulated_ptx.cl.

INLINE uint4 load_transposed(__local const uchar *memory, uint at)
{
    uint words[4];
    for (uint i = 0; i < 4; i++) {
        const uint low = intel_sub_group_shuffle(at, 8 * i + WARP_LANE % 4 * 2);
        const uint high = intel_sub_group_shuffle(at, 8 * i + WARP_LANE % 4 * 2 + 1);
        const uint column = WARP_LANE / 4;
        words[i] = (low | high) % 16 ? 0x7fc07fc0
            : upsample(((__local const ushort *)(memory + high))[column], ((__local const ushort *)(memory + low))[column]);
    }
    return vload4(0, words);
}

INLINE uint two_halves(float low, float high)
{
    uint word;
    vstore_half2((float2)(low, high), 0, (half *)&word);
    return word;
}

INLINE float quick_exp(float x) { return exp(x * SCALE); }
