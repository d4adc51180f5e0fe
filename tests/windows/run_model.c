/* Runs the only model of a bundle on the first device, from one file of raw values to another.
 *
 *     run_model PLANS INPUT OUTPUT
 *
 * It includes the runtime, to use its routines in the place of OpenCL's headers and import library.
 */
#include "tuner_runtime.c"

static float values[1 << 16];

static status run(device *d, char **paths, tuner_rt_error *error) {
    const tuner_rt_model_info *info;
    tuner_rt_bundle *bundle;
    tuner_rt_model *model;
    ocl_platform platform;
    ocl_mem input, output;
    FILE *from = fopen(paths[1], "rb"), *to = fopen(paths[2], "wb");
    NEED(from && to && fread(values, 1, sizeof values, from));
    TRY(load_opencl(&d->cl, NULL, error));
    CALL(clGetPlatformIDs, 1, &platform, NULL);
    CALL(clGetDeviceIDs, platform, 0xFFFFFFFFu, 1, &d->id, NULL);
    MAKE(d->context, clCreateContext, NULL, 1, &d->id, NULL, NULL);
    MAKE(d->queue, clCreateCommandQueue, d->context, d->id, 0);
    TRY(tuner_rt_open(paths[0], d->queue, NULL, &bundle, error));
    TRY(tuner_rt_find_model(bundle, NULL, 0, &info, error));
    TRY(tuner_rt_create_model(bundle, info, &model, error));
    MAKE(input, clCreateBuffer, d->context, OCL_MEM_READ_WRITE, info->inputs->bytes, NULL);
    MAKE(output, clCreateBuffer, d->context, OCL_MEM_READ_WRITE, info->outputs->bytes, NULL);
    TRY(tuner_rt_bind(model, info->inputs, input, error));
    TRY(tuner_rt_bind(model, info->outputs, output, error));
    CALL(clEnqueueWriteBuffer, d->queue, input, 1, 0, info->inputs->bytes, values, 0, NULL, NULL);
    TRY(tuner_rt_enqueue_model(model, 0, NULL, NULL, error));
    TRY(tuner_rt_finish_model(model, error));
    CALL(clEnqueueReadBuffer, d->queue, output, 1, 0, info->outputs->bytes, values, 0, NULL, NULL);
    NEED(fwrite(values, info->outputs->bytes, 1, to) && !fclose(to));
    tuner_rt_close(bundle);
    return TUNER_RT_OK;
}

int main(int count, char **arguments) {
    static device d;
    tuner_rt_error error;
    if (count != 4) return 2;
    if (!run(&d, arguments + 1, &error)) return 0;
    fprintf(stderr, "%s\n", error.message);
    return 1;
}
