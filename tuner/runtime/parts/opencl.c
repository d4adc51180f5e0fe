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
#ifdef _WIN32
    "OpenCL.dll", /* the copy that the program has loaded, if it has one */
#else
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
#endif
};

/* ISO C has no cast from an object pointer to a function pointer. */
static int set_routine(void *routine, void *address) {
    memcpy(routine, &address, sizeof address);
    return address != NULL;
}

/* Returns NULL, or why the library is of no use. It stays loaded, since drivers crash when they are unloaded. */
static const char *load_library(opencl *cl, const char *path, int *present) {
    void *library = open_library(path);
    void *(*look_up)(const char *);
    void (*enable)(void);
    uint32_t platforms = 0;
    struct stat facts;
    *present = path && (library || (path[0] == '/' && stat(path, &facts) == 0));
    if (!library) return library_failure();
    /* A Pixel's library has to be switched on, and hands out the routines itself. */
    if (set_routine(&enable, find_routine(library, "enableOpenCL"))) enable();
    set_routine(&look_up, find_routine(library, "loadOpenCLPointer"));
#define LOAD(result, name, ...) \
    if (!set_routine(&cl->name, look_up ? look_up(#name) : find_routine(library, #name))) return "it has no " #name;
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
