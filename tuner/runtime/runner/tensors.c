/* ---- Tensors */

static const char *file_name(uint32_t file) {
    static char name[32];
    snprintf(name, sizeof name, "tensors-%u", (unsigned)file);
    return name;
}

static status move_file(uint32_t file, uint64_t offset, void *bytes, size_t size, int writing, tuner_rt_error *error) {
    int descriptor = open(file_name(file), writing ? O_WRONLY | O_CREAT : O_RDONLY, 0600), whole, cause;
    if (descriptor >= 0) errno = EIO; /* for a file that ends early */
    whole = descriptor >= 0 && lseek(descriptor, (off_t)offset, SEEK_SET) >= 0 &&
            transfer(descriptor, bytes, size, writing);
    cause = errno;
    if (descriptor >= 0) close(descriptor);
    if (whole) return TUNER_RT_OK;
    return FAIL(error, TUNER_RT_FILE_ERROR, "cannot %s the tensors of a trial: %s", writing ? "store" : "read",
                strerror(cause));
}

HANDLER(store_tensors) {
    uint32_t file = take_u32(r);
    uint64_t offset = take_u64(r);
    size_t size = (size_t)(r->end - r->at);
    const unsigned char *bytes = take(r, size);
    (void)w, (void)d, (void)reply;
    WHOLE(offset >> 48 == 0);
    return move_file(file, offset, (void *)(uintptr_t)bytes, size, 1, error);
}

HANDLER(drop_tensors) {
    uint32_t file = take_u32(r);
    (void)w, (void)d, (void)reply;
    WHOLE(1);
    unlink(file_name(file));
    return TUNER_RT_OK;
}

static status fill(device *d, ocl_mem memory, uint32_t byte, size_t size, tuner_rt_error *error) {
    unsigned char pattern[64]; /* drivers fill far faster with a long one */
    size_t most = size / sizeof pattern * sizeof pattern;
    memset(pattern, (int)byte, sizeof pattern);
    if (most) CALL(clEnqueueFillBuffer, d->queue, memory, pattern, sizeof pattern, 0, most, 0, NULL, NULL);
    if (most < size) CALL(clEnqueueFillBuffer, d->queue, memory, pattern, 1, most, size - most, 0, NULL, NULL);
    return TUNER_RT_OK;
}

static status allocate_guarded(device *d, uint64_t size, ocl_mem *memory, tuner_rt_error *error) {
    TRY(allocate_bytes(d, size + GUARD_BYTES, memory, error));
    return fill(d, *memory, GUARD, (size_t)size + GUARD_BYTES, error);
}

static void unload_plans(worker *w) {
    for (uint32_t i = 0; i < w->plan_count; i++) {
        unload(&w->device, &w->loaded[i]);
        free_plan(&w->plans[i]);
        memset(&w->loaded[i], 0, sizeof *w->loaded);
    }
    free(w->plan_bytes);
    w->plan_bytes = NULL;
    w->plan_count = 0;
    w->overrun = NULL;
}

static void release_tensors(worker *w) {
    unload_plans(w);
    while (w->tensor_count) release(&w->device, &w->tensors[--w->tensor_count].memory);
    w->output = NULL;
}

/* Has `r` read a copy of the rest of its request, which lasts until `*copy` is freed. */
static void keep_request(reader *r, unsigned char **copy) {
    size_t size = (size_t)(r->end - r->at);
    *copy = (unsigned char *)memcpy(resized(*copy, size + 1), r->at, size);
    *r = reader_of(*copy, size);
}

HANDLER(hold_tensors) {
    const size_t step = 4 << 20;
    uint32_t count;
    (void)reply;
    release_tensors(w);
    keep_request(r, &w->tensor_bytes);
    w->file = take_u32(r);
    count = take_count(r, 29);
    w->tensors = (held_tensor *)resized(w->tensors, (count + 1) * sizeof *w->tensors);
    for (; w->tensor_count < count; w->tensor_count++) {
        w->tensors[w->tensor_count].buffer = take_buffer(r);
        w->tensors[w->tensor_count].memory = NULL;
    }
    WHOLE(d->queue);
    TRY(make_room(w, step, error));
    w->answers_at = 0;
    for (held_tensor *t = w->tensors; t < w->tensors + count; t++) {
        size_t size = (size_t)t->buffer.size_bytes;
        TRY(allocate_guarded(d, t->buffer.size_bytes, &t->memory, error));
        if (t->buffer.role == OUTPUT) w->output = t;
        for (size_t done = 0, part; t->buffer.role != OUTPUT && done < size; done += part, w->answers_at += part) {
            part = size - done < step ? size - done : step;
            TRY(move_file(w->file, w->answers_at, w->room, part, 0, error));
            TRY(write_bytes(d, t->memory, done, w->room, part, error));
        }
    }
    return TUNER_RT_OK;
}
