/* Damages two bundles and the runner's requests at random, with checksums that hold, for test_damage.py.
 *
 *     fuzz ROUNDS    in a folder with plans.bin, models.bin and requests.bin; prints how many of each were taken and
 *                    refused
 *
 * A damaged plan may rightly crash a real device, so OpenCL here only touches the host memory that it is handed.
 */
#define RUNNER_GREETING ""
#define main runner_main
#include "runner.c"
#undef main

static uint64_t seed = 88172645463325252u;
static unsigned long counts[3][2];

static uint32_t draw(size_t limit) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return (uint32_t)((seed >> 16) % limit);
}

/* Returns a copy in memory of exactly its new size. */
static unsigned char *damaged(const unsigned char *bytes, size_t *size) {
    static const uint32_t edges[] = {0, 1, 2, 3, 4, 6, 7, 64, 65, 255, 256, 1 << 24, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF};
    unsigned char *copy = memcpy(resized(NULL, *size), bytes, *size);
    for (uint32_t changes = 1 + draw(3); changes-- && *size >= 4;) {
        size_t at = draw(*size - 3), gap = draw(*size - at), kind = draw(10);
        if (kind < 4) store_u32(copy + at, edges[draw(COUNT(edges))]);
        else if (kind < 8) copy[at + draw(4)] ^= (unsigned char)(1 << draw(8));
        else if (kind < 9) memmove(copy + at, copy + draw(*size - gap), gap);
        else memmove(copy + at, copy + at + gap, *size - at - gap), *size -= gap;
    }
    return resized(copy, *size);
}

static intptr_t succeed(void) { return 0; }
static intptr_t make_handle(void) { return 1; }

static ocl_mem create_buffer(ocl_context c, uint64_t flags, size_t size, void *from, int32_t *code) {
    (void)c, (void)flags, (void)from;
    *code = size > 1 << 20 ? OCL_INVALID_BUFFER_SIZE : 0;
    return (ocl_mem)1;
}

static int32_t info(ocl_mem memory, uint32_t what, size_t size, void *value, size_t *given) {
    (void)memory, (void)what, (void)given;
    memset(value, 0x7F, size);
    return 0;
}

static int32_t write_buffer(ocl_queue q, ocl_mem m, uint32_t b, size_t at, size_t size, const void *from, uint32_t n,
                            const ocl_event *w, ocl_event *e) {
    (void)q, (void)m, (void)b, (void)at, (void)n, (void)w, (void)e;
    free(memcpy(malloc(size), from, size));
    return 0;
}

static int32_t read_buffer(ocl_queue q, ocl_mem m, uint32_t b, size_t at, size_t size, void *to, uint32_t n,
                           const ocl_event *w, ocl_event *e) {
    (void)q, (void)m, (void)b, (void)at, (void)n, (void)w, (void)e;
    memset(to, GUARD, size);
    return 0;
}

static int32_t read_rectangle(ocl_queue q, ocl_mem m, uint32_t b, const size_t *o, const size_t *h, const size_t *extent,
                              size_t p1, size_t p2, size_t p3, size_t p4, void *to, uint32_t n, const ocl_event *w,
                              ocl_event *e) {
    (void)o, (void)h, (void)p1, (void)p2, (void)p3, (void)p4;
    return read_buffer(q, m, b, 0, extent[0] * extent[1], to, n, w, e);
}

static void pretend(device *d) {
    intptr_t (*stand_in)(void);
#define PRETEND(result, name, ...) \
    stand_in = sizeof(result) == 4 ? succeed : make_handle, memcpy(&d->cl.name, &stand_in, sizeof stand_in);
    ROUTINES(PRETEND)
    d->cl.clCreateBuffer = create_buffer;
    d->cl.clGetMemObjectInfo = info;
    d->cl.clEnqueueWriteBuffer = write_buffer;
    d->cl.clEnqueueReadBuffer = read_buffer;
    d->cl.clEnqueueReadBufferRect = read_rectangle;
    d->queue = (ocl_queue)1;
    d->alignment = 256;
}

static void use(tuner_rt_bundle *bundle, bundled *b) {
    static float numbers[1 << 14] = {1};
    const tuner_rt_layer *layer = &b->entry.layer;
    size_t bias_bytes = (size_t)layer->bias * (size_t)layer->out_channels * (layer->dtype == TUNER_RT_F16 ? 2 : 4);
    tuner_rt_values v = {numbers, b->entry.weight_bytes, layer->bias ? numbers : NULL, bias_bytes, NULL, 0, 1, 1,
                         is_quantised(layer) ? numbers : NULL, 1, 0, 0, 0, 0};
    const tuner_rt_entry *found;
    tuner_rt_error error;
    tuner_rt_conv *conv;
    tuner_rt_find_name(bundle, b->entry.name, &found, &error);
    for (uint32_t i = 0; i < b->plan.buffer_count; i++)
        b->entry.workspace_bytes += shared_bytes(&bundle->device, &b->plan.buffers[i]);
    if (v.weight_bytes > sizeof numbers || bias_bytes > sizeof numbers) return;
    if (!tuner_rt_create(bundle, layer, &conv, &error) && !tuner_rt_prepare(conv, &v, &error))
        tuner_rt_enqueue(conv, (ocl_mem)1, (ocl_mem)2, 0, NULL, NULL, &error);
}

static void use_model(tuner_rt_bundle *bundle, const tuner_rt_model_info *info) {
    const tuner_rt_size size = {"x", 2, {1, 1}};
    const tuner_rt_model_info *found;
    const tuner_rt_tensor *tensor;
    tuner_rt_error error;
    tuner_rt_model *model;
    tuner_rt_find_model(bundle, &size, 1, &found, &error);
    tuner_rt_find_output(info, "none", &tensor, &error);
    if (tuner_rt_create_model(bundle, info, &model, &error)) return;
    for (size_t i = 0; i < info->input_count; i++) tuner_rt_bind(model, &info->inputs[i], (ocl_mem)1, &error);
    for (size_t i = 0; i < info->output_count; i++) tuner_rt_bind(model, &info->outputs[i], (ocl_mem)(2 + i), &error);
    tuner_rt_enqueue_model(model, 0, NULL, NULL, &error);
}

static void try_bundle(const unsigned char *bytes, size_t size, unsigned long *count) {
    size_t plan_bytes;
    tuner_rt_bundle *bundle = calloc(1, sizeof *bundle);
    tuner_rt_error error;
    int refused;
    bundle->bytes = damaged(bytes, &size);
    plan_bytes = (size_t)plan_bytes_of(reader_of(bundle->bytes, size), size);
    if (size >= 16) store_u32(bundle->bytes + 12, crc32_of(0, bundle->bytes + 16, plan_bytes - 16));
    refused = take_bundle(bundle, size, &error) != TUNER_RT_OK;
    pretend(&bundle->device);
    bundle->device.shipped = &bundle->store;
    for (uint32_t i = 0; i < bundle->count && !refused; i++) use(bundle, &bundle->layers[i]);
    for (uint32_t i = 0; i < bundle->model_count && !refused; i++) use_model(bundle, tuner_rt_model_at(bundle, i));
    count[refused]++;
    tuner_rt_close(bundle);
}

/* A sound conversation, in which any request may be damaged, left out or taken for another kind. */
static void try_requests(worker *w, const unsigned char *bytes, size_t size) {
    for (reader r = reader_of(bytes, size); r.at < r.end;) {
        frame request = {0}, reply = {0};
        int harm;
        if (!read_head(&request, take(&r, HEAD_BYTES))) abort();
        memcpy(request.payload, take(&r, request.size), request.size);
        if ((harm = draw(4) == 0)) {
            size_t length = request.size;
            unsigned char *copy = damaged(request.payload, &length);
            free(request.payload);
            request.payload = copy, request.size = (uint32_t)length;
            if (draw(8) == 0) request.kind = draw(REQUESTS + 2);
        }
        if (draw(30)) {
            answer_request(w, &request, &reply);
            if (harm) counts[1][reply.kind != DONE]++;
        }
        clear(&request);
        clear(&reply);
    }
}

int main(int argc, char **argv) {
    static worker w;
    unsigned char *bundle, *models, *requests;
    size_t bundle_size, models_size, requests_size;
    if (argc != 2 || read_file("plans.bin", &bundle, &bundle_size, NULL) ||
        read_file("models.bin", &models, &models_size, NULL) || read_file("requests.bin", &requests, &requests_size, NULL))
        return 2;
    pretend(&w.device);
    for (int round = atoi(argv[1]); round--;) {
        try_bundle(bundle, bundle_size, counts[0]);
        if (round % 3 == 0) try_bundle(models, models_size, counts[2]);
        if (round % 8 == 0) try_requests(&w, requests, requests_size);
    }
    release_tensors(&w);
    free(w.room), free(bundle), free(models), free(requests);
    for (size_t i = 0; i < COUNT(counts); i++) printf("%lu %lu\n", counts[i][0], counts[i][1]);
    return 0;
}
