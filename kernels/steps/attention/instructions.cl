// What mma.cl needs of NVIDIA's instructions, besides those in matmul/mma/ptx.cl.

// As `load_fragment`, but each of the four blocks of 8 by 8 halves is transposed.
INLINE uint4 load_transposed(__local const uchar *memory, uint at)
{
    uint x, y, z, w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(SHARED(memory, at)));
    return (uint4)(x, y, z, w);
}

INLINE uint two_halves(float low, float high)
{
    uint word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

// The weight of a score that lies `x` above another. SCALE is in mma.cl.
INLINE float quick_exp(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * (SCALE * M_LOG2E_F)));
    return power;
}
