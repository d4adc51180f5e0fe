/* ---- Whole models: reading, finding and running them */

#define PIECE_BYTES ((size_t)1 << 20) /* weights pass through the host in pieces of this size */

struct tuner_rt_model {
    tuner_rt_bundle *bundle;
    const bundled_model *source;
    loaded_plan loaded;
    int bindings_checked;
    tuner_rt_model *next;
};

static const size_t item_bytes[] = {4, 2, 0, 0, 1, 1, 4, 8, 1, 2, 2, 4, 8}; /* by a tensor's type */

static tuner_rt_tensor take_tensor(reader *r, const plan_buffer *buffer) {
    tuner_rt_tensor tensor = {0};
    tensor.name = take_text(r);
    tensor.type = (int)take_below(r, COUNT(item_bytes));
    tensor.rank = take_below(r, TUNER_RT_MAX_RANK + 1);
    tensor.bytes = item_bytes[tensor.type];
    for (size_t axis = 0; axis < tensor.rank; axis++) {
        tensor.shape[axis] = take_u32(r);
        if (!tensor.shape[axis] || tensor.bytes > SIZE_MAX / tensor.shape[axis]) r->bad = 1;
        tensor.bytes *= tensor.shape[axis];
    }
    if (tensor.bytes != buffer->size_bytes) r->bad = 1;
    return tensor;
}

static status take_model(reader *r, const tuner_rt_bundle *bundle, bundled_model *m, tuner_rt_error *error) {
    tuner_rt_model_info *info = &m->info;
    const plan *p = &m->plan;
    size_t tensor_count;
    info->name = take_text(r);
    info->dtype = (int)take_below(r, TUNER_RT_F16 + 1);
    info->checked = (int)take_below(r, 2);
    info->device_bytes = take_u64(r);
    TRY(take_plan(r, &m->plan, bundle->program_count, error));
    info->input_count = take_below(r, p->buffer_count);
    info->output_count = take_below(r, p->buffer_count - info->input_count + 1);
    tensor_count = info->input_count + info->output_count;
    if (!(m->tensors = (tuner_rt_tensor *)calloc(tensor_count + 1, sizeof *m->tensors))) return out_of_memory(error);
    info->inputs = m->tensors;
    info->outputs = m->tensors + info->input_count;
    for (uint32_t i = 0; i < p->buffer_count; i++) {
        plan_buffer *buffer = &p->buffers[i];
        if (i < tensor_count) {
            m->tensors[i] = take_tensor(r, buffer);
            if (buffer->role != (i < info->input_count ? INPUT : OUTPUT)) r->bad = 1;
        } else if (buffer->role == WEIGHTS) {
            if (!strcmp(buffer->name, "flags")) m->flags = i;
            buffer->offset = take_u32(r);
            buffer->crc = take_u32(r);
            if (buffer->offset + buffer->size_bytes > bundle->store.size) r->bad = 1;
        } else if (buffer->role <= EPILOGUE) {
            r->bad = 1;
        }
    }
    return TUNER_RT_OK;
}

static void take_sharing(reader *r, plan *p) {
    for (plan_buffer *buffer = p->buffers; buffer < p->buffers + p->buffer_count; buffer++)
        if ((buffer->content = take_u32(r)) && buffer->role != WEIGHTS && buffer->role != PREPARED) r->bad = 1;
    for (uint32_t i = 0; i < p->prepare_count; i++) p->launches[i].result = take_below(r, p->buffer_count);
}

static status take_models(reader *r, tuner_rt_bundle *bundle, uint32_t version, tuner_rt_error *error) {
    bundle->program_count = take_count(r, DIGEST_CHARS);
    if (!(bundle->programs = (plan_program *)calloc(bundle->program_count + 1, sizeof *bundle->programs)))
        return out_of_memory(error);
    for (uint32_t i = 0; i < bundle->program_count; i++) bundle->programs[i] = take_program(r);
    bundle->model_count = take_count(r, 64);
    if (bundle->model_count && !bundle->program_count) r->bad = 1;
    if (!(bundle->models = (bundled_model *)calloc(bundle->model_count + 1, sizeof *bundle->models)))
        return out_of_memory(error);
    for (uint32_t i = 0; i < bundle->model_count && !r->bad; i++) {
        TRY(take_model(r, bundle, &bundle->models[i], error));
        if (version > 4) take_sharing(r, &bundle->models[i].plan);
    }
    return TUNER_RT_OK;
}

static void free_models(tuner_rt_bundle *bundle) {
    while (bundle->created) tuner_rt_destroy_model(bundle->created);
    for (uint32_t i = 0; bundle->models && i < bundle->model_count; i++) {
        free_plan(&bundle->models[i].plan);
        free(bundle->models[i].tensors);
    }
    free(bundle->models);
    free(bundle->programs);
}

static void add_size_to_error(tuner_rt_error *error, const char *name, size_t rank, const size_t *shape) {
    add_to_error(error, " %.200s=", name);
    for (size_t axis = 0; axis < rank; axis++) add_to_error(error, "%s%zu", axis ? "x" : "", shape[axis]);
}

static const tuner_rt_tensor *tensor_named(const tuner_rt_tensor *tensors, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(tensors[i].name, name)) return &tensors[i];
    return NULL;
}

static int has_sizes(const tuner_rt_model_info *info, const tuner_rt_size *sizes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const tuner_rt_tensor *input = tensor_named(info->inputs, info->input_count, sizes[i].name);
        if (!input || input->rank != sizes[i].rank || memcmp(input->shape, sizes[i].shape, input->rank * sizeof(size_t)))
            return 0;
    }
    return 1;
}

const tuner_rt_model_info *tuner_rt_model_at(const tuner_rt_bundle *bundle, size_t index) {
    return bundle && index < bundle->model_count ? &bundle->models[index].info : NULL;
}

status tuner_rt_find_model(const tuner_rt_bundle *bundle, const tuner_rt_size *sizes, size_t size_count,
                           const tuner_rt_model_info **info, tuner_rt_error *error) {
    const tuner_rt_model_info *one, *found = NULL;
    NEED(info);
    *info = NULL;
    NEED(bundle);
    if (size_count) NEED(sizes);
    for (size_t i = 0; i < size_count; i++)
        if (!sizes[i].name || sizes[i].rank > TUNER_RT_MAX_RANK)
            return FAIL(error, TUNER_RT_BAD_ARGUMENT, "a size needs a name and at most %d axes", TUNER_RT_MAX_RANK);
    if (!bundle->model_count) return FAIL(error, TUNER_RT_NOT_IN_BUNDLE, "the bundle has no model; export it with --whole");
    for (size_t i = 0; (one = tuner_rt_model_at(bundle, i)); i++) {
        if (!has_sizes(one, sizes, size_count)) continue;
        if (found)
            return FAIL(error, TUNER_RT_BAD_ARGUMENT, "both '%.300s' and '%.300s' fit; give more sizes, or use "
                        "tuner_rt_model_at", found->name, one->name);
        found = one;
    }
    if ((*info = found)) return TUNER_RT_OK;
    describe_error(error, TUNER_RT_NOT_IN_BUNDLE, "the bundle has no model with");
    for (size_t i = 0; i < size_count; i++) add_size_to_error(error, sizes[i].name, sizes[i].rank, sizes[i].shape);
    for (size_t i = 0; (one = tuner_rt_model_at(bundle, i)); i++) {
        add_to_error(error, "%s", i ? ", and" : "; it has");
        for (const tuner_rt_tensor *input = one->inputs; input < one->inputs + one->input_count; input++)
            add_size_to_error(error, input->name, input->rank, input->shape);
    }
    return TUNER_RT_NOT_IN_BUNDLE;
}

static status find_tensor(const tuner_rt_model_info *info, int role, const char *name, const tuner_rt_tensor **tensor,
                          tuner_rt_error *error) {
    const tuner_rt_tensor *tensors = role == INPUT ? info->inputs : info->outputs;
    size_t count = role == INPUT ? info->input_count : info->output_count;
    if ((*tensor = tensor_named(tensors, count, name))) return TUNER_RT_OK;
    describe_error(error, TUNER_RT_NOT_IN_BUNDLE, "the model has no %s named '%.200s'", role == INPUT ? "input" : "output",
                   name);
    for (size_t i = 0; i < count; i++) add_to_error(error, "%s '%.200s'", i ? "," : "; it has", tensors[i].name);
    return TUNER_RT_NOT_IN_BUNDLE;
}

status tuner_rt_find_input(const tuner_rt_model_info *info, const char *name, const tuner_rt_tensor **tensor,
                           tuner_rt_error *error) {
    NEED(tensor);
    *tensor = NULL;
    NEED(info);
    NEED(name);
    return find_tensor(info, INPUT, name, tensor, error);
}

status tuner_rt_find_output(const tuner_rt_model_info *info, const char *name, const tuner_rt_tensor **tensor,
                            tuner_rt_error *error) {
    NEED(tensor);
    *tensor = NULL;
    NEED(info);
    NEED(name);
    return find_tensor(info, OUTPUT, name, tensor, error);
}

/* Allocates one of the model's own buffers, and if it is for weights, fills it through `piece`. */
static status load_buffer(tuner_rt_model *model, uint32_t number, unsigned char *piece, tuner_rt_error *error) {
    const plan_buffer *buffer = &model->source->plan.buffers[number];
    ocl_mem *memory = &model->loaded.memory[number];
    device *d = &model->bundle->device;
    uint32_t crc = 0;
    TRY(allocate(d, buffer, memory, error));
    if (buffer->role != WEIGHTS) return TUNER_RT_OK;
    for (size_t done = 0, size = (size_t)buffer->size_bytes, part; done < size; done += part) {
        part = size - done < PIECE_BYTES ? size - done : PIECE_BYTES;
        TRY(read_stored(&model->bundle->store, buffer->offset + done, piece, part, error));
        crc = crc32_of(crc, piece, part);
        TRY(write_bytes(d, *memory, done, piece, part, error));
    }
    return crc == buffer->crc ? TUNER_RT_OK : damaged_bundle(error);
}

/* Returns the buffer in which one of these models has the same content, or NULL. */
static ocl_mem held_by(const tuner_rt_model *others, const plan_buffer *wanted) {
    for (; others && wanted->content; others = others->next)
        for (uint32_t i = 0; i < others->source->plan.buffer_count; i++) {
            const plan_buffer *buffer = &others->source->plan.buffers[i];
            if (buffer->content == wanted->content && buffer->size_bytes == wanted->size_bytes)
                return others->loaded.memory[i];
        }
    return NULL;
}

/* Takes a reference to the weights that the bundle's other models have, and drops the launches that prepare those. */
static status share_weights(tuner_rt_model *model, tuner_rt_error *error) {
    const plan *p = &model->source->plan;
    device *d = &model->bundle->device;
    loaded_plan *l = &model->loaded;
    for (uint32_t i = 0; i < p->buffer_count; i++) {
        ocl_mem held = held_by(model->next, &p->buffers[i]);
        if (held) CALL(clRetainMemObject, held);
        l->memory[i] = held;
    }
    for (uint32_t i = 0; i < p->prepare_count; i++)
        if (l->memory[p->launches[i].result]) d->cl.clReleaseKernel(l->kernels[i]), l->kernels[i] = NULL;
    return TUNER_RT_OK;
}

/* A buffer is made just before its first launch, so that only one layer's weights are on the device twice. */
static status load_model(tuner_rt_model *model, unsigned char *piece, tuner_rt_error *error) {
    const plan *p = &model->source->plan;
    device *d = &model->bundle->device;
    loaded_plan *l = &model->loaded;
    TRY(start_loading(l, p, error));
    TRY(make_kernels(d, l, model->bundle->programs, error));
    TRY(share_weights(model, error));
    for (uint32_t i = 0; i < p->launch_count; i++) {
        reader args = p->launches[i].args;
        if (!l->kernels[i]) continue;
        for (uint32_t arg = 0, number; arg < p->launches[i].arg_count; arg++)
            if (take_arg(&args, &number) && p->buffers[number].role > OUTPUT && !l->memory[number])
                TRY(load_buffer(model, number, piece, error));
        TRY(set_args(d, l, i, i + 1, error));
        if (i >= p->prepare_count) continue;
        TRY(launch_all(d, d->queue, l, i, i + 1, 0, NULL, NULL, error));
        CALL(clFinish, d->queue); /* a driver frees no buffer that a queued launch takes */
        d->cl.clReleaseKernel(l->kernels[i]);
        l->kernels[i] = NULL;
        drop_spent(d, l, i + 1);
    }
    CALL(clFinish, d->queue);
    return TUNER_RT_OK;
}

status tuner_rt_create_model(tuner_rt_bundle *bundle, const tuner_rt_model_info *info, tuner_rt_model **model,
                             tuner_rt_error *error) {
    const bundled_model *source = NULL;
    tuner_rt_model *made;
    unsigned char *piece;
    status result;
    NEED(model);
    *model = NULL;
    NEED(bundle);
    NEED(info);
    for (uint32_t i = 0; i < bundle->model_count; i++)
        if (info == &bundle->models[i].info) source = &bundle->models[i];
    if (!source) return FAIL(error, TUNER_RT_BAD_ARGUMENT, "`info` is not one of this bundle's models");
    if (!(made = (tuner_rt_model *)calloc(1, sizeof *made))) return out_of_memory(error);
    made->bundle = bundle;
    made->source = source;
    made->next = bundle->created;
    bundle->created = made;
    piece = (unsigned char *)malloc(PIECE_BYTES);
    result = piece ? load_model(made, piece, error) : out_of_memory(error);
    free(piece);
    if (result) tuner_rt_destroy_model(made);
    else *model = made;
    return result;
}

static const char *role_of(const bundled_model *m, size_t tensor) {
    return tensor < m->info.input_count ? "input" : "output";
}

status tuner_rt_bind(tuner_rt_model *model, const tuner_rt_tensor *tensor, ocl_mem buffer, tuner_rt_error *error) {
    const bundled_model *m;
    uint32_t number = 0;
    size_t size, count;
    device *d;
    NEED(model);
    NEED(tensor);
    NEED(buffer);
    m = model->source;
    d = &model->bundle->device;
    count = m->info.input_count + m->info.output_count;
    while (number < count && tensor != &m->tensors[number]) number++;
    if (number == count) return FAIL(error, TUNER_RT_BAD_ARGUMENT, "`tensor` is not one of this model's inputs or outputs");
    if (model->loaded.memory[number] == buffer) return TUNER_RT_OK;
    CALL(clGetMemObjectInfo, buffer, OCL_MEM_SIZE, sizeof size, &size, NULL);
    if (size < tensor->bytes)
        return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the %s '%.200s' must be a buffer of %zu bytes, not %zu",
                    role_of(m, number), tensor->name, tensor->bytes, size);
    model->bindings_checked = 0;
    release(d, &model->loaded.memory[number]); /* so that a failure below leaves it unbound */
    TRY(set_buffer_args(d, &model->loaded, number, buffer, error));
    CALL(clRetainMemObject, buffer);
    model->loaded.memory[number] = buffer;
    return TUNER_RT_OK;
}

/* This is not done while binding, since an input and an output that swap buffers share one in between. */
static status check_bindings(const tuner_rt_model *model, tuner_rt_error *error) {
    const bundled_model *m = model->source;
    const ocl_mem *memory = model->loaded.memory;
    for (size_t i = 0; i < m->info.input_count + m->info.output_count; i++) {
        if (!memory[i])
            return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the %s '%.200s' has no buffer; call tuner_rt_bind", role_of(m, i),
                        m->tensors[i].name);
        for (size_t other = 0; other < i && i >= m->info.input_count; other++)
            if (memory[other] == memory[i])
                return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the %s '%.200s' and the output '%.200s' must be different "
                            "buffers", role_of(m, other), m->tensors[other].name, m->tensors[i].name);
    }
    return TUNER_RT_OK;
}

status tuner_rt_enqueue_model(tuner_rt_model *model, uint32_t wait_count, const ocl_event *wait_for, ocl_event *event,
                              tuner_rt_error *error) {
    const loaded_plan *l;
    device *d;
    NEED(model);
    if (wait_count) NEED(wait_for);
    if (!model->bindings_checked) TRY(check_bindings(model, error));
    model->bindings_checked = 1;
    d = &model->bundle->device;
    l = &model->loaded;
    return launch_all(d, d->queue, l, l->plan->prepare_count, l->plan->launch_count, wait_count, wait_for, event, error);
}

status tuner_rt_finish_model(tuner_rt_model *model, tuner_rt_error *error) {
    const int32_t lowered = 0, bad_index = 3;
    int32_t unfit = 0;
    ocl_mem flags;
    device *d;
    NEED(model);
    d = &model->bundle->device;
    if (!model->source->flags) {
        CALL(clFinish, d->queue);
        return TUNER_RT_OK;
    }
    flags = model->loaded.memory[model->source->flags];
    CALL(clEnqueueReadBuffer, d->queue, flags, 1, 0, sizeof unfit, &unfit, 0, NULL, NULL);
    if (!unfit) return TUNER_RT_OK;
    TRY(write_bytes(d, flags, 0, &lowered, sizeof lowered, error));
    if (unfit == bad_index)
        return FAIL(error, TUNER_RT_BAD_INDEX, "an index is out of range, such as a token that the model does not have");
    return FAIL(error, TUNER_RT_OVERFLOW, "a value is over 65,504, the most that f16 holds, or is not finite, so outputs "
                "are NaN; check the input's scale, or export the model with --dtype f32 and without --fast-math");
}

void tuner_rt_destroy_model(tuner_rt_model *model) {
    tuner_rt_model **link;
    if (!model) return;
    for (link = &model->bundle->created; *link != model;) link = &(*link)->next;
    *link = model->next;
    unload(&model->bundle->device, &model->loaded);
    free(model);
}
