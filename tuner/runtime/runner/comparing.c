/* ---- Comparing an output with the answers */

/* A region is, in elements of the output, `count` blocks that are `pitch` apart, each of `rows` runs of `length`. */
typedef struct {
    uint64_t first, count, pitch, rows, row_pitch, length;
} region;

static uint64_t reach(const region *g) { return (g->rows - 1) * g->row_pitch + g->length; }

static region take_region(reader *r, uint64_t elements) {
    uint64_t n[6];
    region g;
    for (size_t i = 0; i < COUNT(n); i++)
        if (!(n[i] = take_below(r, 1u << 31)) && i) r->bad = 1;
    memcpy(&g, n, sizeof g);
    if (r->bad || g.length > g.row_pitch || reach(&g) > g.pitch ||
        g.first + (g.count - 1) * g.pitch + reach(&g) > elements)
        r->bad = 1;
    return g;
}

static float element_at(const void *values, size_t i, uint32_t dtype) {
    switch (dtype) {
    case TUNER_RT_F32: return ((const float *)values)[i];
    case TUNER_RT_F16: return from_half(((const uint16_t *)values)[i]);
    case TUNER_RT_INT8: return ((const int8_t *)values)[i];
    case TUNER_RT_INT16: return ((const int16_t *)values)[i];
    case TUNER_RT_UINT16: return ((const uint16_t *)values)[i];
    case TUNER_RT_INT32: return (float)((const int32_t *)values)[i];
    case TUNER_RT_UINT32: return (float)((const uint32_t *)values)[i];
    case TUNER_RT_INT64: return (float)((const int64_t *)values)[i];
    case TUNER_RT_UINT64: return (float)((const uint64_t *)values)[i];
    default: return ((const uint8_t *)values)[i];
    }
}

static status read_region(worker *w, const region *g, size_t size, void *to, tuner_rt_error *error) {
    device *d = &w->device;
    const size_t origin[] = {(size_t)(g->first % g->pitch) * size, (size_t)(g->first / g->pitch), 0}, zero[3] = {0};
    const size_t extent[] = {(size_t)reach(g) * size, (size_t)g->count, 1};
    if (g->count == 1 || g->pitch == reach(g))
        CALL(clEnqueueReadBuffer, d->queue, w->output->memory, 1, (size_t)g->first * size, extent[0] * extent[1], to, 0,
             NULL, NULL);
    else
        CALL(clEnqueueReadBufferRect, d->queue, w->output->memory, 1, origin, zero, extent, (size_t)g->pitch * size, 0,
             0, 0, to, 0, NULL, NULL);
    return TUNER_RT_OK;
}

/* Gives the name of an overrun buffer or "", the sum of the squared differences, and the largest difference. */
HANDLER(compare) {
    uint32_t dtype = take_below(r, COUNT(item_bytes)), count = take_count(r, 24);
    uint64_t offset = w->answers_at;
    const size_t size = item_bytes[dtype];
    uint64_t elements = w->output && size ? w->output->buffer.size_bytes / size : 0;
    double squares = 0, worst = 0;
    reader regions = *r;
    (void)d;
    for (uint32_t i = 0; i < count; i++) take_region(r, elements);
    WHOLE(w->plan_count);
    TRY(find_overrun(w, &w->loaded[0], 1 << OUTPUT | 1 << PREPARED | 1 << WORKSPACE, error));
    while (count--) {
        region g = take_region(&regions, elements);
        uint64_t answer_bytes = 4 * g.count * g.rows * g.length;
        const float *answer;
        unsigned char *given;
        TRY(make_room(w, answer_bytes + g.count * reach(&g) * size, error));
        answer = (const float *)(void *)w->room;
        given = w->room + answer_bytes;
        TRY(move_file(w->file, offset, w->room, (size_t)answer_bytes, 0, error));
        TRY(read_region(w, &g, size, given, error));
        offset += answer_bytes;
        for (uint64_t row = 0; row < g.count * g.rows; row++) {
            size_t start = (size_t)(row / g.rows * reach(&g) + row % g.rows * g.row_pitch);
            for (size_t i = 0; i < g.length; i++) {
                const double right = (double)*answer++, difference = right - (double)element_at(given, start + i, dtype);
                if (right != right) continue; /* any value will do */
                squares += difference * difference;
                if (difference > worst || -difference > worst) worst = difference < 0 ? -difference : difference;
            }
        }
    }
    put_text(reply, w->overrun ? w->overrun : "");
    put_double(reply, squares);
    put_double(reply, worst);
    return TUNER_RT_OK;
}
