// Puts the weights in the order that a user's NumPy function gives them: see reordering.py.
//
// COUNT    elements of the result
// BITS     an integer type as wide as a weight
// SHAPE    the weights' four sizes
// ROOM     a coordinate's field in a code holds this many times its axis
// FIRST    the code of the result's first element
// DIGITS, RADICES  the digits of a place in the result, and the values that each takes
// STEPS    what each value of each digit adds to the code, one digit after the other

__constant uint shape[] = SHAPE, radices[] = RADICES;
__constant long steps[] = STEPS;

KERNEL void reorder(__global BITS *restrict out, __global const BITS *restrict weights)
{
    if (GLOBAL_INDEX >= COUNT)
        return;
    long code = FIRST;
    for (uint digit = 0, rest = GLOBAL_INDEX, table = 0; digit < DIGITS; digit++) {
        code += steps[table + rest % radices[digit]];
        rest /= radices[digit];
        table += radices[digit];
    }
    bool inside = code >= 0;
    uint at = 0, stride = 1;
    for (int axis = 3; axis > 0; axis--) {
        const long coordinate = code % (ROOM * shape[axis]);
        inside &= coordinate < shape[axis];
        at += coordinate * stride;
        stride *= shape[axis];
        code /= ROOM * shape[axis];
    }
    out[GLOBAL_INDEX] = inside && code < shape[0] ? weights[at + (uint)code * stride] : 0;
}
