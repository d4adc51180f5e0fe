/* ---- Building programs, and keeping them by device and driver */

typedef struct {
    opencl cl;
    ocl_queue queue;
    ocl_context context;
    ocl_device id;
    char name[256], vendor[256], driver[256];
    uint32_t compute_units, alignment;
    int flushes;        /* whether its driver may start no work before a flush, as that of a mobile GPU */
    unsigned unflushed; /* launches */
    char compiler[544];   /* the device's version, the platform's name and a pointer's size, as in opencl/measurer.py */
    char identity[1400];  /* all that a built program depends on */
    const store *shipped; /* the bundle's, if its binaries were made for this identity */
    char cache[PATH_CHARS];
    struct {
        char digest[DIGEST_CHARS + 1];
        ocl_program built;
    } kept[KEPT_PROGRAMS]; /* layers share the programs that prepare weights */
    unsigned next_kept;
} device;

/* Gets a text of the platform, or else of the device, without the spaces around it and cut short to fit. */
static status info_text(device *d, ocl_platform platform, uint32_t what, char *text, size_t room,
                        tuner_rt_error *error) {
    size_t size = 0, length;
    char *whole;
    const char *start;
    int32_t code;
    if (platform) CALL(clGetPlatformInfo, platform, what, 0, NULL, &size);
    else CALL(clGetDeviceInfo, d->id, what, 0, NULL, &size);
    if (!(whole = (char *)calloc(size + 1, 1))) return out_of_memory(error);
    code = platform ? d->cl.clGetPlatformInfo(platform, what, size, whole, NULL)
                    : d->cl.clGetDeviceInfo(d->id, what, size, whole, NULL);
    start = whole + strspn(whole, " \t\r\n");
    for (length = strlen(start); length && strchr(" \t\r\n", start[length - 1]);) length--;
    if (length >= room) length = room - 1;
    memcpy(text, start, length);
    text[length] = 0;
    free(whole);
    return opencl_status(code, platform ? "clGetPlatformInfo" : "clGetDeviceInfo", error);
}

static status choose_cache(device *d, const char *folder, tuner_rt_error *error) {
    static const char *const places[][2] = {{"TUNER_CACHE", "/runtime"}, CACHE_PLACES};
    const char *below = "";
    for (size_t i = 0; i < COUNT(places) && !folder; i++) {
        const char *value = getenv(places[i][0]);
        if (value && *value) folder = value, below = places[i][1];
    }
    if (folder && snprintf(d->cache, sizeof d->cache, "%s%s", folder, below) >= PATH_CHARS)
        return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the cache folder's name is too long");
    return TUNER_RT_OK;
}

/* `d->cl` is loaded already. */
static status name_device(device *d, tuner_rt_error *error) {
    char version[256];
    const char *model;
    TRY(info_text(d, NULL, OCL_DEVICE_NAME, d->name, sizeof d->name, error));
    TRY(info_text(d, NULL, OCL_DEVICE_VENDOR, d->vendor, sizeof d->vendor, error));
    TRY(info_text(d, NULL, OCL_DRIVER_VERSION, d->driver, sizeof d->driver, error));
    TRY(info_text(d, NULL, OCL_DEVICE_VERSION, version, sizeof version, error));
    /* Older Adrenos share one name, and give their model in the version. driver.py does the same. */
    if (!strcmp(d->name, "QUALCOMM Adreno(TM)") && (model = strstr(version, "Adreno(TM) ")))
        snprintf(d->name, sizeof d->name, "QUALCOMM %.200s", model);
    return TUNER_RT_OK;
}

static status open_device(device *d, ocl_queue queue, const char *cache_folder, tuner_rt_error *error) {
    char platform_name[256], version[256];
    ocl_platform platform;
    ocl_context context;
    uint64_t properties;
    CALL(clGetCommandQueueInfo, queue, OCL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    if (properties & OCL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the queue must run its commands in order");
    CALL(clGetCommandQueueInfo, queue, OCL_QUEUE_CONTEXT, sizeof context, &context, NULL);
    CALL(clGetCommandQueueInfo, queue, OCL_QUEUE_DEVICE, sizeof d->id, &d->id, NULL);
    CALL(clRetainContext, context); /* a queue does not keep it alive in Intel's runtime */
    d->context = context;
    CALL(clRetainCommandQueue, queue);
    d->queue = queue;
    CALL(clGetDeviceInfo, d->id, OCL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
    CALL(clGetDeviceInfo, d->id, OCL_DEVICE_MAX_COMPUTE_UNITS, 4, &d->compute_units, NULL);
    if (d->compute_units == 9999) d->compute_units = 2; /* Mesa's answer for any Adreno; target.py does the same */
    CALL(clGetDeviceInfo, d->id, OCL_DEVICE_MEM_BASE_ADDR_ALIGN, 4, &d->alignment, NULL);
    d->alignment = d->alignment / 8 < 256 ? 256 : d->alignment / 8; /* it is given in bits */
    TRY(name_device(d, error));
    TRY(info_text(d, NULL, OCL_DEVICE_VERSION, version, sizeof version, error));
    TRY(info_text(d, platform, OCL_PLATFORM_NAME, platform_name, sizeof platform_name, error));
    d->flushes = BATCHES_LAUNCHES || strstr(d->name, "Mali") || strstr(d->name, "Adreno") ||
                 strstr(d->name, "PowerVR") || !strncmp(d->name, "FD", 2) || !strncmp(d->name, "V3D", 3);
    snprintf(d->compiler, sizeof d->compiler, "%s\n%s\n%zu", version, platform_name, sizeof(void *));
    snprintf(d->identity, sizeof d->identity, "%s\n%s\n%s\n%s\n%u", d->name, d->vendor, d->driver, d->compiler,
             (unsigned)d->compute_units);
    return choose_cache(d, cache_folder, error);
}

static void forget_programs(device *d) {
    for (size_t i = 0; i < KEPT_PROGRAMS; i++)
        if (d->kept[i].built) d->cl.clReleaseProgram(d->kept[i].built);
    memset(d->kept, 0, sizeof d->kept);
}

static void make_folders(const char *path) {
    char part[PATH_CHARS];
    for (size_t i = 1; i < sizeof part && path[i - 1]; i++) {
        if (path[i] && !strchr(PATH_SEPARATORS, path[i])) continue;
        memcpy(part, path, i);
        part[i] = 0;
        make_folder(part);
    }
}

/* Returns NULL if the driver refuses the binary. */
static ocl_program load_binary(device *d, const plan_program *program, const unsigned char *binary, size_t size) {
    int32_t code;
    ocl_program built = d->cl.clCreateProgramWithBinary(d->context, 1, &d->id, &size, &binary, NULL, &code);
    if (!built || !d->cl.clBuildProgram(built, 1, &d->id, program->options, NULL, NULL)) return built;
    d->cl.clReleaseProgram(built);
    return NULL;
}

static ocl_program load_shipped(device *d, const plan_program *program) {
    size_t size = 0;
    unsigned char *binary = d->shipped ? read_binary(d->shipped, program->digest, &size) : NULL;
    ocl_program built = binary ? load_binary(d, program, binary, size) : NULL;
    free(binary);
    return built;
}

/* An entry is a checksum, the device's identity and the binary: a driver may crash on a damaged or foreign one.
 * The cache only saves time, so a folder that cannot be read or written counts as empty. */
static ocl_program load_cached(device *d, const plan_program *program, const char *path) {
    unsigned char *entry = NULL;
    size_t size = 0, head = 4 + strlen(d->identity) + 1;
    ocl_program built = NULL;
    if (read_file(path, &entry, &size, NULL) == TUNER_RT_OK && size > head) {
        uint32_t crc = crc32_of(0, entry + 4, size - 4);
        if (!memcmp(entry, &crc, 4) && !memcmp(entry + 4, d->identity, head - 4))
            built = load_binary(d, program, entry + head, size - head);
    }
    free(entry);
    if (built) utime(path, NULL);
    return built;
}

/* Drivers differ on whether a binary may be skipped, so room is given for each of the context's devices. */
static unsigned char *binary_of(device *d, ocl_program built, size_t *size) {
    ocl_device ids[64];
    size_t sizes[COUNT(ids)];
    unsigned char *binaries[COUNT(ids)], *ours = NULL;
    uint32_t count = 0;
    int whole = 1;
    if (d->cl.clGetProgramInfo(built, OCL_PROGRAM_NUM_DEVICES, 4, &count, NULL) || count > COUNT(ids) ||
        d->cl.clGetProgramInfo(built, OCL_PROGRAM_DEVICES, count * sizeof *ids, ids, NULL) ||
        d->cl.clGetProgramInfo(built, OCL_PROGRAM_BINARY_SIZES, count * sizeof *sizes, sizes, NULL))
        return NULL;
    for (uint32_t i = 0; i < count; i++) whole &= (binaries[i] = (unsigned char *)malloc(sizes[i] + 1)) != NULL;
    whole = whole && !d->cl.clGetProgramInfo(built, OCL_PROGRAM_BINARIES, count * sizeof *binaries, binaries, NULL);
    for (uint32_t i = 0; i < count; i++) {
        if (whole && !ours && ids[i] == d->id && sizes[i]) ours = binaries[i], *size = sizes[i];
        else free(binaries[i]);
    }
    return ours;
}

static void save_cached(device *d, ocl_program built, const char *path) {
    char draft[PATH_CHARS + 16];
    size_t size = 0, head = strlen(d->identity) + 1;
    unsigned char *binary = binary_of(d, built, &size);
    FILE *file;
    make_folders(d->cache);
    snprintf(draft, sizeof draft, "%s/draft-XXXXXX", d->cache);
    if (binary && (file = create_draft(draft)) != NULL) {
        uint32_t crc = crc32_of(crc32_of(0, d->identity, head), binary, size);
        int whole = fwrite(&crc, 4, 1, file) && fwrite(d->identity, head, 1, file) && fwrite(binary, size, 1, file);
        if (fclose(file) || !whole || replace_file(draft, path)) remove(draft);
    }
    free(binary);
}

/* Reports the log from its first error on, in one line. */
static status build_failure(device *d, ocl_program built, tuner_rt_error *error) {
    size_t size = 0;
    char *log, *start;
    d->cl.clGetProgramBuildInfo(built, d->id, OCL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    if (!(log = (char *)calloc(size + 1, 1))) return out_of_memory(error);
    d->cl.clGetProgramBuildInfo(built, d->id, OCL_PROGRAM_BUILD_LOG, size, log, NULL);
    if (!(start = strstr(log, "error"))) start = log;
    while (start > log && start[-1] != '\n') start--;
    for (char *at = start; *at; at++)
        if ((unsigned char)*at < ' ') *at = ' ';
    describe_error(error, TUNER_RT_BUILD_ERROR, "%s", *start ? start : "the build failed and left no log");
    free(log);
    return TUNER_RT_BUILD_ERROR;
}

/* Builds a program that has just been made, and releases it if that fails. */
static status finish_building(device *d, ocl_program made, const char *options, tuner_rt_error *error) {
    int32_t code = d->cl.clBuildProgram(made, 1, &d->id, options, NULL, NULL);
    status failure;
    if (!code) return TUNER_RT_OK;
    failure = code == OCL_BUILD_PROGRAM_FAILURE ? build_failure(d, made, error) : opencl_status(code, "clBuildProgram", error);
    d->cl.clReleaseProgram(made);
    return failure;
}

/* Returns a copy of `*size` bytes with `wanted` in the place of each `old`, or NULL. The first is freed. */
static unsigned char *replaced(unsigned char *bytes, size_t *size, const char *old, const char *wanted) {
    size_t old_size = strlen(old), wanted_size = strlen(wanted), found = 0, to = 0;
    unsigned char *copy;
    for (size_t at = 0; at + old_size <= *size; at++) found += !memcmp(bytes + at, old, old_size);
    copy = (unsigned char *)malloc(*size + found * wanted_size + 1);
    for (size_t at = 0; copy && at < *size;)
        if (at + old_size <= *size && !memcmp(bytes + at, old, old_size))
            memcpy(copy + to, wanted, wanted_size), to += wanted_size, at += old_size;
        else copy[to++] = bytes[at++];
    free(bytes);
    *size = to;
    return copy;
}

/* Puts a program from the edited binary in the place of `*built`, which is released either way. */
static status build_edited(device *d, const plan_program *program, ocl_program *built, tuner_rt_error *error) {
    size_t size = 0;
    unsigned char *binary = binary_of(d, *built, &size);
    int32_t code = 0;
    d->cl.clReleaseProgram(*built);
    for (const char *old = program->edits, *wanted; binary && old < program->edits_end; old = wanted + strlen(wanted) + 1)
        binary = replaced(binary, &size, old, wanted = old + strlen(old) + 1);
    if (!binary) return FAIL(error, TUNER_RT_BUILD_ERROR, "a kernel's binary, which must be edited, could not be read");
    *built = d->cl.clCreateProgramWithBinary(d->context, 1, &d->id, &size, (const unsigned char **)&binary, NULL, &code);
    free(binary);
    if (!*built) return opencl_status(code, "clCreateProgramWithBinary", error);
    return finish_building(d, *built, program->options, error);
}

/* `*built` is the caller's to release, unless this fails. */
static status build_source(device *d, const plan_program *program, ocl_program *built, tuner_rt_error *error) {
    const char *source = program->source;
    MAKE(*built, clCreateProgramWithSource, d->context, 1, &source, NULL);
    TRY(finish_building(d, *built, program->options, error));
    return program->edits < program->edits_end ? build_edited(d, program, built, error) : TUNER_RT_OK;
}

/* `*built` stays the device's, and lasts until the next build. */
static status build(device *d, const plan_program *program, ocl_program *built, tuner_rt_error *error) {
    char path[PATH_CHARS + 64];
    unsigned slot;
    for (slot = 0; slot < KEPT_PROGRAMS; slot++)
        if ((*built = d->kept[slot].built) && !strcmp(d->kept[slot].digest, program->digest)) return TUNER_RT_OK;
    snprintf(path, sizeof path, "%s/%08x-%.40s", d->cache, (unsigned)crc32_of(0, d->identity, strlen(d->identity)),
             program->digest);
    *built = load_shipped(d, program);
    if (!*built && *d->cache) *built = load_cached(d, program, path);
    if (!*built) {
        TRY(build_source(d, program, built, error));
        if (*d->cache) save_cached(d, *built, path);
    }
    slot = d->next_kept++ % KEPT_PROGRAMS;
    if (d->kept[slot].built) d->cl.clReleaseProgram(d->kept[slot].built);
    memcpy(d->kept[slot].digest, program->digest, DIGEST_CHARS + 1);
    d->kept[slot].built = *built;
    return TUNER_RT_OK;
}
