/* Uses a bundle as a program would, for the tests beside it. It takes the runtime's OpenCL routines as its own.
 *
 *     harness run|epilogues|misuse PLATFORM DRIVER    in a folder with plans.bin, and N.weights and so on for entry N
 *     harness models|model-misuse PLATFORM DRIVER     the same for model N; see harness_models.c
 */
#include "tuner_runtime.c"

#define MOST 256
#define MUST(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, problem.message), _exit(1)
#define SHOW(label, call) (memset(&problem, 0, sizeof problem), show(label, call))

static opencl cl;
static ocl_device id;
static ocl_context context;
static ocl_queue queue;
static tuner_rt_error problem;
static tuner_rt_bundle *bundle;
static unsigned char *files[16 * MOST];
static size_t file_count;

static int says(device *cpu, ocl_platform platform, uint32_t what, const char *wanted) {
    char text[256];
    return !info_text(cpu, platform, what, text, sizeof text, NULL) && !strcmp(text, wanted);
}

/* Two installations of one runtime share their platform's name, and only the driver's version tells them apart. */
static void open_queue(const char *platform, const char *driver) {
    static device cpu;
    ocl_platform platforms[16];
    uint32_t count;
    MUST(!load_opencl(&cl, NULL, &problem) && !cl.clGetPlatformIDs(16, platforms, &count));
    cpu.cl = cl;
    for (uint32_t p = 0; p < count && p < 16 && !id; p++)
        if (says(&cpu, platforms[p], OCL_PLATFORM_NAME, platform) && !cl.clGetDeviceIDs(platforms[p], 2, 1, &cpu.id, NULL) &&
            says(&cpu, NULL, OCL_DRIVER_VERSION, driver))
            id = cpu.id;
    MUST(id || !FAIL(&problem, TUNER_RT_OTHER_DEVICE, "there is no such device"));
    MUST(context = cl.clCreateContext(NULL, 1, &id, NULL, NULL, NULL));
    MUST(queue = cl.clCreateCommandQueue(context, id, 0, NULL));
}

/* In memory of exactly its size, so that the sanitizer sees a read past it. NULL if there is no such file. */
static const void *given(size_t index, const char *what, size_t *size) {
    unsigned char *bytes = NULL;
    char path[64];
    *size = 0;
    snprintf(path, sizeof path, "%zu.%s", index, what);
    return read_file(path, &bytes, size, NULL) ? NULL : (files[file_count++] = realloc(bytes, *size));
}

static void save(size_t index, const char *what, const void *bytes, size_t size) {
    char path[64];
    FILE *file;
    snprintf(path, sizeof path, "%zu.%s", index, what);
    MUST((file = fopen(path, "wb")) && fwrite(bytes, 1, size, file) == size && !fclose(file));
}

static tuner_rt_values values_of(size_t index) {
    tuner_rt_values v = {0};
    const float *numbers;
    size_t size;
    v.weights = given(index, "weights", &v.weight_bytes);
    v.bias = given(index, "bias", &v.bias_bytes);
    v.slopes = given(index, "slopes", &size);
    v.slope_count = size / 4;
    if (tuner_rt_entry_at(bundle, index)->layer.activation == TUNER_RT_RELU) v.slopes = v.weights; /* none of them */
    if ((numbers = given(index, "quantisation", &size))) {
        v.input_zero_point = (int32_t)numbers[0], v.weight_zero_point = (int32_t)numbers[1];
        v.output_zero_point = (int32_t)numbers[2], v.signed_weights = (int)numbers[3];
        v.input_scale = numbers[4], v.output_scale = numbers[5];
        v.weight_scales = numbers + 6, v.weight_scale_count = size / 4 - 6;
    }
    return v;
}

static ocl_mem buffer_of(const void *bytes, size_t size) {
    const unsigned char poison = 0x7F;
    ocl_mem memory = cl.clCreateBuffer(context, OCL_MEM_READ_WRITE, size, NULL, NULL);
    MUST(!(bytes ? cl.clEnqueueWriteBuffer(queue, memory, 1, 0, size, bytes, 0, NULL, NULL)
                 : cl.clEnqueueFillBuffer(queue, memory, &poison, 1, 0, size, 0, NULL, NULL)));
    return memory;
}

/* New buffers each time, so that a released one's handle may come back. */
static void run_one(tuner_rt_conv *conv, size_t index, const char *what) {
    size_t size, output_bytes = tuner_rt_entry_at(bundle, index)->output_bytes;
    const void *x = given(index, "input", &size);
    ocl_mem input = buffer_of(x, size), output = buffer_of(NULL, output_bytes);
    ocl_event first, second;
    void *y = malloc(output_bytes);
    MUST(!tuner_rt_enqueue(conv, input, output, 0, NULL, NULL, &problem));
    MUST(!tuner_rt_enqueue(conv, input, output, 0, NULL, &first, &problem));
    MUST(!tuner_rt_enqueue(conv, input, output, 1, &first, &second, &problem));
    MUST(!cl.clEnqueueReadBuffer(queue, output, 1, 0, output_bytes, y, 1, &second, NULL));
    MUST(!cl.clReleaseEvent(first) && !cl.clReleaseEvent(second));
    MUST(!cl.clReleaseMemObject(input) && !cl.clReleaseMemObject(output));
    save(index, what, y, output_bytes);
    free(y);
}

/* First in the runtime's workspace, which grows on the way, and then in the middle of a buffer of ours. */
static void run(void) {
    const size_t region[] = {4096, tuner_rt_workspace_bytes(bundle)}, whole = region[1] + 2 * 4096;
    unsigned char *after = malloc(whole);
    tuner_rt_conv *convs[MOST];
    ocl_mem arena = buffer_of(NULL, whole), part;
    size_t count = 0;
    for (const tuner_rt_entry *entry; (entry = tuner_rt_entry_at(bundle, count)); count++) {
        tuner_rt_values values = values_of(count), zeros = values;
        void *none = calloc(values.weight_bytes, 1);
        zeros.weights = none;
        MUST(!tuner_rt_create(bundle, &entry->layer, &convs[count], &problem));
        MUST(!tuner_rt_prepare(convs[count], &zeros, &problem) && !tuner_rt_prepare(convs[count], &values, &problem));
        free(none);
    }
    for (size_t i = 0; i < count; i++) run_one(convs[i], i, "output");
    MUST(part = cl.clCreateSubBuffer(arena, OCL_MEM_READ_WRITE, OCL_BUFFER_CREATE_TYPE_REGION, region, NULL));
    MUST(!tuner_rt_set_workspace(bundle, part, &problem) && !cl.clReleaseMemObject(part));
    for (size_t i = 0; i < count; i++) run_one(convs[i], i, "again");
    MUST(!cl.clEnqueueReadBuffer(queue, arena, 1, 0, whole, after, 0, NULL, NULL) && !cl.clReleaseMemObject(arena));
    save(0, "arena", after, whole);
    for (size_t i = 0; i < count; i += 2) tuner_rt_destroy(convs[i]);
    free(after);
}

static void epilogues(void) {
    const tuner_rt_entry *entry;
    for (size_t i = 0; (entry = tuner_rt_entry_at(bundle, i)); i++) {
        tuner_rt_values values = values_of(i);
        size_t count = epilogue_words(&bundle->layers[i].plan);
        void *words = calloc(count, 4);
        MUST(!check_values(entry, &values, &problem));
        if (is_quantised(&entry->layer)) quantised_epilogue(&entry->layer, &values, words, count);
        else float_epilogue(&entry->layer, &values, words);
        save(i, "epilogue", words, 4 * count);
        free(words);
    }
}

static void show(const char *label, status result) {
    MUST(result == problem.status);
    printf("%s|%d|%s\n", label, result, problem.message);
}

static void open_another(const char *label, const char *path, ocl_queue on, int any_device) {
    tuner_rt_options options = {"", NULL, any_device};
    tuner_rt_bundle *other;
    SHOW(label, tuner_rt_open(path, on, &options, &other, &problem));
    MUST(!other == !!problem.status);
    if (other) printf("%s, checked|%d|\n", label, tuner_rt_entry_at(other, 0)->checked);
    tuner_rt_close(other);
}

/* Entry 0 has a workspace, a bias and prelu. Entry 1 is quantised. Entry 2 does not compile. */
static void misuse(void) {
    static const char *const paths[] = {"plans.bin", "missing", ".",       "empty",        "cut",         "flipped",
                                        "newer",     "huge",    "foreign", "other-device", "other-driver"};
    const tuner_rt_entry *entry = tuner_rt_entry_at(bundle, 0), *found;
    const tuner_rt_options no_library = {NULL, "libm.so.6", 0};
    ocl_mem x = buffer_of(NULL, entry->input_bytes), y = buffer_of(NULL, entry->output_bytes), tiny = buffer_of(NULL, 4);
    ocl_queue unordered = cl.clCreateCommandQueue(context, id, OCL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    tuner_rt_layer layer = tuner_rt_make_layer(7, 9, 3, 5, 1, 2);
    tuner_rt_values good = values_of(0), v;
    tuner_rt_conv *conv, *second;
    tuner_rt_bundle *other;
    for (size_t i = 0; i < COUNT(paths); i++) open_another(paths[i], paths[i], queue, 0);
    open_another("any device", "other-device", queue, 1);
    open_another("no queue", "plans.bin", NULL, 0);
    open_another("unordered", "plans.bin", unordered, 0);
    SHOW("no library", tuner_rt_open("plans.bin", queue, &no_library, &other, &problem));
    SHOW("memory", tuner_rt_open_memory("TUNERBND", 8, queue, NULL, &other, &problem));
    SHOW("unknown layer", tuner_rt_create(bundle, &layer, &conv, &problem));
    MUST(!conv && tuner_rt_create(bundle, &layer, &conv, NULL) == TUNER_RT_NOT_IN_BUNDLE);
    layer.dtype = -1;
    SHOW("unknown type", tuner_rt_create(bundle, &layer, &conv, &problem));
    SHOW("unknown name", tuner_rt_find_name(bundle, "%s%n", &found, &problem));
    SHOW("shared name", tuner_rt_find_name(bundle, "both", &found, &problem));
    MUST(!tuner_rt_find_name(bundle, "second", &found, &problem) && found == entry && !strcmp(entry->name, "both"));
    SHOW("no build", tuner_rt_create(bundle, &tuner_rt_entry_at(bundle, 2)->layer, &conv, &problem));
    MUST(!tuner_rt_set_workspace(bundle, tiny, &problem));
    SHOW("create in a small workspace", tuner_rt_create(bundle, &entry->layer, &conv, &problem));
    MUST(!tuner_rt_set_workspace(bundle, NULL, &problem) && !tuner_rt_create(bundle, &entry->layer, &conv, &problem));
    SHOW("small workspace", tuner_rt_set_workspace(bundle, tiny, &problem));
    SHOW("unprepared", tuner_rt_enqueue(conv, x, y, 0, NULL, NULL, &problem));
    v = good, v.weight_bytes--, SHOW("few weights", tuner_rt_prepare(conv, &v, &problem));
    v = good, v.bias = NULL, SHOW("no bias", tuner_rt_prepare(conv, &v, &problem));
    v = good, v.slope_count = 2, SHOW("few slopes", tuner_rt_prepare(conv, &v, &problem));
    MUST(!tuner_rt_prepare(conv, &good, &problem));
    SHOW("small input", tuner_rt_enqueue(conv, tiny, y, 0, NULL, NULL, &problem));
    SHOW("small output", tuner_rt_enqueue(conv, x, tiny, 0, NULL, NULL, &problem));
    SHOW("in place", tuner_rt_enqueue(conv, x, x, 0, NULL, NULL, &problem));
    SHOW("no convolution", tuner_rt_enqueue(NULL, x, y, 0, NULL, NULL, &problem));
    SHOW("after all that", tuner_rt_enqueue(conv, x, y, 0, NULL, NULL, &problem));
    MUST(!tuner_rt_create(bundle, &tuner_rt_entry_at(bundle, 1)->layer, &second, &problem));
    good = values_of(1);
    v = good, v.output_scale = 0, SHOW("zero scale", tuner_rt_prepare(second, &v, &problem));
    v = good, v.input_zero_point = 256, SHOW("far zero point", tuner_rt_prepare(second, &v, &problem));
    MUST(!cl.clReleaseMemObject(x) && !cl.clReleaseMemObject(y) && !cl.clReleaseMemObject(tiny));
    MUST(!cl.clReleaseCommandQueue(unordered));
}

/* PoCL 7 copies a string onto itself as it reads a binary. */
const char *__asan_default_suppressions(void) {
    return "interceptor_via_lib:libpocl.so";
}

/* The driver's own leaks would hide ours from the sanitizer, so the runtime's objects are counted instead. */
static long live;
#define COUNTED(result, name, parameters, arguments, change) \
    static result counted_##name parameters {                \
        live += change;                                      \
        return cl.name arguments;                            \
    }
COUNTED(ocl_mem, clCreateBuffer, (ocl_context c, uint64_t f, size_t s, void *p, int32_t *e), (c, f, s, p, e), 1)
COUNTED(ocl_mem, clCreateSubBuffer, (ocl_mem m, uint64_t f, uint32_t t, const void *p, int32_t *e), (m, f, t, p, e), 1)
COUNTED(ocl_mem, clCreateImage,
        (ocl_context c, uint64_t f, const ocl_image_format *i, const ocl_image_desc *d, void *p, int32_t *e),
        (c, f, i, d, p, e), 1)
COUNTED(ocl_kernel, clCreateKernel, (ocl_program p, const char *n, int32_t *e), (p, n, e), 1)
COUNTED(ocl_program, clCreateProgramWithSource,
        (ocl_context c, uint32_t n, const char **s, const size_t *l, int32_t *e), (c, n, s, l, e),
        (printf("built|0|\n"), 1))
COUNTED(int32_t, clRetainMemObject, (ocl_mem m), (m), 1)
COUNTED(int32_t, clReleaseMemObject, (ocl_mem m), (m), -1)
COUNTED(int32_t, clReleaseKernel, (ocl_kernel k), (k), -1)
COUNTED(int32_t, clReleaseProgram, (ocl_program p), (p), -1)

/* A driver may refuse a binary, and that is no error. */
static ocl_program counted_clCreateProgramWithBinary(ocl_context c, uint32_t n, const ocl_device *d, const size_t *l,
                                                     const unsigned char **b, int32_t *s, int32_t *e) {
    ocl_program made = cl.clCreateProgramWithBinary(c, n, d, l, b, s, e);
    live += made != NULL;
    return made;
}

#include "harness_models.c"

int main(int argc, char **argv) {
    MUST(argc == 4);
    open_queue(argv[2], argv[3]);
    MUST(!tuner_rt_open("plans.bin", queue, NULL, &bundle, &problem));
#define WATCH(name) bundle->device.cl.name = counted_##name
    WATCH(clCreateBuffer), WATCH(clCreateSubBuffer), WATCH(clCreateImage), WATCH(clCreateKernel);
    WATCH(clCreateProgramWithSource), WATCH(clCreateProgramWithBinary), WATCH(clRetainMemObject);
    WATCH(clReleaseMemObject), WATCH(clReleaseKernel), WATCH(clReleaseProgram);
    if (!strcmp(argv[1], "run")) run();
    if (!strcmp(argv[1], "misuse")) misuse();
    if (!strcmp(argv[1], "epilogues")) epilogues();
    if (!strcmp(argv[1], "models")) run_models();
    if (!strcmp(argv[1], "model-misuse")) misuse_models();
    MUST(!cl.clFinish(queue));
    tuner_rt_close(bundle);
    MUST(live == 0);
    while (file_count) free(files[--file_count]);
    fflush(stdout);
    _exit(0);
}
