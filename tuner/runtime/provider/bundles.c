/* ---- Running the bundle that a node holds */

/* Each session has one. Its nodes share a queue, and their runs take turns. */
typedef struct {
    ort_provider base;
    mutex lock;
    device d;
} provider;

/* One size of a node's model. The buffers are those of its inputs, and then those of its outputs. */
typedef struct {
    tuner_rt_model *model;
    ocl_mem *buffers;
    size_t buffer_count;
} sized_model;

typedef struct {
    ort_computer base;
    provider *owner;
    ports inputs, outputs;
    tuner_rt_bundle *bundle;
    sized_model *sizes; /* in the bundle's order */
    char *token;        /* in the place of a bundle, this names a `Model` of the Python program */
} context_node;

static const int onnx_types[] = {1, 10, 0, 0, 2, 3, 6, 7, 9, 5, 4, 12, 13}; /* by the runtime's own numbers */

static char pythons_opencl[4096]; /* the library in which a Python program finds its devices */

static void close_queue(device *d) {
    if (d->queue) d->cl.clReleaseCommandQueue(d->queue);
    if (d->context) d->cl.clReleaseContext(d->context);
    d->queue = NULL, d->context = NULL;
}

/* Returns 2 for the bundle's device under the bundle's driver, 1 under another, and else 0. */
static int fit_of(device *d, ocl_device id, const tuner_rt_bundle *bundle) {
    d->id = id;
    if (name_device(d, NULL) || strcmp(d->name, bundle->name) || strcmp(d->vendor, bundle->vendor)) return 0;
    return 1 + !strcmp(d->driver, bundle->driver);
}

static status open_queue(device *d, const tuner_rt_bundle *bundle, tuner_rt_error *error) {
    ocl_platform platforms[16];
    ocl_device ids[64], best = NULL;
    uint32_t platform_count = 0, count;
    int best_fit = 0, listed = 0;
    close_queue(d);
    TRY(load_opencl(&d->cl, pythons_opencl, error));
    CALL(clGetPlatformIDs, COUNT(platforms), platforms, &platform_count);
    describe_error(error, TUNER_RT_OTHER_DEVICE, "the model was exported for %.200s (%.200s), and this machine has",
                   bundle->name, bundle->vendor);
    for (uint32_t p = 0; p < platform_count && p < COUNT(platforms); p++) {
        if (d->cl.clGetDeviceIDs(platforms[p], 0xFFFFFFFFu, COUNT(ids), ids, &count)) continue;
        for (uint32_t i = 0; i < count && i < COUNT(ids); i++) {
            int fit = fit_of(d, ids[i], bundle);
            if (fit > best_fit) best_fit = fit, best = ids[i];
            add_to_error(error, "%s %s", listed++ ? "," : "", d->name);
        }
    }
    add_to_error(error, "%s; export it for this device", listed ? "" : " no OpenCL device");
    if (!(d->id = best)) return TUNER_RT_OTHER_DEVICE;
    MAKE(d->context, clCreateContext, NULL, 1, &d->id, NULL, NULL);
    MAKE(d->queue, clCreateCommandQueue, d->context, d->id, 0);
    return TUNER_RT_OK;
}

static status load_size(context_node *n, const tuner_rt_model_info *info, sized_model *s, tuner_rt_error *error) {
    device *d = &n->bundle->device;
    if (info->input_count != n->inputs.count || info->output_count != n->outputs.count)
        return FAIL(error, TUNER_RT_DAMAGED, "the node has other inputs or outputs than its bundle");
    s->buffers = (ocl_mem *)calloc(info->input_count + info->output_count + 1, sizeof *s->buffers);
    if (!s->buffers) return out_of_memory(error);
    s->buffer_count = info->input_count + info->output_count;
    TRY(tuner_rt_create_model(n->bundle, info, &s->model, error));
    for (size_t i = 0; i < s->buffer_count; i++) {
        const tuner_rt_tensor *t = i < info->input_count ? &info->inputs[i] : &info->outputs[i - info->input_count];
        MAKE(s->buffers[i], clCreateBuffer, d->context, OCL_MEM_READ_WRITE, t->bytes, NULL);
        TRY(tuner_rt_bind(s->model, t, s->buffers[i], error));
    }
    return TUNER_RT_OK;
}

/* The node takes over `bytes`. Every size is loaded now, so that no run waits or finds damage. */
static status open_bundle(context_node *n, char *bytes, size_t size, tuner_rt_error *error) {
    const tuner_rt_options options = {.opencl_library = pythons_opencl};
    device *d = &n->owner->d;
    tuner_rt_bundle *bundle = n->bundle = (tuner_rt_bundle *)calloc(1, sizeof *bundle);
    if (!bundle) return free(bytes), out_of_memory(error);
    bundle->bytes = (unsigned char *)bytes;
    TRY(take_bundle(bundle, size, error));
    if (!bundle->model_count) return FAIL(error, TUNER_RT_DAMAGED, "the node's bundle has no model");
    if (!d->queue) TRY(open_queue(d, bundle, error));
    TRY(attach(bundle, d->queue, &options, error));
    if (!(n->sizes = (sized_model *)calloc(bundle->model_count, sizeof *n->sizes))) return out_of_memory(error);
    for (size_t i = 0; i < bundle->model_count; i++) TRY(load_size(n, tuner_rt_model_at(bundle, i), &n->sizes[i], error));
    return TUNER_RT_OK;
}

static void free_node(context_node *n) {
    if (!n) return;
    for (sized_model *s = n->sizes; n->sizes && s < n->sizes + n->bundle->model_count; s++) {
        for (size_t i = 0; i < s->buffer_count; i++) release(&n->bundle->device, &s->buffers[i]);
        free(s->buffers);
    }
    tuner_rt_close(n->bundle);
    free(n->sizes), free(n->inputs.places), free(n->outputs.places), free(n->token), free(n);
}

static status find_size(const context_node *n, const given_tensor *inputs, size_t *at, tuner_rt_error *error) {
    const tuner_rt_model_info *first = tuner_rt_model_at(n->bundle, 0), *found;
    tuner_rt_size *sizes = (tuner_rt_size *)calloc(n->inputs.count + 1, sizeof *sizes);
    status result;
    if (!sizes) return out_of_memory(error);
    for (size_t i = 0; i < n->inputs.count; i++) {
        sizes[i].name = first->inputs[i].name, sizes[i].rank = inputs[i].rank;
        for (size_t axis = 0; axis < inputs[i].rank; axis++) sizes[i].shape[axis] = (size_t)inputs[i].shape[axis];
    }
    result = tuner_rt_find_model(n->bundle, sizes, n->inputs.count, &found, error);
    free(sizes);
    for (*at = 0; !result && tuner_rt_model_at(n->bundle, *at) != found;) ++*at;
    return result;
}

static status queue_run(context_node *n, size_t at, const given_tensor *inputs, ort_thing context,
                        tuner_rt_error *error) {
    const tuner_rt_model_info *info = tuner_rt_model_at(n->bundle, at);
    const sized_model *s = &n->sizes[at];
    device *d = &n->bundle->device;
    for (size_t i = 0; i < info->input_count; i++) {
        const tuner_rt_tensor *t = &info->inputs[i];
        size_t count = 1, expected = 1;
        for (size_t axis = 0; axis < inputs[i].rank; axis++) count *= (size_t)inputs[i].shape[axis];
        for (size_t axis = 0; axis < t->rank; axis++) expected *= t->shape[axis];
        if (inputs[i].type != onnx_types[t->type] || count != expected)
            return FAIL(error, TUNER_RT_DAMAGED, "the input %.200s is not of its bundle's type and size", t->name);
        CALL(clEnqueueWriteBuffer, d->queue, s->buffers[i], 0, 0, t->bytes, inputs[i].data, 0, NULL, NULL);
    }
    TRY(tuner_rt_enqueue_model(s->model, 0, NULL, NULL, error));
    for (size_t i = 0; i < info->output_count; i++) {
        const tuner_rt_tensor *t = &info->outputs[i];
        given_tensor y = {NULL, onnx_types[t->type], t->rank, {0}};
        if (n->outputs.places[i] == UNUSED_PORT) continue;
        for (size_t axis = 0; axis < t->rank; axis++) y.shape[axis] = (int64_t)t->shape[axis];
        TRY(make_output(context, n->outputs.places[i], &y, error));
        CALL(clEnqueueReadBuffer, d->queue, s->buffers[info->input_count + i], 0, 0, t->bytes, y.data, 0, NULL, NULL);
    }
    return TUNER_RT_OK;
}

/* It waits for the queue even after a failure, since the copies use ONNX Runtime's memory. */
static status run_bundle(context_node *n, const given_tensor *inputs, ort_thing context, tuner_rt_error *error) {
    size_t at;
    status queued, finished;
    TRY(find_size(n, inputs, &at, error));
    lock_mutex(&n->owner->lock);
    queued = queue_run(n, at, inputs, context, error);
    finished = tuner_rt_finish_model(n->sizes[at].model, queued ? NULL : error);
    unlock_mutex(&n->owner->lock);
    return queued ? queued : finished;
}
