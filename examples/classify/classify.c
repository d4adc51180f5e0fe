/* Names what is in a photo, with a whole model from a bundle. docs/runtime.md has the commands that make the files.
 *
 *     classify PLANS LABELS PHOTO
 */
#define CL_TARGET_OPENCL_VERSION 120
#ifdef __APPLE__
#include <OpenCL/cl.h>
#else
#include <CL/cl.h>
#endif

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>

#include "tuner_runtime.h"

#define SIDE 224

static tuner_rt_error error;
static cl_context context;
static cl_command_queue queue;

static void need(int condition, const char *problem) {
    if (condition) return;
    fprintf(stderr, "classify: %s\n", problem);
    exit(1);
}

static void check(tuner_rt_status status) { need(status == TUNER_RT_OK, error.message); }

/* A bundle opens only on the device that it was made for, so try each. Two drivers may offer that device, and
 * `checked_only` passes over one that the bundle was not checked with. NULL if no device will do. */
static tuner_rt_bundle *open_on_some_device(const char *path, int checked_only) {
    cl_platform_id platforms[16];
    cl_uint platform_count = 0;
    clGetPlatformIDs(16, platforms, &platform_count);
    for (cl_uint p = 0; p < platform_count && p < 16; p++) {
        cl_device_id ids[16];
        cl_uint count = 0;
        clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, 16, ids, &count);
        for (cl_uint i = 0; i < count && i < 16; i++) {
            tuner_rt_bundle *bundle;
            if (!(context = clCreateContext(NULL, 1, &ids[i], NULL, NULL, NULL))) continue;
            queue = clCreateCommandQueue(context, ids[i], 0, NULL);
            if (tuner_rt_open(path, queue, NULL, &bundle, &error) == TUNER_RT_OK) {
                const tuner_rt_model_info *first = tuner_rt_model_at(bundle, 0);
                if (!checked_only || (first && first->checked)) return bundle;
                tuner_rt_close(bundle);
            } else {
                need(error.status == TUNER_RT_OTHER_DEVICE, error.message);
            }
            clReleaseCommandQueue(queue);
            clReleaseContext(context);
        }
    }
    return NULL;
}

static tuner_rt_bundle *open_bundle(const char *path) {
    tuner_rt_bundle *bundle = open_on_some_device(path, 1);
    if (!bundle) bundle = open_on_some_device(path, 0);
    need(bundle != NULL, error.status ? error.message : "there is no OpenCL device");
    return bundle;
}

/* Where the picture's row or column `at` starts, along an axis of the photo that has `length` pixels. */
static int edge(int at, int length, int side) { return (int)((length - side) / 2.0 + (double)at * side / SIDE + 0.5); }

/* The square in the middle of the photo. Each pixel is the mean of those that it covers. */
static void read_picture(const char *path, unsigned char picture[SIDE][SIDE][3]) {
    int width, height, side;
    unsigned char *photo = stbi_load(path, &width, &height, NULL, 3);
    need(photo != NULL, "the photo is missing, or is not a picture");
    side = width < height ? width : height;
    for (int y = 0; y < SIDE; y++) {
        for (int x = 0; x < SIDE; x++) {
            int top = edge(y, height, side), rows = edge(y + 1, height, side) - top;
            int left = edge(x, width, side), columns = edge(x + 1, width, side) - left;
            if (!rows) rows = 1, top -= top == height; /* a small photo's pixels are repeated */
            if (!columns) columns = 1, left -= left == width;
            for (int colour = 0; colour < 3; colour++) {
                int sum = 0, count = rows * columns;
                for (int i = 0; i < count; i++)
                    sum += photo[((top + i / columns) * width + left + i % columns) * 3 + colour];
                picture[y][x][colour] = (unsigned char)((sum + count / 2) / count);
            }
        }
    }
    stbi_image_free(photo);
}

static cl_mem bind_new_buffer(tuner_rt_model *model, const tuner_rt_tensor *tensor) {
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, tensor->bytes, NULL, NULL);
    check(tuner_rt_bind(model, tensor, buffer, &error));
    return buffer;
}

static void print_best(float *probabilities, size_t count, FILE *labels) {
    for (int place = 0; place < 3; place++) {
        char label[512];
        size_t best = 0;
        for (size_t i = 0; i < count; i++)
            if (probabilities[i] > probabilities[best]) best = i;
        rewind(labels);
        for (size_t i = 0; i <= best; i++) need(fgets(label, sizeof label, labels) != NULL, "there are too few labels");
        printf("%5.1f%%  %.*s\n", 100 * probabilities[best], (int)strcspn(label, "\n"), label);
        probabilities[best] = -1;
    }
}

int main(int argc, char **argv) {
    static unsigned char picture[SIDE][SIDE][3];
    const tuner_rt_size size = {"picture", 4, {1, SIDE, SIDE, 3}};
    const tuner_rt_model_info *info;
    const tuner_rt_tensor *input, *output;
    tuner_rt_model *model;

    need(argc == 4, "give PLANS, LABELS and a PHOTO");
    FILE *labels = fopen(argv[2], "r");
    need(labels != NULL, "the labels cannot be read");
    read_picture(argv[3], picture);

    tuner_rt_bundle *bundle = open_bundle(argv[1]);
    check(tuner_rt_find_model(bundle, &size, 1, &info, &error));
    check(tuner_rt_find_input(info, "picture", &input, &error));
    check(tuner_rt_find_output(info, "probabilities", &output, &error));
    need(input->type == TUNER_RT_UINT8 && output->type == TUNER_RT_F32, "the model must take uint8 and give float32");
    check(tuner_rt_create_model(bundle, info, &model, &error));
    cl_mem x = bind_new_buffer(model, input), y = bind_new_buffer(model, output);
    float *probabilities = malloc(output->bytes);
    need(probabilities != NULL, "out of memory");

    /* These four calls are all that each further picture takes. */
    need(!clEnqueueWriteBuffer(queue, x, CL_FALSE, 0, input->bytes, picture, 0, NULL, NULL), "the write failed");
    check(tuner_rt_enqueue_model(model, 0, NULL, NULL, &error));
    need(!clEnqueueReadBuffer(queue, y, CL_FALSE, 0, output->bytes, probabilities, 0, NULL, NULL), "the read failed");
    check(tuner_rt_finish_model(model, &error));
    print_best(probabilities, output->bytes / sizeof *probabilities, labels);

    free(probabilities);
    fclose(labels);
    tuner_rt_close(bundle);
    clReleaseMemObject(x);
    clReleaseMemObject(y);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return 0;
}
