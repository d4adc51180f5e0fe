/* ---- Single layers: reading, finding and running them, and the workspace that they share */

struct tuner_rt_conv {
    tuner_rt_bundle *bundle;
    const tuner_rt_entry *entry;
    loaded_plan loaded;
    int prepared, in_workspace;
    tuner_rt_conv *next;
};

static tuner_rt_layer take_layer(reader *r) {
    int32_t columns[sizeof(tuner_rt_layer) / 4];
    tuner_rt_layer layer;
    for (size_t i = 0; i < COUNT(columns); i++) columns[i] = (int32_t)take_below(r, (1 << 24) + 1);
    memcpy(&layer, columns, sizeof layer);
    if (layer.dtype > TUNER_RT_QASYMM8_SIGNED || layer.layout > TUNER_RT_NCHW || layer.bias > 1 ||
        layer.activation > TUNER_RT_PRELU)
        r->bad = 1;
    return layer;
}

static status take_bundled(reader *r, bundled *b, tuner_rt_error *error) {
    const plan_buffer *buffers;
    uint64_t total_bytes = 0;
    b->entry.layer = take_layer(r);
    b->name_count = take_count(r, 5);
    b->names = *r;
    b->entry.name = "";
    for (uint32_t i = 0; i < b->name_count; i++) {
        const char *name = take_text(r);
        if (i == 0) b->entry.name = name;
    }
    b->entry.method = take_text(r);
    b->entry.source = (int)take_below(r, TUNER_RT_DEFAULT + 1);
    b->entry.checked = (int)take_below(r, 2);
    b->entry.time_us = (double)take_u64(r) / 1000;
    TRY(take_plan(r, &b->plan, 0, error));
    buffers = b->plan.buffers;
    for (uint32_t i = 0; i < b->plan.buffer_count; i++) {
        if (i <= EPILOGUE ? buffers[i].role != i : buffers[i].role <= EPILOGUE) r->bad = 1;
        total_bytes += buffers[i].size_bytes;
    }
    if (b->plan.buffer_count <= EPILOGUE || !epilogue_fits(&b->entry.layer, &b->plan)) r->bad = 1;
    if (r->bad) return TUNER_RT_OK;
    if (total_bytes > SIZE_MAX - (1 << 24))
        return FAIL(error, TUNER_RT_OUT_OF_MEMORY, "a layer of the bundle is too large for a 32-bit program");
    b->entry.input_bytes = (size_t)buffers[INPUT].size_bytes;
    b->entry.output_bytes = (size_t)buffers[OUTPUT].size_bytes;
    b->entry.weight_bytes = (size_t)buffers[WEIGHTS].size_bytes;
    return TUNER_RT_OK;
}

/* Returns the room that a buffer takes in the shared workspace. */
static size_t shared_bytes(const device *d, const plan_buffer *buffer) {
    if (buffer->role != WORKSPACE || buffer->image) return 0;
    return ((size_t)buffer->size_bytes + d->alignment - 1) / d->alignment * d->alignment;
}

tuner_rt_layer tuner_rt_make_layer(int32_t height, int32_t width, int32_t in_channels, int32_t out_channels,
                                   int32_t kernel_h, int32_t kernel_w) {
    tuner_rt_layer layer = {1, height, width, in_channels, out_channels, kernel_h, kernel_w, 1, 1, 0, 0, 0, 0,
                            1, 1, 1, TUNER_RT_F32, TUNER_RT_NHWC, 0, TUNER_RT_NO_ACTIVATION};
    return layer;
}

const tuner_rt_entry *tuner_rt_entry_at(const tuner_rt_bundle *bundle, size_t index) {
    return bundle && index < bundle->count ? &bundle->layers[index].entry : NULL;
}

status tuner_rt_find(const tuner_rt_bundle *bundle, const tuner_rt_layer *layer, const tuner_rt_entry **entry,
                     tuner_rt_error *error) {
    static const char *const dtypes[] = {"f32", "f16", "qasymm8", "qasymm8_signed"};
    static const char *const activations[] = {"", " relu", " relu6", " leaky_relu", " prelu"};
    tuner_rt_layer l;
    NEED(entry);
    *entry = NULL;
    NEED(bundle);
    NEED(layer);
    l = *layer;
    l.bias = l.bias != 0;
    if ((uint32_t)l.dtype >= COUNT(dtypes) || (uint32_t)l.layout > 1 || (uint32_t)l.activation >= COUNT(activations))
        return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the layer's dtype, layout or activation is no TUNER_RT_ constant");
    for (uint32_t i = 0; i < bundle->count && !*entry; i++)
        if (!memcmp(&bundle->layers[i].entry.layer, &l, sizeof l)) *entry = &bundle->layers[i].entry;
    if (*entry) return TUNER_RT_OK;
    return FAIL(error, TUNER_RT_NOT_IN_BUNDLE,
                "the bundle has no layer %dx%dx%d->%d k%dx%d b%d s%d,%d p%d,%d,%d,%d d%d,%d g%d %s %s%s%s; "
                "sweep it, or give it to `tuner export` as a source",
                l.height, l.width, l.in_channels, l.out_channels, l.kernel_h, l.kernel_w, l.batch, l.stride_h,
                l.stride_w, l.pad_top, l.pad_bottom, l.pad_left, l.pad_right, l.dilation_h, l.dilation_w, l.groups,
                dtypes[l.dtype], l.layout ? "nchw" : "nhwc", l.bias ? " bias" : "", activations[l.activation]);
}

status tuner_rt_find_name(const tuner_rt_bundle *bundle, const char *name, const tuner_rt_entry **entry,
                          tuner_rt_error *error) {
    const tuner_rt_entry *found = NULL;
    NEED(entry);
    *entry = NULL;
    NEED(bundle);
    NEED(name);
    for (const bundled *b = bundle->layers; b < bundle->layers + bundle->count; b++) {
        reader names = b->names;
        for (uint32_t i = 0; i < b->name_count && found != &b->entry; i++) {
            if (strcmp(take_text(&names), name)) continue;
            if (found)
                return FAIL(error, TUNER_RT_BAD_ARGUMENT, "several layers are named '%.200s'; use tuner_rt_find", name);
            found = &b->entry;
        }
    }
    *entry = found;
    return found ? TUNER_RT_OK : FAIL(error, TUNER_RT_NOT_IN_BUNDLE, "the bundle has no layer named '%.200s'", name);
}

size_t tuner_rt_workspace_bytes(const tuner_rt_bundle *bundle) {
    size_t most = 0;
    for (uint32_t i = 0; bundle && i < bundle->count; i++)
        if (bundle->layers[i].entry.workspace_bytes > most) most = bundle->layers[i].entry.workspace_bytes;
    return most;
}

static void drop_workspace(tuner_rt_bundle *bundle) {
    for (tuner_rt_conv *conv = bundle->convs; conv; conv = conv->next) {
        for (uint32_t i = 0; i < conv->loaded.plan->buffer_count; i++)
            if (shared_bytes(&bundle->device, &conv->loaded.plan->buffers[i]))
                release(&bundle->device, &conv->loaded.memory[i]);
        conv->in_workspace = 0;
    }
    release(&bundle->device, &bundle->workspace);
    bundle->workspace_offset = bundle->workspace_bytes = 0;
    bundle->lent = 0;
}

static size_t needed_workspace(const tuner_rt_bundle *bundle) {
    size_t most = 0;
    for (const tuner_rt_conv *conv = bundle->convs; conv; conv = conv->next)
        if (conv->entry->workspace_bytes > most) most = conv->entry->workspace_bytes;
    return most;
}

static status check_room(size_t size, size_t needed, const char *what, tuner_rt_error *error) {
    if (size >= needed) return TUNER_RT_OK;
    return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the %s must be a buffer of %zu bytes, not %zu", what, needed, size);
}

/* Gives the convolution its parts of the workspace, which grows first if it is the runtime's own. */
static status enter_workspace(tuner_rt_conv *conv, tuner_rt_error *error) {
    tuner_rt_bundle *bundle = conv->bundle;
    device *d = &bundle->device;
    loaded_plan *l = &conv->loaded;
    size_t region[2]; /* offset and size */
    if (conv->entry->workspace_bytes > bundle->workspace_bytes) {
        drop_workspace(bundle);
        TRY(allocate_bytes(d, needed_workspace(bundle), &bundle->workspace, error));
        bundle->workspace_bytes = needed_workspace(bundle);
    }
    region[0] = bundle->workspace_offset;
    for (uint32_t i = 0; i < l->plan->buffer_count; i++, region[0] += region[1])
        if ((region[1] = shared_bytes(d, &l->plan->buffers[i])) && !l->memory[i])
            MAKE(l->memory[i], clCreateSubBuffer, bundle->workspace, OCL_MEM_READ_WRITE, OCL_BUFFER_CREATE_TYPE_REGION,
                 region);
    TRY(set_args(d, l, 0, l->plan->launch_count, error));
    conv->in_workspace = 1;
    return TUNER_RT_OK;
}

status tuner_rt_set_workspace(tuner_rt_bundle *bundle, ocl_mem workspace, tuner_rt_error *error) {
    size_t size = 0, offset = 0;
    ocl_mem parent = NULL;
    device *d;
    NEED(bundle);
    d = &bundle->device;
    if (workspace) {
        CALL(clGetMemObjectInfo, workspace, OCL_MEM_SIZE, sizeof size, &size, NULL);
        CALL(clGetMemObjectInfo, workspace, OCL_MEM_ASSOCIATED_MEMOBJECT, sizeof parent, &parent, NULL);
        if (parent) CALL(clGetMemObjectInfo, workspace, OCL_MEM_OFFSET, sizeof offset, &offset, NULL);
        TRY(check_room(size, needed_workspace(bundle), "workspace", error));
        CALL(clRetainMemObject, parent ? parent : workspace);
    }
    drop_workspace(bundle);
    bundle->workspace = parent ? parent : workspace;
    bundle->workspace_offset = offset;
    bundle->workspace_bytes = size;
    bundle->lent = workspace != NULL;
    return TUNER_RT_OK;
}

status tuner_rt_create(tuner_rt_bundle *bundle, const tuner_rt_layer *layer, tuner_rt_conv **conv,
                       tuner_rt_error *error) {
    const tuner_rt_entry *entry;
    tuner_rt_conv *made;
    status result;
    NEED(conv);
    *conv = NULL;
    NEED(bundle);
    NEED(layer);
    TRY(tuner_rt_find(bundle, layer, &entry, error));
    if (bundle->lent) TRY(check_room(bundle->workspace_bytes, entry->workspace_bytes, "workspace", error));
    if (!(made = (tuner_rt_conv *)calloc(1, sizeof *made))) return out_of_memory(error);
    made->bundle = bundle;
    made->entry = entry;
    made->next = bundle->convs;
    bundle->convs = made;
    result = start_loading(&made->loaded, &((const bundled *)entry)->plan, error);
    if (!result) result = make_kernels(&bundle->device, &made->loaded, made->loaded.plan->programs, error);
    if (result) tuner_rt_destroy(made);
    else *conv = made;
    return result;
}

static status load_values(tuner_rt_conv *conv, const tuner_rt_values *values, tuner_rt_error *error) {
    device *d = &conv->bundle->device;
    loaded_plan *l = &conv->loaded;
    TRY(enter_workspace(conv, error));
    for (uint32_t i = WEIGHTS; i < l->plan->buffer_count; i++)
        if (!l->memory[i]) TRY(allocate(d, &l->plan->buffers[i], &l->memory[i], error));
    TRY(write_values(d, &conv->entry->layer, values, l, error));
    return run_preparation(d, l, error);
}

status tuner_rt_prepare(tuner_rt_conv *conv, const tuner_rt_values *values, tuner_rt_error *error) {
    status result;
    NEED(conv);
    NEED(values);
    TRY(check_values(conv->entry, values, error));
    result = load_values(conv, values, error);
    drop_spent(&conv->bundle->device, &conv->loaded, conv->loaded.plan->prepare_count);
    conv->prepared = result == TUNER_RT_OK;
    return result;
}

status tuner_rt_enqueue(tuner_rt_conv *conv, ocl_mem input, ocl_mem output, uint32_t wait_count,
                        const ocl_event *wait_for, ocl_event *event, tuner_rt_error *error) {
    const loaded_plan *l;
    device *d;
    size_t size;
    NEED(conv);
    NEED(input);
    NEED(output);
    if (wait_count) NEED(wait_for);
    if (!conv->prepared) return FAIL(error, TUNER_RT_BAD_ARGUMENT, "call tuner_rt_prepare before tuner_rt_enqueue");
    if (input == output) return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the input and the output must be different buffers");
    d = &conv->bundle->device;
    l = &conv->loaded;
    CALL(clGetMemObjectInfo, input, OCL_MEM_SIZE, sizeof size, &size, NULL);
    TRY(check_room(size, conv->entry->input_bytes, "input", error));
    CALL(clGetMemObjectInfo, output, OCL_MEM_SIZE, sizeof size, &size, NULL);
    TRY(check_room(size, conv->entry->output_bytes, "output", error));
    if (!conv->in_workspace) TRY(enter_workspace(conv, error));
    /* Both are bound on every call: an equal handle may be a new buffer in the place of a released one. */
    TRY(set_buffer_args(d, l, INPUT, input, error));
    TRY(set_buffer_args(d, l, OUTPUT, output, error));
    return launch_all(d, d->queue, l, l->plan->prepare_count, l->plan->launch_count, wait_count, wait_for, event, error);
}

void tuner_rt_destroy(tuner_rt_conv *conv) {
    tuner_rt_conv **link;
    if (!conv) return;
    for (link = &conv->bundle->convs; *link != conv;) link = &(*link)->next;
    *link = conv->next;
    unload(&conv->bundle->device, &conv->loaded);
    free(conv);
}
