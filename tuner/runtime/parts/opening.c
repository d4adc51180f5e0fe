/* ---- Opening and closing a bundle */

/* Returns where the store starts in a bundle of `whole` bytes that begins as `r` does. Version 1 has none. */
static uint64_t plan_bytes_of(reader r, uint64_t whole) {
    const unsigned char *magic = take(&r, 8);
    uint32_t version = take_u32(&r), size = (take_u32(&r), take_u32(&r));
    return r.bad || memcmp(magic, "TUNERBND", 8) || version < 2 || size < 20 || size > whole ? whole : size;
}

/* `size` is that of `bundle->bytes`. The checksum covers the plans; each piece of the store has its own. */
static status take_bundle(tuner_rt_bundle *bundle, size_t size, tuner_rt_error *error) {
    size_t plan_bytes = (size_t)plan_bytes_of(reader_of(bundle->bytes, size), size);
    reader r = reader_of(bundle->bytes, plan_bytes);
    const unsigned char *magic = take(&r, 8);
    uint32_t version = take_u32(&r), crc = take_u32(&r);
    if (r.bad || memcmp(magic, "TUNERBND", 8))
        return FAIL(error, TUNER_RT_DAMAGED, "this is not the plans.bin of `tuner export --format bundle`");
    if (version > TUNER_RT_BUNDLE_VERSION)
        return FAIL(error, TUNER_RT_NEWER_BUNDLE, "the bundle has format version %u and this runtime reads up to %d; "
                    "use the runtime that was exported with it", (unsigned)version, TUNER_RT_BUNDLE_VERSION);
    if (!version || crc != crc32_of(0, r.at, plan_bytes - 16)) r.bad = 1;
    if (version > 1) {
        bundle->store.bytes = bundle->bytes;
        bundle->store.start = take_u32(&r);
        bundle->store.size = take_below(&r, MAX_WEIGHT_BYTES + 1);
        if (bundle->store.start + bundle->store.size != (bundle->store.file ? bundle->file_bytes : size)) r.bad = 1;
    }
    bundle->name = take_text(&r);
    bundle->vendor = take_text(&r);
    bundle->driver = take_text(&r);
    bundle->compute_units = take_u32(&r);
    bundle->count = take_count(&r, 256);
    if (!(bundle->layers = (bundled *)calloc(bundle->count + 1, sizeof *bundle->layers))) return out_of_memory(error);
    for (uint32_t i = 0; i < bundle->count && !r.bad; i++) TRY(take_bundled(&r, &bundle->layers[i], error));
    if (version > 1) TRY(take_models(&r, bundle, version, error));
    bundle->compiler = version > 4 ? take_text(&r) : "";
    if (version > 4) take_binaries(&r, &bundle->store);
    return r.bad || r.at != r.end ? damaged_bundle(error) : TUNER_RT_OK;
}

static status attach(tuner_rt_bundle *bundle, ocl_queue queue, const tuner_rt_options *given, tuner_rt_error *error) {
    const tuner_rt_options none = {NULL, NULL, 0}, *options = given ? given : &none;
    device *d = &bundle->device;
    int same_name, same_driver;
    NEED(queue);
    TRY(load_opencl(&d->cl, options->opencl_library, error));
    TRY(open_device(d, queue, options->cache_folder, error));
    same_name = !strcmp(d->name, bundle->name) && !strcmp(d->vendor, bundle->vendor);
    same_driver = same_name && d->compute_units == bundle->compute_units && !strcmp(d->driver, bundle->driver);
    if (!same_name && !options->any_device)
        return FAIL(error, TUNER_RT_OTHER_DEVICE, "the bundle is for %s (%s), and the queue is on %s (%s); "
                    "tune this device, or set any_device", bundle->name, bundle->vendor, d->name, d->vendor);
    if (same_driver && !strcmp(d->compiler, bundle->compiler)) d->shipped = &bundle->store;
    for (bundled *b = bundle->layers; b < bundle->layers + bundle->count; b++) {
        b->entry.checked &= same_driver;
        for (uint32_t i = 0; i < b->plan.buffer_count; i++)
            b->entry.workspace_bytes += shared_bytes(d, &b->plan.buffers[i]);
    }
    for (uint32_t i = 0; i < bundle->model_count; i++) bundle->models[i].info.checked &= same_driver;
    return TUNER_RT_OK;
}

static status read_plans(tuner_rt_bundle *bundle, const char *path, tuner_rt_error *error) {
    unsigned char start[20] = {0};
    uint64_t wanted;
    size_t size;
    TRY(open_file(path, &bundle->store.file, &bundle->file_bytes, error));
    size = fread(start, 1, sizeof start, bundle->store.file);
    wanted = plan_bytes_of(reader_of(start, size), bundle->file_bytes);
    TRY(read_start(bundle->store.file, path, wanted, &bundle->bytes, &size, error));
    TRY(take_bundle(bundle, size, error));
    if (!bundle->store.size) fclose(bundle->store.file), bundle->store.file = NULL;
    return TUNER_RT_OK;
}

static status copy_bundle(tuner_rt_bundle *bundle, const void *bytes, size_t size, tuner_rt_error *error) {
    size_t plan_bytes = size < 20 ? size : (size_t)plan_bytes_of(reader_of(bytes, 20), size);
    if (plan_bytes > MAX_FILE_BYTES || size - plan_bytes > MAX_WEIGHT_BYTES)
        return FAIL(error, TUNER_RT_DAMAGED, "the bundle is past the limit of %zu MB of plans or %zu MB of weights",
                    MAX_FILE_BYTES >> 20, MAX_WEIGHT_BYTES >> 20);
    if (!(bundle->bytes = (unsigned char *)malloc(size + 1))) return out_of_memory(error);
    memcpy(bundle->bytes, bytes, size);
    return take_bundle(bundle, size, error);
}

/* Opens from `path`, or if that is NULL, from `bytes`. */
static status open_either(const char *path, const void *bytes, size_t size, ocl_queue queue,
                          const tuner_rt_options *options, tuner_rt_bundle **opened, tuner_rt_error *error) {
    tuner_rt_bundle *bundle = (tuner_rt_bundle *)calloc(1, sizeof *bundle);
    status result;
    if (!bundle) return out_of_memory(error);
    result = path ? read_plans(bundle, path, error) : copy_bundle(bundle, bytes, size, error);
    if (!result) result = attach(bundle, queue, options, error);
    if (result) tuner_rt_close(bundle);
    else *opened = bundle;
    return result;
}

status tuner_rt_open(const char *path, ocl_queue queue, const tuner_rt_options *options, tuner_rt_bundle **bundle,
                     tuner_rt_error *error) {
    NEED(bundle);
    *bundle = NULL;
    NEED(path);
    return open_either(path, NULL, 0, queue, options, bundle, error);
}

status tuner_rt_open_memory(const void *bytes, size_t size, ocl_queue queue, const tuner_rt_options *options,
                            tuner_rt_bundle **bundle, tuner_rt_error *error) {
    NEED(bundle);
    *bundle = NULL;
    NEED(bytes);
    return open_either(NULL, bytes, size, queue, options, bundle, error);
}

void tuner_rt_close(tuner_rt_bundle *bundle) {
    device *d;
    if (!bundle) return;
    d = &bundle->device;
    while (bundle->convs) tuner_rt_destroy(bundle->convs);
    free_models(bundle);
    release(d, &bundle->workspace);
    forget_programs(d);
    if (d->queue) d->cl.clReleaseCommandQueue(d->queue);
    if (d->context) d->cl.clReleaseContext(d->context);
    for (uint32_t i = 0; bundle->layers && i < bundle->count; i++) free_plan(&bundle->layers[i].plan);
    free(bundle->layers);
    free(bundle->bytes);
    if (bundle->store.file) fclose(bundle->store.file);
    free(bundle);
}
