/* ---- A caller's values, and the `epilogue` buffer that carries all but the weights to the kernels */

static int is_quantised(const tuner_rt_layer *layer) { return layer->dtype >= TUNER_RT_QASYMM8; }

static size_t epilogue_words(const plan *p) { return (size_t)(p->buffers[EPILOGUE].size_bytes / 4); }

/* A quantised epilogue's header is what the rows leave of the buffer, and must hold its five values. */
static int epilogue_fits(const tuner_rt_layer *layer, const plan *p) {
    uint64_t size = p->buffers[EPILOGUE].size_bytes, channels = (uint64_t)layer->out_channels;
    uint64_t header = size / 4 - 5 * channels;
    if (!is_quantised(layer)) return size == 4 * 2 * channels;
    return size % 4 == 0 && header >= 5 && header <= MAX_HEADER_WORDS;
}

static float from_half(uint16_t half) {
    uint32_t exponent = (uint32_t)half >> 10 & 31, fraction = half & 1023u;
    uint32_t bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    float value = (float)fraction / 16777216.0f;
    if (exponent) memcpy(&value, &bits, 4);
    return half >> 15 ? -value : value;
}

/* Splits it into a 31-bit fraction and a power of two. Powers past 31 either way change no result. */
static void fixed_point(float multiplier, int32_t *fraction, int32_t *exponent) {
    uint32_t bits;
    int32_t power;
    memcpy(&bits, &multiplier, 4);
    power = bits << 1 ? (int32_t)(bits >> 23 & 255) - 126 : 0;
    *fraction = bits << 1 && power >= -31 ? (int32_t)((bits & 0x7FFFFF) | 0x800000) << 7 : 0;
    if (bits >> 31) *fraction = -*fraction;
    *exponent = power < -31 ? -31 : power > 31 ? 31 : power;
}

static status check_numbers(const char *what, const float *numbers, size_t count, size_t channels, int positive,
                            tuner_rt_error *error) {
    if (!numbers || (count != 1 && count != channels))
        return FAIL(error, TUNER_RT_BAD_ARGUMENT, "%s must be one number or %zu, not %zu", what, channels,
                    numbers ? count : 0);
    for (size_t i = 0; i < count; i++)
        if (!(numbers[i] <= FLT_MAX && (positive ? numbers[i] > 0 : numbers[i] >= -FLT_MAX)))
            return FAIL(error, TUNER_RT_BAD_ARGUMENT, "%s must be finite%s, not %g", what,
                        positive ? " and above zero" : "", (double)numbers[i]);
    return TUNER_RT_OK;
}

static status check_bytes(const char *what, const void *bytes, size_t size, size_t needed, tuner_rt_error *error) {
    if (!bytes) size = 0;
    if (size == needed) return TUNER_RT_OK;
    return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the layer takes %zu bytes of %s, not %zu", needed, what, size);
}

static status check_values(const tuner_rt_entry *entry, const tuner_rt_values *v, tuner_rt_error *error) {
    const tuner_rt_layer *layer = &entry->layer;
    const int32_t points[] = {v->input_zero_point, v->weight_zero_point, v->output_zero_point};
    int32_t least = layer->dtype == TUNER_RT_QASYMM8 ? 0 : -128;
    size_t channels = (size_t)layer->out_channels, bias_bytes = channels * (layer->dtype == TUNER_RT_F16 ? 2 : 4);
    TRY(check_bytes("weights", v->weights, v->weight_bytes, entry->weight_bytes, error));
    TRY(check_bytes("bias", v->bias, v->bias_bytes, layer->bias ? bias_bytes : 0, error));
    if (!layer->bias && v->bias) return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the layer takes no bias");
    if (v->slope_count && layer->activation < TUNER_RT_LEAKY_RELU)
        return FAIL(error, TUNER_RT_BAD_ARGUMENT, "only leaky_relu and prelu take slopes");
    if (layer->activation == TUNER_RT_PRELU ||
        (layer->activation == TUNER_RT_LEAKY_RELU && (v->slopes || v->slope_count)))
        TRY(check_numbers("slopes", v->slopes, v->slope_count, channels, 0, error));
    if (v->signed_weights && (layer->dtype != TUNER_RT_QASYMM8 || v->weight_zero_point))
        return FAIL(error, TUNER_RT_BAD_ARGUMENT, "signed_weights is for qasymm8, with a weight_zero_point of 0");
    if (!is_quantised(layer))
        return v->weight_scales ? FAIL(error, TUNER_RT_BAD_ARGUMENT, "a float layer takes no scales") : TUNER_RT_OK;
    TRY(check_numbers("input_scale", &v->input_scale, 1, 1, 1, error));
    TRY(check_numbers("output_scale", &v->output_scale, 1, 1, 1, error));
    TRY(check_numbers("weight_scales", v->weight_scales, v->weight_scale_count, channels, 1, error));
    for (size_t i = 0; i < COUNT(points); i++)
        if (points[i] < least || points[i] > least + 255)
            return FAIL(error, TUNER_RT_BAD_ARGUMENT, "a zero point must be from %d to %d, not %d", (int)least,
                        (int)least + 255, (int)points[i]);
    return TUNER_RT_OK;
}

static float slope_of(const tuner_rt_layer *layer, const tuner_rt_values *v, size_t channel) {
    if (v->slope_count) return v->slopes[v->slope_count > 1 ? channel : 0];
    return layer->activation == TUNER_RT_LEAKY_RELU ? 0.01f : 0.0f;
}

/* Writes a row of biases and a row of slopes. `words` starts as zeros. */
static void float_epilogue(const tuner_rt_layer *layer, const tuner_rt_values *v, float *words) {
    size_t channels = (size_t)layer->out_channels;
    if (v->bias && layer->dtype == TUNER_RT_F32) memcpy(words, v->bias, 4 * channels);
    for (size_t c = 0; c < channels; c++) {
        if (v->bias && layer->dtype == TUNER_RT_F16) {
            uint16_t half;
            memcpy(&half, (const char *)v->bias + 2 * c, 2);
            words[c] = from_half(half);
        }
        words[channels + c] = slope_of(layer, v, c);
    }
}

/* Writes a header of three zero points, the output's range and zeros; then rows of biases, of multipliers and of
 * exponents, and those two again for negative sums, with the slope folded in. */
static void quantised_epilogue(const tuner_rt_layer *layer, const tuner_rt_values *v, int32_t *words, size_t count) {
    size_t channels = (size_t)layer->out_channels;
    int32_t least = layer->dtype == TUNER_RT_QASYMM8 ? 0 : -128, *rows = words + (count - 5 * channels);
    float six = 6.0f / v->output_scale + 0.5f;
    words[0] = v->input_zero_point;
    words[1] = v->signed_weights ? 128 : v->weight_zero_point;
    words[2] = v->output_zero_point;
    words[3] = layer->activation == TUNER_RT_RELU || layer->activation == TUNER_RT_RELU6 ? words[2] : least;
    words[4] = least + 255;
    if (layer->activation == TUNER_RT_RELU6 && six < (float)(words[4] - words[2])) words[4] = words[2] + (int32_t)six;
    if (v->bias) memcpy(rows, v->bias, 4 * channels);
    for (size_t c = 0; c < channels; c++) {
        float product = v->input_scale * v->weight_scales[v->weight_scale_count > 1 ? c : 0];
        float multiplier = product / v->output_scale;
        fixed_point(multiplier, &rows[channels + c], &rows[2 * channels + c]);
        fixed_point(multiplier * slope_of(layer, v, c), &rows[3 * channels + c], &rows[4 * channels + c]);
    }
}

static status write_bytes(device *d, ocl_mem memory, size_t offset, const void *bytes, size_t size,
                          tuner_rt_error *error) {
    CALL(clEnqueueWriteBuffer, d->queue, memory, 1, offset, size, bytes, 0, NULL, NULL);
    return TUNER_RT_OK;
}

static status write_values(device *d, const tuner_rt_layer *layer, const tuner_rt_values *v, const loaded_plan *l,
                           tuner_rt_error *error) {
    const ocl_mem *memory = l->memory;
    size_t count = epilogue_words(l->plan);
    void *words = calloc(count, 4);
    unsigned char *shifted = v->signed_weights ? (unsigned char *)malloc(v->weight_bytes) : NULL;
    status result = words && (shifted || !v->signed_weights) ? TUNER_RT_OK : out_of_memory(error);
    if (!result) {
        if (is_quantised(layer)) quantised_epilogue(layer, v, (int32_t *)words, count);
        else float_epilogue(layer, v, (float *)words);
        for (size_t i = 0; shifted && i < v->weight_bytes; i++)
            shifted[i] = ((const unsigned char *)v->weights)[i] ^ 128;
        result = write_bytes(d, memory[EPILOGUE], 0, words, 4 * count, error);
    }
    if (!result) result = write_bytes(d, memory[WEIGHTS], 0, shifted ? shifted : v->weights, v->weight_bytes, error);
    free(words);
    free(shifted);
    return result;
}
