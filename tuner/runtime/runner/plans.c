/* ---- Loading plans */

/* Sets `w->overrun` to a buffer, of a role in the mask `roles`, whose guard bytes were written to. */
static status find_overrun(worker *w, const loaded_plan *l, unsigned roles, tuner_rt_error *error) {
    device *d = &w->device;
    for (uint32_t i = 0; i < l->plan->buffer_count && !w->overrun; i++) {
        const plan_buffer *buffer = &l->plan->buffers[i];
        unsigned char guard[GUARD_BYTES];
        if (!(roles >> buffer->role & 1) || buffer->image) continue;
        CALL(clEnqueueReadBuffer, d->queue, l->memory[i], 1, (size_t)buffer->size_bytes, GUARD_BYTES, guard, 0, NULL,
             NULL);
        for (size_t at = 0; at < GUARD_BYTES; at++)
            if (guard[at] != GUARD) w->overrun = buffer->name;
    }
    return TUNER_RT_OK;
}

/* Plans share the problem's tensors and, so that many fit, workspace buffers of the same name. */
static status place(worker *w, const plan_buffer *buffer, ocl_mem *memory, tuner_rt_error *error) {
    device *d = &w->device;
    uint64_t size = buffer->size_bytes;
    ocl_mem shared = NULL;
    if (buffer->image) return allocate(d, buffer, memory, error);
    for (const held_tensor *t = w->tensors; t < w->tensors + w->tensor_count && buffer->role <= EPILOGUE; t++)
        if (t->buffer.size_bytes == size && !strcmp(t->buffer.name, buffer->name)) shared = t->memory;
    if (buffer->role <= EPILOGUE && !shared) return FAIL(error, TUNER_RT_DAMAGED, "a plan of another problem");
    for (uint32_t p = 0; p < w->plan_count && buffer->role == WORKSPACE; p++) {
        for (uint32_t i = 0; i < w->plans[p].buffer_count; i++) {
            const plan_buffer *other = &w->plans[p].buffers[i];
            if (other->role != WORKSPACE || other->image || strcmp(other->name, buffer->name)) continue;
            if (other->size_bytes > size) size = other->size_bytes;
            if (w->loaded[p].memory[i]) shared = w->loaded[p].memory[i];
        }
    }
    if (!shared) return allocate_guarded(d, size, memory, error);
    CALL(clRetainMemObject, shared);
    *memory = shared;
    return TUNER_RT_OK;
}

HANDLER(load_plans) {
    uint32_t count;
    (void)reply;
    unload_plans(w);
    keep_request(r, &w->plan_bytes);
    count = take_below(r, MAX_PLANS + 1);
    while (w->plan_count < count && !r->bad) TRY(take_plan(r, &w->plans[w->plan_count++], 0, error));
    WHOLE(w->output);
    for (uint32_t p = 0; p < count; p++) TRY(start_loading(&w->loaded[p], &w->plans[p], error));
    for (uint32_t p = 0; p < count; p++) {
        loaded_plan *l = &w->loaded[p];
        for (uint32_t i = 0; i < l->plan->buffer_count; i++) TRY(place(w, &l->plan->buffers[i], &l->memory[i], error));
        TRY(make_kernels(d, l, l->plan->programs, error));
        TRY(run_preparation(d, l, error));
        TRY(find_overrun(w, l, 1 << TEMPORARY, error));
        drop_spent(d, l, l->plan->prepare_count);
    }
    return TUNER_RT_OK;
}

/* Replies, for each launch of the first plan's run, with the most work-items that it allows and its private bytes. */
HANDLER(kernel_needs) {
    const loaded_plan *l = &w->loaded[0];
    WHOLE(w->plan_count);
    for (uint32_t i = l->plan->prepare_count; i < l->plan->launch_count; i++) {
        size_t items;
        uint64_t bytes;
        CALL(clGetKernelWorkGroupInfo, l->kernels[i], d->id, OCL_KERNEL_WORK_GROUP_SIZE, sizeof items, &items, NULL);
        CALL(clGetKernelWorkGroupInfo, l->kernels[i], d->id, OCL_KERNEL_PRIVATE_MEM_SIZE, sizeof bytes, &bytes, NULL);
        put_u64(reply, items);
        put_u64(reply, bytes);
    }
    return TUNER_RT_OK;
}

HANDLER(poison) {
    const loaded_plan *l = &w->loaded[0];
    uint32_t byte = take_below(r, 256);
    (void)reply;
    WHOLE(w->plan_count);
    for (uint32_t i = 0; i < l->plan->buffer_count; i++) {
        const plan_buffer *buffer = &l->plan->buffers[i];
        if ((buffer->role == OUTPUT || buffer->role == WORKSPACE) && !buffer->image)
            TRY(fill(d, l->memory[i], byte, (size_t)buffer->size_bytes, error));
    }
    CALL(clFinish, d->queue);
    return TUNER_RT_OK;
}
