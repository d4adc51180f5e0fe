/* ---- Devices, their clocks, and programs */

static status describe_device(device *d, ocl_platform platform, uint32_t index, frame *reply, tuner_rt_error *error) {
    static const uint32_t texts[] = {OCL_DEVICE_NAME, OCL_DEVICE_VERSION, OCL_DEVICE_VENDOR, OCL_DRIVER_VERSION,
                                     OCL_DEVICE_EXTENSIONS};
    static const uint32_t numbers[] = {
        OCL_DEVICE_TYPE,           OCL_DEVICE_MAX_COMPUTE_UNITS, OCL_DEVICE_MAX_WORK_GROUP_SIZE,
        OCL_DEVICE_LOCAL_MEM_SIZE, OCL_DEVICE_GLOBAL_MEM_SIZE,   OCL_DEVICE_MAX_MEM_ALLOC_SIZE,
        OCL_DEVICE_IMAGE_SUPPORT,  OCL_DEVICE_IMAGE2D_MAX_WIDTH, OCL_DEVICE_IMAGE2D_MAX_HEIGHT,
        OCL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT};
    static char text[1 << 16];
    size_t sizes[16], size_bytes;
    TRY(info_text(d, platform, OCL_PLATFORM_NAME, text, sizeof text, error));
    put_u32(reply, index);
    put_text(reply, text);
    for (size_t i = 0; i < COUNT(texts); i++) {
        TRY(info_text(d, NULL, texts[i], text, sizeof text, error));
        put_text(reply, text);
    }
    for (uint32_t i = 0; i < 2; i++) {
        uint32_t number = 0;
        if (strstr(text, "cl_nv_device_attribute_query"))
            CALL(clGetDeviceInfo, d->id, OCL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV + i, 4, &number, NULL);
        put_u32(reply, number);
    }
    for (size_t i = 0; i < COUNT(numbers); i++) {
        unsigned char number[8] = {0}; /* of 4 bytes or 8, and little-endian like the tensors */
        CALL(clGetDeviceInfo, d->id, numbers[i], 0, NULL, &size_bytes);
        CALL(clGetDeviceInfo, d->id, numbers[i], size_bytes < 8 ? size_bytes : 8, number, NULL);
        put(reply, number, 8);
    }
    CALL(clGetDeviceInfo, d->id, OCL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, &size_bytes);
    put_u32(reply, (uint32_t)(size_bytes / sizeof *sizes));
    for (size_t i = 0; i < size_bytes / sizeof *sizes; i++) put_u64(reply, sizes[i]);
    return TUNER_RT_OK;
}

HANDLER(list_devices) {
    ocl_platform platforms[MAX_DEVICES];
    uint32_t platform_count = 0;
    WHOLE(!d->queue);
    TRY(load_opencl(&d->cl, NULL, error));
    CALL(clGetPlatformIDs, MAX_DEVICES, platforms, &platform_count);
    w->listed_count = 0;
    for (uint32_t p = 0; p < platform_count && p < MAX_DEVICES; p++) {
        ocl_device ids[MAX_DEVICES];
        uint32_t count = 0;
        if (d->cl.clGetDeviceIDs(platforms[p], 0xFFFFFFFF, MAX_DEVICES, ids, &count)) continue;
        for (uint32_t i = 0; i < count && i < MAX_DEVICES && w->listed_count < MAX_DEVICES; i++) {
            uint32_t size = reply->size;
            d->id = ids[i];
            if (describe_device(d, platforms[p], i, reply, NULL)) reply->size = size;
            else w->listed[w->listed_count++] = ids[i];
        }
    }
    return TUNER_RT_OK;
}

HANDLER(open_listed) {
    static const intptr_t high_performance[] = {0x40C2, 0x40C3, 0}; /* Adreno's, as in direct_calls.py */
    static char extensions[1 << 16];
    uint32_t index = take_below(r, w->listed_count);
    ocl_context context;
    ocl_queue queue;
    (void)reply;
    w->cache_bytes = take_u64(r);
    WHOLE(!d->queue);
    d->id = w->listed[index];
    TRY(info_text(d, NULL, OCL_DEVICE_EXTENSIONS, extensions, sizeof extensions, error));
    MAKE(context, clCreateContext, strstr(extensions, "cl_qcom_perf_hint") ? high_performance : NULL, 1, &d->id, NULL, NULL);
    MAKE(queue, clCreateCommandQueue, context, w->listed[index], 0);
    return open_device(d, queue, NULL, error);
}

typedef struct {
    char name[64];
    struct stat facts;
} cache_entry;

static int newest_first(const void *a, const void *b) {
    time_t first = ((const cache_entry *)a)->facts.st_mtime, second = ((const cache_entry *)b)->facts.st_mtime;
    return (first < second) - (first > second);
}

/* Removes the programs that were used longest ago, down to the size limit. */
static void trim_cache(const char *path, uint64_t limit_bytes) {
    DIR *folder = opendir(path);
    cache_entry *entries = NULL, one;
    uint64_t kept_bytes = 0;
    size_t count = 0;
    if (!folder) return;
    for (struct dirent *file; (file = readdir(folder));) {
        if (strlen(file->d_name) >= sizeof one.name || fstatat(dirfd(folder), file->d_name, &one.facts, 0) ||
            !S_ISREG(one.facts.st_mode))
            continue;
        strcpy(one.name, file->d_name);
        if (count % 256 == 0) entries = (cache_entry *)resized(entries, (count + 256) * sizeof one);
        entries[count++] = one;
    }
    if (count) qsort(entries, count, sizeof one, newest_first);
    for (size_t i = 0; i < count; i++)
        if ((kept_bytes += (uint64_t)entries[i].facts.st_size) > limit_bytes)
            unlinkat(dirfd(folder), entries[i].name, 0);
    free(entries);
    closedir(folder);
}

/* Leaves the binary in the cache, for the worker that measures. */
HANDLER(build_program) {
    plan_program program = take_program(r);
    ocl_program built;
    (void)reply;
    WHOLE(d->queue);
    if (w->builds++ % 16 == 0) trim_cache(d->cache, w->cache_bytes);
    TRY(build(d, &program, &built, error));
    forget_programs(d);
    return TUNER_RT_OK;
}

/* Replies with the name of each device whose clock Linux shows, and the first lines of the files that gpu_clock.py lists. */
HANDLER(clocks) {
    static const char *const files[] = {"cur_freq", "min_freq", "max_freq", "governor"};
    DIR *folder;
    (void)w, (void)d;
    WHOLE(1);
    if (!(folder = opendir("/sys/class/devfreq"))) return TUNER_RT_OK;
    for (struct dirent *entry; (entry = readdir(folder));) {
        put_text(reply, entry->d_name);
        for (size_t i = 0; i < COUNT(files); i++) {
            char path[PATH_CHARS], line[64];
            FILE *file;
            snprintf(path, sizeof path, "/sys/class/devfreq/%s/%s", entry->d_name, files[i]);
            file = fopen(path, "re");
            put_text(reply, file && fgets(line, sizeof line, file) ? line : "");
            if (file) fclose(file);
        }
    }
    closedir(folder);
    return TUNER_RT_OK;
}
