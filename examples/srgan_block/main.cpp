// The two convolutions of an SRGAN residual block, run from a bundle on this program's own queue and buffers.
//
//     srgan_block PLANS WEIGHTS INPUT EXPECTED
//
// WEIGHTS holds float32: for each layer its weights, its bias and, with prelu, its slopes. docs/runtime.md has the
// commands that make the four files.
#define CL_TARGET_OPENCL_VERSION 120
#ifdef __APPLE__
#include <OpenCL/cl.h>
#else
#include <CL/cl.h>
#endif

#include <cmath>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tuner_runtime.h"

namespace {

tuner_rt_error error;

void check(tuner_rt_status status) {
    if (status != TUNER_RT_OK) throw std::runtime_error(error.message);
}

void check_cl(cl_int code) {
    if (code != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(code));
}

std::vector<float> read_floats(std::istream &file, size_t count) {
    std::vector<float> values(count);
    if (!file.read(reinterpret_cast<char *>(values.data()), static_cast<std::streamsize>(count * sizeof(float))))
        throw std::runtime_error("a data file is missing or too short");
    return values;
}

struct Device {
    cl_context context;
    cl_command_queue queue;
    tuner_rt_bundle *bundle;
};

// A bundle opens only on the device that it was tuned for, so try each. Two drivers may offer that device, and
// the one that the bundle was checked with comes first.
Device open_bundle(const char *path, bool checked_only = true) {
    cl_platform_id platforms[16];
    cl_uint platform_count = 0;
    check_cl(clGetPlatformIDs(16, platforms, &platform_count));
    for (cl_uint p = 0; p < platform_count && p < 16; p++) {
        cl_device_id ids[16];
        cl_uint count = 0;
        clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, 16, ids, &count);
        for (cl_uint i = 0; i < count && i < 16; i++) {
            Device device = {clCreateContext(nullptr, 1, &ids[i], nullptr, nullptr, nullptr), nullptr, nullptr};
            if (!device.context) continue;
            device.queue = clCreateCommandQueue(device.context, ids[i], 0, nullptr);
            tuner_rt_status status = tuner_rt_open(path, device.queue, nullptr, &device.bundle, &error);
            if (status == TUNER_RT_OK) {
                const tuner_rt_entry *first = tuner_rt_entry_at(device.bundle, 0);
                if (!checked_only || (first && first->checked)) return device;
                tuner_rt_close(device.bundle);
            } else if (status != TUNER_RT_OTHER_DEVICE) {
                check(status);
            }
            clReleaseCommandQueue(device.queue);
            clReleaseContext(device.context);
        }
    }
    if (checked_only) return open_bundle(path, false);
    throw std::runtime_error(error.status ? error.message : "there is no OpenCL device");
}

const tuner_rt_entry &entry_named(const Device &device, const char *name) {
    const tuner_rt_entry *entry;
    check(tuner_rt_find_name(device.bundle, name, &entry, &error));
    return *entry;
}

tuner_rt_conv *load_layer(const Device &device, const tuner_rt_entry &entry, std::istream &file) {
    const size_t channels = static_cast<size_t>(entry.layer.out_channels);
    const auto weights = read_floats(file, entry.weight_bytes / sizeof(float));
    const auto bias = read_floats(file, channels);
    const auto slopes = read_floats(file, entry.layer.activation == TUNER_RT_PRELU ? channels : 0);
    tuner_rt_values values = {};
    values.weights = weights.data();
    values.weight_bytes = entry.weight_bytes;
    values.bias = bias.data();
    values.bias_bytes = channels * sizeof(float);
    values.slopes = slopes.data();
    values.slope_count = slopes.size();

    tuner_rt_conv *conv;
    check(tuner_rt_create(device.bundle, &entry.layer, &conv, &error));
    check(tuner_rt_prepare(conv, &values, &error));
    std::cout << entry.name << ": " << entry.method << (entry.checked ? "" : ", unchecked on this driver") << "\n";
    return conv;
}

cl_mem make_buffer(const Device &device, size_t size) {
    cl_int code;
    cl_mem buffer = clCreateBuffer(device.context, CL_MEM_READ_WRITE, size, nullptr, &code);
    check_cl(code);
    return buffer;
}

double relative_error(const std::vector<float> &given, const std::vector<float> &expected) {
    double difference = 0, size = 0;
    for (size_t i = 0; i < given.size(); i++) {
        difference += std::pow(given[i] - expected[i], 2);
        size += std::pow(expected[i], 2);
    }
    return std::sqrt(difference / size);
}

double run(char **paths) {
    const Device device = open_bundle(paths[0]);
    const tuner_rt_entry &first = entry_named(device, "conv1"), &second = entry_named(device, "conv2");
    std::ifstream weights(paths[1], std::ios::binary), image(paths[2], std::ios::binary);
    std::ifstream expected(paths[3], std::ios::binary);
    tuner_rt_conv *conv1 = load_layer(device, first, weights), *conv2 = load_layer(device, second, weights);
    std::cout << "shared workspace: " << tuner_rt_workspace_bytes(device.bundle) << " bytes\n";

    const auto x = read_floats(image, first.input_bytes / sizeof(float));
    std::vector<float> y(second.output_bytes / sizeof(float));
    cl_mem input = make_buffer(device, first.input_bytes), hidden = make_buffer(device, first.output_bytes);
    cl_mem output = make_buffer(device, second.output_bytes);
    check_cl(clEnqueueWriteBuffer(device.queue, input, CL_TRUE, 0, first.input_bytes, x.data(), 0, nullptr, nullptr));
    check(tuner_rt_enqueue(conv1, input, hidden, 0, nullptr, nullptr, &error));
    check(tuner_rt_enqueue(conv2, hidden, output, 0, nullptr, nullptr, &error));
    check_cl(clEnqueueReadBuffer(device.queue, output, CL_TRUE, 0, second.output_bytes, y.data(), 0, nullptr, nullptr));

    tuner_rt_destroy(conv1);
    tuner_rt_destroy(conv2);
    tuner_rt_close(device.bundle);
    for (cl_mem buffer : {input, hidden, output}) clReleaseMemObject(buffer);
    clReleaseCommandQueue(device.queue);
    clReleaseContext(device.context);
    return relative_error(y, read_floats(expected, y.size()));
}

} // namespace

int main(int argc, char **argv) try {
    if (argc != 5) throw std::runtime_error("usage: srgan_block PLANS WEIGHTS INPUT EXPECTED");
    const double difference = run(argv + 1);
    std::cout << "relative error: " << difference << "\n";
    return difference <= 1e-4 ? 0 : 1;
} catch (const std::exception &failure) {
    std::cerr << "error: " << failure.what() << "\n";
    return 2;
}
