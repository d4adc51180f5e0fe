// Applies the layer's activation, in place, to the output of a user's kernel.
//
// COUNT  elements of the output
// The other macros are in common.cl and epilogue.cl.

KERNEL void activate(__global OUT_TYPE *out, EPILOGUE)
{
    const uint at = GLOBAL_INDEX;
    if (at < COUNT)
        write_run(out + at, READ(OUT_TYPE, 1, out + at), at / OUT_STRIDE_C % ALL_CHANNELS, epilogue);
}
