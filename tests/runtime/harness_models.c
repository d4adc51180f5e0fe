/* The part of harness.c for whole models. Model N reads N.input0 and so on, and writes N.output0 and so on. */

static size_t device_bytes, most_device_bytes, events_made;

static ocl_mem weighed_create(ocl_context c, uint64_t flags, size_t size, void *from, int32_t *code) {
    if ((device_bytes += size) > most_device_bytes) most_device_bytes = device_bytes;
    return counted_clCreateBuffer(c, flags, size, from, code);
}

static int32_t weighed_release(ocl_mem memory) {
    size_t size;
    MUST(!cl.clGetMemObjectInfo(memory, OCL_MEM_SIZE, sizeof size, &size, NULL));
    device_bytes -= size;
    return counted_clReleaseMemObject(memory);
}

static int32_t watched_launch(ocl_queue q, ocl_kernel k, uint32_t axes, const size_t *offset, const size_t *size,
                              const size_t *local, uint32_t count, const ocl_event *wait_for, ocl_event *event) {
    events_made += event != NULL;
    return cl.clEnqueueNDRangeKernel(q, k, axes, offset, size, local, count, wait_for, event);
}

/* The model keeps the only reference to an input's buffer. */
static void bind_inputs(tuner_rt_model *model, size_t index, int real) {
    const tuner_rt_model_info *info = tuner_rt_model_at(bundle, index);
    for (size_t i = 0, size; i < info->input_count; i++) {
        const tuner_rt_tensor *input;
        char name[32];
        ocl_mem buffer;
        snprintf(name, sizeof name, "input%zu", i);
        MUST(!tuner_rt_find_input(info, info->inputs[i].name, &input, &problem));
        buffer = buffer_of(real ? given(index, name, &size) : NULL, input->bytes);
        MUST(!tuner_rt_bind(model, input, buffer, &problem) && !cl.clReleaseMemObject(buffer));
    }
}

/* While it is queued, any routine but the launch would crash. */
static ocl_event enqueue_watched(tuner_rt_model *model) {
    const opencl all = bundle->device.cl, only_launch = {.clEnqueueNDRangeKernel = watched_launch};
    ocl_event first, second;
    bundle->device.cl = only_launch;
    events_made = 0;
    MUST(!tuner_rt_enqueue_model(model, 0, NULL, NULL, &problem) && events_made == 0);
    MUST(!tuner_rt_enqueue_model(model, 0, NULL, &first, &problem) && events_made == 1);
    MUST(!tuner_rt_enqueue_model(model, 1, &first, &second, &problem) && !cl.clReleaseEvent(first));
    bundle->device.cl = all;
    return second;
}

static void run_model(tuner_rt_model *model, size_t index) {
    const tuner_rt_model_info *info = tuner_rt_model_at(bundle, index);
    ocl_mem buffers[MOST];
    ocl_event done;
    for (size_t i = 0; i < info->output_count; i++) {
        const tuner_rt_tensor *output;
        MUST(!tuner_rt_find_output(info, info->outputs[i].name, &output, &problem));
        MUST(!tuner_rt_bind(model, output, buffers[i] = buffer_of(NULL, output->bytes), &problem));
    }
    bind_inputs(model, index, 0);
    MUST(!tuner_rt_enqueue_model(model, 0, NULL, NULL, &problem));
    tuner_rt_finish_model(model, NULL); /* those inputs may hold anything */
    bind_inputs(model, index, 1);
    done = enqueue_watched(model);
    SHOW("finished", tuner_rt_finish_model(model, &problem));
    for (size_t i = 0; i < info->output_count; i++) {
        void *y = malloc(info->outputs[i].bytes);
        char name[32];
        snprintf(name, sizeof name, "output%zu", i);
        MUST(!cl.clEnqueueReadBuffer(queue, buffers[i], 1, 0, info->outputs[i].bytes, y, 1, &done, NULL));
        MUST(!cl.clReleaseMemObject(buffers[i]));
        save(index, name, y, info->outputs[i].bytes);
        free(y);
    }
    MUST(!cl.clReleaseEvent(done));
    MUST(!tuner_rt_finish_model(model, &problem)); /* what was reported is forgotten */
}

static void show_tensors(const tuner_rt_tensor *tensors, size_t count) {
    for (const tuner_rt_tensor *one = tensors; one < tensors + count; one++) {
        printf("|%s %d %zu", one->name, one->type, one->bytes);
        for (size_t axis = 0; axis < one->rank; axis++) printf(" %zu", one->shape[axis]);
    }
}

/* All are created before any runs. Prints what the bundle says of each, and the memory that creating it took. */
static void run_models(void) {
    const tuner_rt_model_info *info;
    tuner_rt_model *models[MOST];
    size_t count = 0;
    bundle->device.cl.clCreateBuffer = weighed_create, bundle->device.cl.clReleaseMemObject = weighed_release;
    for (; (info = tuner_rt_model_at(bundle, count)); count++) {
        device_bytes = most_device_bytes = 0;
        MUST(!tuner_rt_create_model(bundle, info, &models[count], &problem));
        printf("memory|%zu|%zu|%zu\n", device_bytes, most_device_bytes, (size_t)info->device_bytes);
        printf("model|%s|%d|%d", info->name, info->dtype, info->checked);
        show_tensors(info->inputs, info->input_count), show_tensors(info->outputs, info->output_count);
        printf("\n");
    }
    run_model(models[0], 0);
    tuner_rt_destroy_model(models[0]); /* the others may share its weights */
    for (size_t i = 1; i < count; i++) run_model(models[i], i);
}

/* Opens the file, or its bytes, and creates its first model. */
static void create_from(const char *path, int in_memory) {
    tuner_rt_bundle *other;
    tuner_rt_model *model = NULL;
    unsigned char *bytes = NULL;
    size_t size = 0;
    char label[64];
    MUST(!in_memory || !read_file(path, &bytes, &size, &problem));
    snprintf(label, sizeof label, "open %s%s", path, in_memory ? " in memory" : "");
    SHOW(label, in_memory ? tuner_rt_open_memory(bytes, size, queue, NULL, &other, &problem)
                          : tuner_rt_open(path, queue, NULL, &other, &problem));
    free(bytes);
    if (!other) return;
    if (!strcmp(path, "shrinking")) MUST(!truncate(path, (off_t)other->store.start + 4));
    snprintf(label, sizeof label, "create %s%s", path, in_memory ? " in memory" : "");
    SHOW(label, tuner_rt_create_model(other, tuner_rt_model_at(other, 0), &model, &problem));
    MUST(!model == !!problem.status);
    tuner_rt_close(other);
}

/* The models take x, of 1x2 and of 1x3, and give y. */
static void misuse_models(void) {
    const tuner_rt_size second = {"x", 2, {1, 3}}, absent = {"x", 3, {1, 3, 1}}, misnamed = {"%s", 2, {1, 3}};
    const tuner_rt_size deep = {"x", TUNER_RT_MAX_RANK + 1, {1}};
    ocl_mem a = buffer_of(NULL, 12), b = buffer_of(NULL, 12), small = buffer_of(NULL, 11);
    const tuner_rt_model_info *info;
    const tuner_rt_tensor *x, *y;
    tuner_rt_bundle *other;
    tuner_rt_model *model;
    for (int in_memory = 0; in_memory < 2; in_memory++)
        create_from("plans.bin", in_memory), create_from("cut", in_memory), create_from("flipped", in_memory);
    create_from("shrinking", 0), create_from("huge", 0), create_from("newer", 0);
    SHOW("absent size", tuner_rt_find_model(bundle, &absent, 1, &info, &problem));
    MUST(!info && tuner_rt_find_model(bundle, &absent, 1, &info, NULL) == TUNER_RT_NOT_IN_BUNDLE);
    SHOW("misnamed size", tuner_rt_find_model(bundle, &misnamed, 1, &info, &problem));
    SHOW("deep size", tuner_rt_find_model(bundle, &deep, 1, &info, &problem));
    SHOW("no size", tuner_rt_find_model(bundle, NULL, 0, &info, &problem));
    MUST(!tuner_rt_open("layers", queue, NULL, &other, &problem));
    SHOW("no models", tuner_rt_find_model(other, NULL, 0, &info, &problem));
    MUST(!tuner_rt_find_model(bundle, &second, 1, &info, &problem) && info == tuner_rt_model_at(bundle, 1));
    SHOW("other bundle", tuner_rt_create_model(other, info, &model, &problem));
    tuner_rt_close(other);
    SHOW("unknown input", tuner_rt_find_input(info, "y", &x, &problem));
    SHOW("unknown output", tuner_rt_find_output(info, "%n", &y, &problem));
    x = info->inputs, y = info->outputs;
    MUST(!tuner_rt_create_model(bundle, info, &model, &problem));
    SHOW("other model", tuner_rt_bind(model, tuner_rt_model_at(bundle, 0)->inputs, a, &problem));
    SHOW("small input", tuner_rt_bind(model, x, small, &problem));
    SHOW("small output", tuner_rt_bind(model, y, small, &problem));
    SHOW("no buffer", tuner_rt_bind(model, y, NULL, &problem));
    MUST(!tuner_rt_bind(model, x, a, &problem));
    SHOW("unbound", tuner_rt_enqueue_model(model, 0, NULL, NULL, &problem));
    MUST(!tuner_rt_bind(model, y, b, &problem) && !tuner_rt_enqueue_model(model, 0, NULL, NULL, &problem));
    MUST(!tuner_rt_bind(model, x, b, &problem));
    SHOW("in place", tuner_rt_enqueue_model(model, 0, NULL, NULL, &problem));
    MUST(!tuner_rt_bind(model, y, a, &problem));
    SHOW("swapped", tuner_rt_enqueue_model(model, 0, NULL, NULL, &problem));
    MUST(!cl.clReleaseMemObject(a) && !cl.clReleaseMemObject(b) && !cl.clReleaseMemObject(small));
}
