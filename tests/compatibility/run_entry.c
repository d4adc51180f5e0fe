/* Runs one named layer of plans.bin on the caller's queue and buffers. Returns NULL, or what went wrong. */
#include "tuner_runtime.c"

const char *run_entry(const char *name, const char *library, struct _cl_command_queue *queue, struct _cl_mem *input,
                      struct _cl_mem *output, const float *weights, const float *bias) {
    static tuner_rt_error error;
    const tuner_rt_options options = {.cache_folder = "", .opencl_library = library, .any_device = 1};
    tuner_rt_values values = {.weights = weights, .bias = bias};
    const tuner_rt_entry *entry;
    tuner_rt_bundle *bundle;
    tuner_rt_conv *conv;
    int failed;
    if (tuner_rt_open("plans.bin", queue, &options, &bundle, &error)) return error.message;
    failed = tuner_rt_find_name(bundle, name, &entry, &error) != TUNER_RT_OK;
    if (!failed) {
        values.weight_bytes = entry->weight_bytes;
        values.bias_bytes = bias ? sizeof(float) * (size_t)entry->layer.out_channels : 0;
        failed = tuner_rt_create(bundle, &entry->layer, &conv, &error) || tuner_rt_prepare(conv, &values, &error) ||
                 tuner_rt_enqueue(conv, input, output, 0, NULL, NULL, &error);
    }
    tuner_rt_close(bundle);
    return failed ? error.message : NULL;
}

/* Runs the only model of model.bin, from its one input to its one output. Returns NULL, or what went wrong. */
const char *run_model(const char *library, struct _cl_command_queue *queue, struct _cl_mem *input, struct _cl_mem *output) {
    static tuner_rt_error error;
    const tuner_rt_options options = {.cache_folder = "", .opencl_library = library, .any_device = 1};
    const tuner_rt_model_info *info;
    tuner_rt_bundle *bundle;
    tuner_rt_model *model;
    int failed;
    if (tuner_rt_open("model.bin", queue, &options, &bundle, &error)) return error.message;
    failed = tuner_rt_find_model(bundle, NULL, 0, &info, &error) || tuner_rt_create_model(bundle, info, &model, &error) ||
             tuner_rt_bind(model, info->inputs, input, &error) || tuner_rt_bind(model, info->outputs, output, &error) ||
             tuner_rt_enqueue_model(model, 0, NULL, NULL, &error) || tuner_rt_finish_model(model, &error);
    tuner_rt_close(bundle);
    return failed ? error.message : NULL;
}
