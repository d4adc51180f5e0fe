/* The runner's process that uses OpenCL: it builds, runs, compares and times. A bad kernel may kill it.
 *
 * It holds one layer's tensors at a time, from a file in the current folder: the input, the weights, the epilogue
 * and the answers, in that order. Every buffer ends in guard bytes.
 */

#define GUARD_BYTES 256
#define GUARD 0xFF /* NaN in both float types, so that a read past the end shows too */
#define MAX_PLANS 256
#define MAX_DEVICES 64

enum {
    OCL_QUEUE_PROFILING_ENABLE = 2,
    OCL_DEVICE_TYPE = 0x1000,
    OCL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
    OCL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
    OCL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
    OCL_DEVICE_IMAGE2D_MAX_WIDTH = 0x1011,
    OCL_DEVICE_IMAGE2D_MAX_HEIGHT = 0x1012,
    OCL_DEVICE_IMAGE_SUPPORT = 0x1016,
    OCL_DEVICE_GLOBAL_MEM_SIZE = 0x101F,
    OCL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
    OCL_DEVICE_EXTENSIONS = 0x1030,
    OCL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT = 0x103A,
    OCL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    OCL_KERNEL_PRIVATE_MEM_SIZE = 0x11B4,
    OCL_PROFILING_COMMAND_START = 0x1282,
    OCL_PROFILING_COMMAND_END = 0x1283,
    OCL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV = 0x4000
};

typedef struct {
    device device;
    ocl_device listed[MAX_DEVICES];
    uint32_t listed_count, builds;
    uint64_t cache_bytes;
    ocl_queue profiling;
    ocl_kernel keep_busy; /* see stopwatch.py */
    ocl_mem busy_out;
    uint32_t file; /* of the tensors held */
    ocl_mem tensors[EPILOGUE + 1];
    uint64_t tensor_bytes[EPILOGUE + 1];
    unsigned char *plan_bytes;
    uint32_t plan_count;
    plan plans[MAX_PLANS];
    loaded_plan loaded[MAX_PLANS];
    const char *overrun; /* the name of a buffer that preparing the weights wrote past */
    unsigned char *room; /* for tensors on their way */
} worker;

/* A request's handler reads all its arguments, and then acts only if they were whole. */
#define HANDLER(name) static status name(worker *w, device *d, reader *r, frame *reply, tuner_rt_error *error)
#define WHOLE(condition) \
    if (r->bad || r->at != r->end || !(condition)) return FAIL(error, TUNER_RT_DAMAGED, "%s: a bad request", __func__)

static status make_room(worker *w, uint64_t size, tuner_rt_error *error) {
    free(w->room);
    w->room = (size_t)size == size ? (unsigned char *)malloc((size_t)size) : NULL;
    return w->room ? TUNER_RT_OK : out_of_memory(error);
}

/* ---- Devices and programs */

static status describe_device(device *d, ocl_platform platform, uint32_t index, frame *reply, tuner_rt_error *error) {
    static const uint32_t texts[] = {OCL_DEVICE_VENDOR, OCL_DRIVER_VERSION, OCL_DEVICE_EXTENSIONS};
    static const uint32_t numbers[] = {
        OCL_DEVICE_TYPE,           OCL_DEVICE_MAX_COMPUTE_UNITS, OCL_DEVICE_MAX_WORK_GROUP_SIZE,
        OCL_DEVICE_LOCAL_MEM_SIZE, OCL_DEVICE_GLOBAL_MEM_SIZE,   OCL_DEVICE_MAX_MEM_ALLOC_SIZE,
        OCL_DEVICE_IMAGE_SUPPORT,  OCL_DEVICE_IMAGE2D_MAX_WIDTH, OCL_DEVICE_IMAGE2D_MAX_HEIGHT,
        OCL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT};
    static char text[1 << 16];
    size_t sizes[16], size_bytes;
    uint32_t nvidia_major = 0;
    TRY(info_text(d, platform, OCL_PLATFORM_NAME, text, sizeof text, error));
    put_u32(reply, index);
    put_text(reply, text);
    TRY(device_name(d, text, sizeof text, error));
    put_text(reply, text);
    for (size_t i = 0; i < COUNT(texts); i++) {
        TRY(info_text(d, NULL, texts[i], text, sizeof text, error));
        put_text(reply, text);
    }
    if (strstr(text, "cl_nv_device_attribute_query"))
        CALL(clGetDeviceInfo, d->id, OCL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV, 4, &nvidia_major, NULL);
    put_u32(reply, nvidia_major);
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

/* ---- Tensors */

static const char *file_name(uint32_t file) {
    static char name[32];
    snprintf(name, sizeof name, "tensors-%u", (unsigned)file);
    return name;
}

static status move_file(uint32_t file, uint64_t offset, void *bytes, size_t size, int writing, tuner_rt_error *error) {
    int descriptor = open(file_name(file), writing ? O_WRONLY | O_CREAT : O_RDONLY, 0600), whole, cause;
    if (descriptor >= 0) errno = EIO; /* for a file that ends early */
    whole = descriptor >= 0 && lseek(descriptor, (off_t)offset, SEEK_SET) >= 0 &&
            transfer(descriptor, bytes, size, writing);
    cause = errno;
    if (descriptor >= 0) close(descriptor);
    if (whole) return TUNER_RT_OK;
    return FAIL(error, TUNER_RT_FILE_ERROR, "cannot %s a layer's tensors: %s", writing ? "store" : "read",
                strerror(cause));
}

HANDLER(store_tensors) {
    uint32_t file = take_u32(r);
    uint64_t offset = take_u64(r);
    size_t size = (size_t)(r->end - r->at);
    const unsigned char *bytes = take(r, size);
    (void)w, (void)d, (void)reply;
    WHOLE(offset >> 48 == 0);
    return move_file(file, offset, (void *)(uintptr_t)bytes, size, 1, error);
}

HANDLER(drop_tensors) {
    uint32_t file = take_u32(r);
    (void)w, (void)d, (void)reply;
    WHOLE(1);
    unlink(file_name(file));
    return TUNER_RT_OK;
}

static status fill(device *d, ocl_mem memory, uint32_t byte, size_t size, tuner_rt_error *error) {
    unsigned char pattern[64]; /* drivers fill far faster with a long one */
    size_t most = size / sizeof pattern * sizeof pattern;
    memset(pattern, (int)byte, sizeof pattern);
    if (most) CALL(clEnqueueFillBuffer, d->queue, memory, pattern, sizeof pattern, 0, most, 0, NULL, NULL);
    if (most < size) CALL(clEnqueueFillBuffer, d->queue, memory, pattern, 1, most, size - most, 0, NULL, NULL);
    return TUNER_RT_OK;
}

static status allocate_guarded(device *d, uint64_t size, ocl_mem *memory, tuner_rt_error *error) {
    TRY(allocate_bytes(d, size + GUARD_BYTES, memory, error));
    return fill(d, *memory, GUARD, (size_t)size + GUARD_BYTES, error);
}

static void unload_plans(worker *w) {
    for (uint32_t i = 0; i < w->plan_count; i++) {
        unload(&w->device, &w->loaded[i]);
        free_plan(&w->plans[i]);
        memset(&w->loaded[i], 0, sizeof *w->loaded);
    }
    free(w->plan_bytes);
    w->plan_bytes = NULL;
    w->plan_count = 0;
    w->overrun = NULL;
}

static void release_tensors(worker *w) {
    unload_plans(w);
    for (int role = INPUT; role <= EPILOGUE; role++) release(&w->device, &w->tensors[role]);
}

HANDLER(hold_tensors) {
    const size_t step = 4 << 20;
    uint64_t offset = 0, all_sizes = 0;
    (void)reply;
    release_tensors(w);
    w->file = take_u32(r);
    for (int role = INPUT; role <= EPILOGUE; role++) all_sizes |= w->tensor_bytes[role] = take_u64(r);
    WHOLE(d->queue && all_sizes >> 48 == 0);
    TRY(make_room(w, step, error));
    for (int role = INPUT; role <= EPILOGUE; role++) {
        size_t size = (size_t)w->tensor_bytes[role];
        TRY(allocate_guarded(d, w->tensor_bytes[role], &w->tensors[role], error));
        for (size_t done = 0, part; role != OUTPUT && done < size; done += part, offset += part) {
            part = size - done < step ? size - done : step;
            TRY(move_file(w->file, offset, w->room, part, 0, error));
            TRY(write_bytes(d, w->tensors[role], done, w->room, part, error));
        }
    }
    return TUNER_RT_OK;
}

/* ---- Plans */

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

/* Plans share the layer's tensors and, so that many fit, workspace buffers of the same name. */
static status place(worker *w, const plan_buffer *buffer, ocl_mem *memory, tuner_rt_error *error) {
    device *d = &w->device;
    uint64_t size = buffer->size_bytes;
    ocl_mem shared = NULL;
    if (buffer->image) return allocate(d, buffer, memory, error);
    if (buffer->role <= EPILOGUE) {
        if (size != w->tensor_bytes[buffer->role]) return FAIL(error, TUNER_RT_DAMAGED, "a plan of another layer");
        shared = w->tensors[buffer->role];
    }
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
    size_t size = (size_t)(r->end - r->at);
    uint32_t count;
    (void)reply;
    unload_plans(w);
    w->plan_bytes = (unsigned char *)memcpy(resized(NULL, size), r->at, size);
    *r = reader_of(w->plan_bytes, size);
    count = take_below(r, MAX_PLANS + 1);
    while (w->plan_count < count && !r->bad) TRY(take_plan(r, &w->plans[w->plan_count++], 0, error));
    WHOLE(w->tensors[EPILOGUE]);
    for (uint32_t p = 0; p < count; p++) TRY(start_loading(&w->loaded[p], &w->plans[p], error));
    for (uint32_t p = 0; p < count; p++) {
        loaded_plan *l = &w->loaded[p];
        for (uint32_t i = 0; i < l->plan->buffer_count; i++) TRY(place(w, &l->plan->buffers[i], &l->memory[i], error));
        TRY(make_kernels(d, l, l->plan->programs, error));
        TRY(run_preparation(d, l, error));
        TRY(find_overrun(w, l, 1 << TEMPORARY, error));
        end_preparation(d, l);
    }
    return TUNER_RT_OK;
}

/* For each launch of the first plan's run: the most work-items that its kernel allows, and its private bytes. */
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

/* The name of each device whose clock Linux shows, and the first lines of the files that gpu_clock.py lists. */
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

static status open_profiling(worker *w, tuner_rt_error *error) {
    device *d = &w->device;
    if (!w->profiling) MAKE(w->profiling, clCreateCommandQueue, d->context, d->id, OCL_QUEUE_PROFILING_ENABLE);
    return TUNER_RT_OK;
}

static status make_busy_kernel(worker *w, const plan_program *program, tuner_rt_error *error) {
    device *d = &w->device;
    ocl_program built;
    TRY(open_profiling(w, error));
    if (!w->busy_out) TRY(allocate_bytes(d, 4, &w->busy_out, error));
    TRY(build(d, program, &built, error));
    MAKE(w->keep_busy, clCreateKernel, built, "keep_busy");
    CALL(clSetKernelArg, w->keep_busy, 0, sizeof w->busy_out, &w->busy_out);
    return TUNER_RT_OK;
}

static status keep_busy(worker *w, uint32_t rounds, ocl_event *event, tuner_rt_error *error) {
    device *d = &w->device;
    const size_t one = 1;
    CALL(clSetKernelArg, w->keep_busy, 1, 4, &rounds);
    CALL(clEnqueueNDRangeKernel, w->profiling, w->keep_busy, 1, NULL, &one, &one, 0, NULL, event);
    CALL(clFlush, w->profiling);
    return TUNER_RT_OK;
}

static status seconds_between(device *d, ocl_event first, uint32_t from, ocl_event second, uint32_t to, double *time_s,
                              tuner_rt_error *error) {
    uint64_t from_ns, to_ns;
    CALL(clGetEventProfilingInfo, first, from, 8, &from_ns, NULL);
    CALL(clGetEventProfilingInfo, second, to, 8, &to_ns, NULL);
    *time_s = to_ns > from_ns ? (double)(to_ns - from_ns) / 1e9 : 0;
    return TUNER_RT_OK;
}

static status repeat_into(worker *w, reader step, ocl_event *events, double *times_s, tuner_rt_error *error) {
    device *d = &w->device;
    const loaded_plan *l = &w->loaded[take_u32(&step)];
    uint32_t runs = take_u32(&step), busy_rounds = take_u32(&step);
    ocl_queue queue = busy_rounds ? w->profiling : d->queue;
    double started = now_s();
    if (busy_rounds) TRY(keep_busy(w, busy_rounds, &events[0], error));
    while (runs--) TRY(launch_all(d, queue, l, l->plan->prepare_count, l->plan->launch_count, 0, NULL, NULL, error));
    if (busy_rounds) TRY(keep_busy(w, 0, &events[1], error));
    times_s[1] = now_s() - started;
    CALL(clFinish, queue);
    times_s[0] = now_s() - started;
    times_s[2] = times_s[3] = 0;
    if (!busy_rounds) return TUNER_RT_OK;
    TRY(seconds_between(d, events[0], OCL_PROFILING_COMMAND_START, events[0], OCL_PROFILING_COMMAND_END, &times_s[2], error));
    return seconds_between(d, events[0], OCL_PROFILING_COMMAND_END, events[1], OCL_PROFILING_COMMAND_START, &times_s[3], error);
}

/* `step` and the four `times_s` are a `Step` and a `Timed` of stopwatch.py. */
static status repeat(worker *w, reader step, double *times_s, tuner_rt_error *error) {
    ocl_event events[2] = {NULL, NULL};
    status result = repeat_into(w, step, events, times_s, error);
    for (size_t i = 0; i < COUNT(events); i++)
        if (events[i]) w->device.cl.clReleaseEvent(events[i]);
    return result;
}

/* The first step warms the device up. The others follow with no pause in which it could lower its clock. */
HANDLER(time_steps) {
    plan_program busy_program = take_program(r);
    double warm_s = take_below(r, 100000) / 1e6, warm_at, times_s[4];
    uint32_t count = take_count(r, 12), any_busy = 0;
    reader steps = *r;
    for (uint32_t i = 0; i < count; i++) {
        take_below(r, w->plan_count);
        take_below(r, 1 << 12);
        any_busy |= take_below(r, 1 << 27);
    }
    WHOLE(count);
    (void)d;
    if (any_busy && !w->keep_busy) TRY(make_busy_kernel(w, &busy_program, error));
    for (warm_at = now_s() + warm_s; now_s() < warm_at;) TRY(repeat(w, steps, times_s, error));
    while (take(&steps, 12) && --count) {
        TRY(repeat(w, steps, times_s, error));
        for (size_t i = 0; i < COUNT(times_s); i++) put_double(reply, times_s[i]);
    }
    return TUNER_RT_OK;
}

static status profile_into(worker *w, const loaded_plan *l, ocl_event *events, frame *reply, tuner_rt_error *error) {
    device *d = &w->device;
    TRY(open_profiling(w, error));
    for (uint32_t i = l->plan->prepare_count; i < l->plan->launch_count; i++)
        TRY(launch_all(d, w->profiling, l, i, i + 1, 0, NULL, &events[i], error));
    CALL(clFinish, w->profiling);
    for (uint32_t i = l->plan->prepare_count; i < l->plan->launch_count; i++) {
        double time_s;
        TRY(seconds_between(d, events[i], OCL_PROFILING_COMMAND_START, events[i], OCL_PROFILING_COMMAND_END, &time_s, error));
        put_double(reply, time_s);
    }
    return TUNER_RT_OK;
}

/* One run: the seconds of each launch, by its event. */
HANDLER(profile) {
    const loaded_plan *l = &w->loaded[take_below(r, w->plan_count)];
    ocl_event *events;
    status result;
    WHOLE(1);
    if (!(events = (ocl_event *)calloc(l->plan->launch_count, sizeof *events))) return out_of_memory(error);
    result = profile_into(w, l, events, reply, error);
    for (uint32_t i = 0; i < l->plan->launch_count; i++)
        if (events[i]) d->cl.clReleaseEvent(events[i]);
    free(events);
    return result;
}

/* ---- Comparing */

/* In elements of the output: `count` blocks that are `pitch` apart, each of `rows` runs of `length`. */
typedef struct {
    uint64_t first, count, pitch, rows, row_pitch, length;
} region;

static uint64_t reach(const region *g) { return (g->rows - 1) * g->row_pitch + g->length; }

static region take_region(reader *r, uint64_t elements) {
    uint64_t n[6];
    region g;
    for (size_t i = 0; i < COUNT(n); i++)
        if (!(n[i] = take_below(r, 1u << 31)) && i) r->bad = 1;
    memcpy(&g, n, sizeof g);
    if (r->bad || g.length > g.row_pitch || reach(&g) > g.pitch ||
        g.first + (g.count - 1) * g.pitch + reach(&g) > elements)
        r->bad = 1;
    return g;
}

static size_t element_bytes(uint32_t dtype) { return dtype == TUNER_RT_F32 ? 4 : dtype == TUNER_RT_F16 ? 2 : 1; }

static float element_at(const void *values, size_t i, uint32_t dtype) {
    switch (dtype) {
    case TUNER_RT_F32: return ((const float *)values)[i];
    case TUNER_RT_F16: return from_half(((const uint16_t *)values)[i]);
    case TUNER_RT_QASYMM8: return ((const uint8_t *)values)[i];
    default: return ((const int8_t *)values)[i];
    }
}

static status read_region(worker *w, const region *g, size_t size, void *to, tuner_rt_error *error) {
    device *d = &w->device;
    const size_t origin[] = {(size_t)(g->first % g->pitch) * size, (size_t)(g->first / g->pitch), 0}, zero[3] = {0};
    const size_t extent[] = {(size_t)reach(g) * size, (size_t)g->count, 1};
    if (g->count == 1 || g->pitch == reach(g))
        CALL(clEnqueueReadBuffer, d->queue, w->tensors[OUTPUT], 1, (size_t)g->first * size, extent[0] * extent[1], to, 0,
             NULL, NULL);
    else
        CALL(clEnqueueReadBufferRect, d->queue, w->tensors[OUTPUT], 1, origin, zero, extent, (size_t)g->pitch * size, 0,
             0, 0, to, 0, NULL, NULL);
    return TUNER_RT_OK;
}

/* Gives the name of an overrun buffer or "", the sum of the squared differences, and the largest difference. */
HANDLER(compare) {
    uint32_t dtype = take_below(r, TUNER_RT_QASYMM8_SIGNED + 1), count = take_count(r, 24);
    uint64_t offset = w->tensor_bytes[INPUT] + w->tensor_bytes[WEIGHTS] + w->tensor_bytes[EPILOGUE];
    uint64_t elements = w->tensor_bytes[OUTPUT] / element_bytes(dtype);
    double squares = 0, worst = 0;
    reader regions = *r;
    (void)d;
    for (uint32_t i = 0; i < count; i++) take_region(r, elements);
    WHOLE(w->plan_count);
    TRY(find_overrun(w, &w->loaded[0], 1 << OUTPUT | 1 << PREPARED | 1 << WORKSPACE, error));
    while (count--) {
        region g = take_region(&regions, elements);
        uint64_t answer_bytes = 4 * g.count * g.rows * g.length;
        const float *answer;
        unsigned char *given;
        TRY(make_room(w, answer_bytes + g.count * reach(&g) * element_bytes(dtype), error));
        answer = (const float *)(void *)w->room;
        given = w->room + answer_bytes;
        TRY(move_file(w->file, offset, w->room, (size_t)answer_bytes, 0, error));
        TRY(read_region(w, &g, element_bytes(dtype), given, error));
        offset += answer_bytes;
        for (uint64_t row = 0; row < g.count * g.rows; row++) {
            size_t start = (size_t)(row / g.rows * reach(&g) + row % g.rows * g.row_pitch);
            for (size_t i = 0; i < g.length; i++) {
                double difference = (double)*answer++ - (double)element_at(given, start + i, dtype);
                squares += difference * difference;
                if (difference > worst || -difference > worst) worst = difference < 0 ? -difference : difference;
            }
        }
    }
    put_text(reply, w->overrun ? w->overrun : "");
    put_double(reply, squares);
    put_double(reply, worst);
    return TUNER_RT_OK;
}

#include "worker_models.c"

/* ---- Serving */

static void answer_request(worker *w, const frame *request, frame *reply) {
    static status (*const handlers[REQUESTS])(worker *, device *, reader *, frame *, tuner_rt_error *) = {
        [DEVICES] = list_devices, [OPEN] = open_listed,  [BUILD] = build_program,   [STORE] = store_tensors,
        [DROP] = drop_tensors,    [HOLD] = hold_tensors, [LOAD_PLANS] = load_plans, [POISON] = poison,
        [TIME] = time_steps,      [PROFILE] = profile,   [COMPARE] = compare,      [KERNELS] = kernel_needs,
        [CLOCKS] = clocks,        [SAMPLE_MODEL] = sample_model};
    tuner_rt_error error = {TUNER_RT_DAMAGED, 0, "an unknown request"};
    reader r = reader_of(request->payload, request->size);
    if (request->kind < REQUESTS && handlers[request->kind] &&
        handlers[request->kind](w, &w->device, &r, reply, &error) == TUNER_RT_OK)
        return;
    if (request->kind == HOLD) release_tensors(w); /* nothing half made is left for a later request */
    if (request->kind == LOAD_PLANS) unload_plans(w);
    clear(reply);
    reply->kind = FAILED;
    put_u32(reply, error.status);
    put_u32(reply, (uint32_t)error.opencl);
    put_text(reply, error.message);
}

static void serve(int channel) {
    static worker w;
    unsigned char head[HEAD_BYTES];
    frame request = {0}, reply = {0};
    while (transfer(channel, head, HEAD_BYTES, 0) && read_head(&request, head) &&
           transfer(channel, request.payload, request.size, 0)) {
        answer_request(&w, &request, &reply);
        if (!send_frame(channel, &reply)) break;
        clear(&reply);
    }
}
