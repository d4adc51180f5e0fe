/* ---- What a bundle holds */

/* Its plan's first four buffers are the input, the output, the weights and the epilogue. */
typedef struct {
    tuner_rt_entry entry;
    uint32_t name_count;
    reader names;
    plan plan;
} bundled;

/* Its plan's first buffers are its inputs and then its outputs, as in `tensors`. */
typedef struct {
    tuner_rt_model_info info;
    tuner_rt_tensor *tensors;
    plan plan;
    uint32_t flags; /* the number of the buffer in whose first word guards note an unfit value; or 0 */
} bundled_model;

struct tuner_rt_bundle {
    device device;
    unsigned char *bytes;
    uint64_t file_bytes;
    store store;
    const char *name, *vendor, *driver; /* of the device that was tuned */
    const char *compiler;               /* that made the binaries */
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
