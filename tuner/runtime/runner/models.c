/* ---- Trying a whole model, or one step of it, from a bundle */

static status bind_guarded(device *d, tuner_rt_model *model, const tuner_rt_tensor *tensor, tuner_rt_error *error) {
    ocl_mem buffer = NULL;
    status result = allocate_guarded(d, tensor->bytes, &buffer, error);
    if (!result) result = tuner_rt_bind(model, tensor, buffer, error);
    release(d, &buffer);
    return result;
}

/* The request has a pattern for each input, which is repeated to fill it. */
static status run_on_patterns(device *d, tuner_rt_model *model, reader *r, tuner_rt_error *error) {
    const tuner_rt_model_info *info = &model->source->info;
    const ocl_mem *memory = model->loaded.memory;
    for (size_t i = 0; i < info->input_count; i++) {
        size_t size = take_u32(r), whole = info->inputs[i].bytes;
        const unsigned char *pattern = take(r, size);
        if (!size || !pattern) r->bad = 1;
        TRY(bind_guarded(d, model, &info->inputs[i], error));
        for (size_t done = 0; done < whole && !r->bad; done += size)
            TRY(write_bytes(d, memory[i], done, pattern, whole - done < size ? whole - done : size, error));
    }
    WHOLE(info->output_count);
    for (size_t i = 0; i < info->output_count; i++) TRY(bind_guarded(d, model, &info->outputs[i], error));
    for (int run = 0; run < 2; run++) {
        TRY(fill(d, memory[info->input_count], GUARD, info->outputs->bytes, error));
        TRY(tuner_rt_enqueue_model(model, 0, NULL, NULL, error));
    }
    CALL(clFinish, d->queue);
    return TUNER_RT_OK;
}

/* Replies with the number of the first output's elements that were not written, and its values at the offsets. */
static status sample_output(worker *w, const tuner_rt_model *model, reader offsets, uint32_t count, frame *reply,
                            tuner_rt_error *error) {
    static const unsigned char poison[] = {GUARD, GUARD, GUARD, GUARD, GUARD, GUARD, GUARD, GUARD};
    const tuner_rt_model_info *info = &model->source->info;
    const size_t size = item_bytes[info->outputs->type], whole = info->outputs->bytes, step = 4 << 20;
    device *d = &w->device;
    uint64_t unwritten = 0;
    TRY(make_room(w, step + count * size, error));
    memset(w->room + step, GUARD, count * size);
    for (size_t done = 0, part; done < whole; done += part) {
        reader wanted = offsets;
        part = whole - done < step ? whole - done : step;
        CALL(clEnqueueReadBuffer, d->queue, model->loaded.memory[info->input_count], 1, done, part, w->room, 0, NULL, NULL);
        for (size_t at = 0; at < part; at += size) unwritten += !memcmp(w->room + at, poison, size);
        for (size_t i = 0; i < count; i++) {
            uint64_t at = (uint64_t)take_u32(&wanted) * size - done;
            if (at < part) memcpy(w->room + step + i * size, w->room + at, size);
        }
    }
    put_u64(reply, unwritten);
    put(reply, w->room + step, count * size);
    return TUNER_RT_OK;
}

/* The bundle's file serves once, and is removed. */
HANDLER(sample_model) {
    const char *path = file_name(take_u32(r));
    const uint32_t count = take_count(r, 4);
    const reader offsets = *r;
    tuner_rt_bundle *bundle;
    tuner_rt_model *model;
    status result;
    take(r, 4 * (size_t)count);
    result = tuner_rt_open(path, d->queue, NULL, &bundle, error);
    unlink(path);
    if (!result) result = tuner_rt_create_model(bundle, tuner_rt_model_at(bundle, 0), &model, error);
    if (!result) result = run_on_patterns(d, model, r, error);
    if (!result) result = sample_output(w, model, offsets, count, reply, error);
    tuner_rt_close(bundle);
    return result;
}
