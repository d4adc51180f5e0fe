/* Runs the tuned convolutions and the whole models of a bundle from `tuner export --format bundle`.
 *
 * C99 or C++. It needs no OpenCL header, and agrees with CL/cl.h whichever is included first. Start every
 * struct from zeros, since later releases may add members at the end. Use a bundle, its convolutions and its
 * models from one thread at a time.
 */
#ifndef TUNER_RUNTIME_H
#define TUNER_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TUNER_RT_BUNDLE_VERSION 5 /* the newest that this runtime reads */
#define TUNER_RT_MAX_RANK 8

struct _cl_command_queue; /* a pointer to one is a cl_command_queue, and so on */
struct _cl_event;
struct _cl_mem;

typedef struct tuner_rt_bundle tuner_rt_bundle;
typedef struct tuner_rt_conv tuner_rt_conv;
typedef struct tuner_rt_model tuner_rt_model;

typedef enum {
    TUNER_RT_OK = 0,
    TUNER_RT_BAD_ARGUMENT = 1,
    TUNER_RT_NOT_IN_BUNDLE = 2,
    TUNER_RT_FILE_ERROR = 3,
    TUNER_RT_DAMAGED = 4,
    TUNER_RT_NEWER_BUNDLE = 5,
    TUNER_RT_OTHER_DEVICE = 6,
    TUNER_RT_NO_OPENCL = 7,
    TUNER_RT_BUILD_ERROR = 8,
    TUNER_RT_OPENCL_ERROR = 9,
    TUNER_RT_OUT_OF_MEMORY = 10, /* of the host; the device's is an OpenCL error */
    TUNER_RT_OVERFLOW = 11,
    TUNER_RT_BAD_INDEX = 12
} tuner_rt_status;

/* Filled in by a call that fails. Every call takes NULL in its place. */
typedef struct {
    tuner_rt_status status;
    int32_t opencl; /* OpenCL's own code, or 0 */
    char message[1024];
} tuner_rt_error;

enum { TUNER_RT_F32, TUNER_RT_F16, TUNER_RT_QASYMM8, TUNER_RT_QASYMM8_SIGNED };
enum { TUNER_RT_NHWC, TUNER_RT_NCHW };
enum { TUNER_RT_NO_ACTIVATION, TUNER_RT_RELU, TUNER_RT_RELU6, TUNER_RT_LEAKY_RELU, TUNER_RT_PRELU };
enum { TUNER_RT_MEASURED, TUNER_RT_PREDICTED, TUNER_RT_DEFAULT };

typedef struct {
    int32_t batch, height, width, in_channels, out_channels;
    int32_t kernel_h, kernel_w, stride_h, stride_w;
    int32_t pad_top, pad_bottom, pad_left, pad_right;
    int32_t dilation_h, dilation_w, groups;
    int32_t dtype, layout, bias, activation;
} tuner_rt_layer;

/* One layer of a bundle. It lives until the bundle is closed. */
typedef struct {
    tuner_rt_layer layer;
    const char *name; /* the first of its names, or "" */
    const char *method;
    int source;     /* TUNER_RT_MEASURED, TUNER_RT_PREDICTED or TUNER_RT_DEFAULT */
    int checked;    /* this very plan passed the full check on this device and driver */
    double time_us; /* 0 unless measured */
    size_t input_bytes, output_bytes, weight_bytes, workspace_bytes;
} tuner_rt_entry;

typedef struct {
    const char *cache_folder;   /* of built programs. NULL: the user's cache folder. "": none */
    const char *opencl_library; /* that made the queue. NULL: the one linked in, else the usual places */
    int any_device;             /* accept another device than the one that was tuned */
} tuner_rt_options;

/* Sizes are given so that they can be checked. Nothing here is needed after tuner_rt_prepare returns. */
typedef struct {
    const void *weights; /* (out, in / groups, kh, kw) in both layouts, of the layer's type */
    size_t weight_bytes;
    const void *bias; /* of the layer's float type, or int32 when quantised */
    size_t bias_bytes;
    const float *slopes; /* one, or one for each output channel. None: 0.01 for leaky_relu */
    size_t slope_count;

    /* For quantised layers only. A real value is scale * (stored value - zero point). */
    float input_scale, output_scale;
    const float *weight_scales; /* one, or one for each output channel */
    size_t weight_scale_count;
    int32_t input_zero_point, weight_zero_point, output_zero_point;
    int signed_weights; /* a qasymm8 layer's weights are symmetric int8 */
} tuner_rt_values;

/* Batch, strides, dilations and groups are 1; it is f32 and NHWC, with no padding, bias or activation. */
tuner_rt_layer tuner_rt_make_layer(int32_t height, int32_t width, int32_t in_channels, int32_t out_channels,
                                   int32_t kernel_h, int32_t kernel_w);

/* All work goes to `queue`, which must run in order, and so to its context and device. `options` may be NULL.
 * The file stays open, and weights and compiled programs are read from it as they are needed. */
tuner_rt_status tuner_rt_open(const char *path, struct _cl_command_queue *queue, const tuner_rt_options *options,
                              tuner_rt_bundle **bundle, tuner_rt_error *error);
/* The same from the file's bytes, which are all copied. */
tuner_rt_status tuner_rt_open_memory(const void *bytes, size_t size, struct _cl_command_queue *queue,
                                     const tuner_rt_options *options, tuner_rt_bundle **bundle,
                                     tuner_rt_error *error);
/* Also destroys the convolutions and the models that are left. */
void tuner_rt_close(tuner_rt_bundle *bundle);

/* NULL past the last entry. */
const tuner_rt_entry *tuner_rt_entry_at(const tuner_rt_bundle *bundle, size_t index);
tuner_rt_status tuner_rt_find(const tuner_rt_bundle *bundle, const tuner_rt_layer *layer,
                              const tuner_rt_entry **entry, tuner_rt_error *error);
tuner_rt_status tuner_rt_find_name(const tuner_rt_bundle *bundle, const char *name, const tuner_rt_entry **entry,
                                   tuner_rt_error *error);

/* Enough for every layer of the bundle: the largest of their `workspace_bytes`. */
size_t tuner_rt_workspace_bytes(const tuner_rt_bundle *bundle);
/* Lends a buffer for all convolutions to share; it holds nothing between runs. Without one, or after NULL, the
 * runtime keeps its own, as large as the convolutions created so far need. */
tuner_rt_status tuner_rt_set_workspace(tuner_rt_bundle *bundle, struct _cl_mem *workspace, tuner_rt_error *error);

/* Loads the layer's programs from the bundle or the cache, or else builds them. */
tuner_rt_status tuner_rt_create(tuner_rt_bundle *bundle, const tuner_rt_layer *layer, tuner_rt_conv **conv,
                                tuner_rt_error *error);
/* Transforms the weights on the device, and waits for the queue. Call it again to change them. */
tuner_rt_status tuner_rt_prepare(tuner_rt_conv *conv, const tuner_rt_values *values, tuner_rt_error *error);
/* Queues one run from dense `input` to dense `output`. Events are as in clEnqueueNDRangeKernel:
 * the caller releases `*event`, and none is made if `event` is NULL. */
tuner_rt_status tuner_rt_enqueue(tuner_rt_conv *conv, struct _cl_mem *input, struct _cl_mem *output,
                                 uint32_t wait_count, struct _cl_event *const *wait_for, struct _cl_event **event,
                                 tuner_rt_error *error);
void tuner_rt_destroy(tuner_rt_conv *conv);

/* ---- Whole models, from `tuner export MODEL --whole --format bundle` */

enum {
    TUNER_RT_UINT8 = 4, TUNER_RT_INT8, TUNER_RT_INT32, TUNER_RT_INT64, TUNER_RT_BOOL, /* a byte that is 0 or 1 */
    TUNER_RT_INT16, TUNER_RT_UINT16, TUNER_RT_UINT32, TUNER_RT_UINT64
};

/* An input or an output: dense, and with the name, the type and the order of axes that the model's file gives it. */
typedef struct {
    const char *name;
    int type; /* TUNER_RT_F32, TUNER_RT_F16, or one of those above */
    size_t rank, shape[TUNER_RT_MAX_RANK];
    size_t bytes;
} tuner_rt_tensor;

/* One model at one size. It and its tensors live until the bundle is closed. */
typedef struct {
    const char *name;
    int dtype;   /* that it computes in: TUNER_RT_F32 or TUNER_RT_F16 */
    int checked; /* this very plan passed its check on this device and driver */
    size_t input_count, output_count;
    const tuner_rt_tensor *inputs, *outputs; /* in the file's order */
    uint64_t device_bytes;                   /* the most memory that it takes, with its inputs and outputs */
} tuner_rt_model_info;

/* An input's size, as in {"image", 4, {1, 3, 224, 224}}. */
typedef struct {
    const char *name;
    size_t rank, shape[TUNER_RT_MAX_RANK];
} tuner_rt_size;

/* NULL past the last model. */
const tuner_rt_model_info *tuner_rt_model_at(const tuner_rt_bundle *bundle, size_t index);
/* The only model whose inputs have these sizes. Inputs may be left out; with no sizes, the bundle's only model. */
tuner_rt_status tuner_rt_find_model(const tuner_rt_bundle *bundle, const tuner_rt_size *sizes, size_t size_count,
                                    const tuner_rt_model_info **info, tuner_rt_error *error);
tuner_rt_status tuner_rt_find_input(const tuner_rt_model_info *info, const char *name, const tuner_rt_tensor **tensor,
                                    tuner_rt_error *error);
tuner_rt_status tuner_rt_find_output(const tuner_rt_model_info *info, const char *name, const tuner_rt_tensor **tensor,
                                     tuner_rt_error *error);

/* Loads the programs as tuner_rt_create does, puts the weights on the device, and waits for the queue. It shares
 * the weights that a model which was created from this bundle, and not yet destroyed, has there in the same form. */
tuner_rt_status tuner_rt_create_model(tuner_rt_bundle *bundle, const tuner_rt_model_info *info, tuner_rt_model **model,
                                      tuner_rt_error *error);
/* Makes `buffer` the place of one of the model's inputs or outputs, for the runs that are queued from now on. The
 * model holds a reference to it. An output needs a buffer of its own, which kernels may both read and write. */
tuner_rt_status tuner_rt_bind(tuner_rt_model *model, const tuner_rt_tensor *tensor, struct _cl_mem *buffer,
                              tuner_rt_error *error);
/* Queues one run, once every input and output is bound. Events are as in tuner_rt_enqueue. */
tuner_rt_status tuner_rt_enqueue_model(tuner_rt_model *model, uint32_t wait_count, struct _cl_event *const *wait_for,
                                       struct _cl_event **event, tuner_rt_error *error);
/* Waits for the queue. Returns TUNER_RT_OVERFLOW if, in any run since the last such call, a step met a value that
 * it cannot hold. The outputs that depend on such a value are NaN. Returns TUNER_RT_BAD_INDEX if an index was out of
 * range, and the outputs are then of no use. Later runs are not affected by either. */
tuner_rt_status tuner_rt_finish_model(tuner_rt_model *model, tuner_rt_error *error);
void tuner_rt_destroy_model(tuner_rt_model *model);

#ifdef __cplusplus
}
#endif
#endif
