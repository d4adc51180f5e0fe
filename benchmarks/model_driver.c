/* Times a bundle's first model from C, for a benchmark that loads this as a library through ctypes.
 *
 *     cc -std=c99 -O2 -shared -fPIC -IBUNDLE benchmarks/model_driver.c -o driver.so -ldl
 *
 * It includes the bundle's tuner_runtime.c, for its OpenCL routines. Every argument is a pointer or a size_t, and
 * each call gives NULL, or what went wrong, so `Driver.call` in runtime.py suits them all.
 *
 *     open_model(plans_path, queue, opencl_library, cache_folder)   closes the last one; allocates and binds buffers
 *     write_input(index, bytes, size)                               inputs and outputs are in the file's order
 *     time_runs(runs, double *us)                                   *us: so many runs and a clFinish, over `runs`
 *     read_output(index, bytes, size)
 *     close_model()
 */
#include "tuner_runtime.c"

#include <time.h>

static tuner_rt_error problem;
static tuner_rt_bundle *bundle;
static tuner_rt_model *model;

static const char *message(status result) { return result ? problem.message : NULL; }

const char *close_model(void) {
    tuner_rt_close(bundle);
    bundle = NULL, model = NULL;
    return NULL;
}

static status bind_new_buffers(const tuner_rt_tensor *tensors, size_t count) {
    status result = TUNER_RT_OK;
    for (size_t i = 0; i < count && !result; i++) {
        ocl_mem buffer = NULL;
        result = allocate_bytes(&bundle->device, tensors[i].bytes, &buffer, &problem);
        if (!result) result = tuner_rt_bind(model, &tensors[i], buffer, &problem);
        release(&bundle->device, &buffer);
    }
    return result;
}

const char *open_model(const char *path, ocl_queue queue, const char *opencl_library, const char *cache_folder) {
    const tuner_rt_options options = {.cache_folder = cache_folder, .opencl_library = opencl_library};
    const tuner_rt_model_info *info;
    close_model();
    if (tuner_rt_open(path, queue, &options, &bundle, &problem)) return problem.message;
    if (!(info = tuner_rt_model_at(bundle, 0))) return "the bundle has no model";
    if (tuner_rt_create_model(bundle, info, &model, &problem) || bind_new_buffers(info->inputs, info->input_count))
        return problem.message;
    return message(bind_new_buffers(info->outputs, info->output_count));
}

const char *write_input(size_t index, const void *bytes, size_t size) {
    const tuner_rt_model_info *info = &model->source->info;
    if (index >= info->input_count || size != info->inputs[index].bytes) return "no such input, or not of that size";
    return message(write_bytes(&bundle->device, model->loaded.memory[index], 0, bytes, size, &problem));
}

const char *read_output(size_t index, void *bytes, size_t size) {
    const tuner_rt_model_info *info = &model->source->info;
    const device *d = &bundle->device;
    int32_t code;
    if (index >= info->output_count || size != info->outputs[index].bytes) return "no such output, or not of that size";
    code = d->cl.clEnqueueReadBuffer(d->queue, model->loaded.memory[info->input_count + index], 1, 0, size, bytes, 0,
                                     NULL, NULL);
    return message(opencl_status(code, "clEnqueueReadBuffer", &problem));
}

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

const char *time_runs(size_t runs, double *us) {
    const device *d = &bundle->device;
    double started;
    int32_t code;
    d->cl.clFinish(d->queue);
    started = now_us();
    for (size_t run = 0; run < runs; run++)
        if (tuner_rt_enqueue_model(model, 0, NULL, NULL, &problem)) return problem.message;
    code = d->cl.clFinish(d->queue);
    *us = (now_us() - started) / (double)runs;
    return message(opencl_status(code, "clFinish", &problem));
}
