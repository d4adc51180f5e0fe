/* The runtime of tuner_runtime.h. In order: errors, OpenCL, reading plans, building, launching, values, what a bundle
 * holds, whole models, and opening a bundle and running its layers. */
#if !defined(_POSIX_C_SOURCE) && !defined(_GNU_SOURCE) && !defined(__APPLE__)
#define _POSIX_C_SOURCE 200809L
#endif

#include "tuner_runtime.h"

#include <dlfcn.h>
#include <errno.h>
#include <float.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

#define MAX_FILE_BYTES ((size_t)256 << 20)    /* of a bundle's plans, or of a built program */
#define MAX_WEIGHT_BYTES ((size_t)1536 << 20) /* so that a whole bundle is within a 32-bit program's file offsets */
#define MAX_BUFFERS 64                        /* of a layer */
#define MAX_ARGS 64
#define MAX_HEADER_WORDS 256 /* of a quantised epilogue */
#define KEPT_PROGRAMS 32
#define DIGEST_CHARS 40
#define PATH_CHARS 4096
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- Errors */

typedef tuner_rt_status status;

#define TRY(call)                                 \
    do {                                          \
        status tried = (call);                    \
        if (tried != TUNER_RT_OK) return tried;   \
    } while (0)

#ifdef __GNUC__
__attribute__((format(printf, 3, 4)))
#endif
static void describe_error(tuner_rt_error *error, status code, const char *format, ...) {
    va_list args;
    if (!error) return;
    error->status = code;
    error->opencl = 0;
    va_start(args, format);
    vsnprintf(error->message, sizeof error->message, format, args);
    va_end(args);
}

#define FAIL(error, code, ...) (describe_error(error, code, __VA_ARGS__), code)
#define NEED(pointer) \
    if (!(pointer)) return FAIL(error, TUNER_RT_BAD_ARGUMENT, "%s: `" #pointer "` is NULL", __func__)

static status out_of_memory(tuner_rt_error *error) {
    return FAIL(error, TUNER_RT_OUT_OF_MEMORY, "the host ran out of memory");
}

static status opencl_status(int32_t code, const char *routine, tuner_rt_error *error) {
    if (code == 0) return TUNER_RT_OK;
    describe_error(error, TUNER_RT_OPENCL_ERROR, "%s failed with OpenCL error %d", routine, (int)code);
    if (error) error->opencl = code;
    return TUNER_RT_OPENCL_ERROR;
}

/* These use the `d` and `error` in scope, and return from the function if OpenCL fails. */
#define CALL(routine, ...) TRY(opencl_status(d->cl.routine(__VA_ARGS__), #routine, error))
#define MAKE(result, routine, ...)                       \
    do {                                                 \
        int32_t made = 0;                                \
        (result) = d->cl.routine(__VA_ARGS__, &made);    \
        if (made) (result) = NULL;                       \
        TRY(opencl_status(made, #routine, error));       \
    } while (0)

/* ---- OpenCL 1.2, as far as it is used here and by the tuner's runner */

typedef struct _cl_platform_id *ocl_platform;
typedef struct _cl_device_id *ocl_device;
typedef struct _cl_context *ocl_context;
typedef struct _cl_command_queue *ocl_queue;
typedef struct _cl_mem *ocl_mem;
typedef struct _cl_program *ocl_program;
typedef struct _cl_kernel *ocl_kernel;
typedef struct _cl_event *ocl_event;

typedef struct {
    uint32_t order, type;
} ocl_image_format;

typedef struct {
    uint32_t type;
    size_t width, height, depth, layers, row_pitch, slice_pitch;
    uint32_t mip_levels, samples;
    ocl_mem buffer;
} ocl_image_desc;

enum {
    OCL_BUILD_PROGRAM_FAILURE = -11,
    OCL_INVALID_BUFFER_SIZE = -61,
    OCL_MEM_READ_WRITE = 1,
    OCL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE = 1,
    OCL_PLATFORM_NAME = 0x0902,
    OCL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
    OCL_DEVICE_MEM_BASE_ADDR_ALIGN = 0x1019,
    OCL_DEVICE_NAME = 0x102B,
    OCL_DEVICE_VENDOR = 0x102C,
    OCL_DRIVER_VERSION = 0x102D,
    OCL_DEVICE_VERSION = 0x102F,
    OCL_DEVICE_PLATFORM = 0x1031,
    OCL_QUEUE_CONTEXT = 0x1090,
    OCL_QUEUE_DEVICE = 0x1091,
    OCL_QUEUE_PROPERTIES = 0x1093,
    OCL_RGBA = 0x10B5,
    OCL_HALF_FLOAT = 0x10DD,
    OCL_FLOAT = 0x10DE,
    OCL_MEM_OBJECT_IMAGE2D = 0x10F1,
    OCL_MEM_SIZE = 0x1102,
    OCL_MEM_ASSOCIATED_MEMOBJECT = 0x1107,
    OCL_MEM_OFFSET = 0x1108,
    OCL_PROGRAM_NUM_DEVICES = 0x1162,
    OCL_PROGRAM_DEVICES = 0x1163,
    OCL_PROGRAM_BINARY_SIZES = 0x1165,
    OCL_PROGRAM_BINARIES = 0x1166,
    OCL_PROGRAM_BUILD_LOG = 0x1183,
    OCL_BUFFER_CREATE_TYPE_REGION = 0x1220
};

#define INFO uint32_t, size_t, void *, size_t *
#define EVENTS uint32_t, const ocl_event *, ocl_event *
#define ROUTINES(X)                                                                                            \
    X(int32_t, clGetPlatformIDs, uint32_t, ocl_platform *, uint32_t *)                                         \
    X(int32_t, clGetPlatformInfo, ocl_platform, INFO)                                                          \
    X(int32_t, clGetDeviceIDs, ocl_platform, uint64_t, uint32_t, ocl_device *, uint32_t *)                     \
    X(int32_t, clGetDeviceInfo, ocl_device, INFO)                                                              \
    X(ocl_context, clCreateContext, const intptr_t *, uint32_t, const ocl_device *,                            \
      void (*)(const char *, const void *, size_t, void *), void *, int32_t *)                                 \
    X(int32_t, clRetainContext, ocl_context)                                                                   \
    X(int32_t, clReleaseContext, ocl_context)                                                                  \
    X(ocl_queue, clCreateCommandQueue, ocl_context, ocl_device, uint64_t, int32_t *)                           \
    X(int32_t, clGetCommandQueueInfo, ocl_queue, INFO)                                                         \
    X(int32_t, clRetainCommandQueue, ocl_queue)                                                                \
    X(int32_t, clReleaseCommandQueue, ocl_queue)                                                               \
    X(int32_t, clFlush, ocl_queue)                                                                             \
    X(int32_t, clFinish, ocl_queue)                                                                            \
    X(ocl_mem, clCreateBuffer, ocl_context, uint64_t, size_t, void *, int32_t *)                               \
    X(ocl_mem, clCreateSubBuffer, ocl_mem, uint64_t, uint32_t, const void *, int32_t *)                        \
    X(ocl_mem, clCreateImage, ocl_context, uint64_t, const ocl_image_format *, const ocl_image_desc *, void *, \
      int32_t *)                                                                                               \
    X(int32_t, clGetMemObjectInfo, ocl_mem, INFO)                                                              \
    X(int32_t, clRetainMemObject, ocl_mem)                                                                     \
    X(int32_t, clReleaseMemObject, ocl_mem)                                                                    \
    X(ocl_program, clCreateProgramWithSource, ocl_context, uint32_t, const char **, const size_t *, int32_t *) \
    X(ocl_program, clCreateProgramWithBinary, ocl_context, uint32_t, const ocl_device *, const size_t *,       \
      const unsigned char **, int32_t *, int32_t *)                                                            \
    X(int32_t, clBuildProgram, ocl_program, uint32_t, const ocl_device *, const char *,                        \
      void (*)(ocl_program, void *), void *)                                                                   \
    X(int32_t, clGetProgramInfo, ocl_program, INFO)                                                            \
    X(int32_t, clGetProgramBuildInfo, ocl_program, ocl_device, INFO)                                           \
    X(int32_t, clReleaseProgram, ocl_program)                                                                  \
    X(ocl_kernel, clCreateKernel, ocl_program, const char *, int32_t *)                                        \
    X(int32_t, clSetKernelArg, ocl_kernel, uint32_t, size_t, const void *)                                     \
    X(int32_t, clGetKernelWorkGroupInfo, ocl_kernel, ocl_device, INFO)                                         \
    X(int32_t, clReleaseKernel, ocl_kernel)                                                                    \
    X(int32_t, clEnqueueNDRangeKernel, ocl_queue, ocl_kernel, uint32_t, const size_t *, const size_t *,        \
      const size_t *, EVENTS)                                                                                  \
    X(int32_t, clEnqueueWriteBuffer, ocl_queue, ocl_mem, uint32_t, size_t, size_t, const void *, EVENTS)       \
    X(int32_t, clEnqueueReadBuffer, ocl_queue, ocl_mem, uint32_t, size_t, size_t, void *, EVENTS)              \
    X(int32_t, clEnqueueReadBufferRect, ocl_queue, ocl_mem, uint32_t, const size_t *, const size_t *,          \
      const size_t *, size_t, size_t, size_t, size_t, void *, EVENTS)                                          \
    X(int32_t, clEnqueueFillBuffer, ocl_queue, ocl_mem, const void *, size_t, size_t, size_t, EVENTS)          \
    X(int32_t, clGetEventProfilingInfo, ocl_event, INFO)                                                       \
    X(int32_t, clReleaseEvent, ocl_event)

typedef struct {
#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
    ROUTINES(MEMBER)
} opencl;

#if UINTPTR_MAX > 0xFFFFFFFFu
#define LIB "lib64"
#else
#define LIB "lib"
#endif

static const char *const opencl_libraries[] = {
    NULL, /* the program itself, if it is linked with OpenCL */
    "libOpenCL.so.1",
    "libOpenCL.so",
    "libOpenCL-pixel.so",
    "libGLES_mali.so",
    "libmali.so.1",
    "libmali.so",
    "libMali.so",
    "libPVROCL.so",
    "/vendor/" LIB "/libOpenCL.so",
    "/system/vendor/" LIB "/libOpenCL.so",
    "/system/" LIB "/libOpenCL.so",
    "/vendor/" LIB "/libOpenCL-pixel.so",
    "/vendor/" LIB "/egl/libGLES_mali.so",
    "/system/vendor/" LIB "/egl/libGLES_mali.so",
    "/vendor/" LIB "/libPVROCL.so",
    "/system/vendor/" LIB "/libPVROCL.so",
    "/System/Library/Frameworks/OpenCL.framework/OpenCL",
};

/* ISO C has no cast from an object pointer to a function pointer. */
static int set_routine(void *routine, void *address) {
    memcpy(routine, &address, sizeof address);
    return address != NULL;
}

/* Returns NULL, or why the library is of no use. It stays loaded, since drivers crash when they are unloaded. */
static const char *load_library(opencl *cl, const char *path, int *present) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    void *(*look_up)(const char *);
    void (*enable)(void);
    uint32_t platforms = 0;
    *present = path && (library || (path[0] == '/' && access(path, F_OK) == 0));
    if (!library) return dlerror();
    /* A Pixel's library has to be switched on, and hands out the routines itself. */
    if (set_routine(&enable, dlsym(library, "enableOpenCL"))) enable();
    set_routine(&look_up, dlsym(library, "loadOpenCLPointer"));
#define LOAD(result, name, ...) \
    if (!set_routine(&cl->name, look_up ? look_up(#name) : dlsym(library, #name))) return "it has no " #name;
    ROUTINES(LOAD)
    return cl->clGetPlatformIDs(0, NULL, &platforms) || !platforms ? "it has no platform" : NULL;
}

static status load_opencl(opencl *cl, const char *named, tuner_rt_error *error) {
    const char *why;
    int present, any_present = 0;
    if (!named || !*named) named = getenv("TUNER_OPENCL_LIBRARY");
    if (named && *named) {
        if (!(why = load_library(cl, named, &present))) return TUNER_RT_OK;
        return FAIL(error, TUNER_RT_NO_OPENCL, "the OpenCL library %s cannot be used: %s", named, why);
    }
    describe_error(error, TUNER_RT_NO_OPENCL, "no OpenCL library was found");
    for (size_t i = 0; i < COUNT(opencl_libraries); i++) {
        if (!(why = load_library(cl, opencl_libraries[i], &present))) return TUNER_RT_OK;
        if (present && !any_present++)
            describe_error(error, TUNER_RT_NO_OPENCL, "the OpenCL library %s cannot be used: %s",
                           opencl_libraries[i], why);
    }
    return TUNER_RT_NO_OPENCL;
}

/* ---- Reading plans. Numbers are little-endian; text is its length, its bytes and a zero. */

typedef struct {
    const unsigned char *at, *end;
    int bad; /* once set, every read gives zero or "" */
} reader;

/* zlib's CRC. `t[n]` has the effect of a byte that n more follow, so that long inputs go eight bytes at a step. */
static uint32_t crc32_of(uint32_t crc, const void *bytes, size_t size) {
    const unsigned char *b = (const unsigned char *)bytes;
    uint32_t t[8][256];
    for (uint32_t i = 0; i < 256; i++) {
        t[0][i] = i;
        for (int bit = 0; bit < 8; bit++) t[0][i] = t[0][i] >> 1 ^ (t[0][i] & 1 ? 0xEDB88320u : 0);
    }
    crc = ~crc;
    if (size >= sizeof t) {
        for (size_t n = 1; n < 8; n++)
            for (size_t i = 0; i < 256; i++) t[n][i] = t[n - 1][i] >> 8 ^ t[0][t[n - 1][i] & 255];
        for (; size >= 8; size -= 8, b += 8)
            crc = t[0][b[7]] ^ t[1][b[6]] ^ t[2][b[5]] ^ t[3][b[4]] ^ t[4][b[3] ^ crc >> 24] ^
                  t[5][b[2] ^ (crc >> 16 & 255)] ^ t[6][b[1] ^ (crc >> 8 & 255)] ^ t[7][b[0] ^ (crc & 255)];
    }
    for (; size; size--) crc = crc >> 8 ^ t[0][(crc ^ *b++) & 255];
    return ~crc;
}

static reader reader_of(const void *bytes, size_t size) {
    reader r = {(const unsigned char *)bytes, (const unsigned char *)bytes + size, 0};
    return r;
}

static const unsigned char *take(reader *r, size_t size) {
    if (r->bad || size > (size_t)(r->end - r->at)) {
        r->bad = 1;
        return NULL;
    }
    r->at += size;
    return r->at - size;
}

static uint32_t take_u32(reader *r) {
    const unsigned char *b = take(r, 4);
    return b ? (uint32_t)b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 24 : 0;
}

static uint64_t take_u64(reader *r) {
    uint64_t low = take_u32(r);
    return low | (uint64_t)take_u32(r) << 32;
}

static uint32_t take_below(reader *r, size_t limit) {
    uint32_t value = take_u32(r);
    if (value >= limit) r->bad = 1;
    return r->bad ? 0 : value;
}

/* Of things that take `least` bytes each, so that no count asks for memory out of proportion to the input. */
static uint32_t take_count(reader *r, size_t least) { return take_below(r, (size_t)(r->end - r->at) / least + 1); }

static const char *take_text(reader *r) {
    uint32_t length = take_count(r, 1);
    const unsigned char *text = take(r, (size_t)length + 1);
    if (text && text[length]) r->bad = 1;
    return r->bad ? "" : (const char *)text;
}

enum { INPUT, OUTPUT, WEIGHTS, EPILOGUE, TEMPORARY, PREPARED, WORKSPACE, ROLES };
enum { NO_IMAGE, FLOAT_IMAGE, HALF_IMAGE, IMAGE_KINDS };

typedef struct {
    const char *digest, *options, *source;
    const char *edits, *edits_end; /* pairs of strings: what to find in the built binary, and what takes its place */
} plan_program;

typedef struct {
    const char *name;
    uint32_t role, image, width, height;
    uint64_t size_bytes;
} plan_buffer;

typedef struct {
    const char *kernel;
    uint32_t program, dimensions, arg_count;
    size_t offset[3], size[3], local_size[3];
    reader args; /* for each, 1 and a buffer's number, or 0 and an int */
} plan_launch;

/* Its texts point into the bytes that it was read from. The first `prepare_count` launches prepare the weights. */
typedef struct {
    uint32_t program_count, buffer_count, launch_count, prepare_count;
    plan_program *programs;
    plan_buffer *buffers;
    plan_launch *launches;
} plan;

static plan_program take_program(reader *r) {
    plan_program program;
    program.digest = take_text(r); /* it becomes a file's name */
    if (strspn(program.digest, "0123456789abcdef") != DIGEST_CHARS || program.digest[DIGEST_CHARS]) r->bad = 1;
    program.options = take_text(r);
    program.source = take_text(r);
    program.edits = program.source + strlen(program.source) + 1;
    program.edits_end = r->bad ? program.edits : (const char *)r->at;
    for (const char *at = program.edits; at < program.edits_end; at += strlen(at) + 1)
        if (!*at || (at += strlen(at) + 1) == program.edits_end) {
            r->bad = 1;
            break;
        }
    return program;
}

static plan_buffer take_buffer(reader *r) {
    plan_buffer buffer;
    buffer.name = take_text(r);
    buffer.role = take_below(r, ROLES);
    buffer.image = take_below(r, buffer.role > EPILOGUE ? IMAGE_KINDS : 1);
    buffer.width = take_u32(r);
    buffer.height = take_u32(r);
    buffer.size_bytes = take_u64(r);
    if (!buffer.size_bytes || buffer.size_bytes >> 48) r->bad = 1;
    return buffer;
}

static plan_launch take_launch(reader *r, const plan *p, uint32_t program_count) {
    plan_launch launch;
    uint64_t first_group;
    memset(&launch, 0, sizeof launch);
    launch.kernel = take_text(r);
    launch.program = take_below(r, program_count);
    first_group = take_u32(r);
    launch.dimensions = 1;
    for (uint32_t axis = 0; axis < launch.dimensions; axis++, first_group = 0) {
        /* Above the first local size stands the number of further dimensions. */
        const uint64_t groups = take_u32(r);
        const uint32_t word = take_below(r, (axis ? 1u : 3u) << 20), local_size = word % (1 << 20);
        launch.dimensions += word >> 20;
        if (!groups || !local_size || first_group + groups > SIZE_MAX / local_size) r->bad = 1;
        launch.offset[axis] = (size_t)first_group * local_size;
        launch.size[axis] = (size_t)groups * local_size;
        launch.local_size[axis] = local_size;
    }
    launch.arg_count = take_below(r, MAX_ARGS + 1);
    launch.args = *r;
    for (uint32_t i = 0; i < launch.arg_count; i++) {
        if (take_below(r, 2)) take_below(r, p->buffer_count);
        else take_u32(r);
    }
    return launch;
}

static void free_plan(plan *p) {
    free(p->programs);
    free(p->buffers);
    free(p->launches);
}

/* Damage sets `r->bad`. Either way, `p` is the caller's to free. A model's launches name the bundle's
 * `shared_programs`; with none of those, they name the plan's own. */
static status take_plan(reader *r, plan *p, uint32_t shared_programs, tuner_rt_error *error) {
    p->program_count = take_count(r, DIGEST_CHARS);
    p->buffer_count = shared_programs ? take_count(r, 29) : take_below(r, MAX_BUFFERS + 1);
    p->launch_count = take_count(r, 25);
    p->prepare_count = take_below(r, p->launch_count); /* a run has at least one launch */
    p->programs = (plan_program *)calloc(p->program_count + 1, sizeof *p->programs);
    p->buffers = (plan_buffer *)calloc(p->buffer_count + 1, sizeof *p->buffers);
    p->launches = (plan_launch *)calloc(p->launch_count + 1, sizeof *p->launches);
    if (!p->programs || !p->buffers || !p->launches) return out_of_memory(error);
    for (uint32_t i = 0; i < p->program_count; i++) p->programs[i] = take_program(r);
    for (uint32_t i = 0; i < p->buffer_count; i++) p->buffers[i] = take_buffer(r);
    for (uint32_t i = 0; i < p->launch_count; i++)
        p->launches[i] = take_launch(r, p, shared_programs ? shared_programs : p->program_count);
    return TUNER_RT_OK;
}

static status open_file(const char *path, FILE **file, uint64_t *size, tuner_rt_error *error) {
    struct stat facts;
    if (stat(path, &facts)) return FAIL(error, TUNER_RT_FILE_ERROR, "cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(facts.st_mode)) return FAIL(error, TUNER_RT_FILE_ERROR, "%s is not a file", path);
    if (!(*file = fopen(path, "rbe")))
        return FAIL(error, TUNER_RT_FILE_ERROR, "cannot read %s: %s", path, strerror(errno));
    *size = (uint64_t)facts.st_size;
    return TUNER_RT_OK;
}

/* The first `wanted` bytes. Leaves `*bytes` for the caller to free, whatever it returns. */
static status read_start(FILE *file, const char *path, uint64_t wanted, unsigned char **bytes, size_t *size,
                         tuner_rt_error *error) {
    if (wanted > MAX_FILE_BYTES)
        return FAIL(error, TUNER_RT_DAMAGED, "%s is past the limit of %zu MB", path, MAX_FILE_BYTES >> 20);
    if (!(*bytes = (unsigned char *)malloc((size_t)wanted + 1))) return out_of_memory(error);
    rewind(file);
    *size = fread(*bytes, 1, (size_t)wanted, file);
    return TUNER_RT_OK;
}

static status read_file(const char *path, unsigned char **bytes, size_t *size, tuner_rt_error *error) {
    uint64_t whole;
    FILE *file;
    status result;
    TRY(open_file(path, &file, &whole, error));
    result = read_start(file, path, whole, bytes, size, error);
    fclose(file);
    return result;
}

/* ---- Building programs, and keeping them by device and driver */

typedef struct {
    opencl cl;
    ocl_queue queue;
    ocl_context context;
    ocl_device id;
    char name[256], vendor[256], driver[256];
    uint32_t compute_units, alignment;
    int flushes;        /* whether it is a mobile GPU, whose driver may start no work before a flush */
    unsigned unflushed; /* launches */
    char identity[1400]; /* all that a built program depends on */
    char cache[PATH_CHARS];
    struct {
        char digest[DIGEST_CHARS + 1];
        ocl_program built;
    } kept[KEPT_PROGRAMS]; /* layers share the programs that prepare weights */
    unsigned next_kept;
} device;

/* Of the device, or else of the platform, without the spaces that drivers put around it. Cut short to fit. */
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

/* Older Adrenos share one name, and give their model in the version. platforms.py does the same. */
#define ANY_ADRENO "QUALCOMM Adreno(TM)"
static status device_name(device *d, char *name, size_t room, tuner_rt_error *error) {
    char version[128];
    const char *model;
    TRY(info_text(d, NULL, OCL_DEVICE_NAME, name, room, error));
    TRY(info_text(d, NULL, OCL_DEVICE_VERSION, version, sizeof version, error));
    if (!strcmp(name, ANY_ADRENO) && (model = strstr(version, "Adreno(TM) "))) snprintf(name, room, "QUALCOMM %s", model);
    return TUNER_RT_OK;
}

static status choose_cache(device *d, const char *folder, tuner_rt_error *error) {
    static const char *const places[][2] = {
        {"TUNER_CACHE", "/runtime"}, {"XDG_CACHE_HOME", "/conv-tuner/runtime"}, {"HOME", "/.cache/conv-tuner/runtime"}};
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
    TRY(device_name(d, d->name, sizeof d->name, error));
    TRY(info_text(d, NULL, OCL_DEVICE_VENDOR, d->vendor, sizeof d->vendor, error));
    TRY(info_text(d, NULL, OCL_DRIVER_VERSION, d->driver, sizeof d->driver, error));
    TRY(info_text(d, NULL, OCL_DEVICE_VERSION, version, sizeof version, error));
    TRY(info_text(d, platform, OCL_PLATFORM_NAME, platform_name, sizeof platform_name, error));
    d->flushes = strstr(d->name, "Mali") || strstr(d->name, "Adreno") || strstr(d->name, "PowerVR") ||
                 !strncmp(d->name, "FD", 2) || !strncmp(d->name, "V3D", 3);
    snprintf(d->identity, sizeof d->identity, "%s\n%s\n%s\n%s\n%s\n%u %zu", d->name, d->vendor, d->driver, version,
             platform_name, (unsigned)d->compute_units, sizeof(void *));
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
        if (path[i] && path[i] != '/') continue;
        memcpy(part, path, i);
        part[i] = 0;
        mkdir(part, 0700);
    }
}

/* An entry is a checksum, the device's identity and the binary: a driver may crash on a damaged or foreign one.
 * The cache only saves time, so a folder that cannot be read or written counts as empty. */
static ocl_program load_cached(device *d, const plan_program *program, const char *path) {
    unsigned char *entry = NULL;
    size_t size = 0, head = 4 + strlen(d->identity) + 1;
    ocl_program built = NULL;
    if (read_file(path, &entry, &size, NULL) == TUNER_RT_OK && size > head) {
        const unsigned char *binary = entry + head;
        uint32_t crc = crc32_of(0, entry + 4, size - 4);
        int32_t code;
        size -= head;
        if (!memcmp(entry, &crc, 4) && !memcmp(entry + 4, d->identity, head - 4))
            built = d->cl.clCreateProgramWithBinary(d->context, 1, &d->id, &size, &binary, NULL, &code);
    }
    free(entry);
    if (built && d->cl.clBuildProgram(built, 1, &d->id, program->options, NULL, NULL)) {
        d->cl.clReleaseProgram(built);
        return NULL;
    }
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
    int descriptor;
    make_folders(d->cache);
    snprintf(draft, sizeof draft, "%s/draft-XXXXXX", d->cache);
    if (binary && (descriptor = mkstemp(draft)) >= 0) {
        uint32_t crc = crc32_of(crc32_of(0, d->identity, head), binary, size);
        int whole = write(descriptor, &crc, 4) == 4 && write(descriptor, d->identity, head) == (ssize_t)head &&
                    write(descriptor, binary, size) == (ssize_t)size;
        if (close(descriptor) || !whole || rename(draft, path)) unlink(draft);
    }
    free(binary);
}

/* The log from its first error on, in one line. */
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

/* A copy of `*size` bytes with `wanted` in the place of each `old`, or NULL. The first is freed. */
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

/* `*built` stays the device's, and lasts until the next build. */
static status build(device *d, const plan_program *program, ocl_program *built, tuner_rt_error *error) {
    char path[PATH_CHARS + 64];
    unsigned slot;
    for (slot = 0; slot < KEPT_PROGRAMS; slot++)
        if ((*built = d->kept[slot].built) && !strcmp(d->kept[slot].digest, program->digest)) return TUNER_RT_OK;
    snprintf(path, sizeof path, "%s/%08x-%.40s", d->cache, (unsigned)crc32_of(0, d->identity, strlen(d->identity)),
             program->digest);
    if (!(*built = *d->cache ? load_cached(d, program, path) : NULL)) {
        const char *source = program->source;
        MAKE(*built, clCreateProgramWithSource, d->context, 1, &source, NULL);
        TRY(finish_building(d, *built, program->options, error));
        if (program->edits < program->edits_end) TRY(build_edited(d, program, built, error));
        if (*d->cache) save_cached(d, *built, path);
    }
    slot = d->next_kept++ % KEPT_PROGRAMS;
    if (d->kept[slot].built) d->cl.clReleaseProgram(d->kept[slot].built);
    memcpy(d->kept[slot].digest, program->digest, DIGEST_CHARS + 1);
    d->kept[slot].built = *built;
    return TUNER_RT_OK;
}

/* ---- Launching a plan */

typedef struct {
    const plan *plan;
    ocl_mem *memory;     /* for each buffer, a reference or NULL */
    ocl_kernel *kernels; /* one for each launch */
} loaded_plan;

/* Either way, `l` is the caller's to unload. */
static status start_loading(loaded_plan *l, const plan *p, tuner_rt_error *error) {
    l->plan = p;
    l->memory = (ocl_mem *)calloc(p->buffer_count + 1, sizeof *l->memory);
    l->kernels = (ocl_kernel *)calloc(p->launch_count, sizeof *l->kernels);
    return l->memory && l->kernels ? TUNER_RT_OK : out_of_memory(error);
}

static void release(device *d, ocl_mem *memory) {
    if (*memory) d->cl.clReleaseMemObject(*memory);
    *memory = NULL;
}

static status allocate_bytes(device *d, uint64_t size, ocl_mem *memory, tuner_rt_error *error) {
    if ((size_t)size != size) return opencl_status(OCL_INVALID_BUFFER_SIZE, "clCreateBuffer", error);
    MAKE(*memory, clCreateBuffer, d->context, OCL_MEM_READ_WRITE, (size_t)size, NULL);
    return TUNER_RT_OK;
}

static status allocate(device *d, const plan_buffer *buffer, ocl_mem *memory, tuner_rt_error *error) {
    ocl_image_format format = {OCL_RGBA, buffer->image == HALF_IMAGE ? OCL_HALF_FLOAT : OCL_FLOAT};
    ocl_image_desc image = {OCL_MEM_OBJECT_IMAGE2D, buffer->width, buffer->height, 0, 0, 0, 0, 0, 0, NULL};
    if (!buffer->image) return allocate_bytes(d, buffer->size_bytes, memory, error);
    MAKE(*memory, clCreateImage, d->context, OCL_MEM_READ_WRITE, &format, &image, NULL);
    return TUNER_RT_OK;
}

/* Program by program, since a model has more of them than the device keeps. */
static status make_kernels(device *d, loaded_plan *l, const plan_program *programs, tuner_rt_error *error) {
    const plan_launch *launches = l->plan->launches;
    for (uint32_t first = 0; first < l->plan->launch_count; first++) {
        ocl_program built;
        if (l->kernels[first]) continue;
        TRY(build(d, &programs[launches[first].program], &built, error));
        for (uint32_t i = first; i < l->plan->launch_count; i++)
            if (launches[i].program == launches[first].program)
                MAKE(l->kernels[i], clCreateKernel, built, launches[i].kernel);
    }
    return TUNER_RT_OK;
}

static void unload(device *d, loaded_plan *l) {
    for (uint32_t i = 0; l->kernels && i < l->plan->launch_count; i++)
        if (l->kernels[i]) d->cl.clReleaseKernel(l->kernels[i]);
    for (uint32_t i = 0; l->memory && i < l->plan->buffer_count; i++) release(d, &l->memory[i]);
    free(l->kernels);
    free(l->memory);
}

/* Sets the arguments of the launches from `first` up to `stop`: those buffers that `memory` has and, if asked, the ints. */
static status set_args(device *d, const loaded_plan *l, uint32_t first, uint32_t stop, const ocl_mem *memory, int ints,
                       tuner_rt_error *error) {
    for (uint32_t i = first; i < stop; i++) {
        reader args = l->plan->launches[i].args;
        for (uint32_t arg = 0; arg < l->plan->launches[i].arg_count; arg++) {
            uint32_t is_buffer = take_u32(&args), value = take_u32(&args);
            if (is_buffer && memory[value]) CALL(clSetKernelArg, l->kernels[i], arg, sizeof *memory, &memory[value]);
            if (!is_buffer && ints) CALL(clSetKernelArg, l->kernels[i], arg, 4, &value);
        }
    }
    return TUNER_RT_OK;
}

/* The launches from `first` up to `stop`. An event slows a launch, so only the last makes one, and only if asked. */
static status launch_all(device *d, ocl_queue queue, const loaded_plan *l, uint32_t first, uint32_t stop,
                         uint32_t wait_count, const ocl_event *wait_for, ocl_event *event, tuner_rt_error *error) {
    for (uint32_t i = first; i < stop; i++, wait_count = 0) {
        const plan_launch *launch = &l->plan->launches[i];
        CALL(clEnqueueNDRangeKernel, queue, l->kernels[i], launch->dimensions, launch->offset[0] ? launch->offset : NULL,
             launch->size, launch->local_size, wait_count, wait_count ? wait_for : NULL, i + 1 == stop ? event : NULL);
        if (d->flushes && ++d->unflushed % 16 == 0) CALL(clFlush, queue);
    }
    return TUNER_RT_OK;
}

static status run_preparation(device *d, const loaded_plan *l, tuner_rt_error *error) {
    TRY(set_args(d, l, 0, l->plan->launch_count, l->memory, 1, error));
    TRY(launch_all(d, d->queue, l, 0, l->plan->prepare_count, 0, NULL, NULL, error));
    CALL(clFinish, d->queue);
    return TUNER_RT_OK;
}

/* The next of a launch's arguments. Returns whether it is a buffer, and then `*number` says which. */
static int take_buffer_arg(reader *args, uint32_t *number) {
    uint32_t is_buffer = take_u32(args);
    *number = take_u32(args);
    return is_buffer != 0;
}

/* A user's kernel may read the weights as they were given. */
static int is_read_by_a_run(const plan *p, uint32_t buffer) {
    for (uint32_t i = p->prepare_count; i < p->launch_count; i++) {
        reader args = p->launches[i].args;
        for (uint32_t arg = 0, number; arg < p->launches[i].arg_count; arg++)
            if (take_buffer_arg(&args, &number) && number == buffer) return 1;
    }
    return 0;
}

static int only_prepares(const plan_buffer *buffer) { return buffer->role == WEIGHTS || buffer->role == TEMPORARY; }

static void end_preparation(device *d, loaded_plan *l) {
    for (uint32_t i = 0; i < l->plan->buffer_count; i++)
        if (only_prepares(&l->plan->buffers[i]) && !is_read_by_a_run(l->plan, i)) release(d, &l->memory[i]);
}

/* ---- A caller's values, and the `epilogue` buffer that carries all but the weights to the kernels */

static int is_quantised(const tuner_rt_layer *layer) { return layer->dtype >= TUNER_RT_QASYMM8; }

static size_t epilogue_words(const plan *p) { return (size_t)(p->buffers[EPILOGUE].size_bytes / 4); }

/* A quantised epilogue's header is what the rows leave of the buffer, and must hold its five values. */
static int epilogue_fits(const tuner_rt_layer *layer, const plan *p) {
    uint64_t size = p->buffers[EPILOGUE].size_bytes, channels = (uint64_t)layer->out_channels;
    uint64_t header = size / 4 - 5 * channels;
    if (!is_quantised(layer)) return size == 4 * 2 * channels;
    return size % 4 == 0 && header >= 5 && header <= MAX_HEADER_WORDS;
}

static float from_half(uint16_t half) {
    uint32_t exponent = (uint32_t)half >> 10 & 31, fraction = half & 1023u;
    uint32_t bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    float value = (float)fraction / 16777216.0f;
    if (exponent) memcpy(&value, &bits, 4);
    return half >> 15 ? -value : value;
}

/* A 31-bit fraction and a power of two. Powers past 31 either way change no result. */
static void fixed_point(float multiplier, int32_t *fraction, int32_t *exponent) {
    uint32_t bits;
    int32_t power;
    memcpy(&bits, &multiplier, 4);
    power = bits << 1 ? (int32_t)(bits >> 23 & 255) - 126 : 0;
    *fraction = bits << 1 && power >= -31 ? (int32_t)((bits & 0x7FFFFF) | 0x800000) << 7 : 0;
    if (bits >> 31) *fraction = -*fraction;
    *exponent = power < -31 ? -31 : power > 31 ? 31 : power;
}

static status check_numbers(const char *what, const float *numbers, size_t count, size_t channels, int positive,
                            tuner_rt_error *error) {
    if (!numbers || (count != 1 && count != channels))
        return FAIL(error, TUNER_RT_BAD_ARGUMENT, "%s must be one number or %zu, not %zu", what, channels,
                    numbers ? count : 0);
    for (size_t i = 0; i < count; i++)
        if (!(numbers[i] <= FLT_MAX && (positive ? numbers[i] > 0 : numbers[i] >= -FLT_MAX)))
            return FAIL(error, TUNER_RT_BAD_ARGUMENT, "%s must be finite%s, not %g", what,
                        positive ? " and above zero" : "", (double)numbers[i]);
    return TUNER_RT_OK;
}

static status check_bytes(const char *what, const void *bytes, size_t size, size_t needed, tuner_rt_error *error) {
    if (!bytes) size = 0;
    if (size == needed) return TUNER_RT_OK;
    return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the layer takes %zu bytes of %s, not %zu", needed, what, size);
}

static status check_values(const tuner_rt_entry *entry, const tuner_rt_values *v, tuner_rt_error *error) {
    const tuner_rt_layer *layer = &entry->layer;
    const int32_t points[] = {v->input_zero_point, v->weight_zero_point, v->output_zero_point};
    int32_t least = layer->dtype == TUNER_RT_QASYMM8 ? 0 : -128;
    size_t channels = (size_t)layer->out_channels, bias_bytes = channels * (layer->dtype == TUNER_RT_F16 ? 2 : 4);
    TRY(check_bytes("weights", v->weights, v->weight_bytes, entry->weight_bytes, error));
    TRY(check_bytes("bias", v->bias, v->bias_bytes, layer->bias ? bias_bytes : 0, error));
    if (!layer->bias && v->bias) return FAIL(error, TUNER_RT_BAD_ARGUMENT, "the layer takes no bias");
    if (v->slope_count && layer->activation < TUNER_RT_LEAKY_RELU)
        return FAIL(error, TUNER_RT_BAD_ARGUMENT, "only leaky_relu and prelu take slopes");
    if (layer->activation == TUNER_RT_PRELU ||
        (layer->activation == TUNER_RT_LEAKY_RELU && (v->slopes || v->slope_count)))
        TRY(check_numbers("slopes", v->slopes, v->slope_count, channels, 0, error));
    if (v->signed_weights && (layer->dtype != TUNER_RT_QASYMM8 || v->weight_zero_point))
        return FAIL(error, TUNER_RT_BAD_ARGUMENT, "signed_weights is for qasymm8, with a weight_zero_point of 0");
    if (!is_quantised(layer))
        return v->weight_scales ? FAIL(error, TUNER_RT_BAD_ARGUMENT, "a float layer takes no scales") : TUNER_RT_OK;
    TRY(check_numbers("input_scale", &v->input_scale, 1, 1, 1, error));
    TRY(check_numbers("output_scale", &v->output_scale, 1, 1, 1, error));
    TRY(check_numbers("weight_scales", v->weight_scales, v->weight_scale_count, channels, 1, error));
    for (size_t i = 0; i < COUNT(points); i++)
        if (points[i] < least || points[i] > least + 255)
            return FAIL(error, TUNER_RT_BAD_ARGUMENT, "a zero point must be from %d to %d, not %d", (int)least,
                        (int)least + 255, (int)points[i]);
    return TUNER_RT_OK;
}

static float slope_of(const tuner_rt_layer *layer, const tuner_rt_values *v, size_t channel) {
    if (v->slope_count) return v->slopes[v->slope_count > 1 ? channel : 0];
    return layer->activation == TUNER_RT_LEAKY_RELU ? 0.01f : 0.0f;
}

/* A row of biases and a row of slopes. `words` starts as zeros. */
static void float_epilogue(const tuner_rt_layer *layer, const tuner_rt_values *v, float *words) {
    size_t channels = (size_t)layer->out_channels;
    if (v->bias && layer->dtype == TUNER_RT_F32) memcpy(words, v->bias, 4 * channels);
    for (size_t c = 0; c < channels; c++) {
        if (v->bias && layer->dtype == TUNER_RT_F16) {
            uint16_t half;
            memcpy(&half, (const char *)v->bias + 2 * c, 2);
            words[c] = from_half(half);
        }
        words[channels + c] = slope_of(layer, v, c);
    }
}

/* A header of three zero points, the output's range and zeros; then rows of biases, of multipliers and of
 * exponents, and those two again for negative sums, with the slope folded in. */
static void quantised_epilogue(const tuner_rt_layer *layer, const tuner_rt_values *v, int32_t *words, size_t count) {
    size_t channels = (size_t)layer->out_channels;
    int32_t least = layer->dtype == TUNER_RT_QASYMM8 ? 0 : -128, *rows = words + (count - 5 * channels);
    float six = 6.0f / v->output_scale + 0.5f;
    words[0] = v->input_zero_point;
    words[1] = v->signed_weights ? 128 : v->weight_zero_point;
    words[2] = v->output_zero_point;
    words[3] = layer->activation == TUNER_RT_RELU || layer->activation == TUNER_RT_RELU6 ? words[2] : least;
    words[4] = least + 255;
    if (layer->activation == TUNER_RT_RELU6 && six < (float)(words[4] - words[2])) words[4] = words[2] + (int32_t)six;
    if (v->bias) memcpy(rows, v->bias, 4 * channels);
    for (size_t c = 0; c < channels; c++) {
        float product = v->input_scale * v->weight_scales[v->weight_scale_count > 1 ? c : 0];
        float multiplier = product / v->output_scale;
        fixed_point(multiplier, &rows[channels + c], &rows[2 * channels + c]);
        fixed_point(multiplier * slope_of(layer, v, c), &rows[3 * channels + c], &rows[4 * channels + c]);
    }
}

static status write_bytes(device *d, ocl_mem memory, size_t offset, const void *bytes, size_t size,
                          tuner_rt_error *error) {
    CALL(clEnqueueWriteBuffer, d->queue, memory, 1, offset, size, bytes, 0, NULL, NULL);
    return TUNER_RT_OK;
}

static status write_values(device *d, const tuner_rt_layer *layer, const tuner_rt_values *v, const loaded_plan *l,
                           tuner_rt_error *error) {
    const ocl_mem *memory = l->memory;
    size_t count = epilogue_words(l->plan);
    void *words = calloc(count, 4);
    unsigned char *shifted = v->signed_weights ? (unsigned char *)malloc(v->weight_bytes) : NULL;
    status result = words && (shifted || !v->signed_weights) ? TUNER_RT_OK : out_of_memory(error);
    if (!result) {
        if (is_quantised(layer)) quantised_epilogue(layer, v, (int32_t *)words, count);
        else float_epilogue(layer, v, (float *)words);
        for (size_t i = 0; shifted && i < v->weight_bytes; i++)
            shifted[i] = ((const unsigned char *)v->weights)[i] ^ 128;
        result = write_bytes(d, memory[EPILOGUE], 0, words, 4 * count, error);
    }
    if (!result) result = write_bytes(d, memory[WEIGHTS], 0, shifted ? shifted : v->weights, v->weight_bytes, error);
    free(words);
    free(shifted);
    return result;
}

/* ---- What a bundle holds */

/* Its plan's first four buffers are the input, the output, the weights and the epilogue. */
typedef struct {
    tuner_rt_entry entry;
    uint32_t name_count;
    reader names;
    plan plan;
} bundled;

typedef struct bundled_model bundled_model;

struct tuner_rt_bundle {
    device device;
    unsigned char *bytes;
    FILE *file; /* if it has the weights; otherwise they are in `bytes` */
    uint64_t file_bytes, weights_start, weight_bytes;
    const char *name, *vendor, *driver; /* of the device that was tuned */
    uint32_t compute_units, count;
    bundled *layers;
    tuner_rt_conv *convs;
    uint32_t program_count, model_count;
    plan_program *programs; /* of all the models */
    bundled_model *models;
    tuner_rt_model *created;
    ocl_mem workspace; /* never a sub-buffer, since those cannot be divided */
    size_t workspace_offset, workspace_bytes;
    int lent;
};

struct tuner_rt_conv {
    tuner_rt_bundle *bundle;
    const tuner_rt_entry *entry;
    loaded_plan loaded;
    int prepared, in_workspace;
    tuner_rt_conv *next;
};

#include "models.c"

/* ---- Opening a bundle, and running its layers */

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

/* Of a bundle of `whole` bytes that starts as `r` does: how many come before the weights, which version 2 brought. */
static uint64_t plan_bytes_of(reader r, uint64_t whole) {
    const unsigned char *magic = take(&r, 8);
    uint32_t version = take_u32(&r), size = (take_u32(&r), take_u32(&r));
    return r.bad || memcmp(magic, "TUNERBND", 8) || version < 2 || size < 20 || size > whole ? whole : size;
}

/* `size` is that of `bundle->bytes`. The checksum covers the plans; each of the weights has one of its own. */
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
        bundle->weights_start = take_u32(&r);
        bundle->weight_bytes = take_below(&r, MAX_WEIGHT_BYTES + 1);
        if (bundle->weights_start + bundle->weight_bytes != (bundle->file ? bundle->file_bytes : size)) r.bad = 1;
    }
    bundle->name = take_text(&r);
    bundle->vendor = take_text(&r);
    bundle->driver = take_text(&r);
    bundle->compute_units = take_u32(&r);
    bundle->count = take_count(&r, 256);
    if (!(bundle->layers = (bundled *)calloc(bundle->count + 1, sizeof *bundle->layers))) return out_of_memory(error);
    for (uint32_t i = 0; i < bundle->count && !r.bad; i++) TRY(take_bundled(&r, &bundle->layers[i], error));
    if (version > 1) TRY(take_models(&r, bundle, error));
    return r.bad || r.at != r.end ? damaged_bundle(error) : TUNER_RT_OK;
}

/* The room that a buffer takes in the shared workspace. */
static size_t shared_bytes(const device *d, const plan_buffer *buffer) {
    if (buffer->role != WORKSPACE || buffer->image) return 0;
    return ((size_t)buffer->size_bytes + d->alignment - 1) / d->alignment * d->alignment;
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
    /* The first release's bundles do not say which Adreno they are for. */
    same_name |= !strcmp(bundle->name, ANY_ADRENO) && !strncmp(d->name, ANY_ADRENO, strlen(ANY_ADRENO));
    if (!same_name && !options->any_device)
        return FAIL(error, TUNER_RT_OTHER_DEVICE, "the bundle is for %s (%s), and the queue is on %s (%s); "
                    "tune this device, or set any_device", bundle->name, bundle->vendor, d->name, d->vendor);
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
    TRY(open_file(path, &bundle->file, &bundle->file_bytes, error));
    size = fread(start, 1, sizeof start, bundle->file);
    wanted = plan_bytes_of(reader_of(start, size), bundle->file_bytes);
    TRY(read_start(bundle->file, path, wanted, &bundle->bytes, &size, error));
    TRY(take_bundle(bundle, size, error));
    if (!bundle->weight_bytes) fclose(bundle->file), bundle->file = NULL;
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

/* From `path`, or if that is NULL, from `bytes`. */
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
    if (bundle->file) fclose(bundle->file);
    free(bundle);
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
    TRY(set_args(d, l, 0, l->plan->launch_count, l->memory, 0, error));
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
    end_preparation(&conv->bundle->device, &conv->loaded);
    conv->prepared = result == TUNER_RT_OK;
    return result;
}

status tuner_rt_enqueue(tuner_rt_conv *conv, ocl_mem input, ocl_mem output, uint32_t wait_count,
                        const ocl_event *wait_for, ocl_event *event, tuner_rt_error *error) {
    /* Bound on every call: an equal handle may be a new buffer in the place of a released one. */
    const ocl_mem ends[MAX_BUFFERS] = {input, output};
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
    TRY(set_args(d, l, l->plan->prepare_count, l->plan->launch_count, ends, 0, error));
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
