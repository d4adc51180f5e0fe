/* The runner's process that uses OpenCL: it builds, runs, compares and times. A bad kernel may kill it.
 *
 * It holds one problem's tensors at a time, from a file in the current folder. That has the values of each but the
 * outputs, in their order, and then the answers. Every buffer ends in guard bytes.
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
    OCL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV = 0x4000 /* and the minor number follows it */
};

typedef struct {
    plan_buffer buffer;
    ocl_mem memory;
} held_tensor;

typedef struct {
    device device;
    ocl_device listed[MAX_DEVICES];
    uint32_t listed_count, builds;
    uint64_t cache_bytes;
    ocl_queue profiling;
    ocl_kernel keep_busy; /* see stopwatch.py */
    ocl_mem busy_out;
    uint32_t file, tensor_count; /* of the tensors held */
    uint64_t answers_at;         /* in that file */
    held_tensor *tensors;
    const held_tensor *output;
    unsigned char *tensor_bytes, *plan_bytes; /* the requests, into which their texts point */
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
