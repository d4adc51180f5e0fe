// Runs layers with stock Arm Compute Library, with or without the two files that `tuner export` writes.
//
//   run_layers [FILE.mlgo [TUNER.csv]] < layers.txt
//   run_layers --exhaustive < layers.txt            ACL's own tuner, in the place of the files
//
// Each line of input is a float32 NHWC layer: height, width, channels in and out, kernel, stride and padding. Each line
// of output has its time in microseconds, its relative error, and the seconds that it took to build and to tune.

#include <arm_compute/runtime/CL/CLGEMMHeuristicsHandle.h>
#include <arm_compute/runtime/CL/CLScheduler.h>
#include <arm_compute/runtime/CL/CLTensor.h>
#include <arm_compute/runtime/CL/CLTuner.h>
#include <arm_compute/runtime/CL/functions/CLConvolutionLayer.h>

#include <chrono>
#include <iostream>
#include <random>

using namespace arm_compute;

static double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

static float &at(CLTensor &tensor, int n, int y, int x, int channel) {
    return *reinterpret_cast<float *>(tensor.ptr_to_element({channel, x, y, n}));
}

// Returns the values in NHWC order. ACL may pad the tensor itself.
static std::vector<float> fill(CLTensor &tensor, int count, int height, int width, int channels) {
    static std::mt19937 random;
    std::uniform_real_distribution<float> uniform(-1, 1);
    std::vector<float> values;
    tensor.allocator()->allocate();
    tensor.map();
    for (int i = 0; i < count * height * width * channels; i++)
        values.push_back(at(tensor, i / channels / width / height, i / channels / width % height, i / channels % width,
                            i % channels) = uniform(random));
    tensor.unmap();
    return values;
}

static void run_layer(int height, int width, int inputs, int outputs, int kernel, int stride, int pad) {
    const int rows = (height + 2 * pad - kernel) / stride + 1, columns = (width + 2 * pad - kernel) / stride + 1;
    const auto describe = [](CLTensor &tensor, TensorShape shape) {
        tensor.allocator()->init(TensorInfo(shape, 1, DataType::F32, DataLayout::NHWC));
    };
    CLTensor input, weights, output;
    describe(input, TensorShape(inputs, width, height));
    describe(weights, TensorShape(inputs, kernel, kernel, outputs));
    describe(output, TensorShape(outputs, columns, rows));

    const double start = now();
    CLConvolutionLayer convolution;
    convolution.configure(&input, &weights, nullptr, &output, PadStrideInfo(stride, stride, pad, pad));
    const std::vector<float> x = fill(input, 1, height, width, inputs), w = fill(weights, outputs, kernel, kernel, inputs);
    output.allocator()->allocate();
    convolution.run();
    CLScheduler::get().sync();
    const double ready = now();

    double best = INFINITY;  // other work on the machine only ever adds time
    for (int run = 0; run < 5 || now() < ready + 0.25; run++) {
        const double before = now();
        convolution.run();
        CLScheduler::get().sync();
        best = std::min(best, now() - before);
    }

    double error = 0, norm = 0;
    output.map();
    for (int i = 0; i < rows * columns * outputs; i++) {
        const int row = i / outputs / columns, column = i / outputs % columns, k = i % outputs;
        double sum = 0;
        for (int tap = 0; tap < kernel * kernel; tap++) {
            const int y = row * stride + tap / kernel - pad, across = column * stride + tap % kernel - pad;
            if (y >= 0 && y < height && across >= 0 && across < width)
                for (int c = 0; c < inputs; c++)
                    sum += double(x[(y * width + across) * inputs + c]) * w[(k * kernel * kernel + tap) * inputs + c];
        }
        error += std::pow(at(output, 0, row, column, k) - sum, 2);
        norm += sum * sum;
    }
    output.unmap();
    std::cout << 1e6 * best << " " << std::sqrt(error / norm) << " " << ready - start << std::endl;
}

int main(int argc, char **argv) {
    const bool exhaustive = argc > 1 && argv[1] == std::string("--exhaustive");
    CLGEMMHeuristicsHandle heuristics;
    CLTuner tuner(/* tune_new_kernels */ exhaustive);
    tuner.set_tuner_mode(CLTunerMode::EXHAUSTIVE);
    if (argc > 1 && !exhaustive && !heuristics.reload_from_file(argv[1])) {
        std::cerr << "ACL did not take " << argv[1] << "\n";
        return 1;
    }
    if (argc > 2) tuner.load_from_file(argv[2]);
    CLScheduler::get().default_init(&tuner, &heuristics);

    for (int height, width, inputs, outputs, kernel, stride, pad;
         std::cin >> height >> width >> inputs >> outputs >> kernel >> stride >> pad;)
        run_layer(height, width, inputs, outputs, kernel, stride, pad);
}
