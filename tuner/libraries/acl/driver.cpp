// Runs ACL's convolution functions for the tuner, through ACL's public headers alone.
//
//   driver PLATFORM DEVICE DRIVER_VERSION
//
// Each line of input is a command, and gets a line that starts with "ok", "refused" or "error". During a command, the
// driver may ask for a built program or hand one over. driver.py is the other end.

#include <arm_compute/core/CL/CLHelpers.h>
#include <arm_compute/core/CL/CLKernelLibrary.h>
#include <arm_compute/core/Version.h>
#include <arm_compute/runtime/CL/CLGEMMHeuristicsHandle.h>
#include <arm_compute/runtime/CL/CLScheduler.h>
#include <arm_compute/runtime/CL/CLTensor.h>
#include <arm_compute/runtime/CL/CLTuner.h>
#include <arm_compute/runtime/CL/functions/CLConvolutionLayer.h>
#include <arm_compute/runtime/CL/functions/CLDepthwiseConvolutionLayer.h>
#include <arm_compute/runtime/CL/functions/CLDirectConvolutionLayer.h>
#include <arm_compute/runtime/CL/functions/CLFFTConvolutionLayer.h>
#include <arm_compute/runtime/CL/functions/CLGEMMConvolutionLayer.h>
#include <arm_compute/runtime/CL/functions/CLWinogradConvolutionLayer.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>

using namespace arm_compute;
using Clock = std::chrono::steady_clock;
using std::string;

static FILE *replies;

static void say(string line) {
    std::replace(line.begin(), line.end(), '\n', ' ');
    fprintf(replies, "%s\n", line.c_str());
    fflush(replies);
}

static double microseconds(Clock::time_point since) {
    return std::chrono::duration<double, std::micro>(Clock::now() - since).count();
}

struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// ---- Built programs come from the tuner's cache, so that one process can build what another measures.

static std::map<cl_program, cl::Program> cached;  // by the unbuilt program that ACL holds

static void use_the_tuners_cache() {
    auto &calls = CLSymbols::get();
    calls.clBuildProgram_ptr = [build = calls.clBuildProgram_ptr](cl_program held, cl_uint count, const cl_device_id *devices,
                                                                  const char *options, auto, void *) {
        const cl::Program program(held, true);
        const string key = std::to_string(std::hash<string>()(program.getInfo<CL_PROGRAM_SOURCE>())) + " " + options;
        say("wanted " + key);
        string size;
        std::getline(std::cin, size);
        std::vector<unsigned char> binary(std::stoul(size));
        std::cin.read(reinterpret_cast<char *>(binary.data()), binary.size());
        cached.erase(held);
        if (!binary.empty()) {
            cl::Program loaded(CLScheduler::get().context(), {CLKernelLibrary::get().get_device()}, {binary});
            if (loaded() && build(loaded(), count, devices, options, nullptr, nullptr) == CL_SUCCESS) {
                cached[held] = loaded;
                return cl_int(CL_SUCCESS);
            }
        }
        const cl_int status = build(held, count, devices, options, nullptr, nullptr);
        if (status == CL_SUCCESS) {
            binary = program.getInfo<CL_PROGRAM_BINARIES>().at(0);
            say("built " + std::to_string(binary.size()) + " " + key);
            fwrite(binary.data(), 1, binary.size(), replies);
        }
        return status;
    };
    calls.clCreateKernel_ptr = [create = calls.clCreateKernel_ptr](cl_program held, const char *name, cl_int *status) {
        return create(cached.count(held) ? cached[held]() : held, name, status);
    };
}

// ---- ACL shows a tuner each kernel just before it runs. Only its own CLTuner can read the kernel's ID.

struct EachKernel : ICLTuner {
    std::function<void(ICLKernel &, ITensorPack &)> visit;
    void tune_kernel_static(ICLKernel &) override {}
    void tune_kernel_dynamic(ICLKernel &kernel, ITensorPack &tensors) override { visit(kernel, tensors); }
    void tune_kernel_dynamic(ICLKernel &kernel) override {
        ITensorPack none;
        visit(kernel, none);
    }
};

// A CLTuner "tunes" the kernel with launches that do nothing. That leaves its ID in the tuner's table, and the first
// launch shows ACL's own work-group size. The ID is empty for a kernel that ACL does not tune.
static std::pair<string, cl::NDRange> identify(ICLKernel &kernel, ITensorPack &tensors) {
    const auto launch = CLSymbols::get().clEnqueueNDRangeKernel_ptr;
    std::vector<cl::NDRange> sizes;
    CLTuner tuner;
    tuner.set_tuner_mode(CLTunerMode::RAPID);
    tuner.real_clEnqueueNDRangeKernel = [&](cl_command_queue queue, cl_kernel, cl_uint, const size_t *, const size_t *,
                                            const size_t *local, cl_uint, const cl_event *, cl_event *event) {
        sizes.push_back(local ? cl::NDRange(local[0], local[1], local[2]) : cl::NullRange);
        return clEnqueueMarker(queue, event);
    };
    tuner.tune_kernel_dynamic(kernel, tensors);
    CLSymbols::get().clEnqueueNDRangeKernel_ptr = launch;
    if (sizes.empty()) return {};
    return {tuner.tuning_params_table().begin()->first, sizes[0]};
}

// ---- One layer, and the functions that are configured for it. They share its input and output.

struct Plan {
    CLTensor weights, bias;
    std::unique_ptr<IFunction> function;
    std::map<string, cl::NDRange> wanted;  // work-group sizes, by the start of a kernel's ID
    std::vector<string> kernels;           // the IDs of one run
    CLTuner tuner{false};
};

struct Layer {
    unsigned batch, height, width, inputs, outputs, kernel_h, kernel_w, stride_h, stride_w, top, bottom, left, right,
        dilation_h, dilation_w, groups, out_height, out_width;
    string dtype, layout, activation;
    bool biased;
    float slope;
    CLTensor x, y;
    std::vector<std::unique_ptr<Plan>> plans;

    explicit Layer(std::istream &in) {
        in >> batch >> height >> width >> inputs >> outputs >> kernel_h >> kernel_w >> stride_h >> stride_w >> top >> bottom >>
            left >> right >> dilation_h >> dilation_w >> groups >> dtype >> layout >> biased >> activation >> out_height >>
            out_width >> slope;
        describe(x, image(batch, height, width, inputs));
        describe(y, image(batch, out_height, out_width, outputs));
    }

    TensorShape image(unsigned count, unsigned rows, unsigned columns, unsigned channels) const {
        return layout == "nchw" ? TensorShape(columns, rows, channels, count) : TensorShape(channels, columns, rows, count);
    }

    void describe(CLTensor &tensor, const TensorShape &shape) const {
        TensorInfo info(shape, 1, dtype == "f16" ? DataType::F16 : DataType::F32);
        info.set_data_layout(layout == "nchw" ? DataLayout::NCHW : DataLayout::NHWC);
        tensor.allocator()->init(info);
    }

    template <class Function, class... Options> void configure(Plan &plan, const Options &...options) {
        const PadStrideInfo window(stride_w, stride_h, left, right, top, bottom, DimensionRoundingType::FLOOR);
        CLTensor *bias = biased ? &plan.bias : nullptr;
        const Status status =
            Function::validate(x.info(), plan.weights.info(), bias ? bias->info() : nullptr, y.info(), window, options...);
        if (!status) throw Refusal(status.error_description());
        auto function = std::make_unique<Function>();
        function->configure(&x, &plan.weights, bias, &y, window, options...);
        plan.function = std::move(function);
    }

    void add(const string &function, Plan &plan) {
        using Kind = ActivationLayerInfo::ActivationFunction;
        const ActivationLayerInfo after = activation == "relu"         ? ActivationLayerInfo(Kind::RELU)
                                          : activation == "relu6"      ? ActivationLayerInfo(Kind::BOUNDED_RELU, 6)
                                          : activation == "leaky_relu" ? ActivationLayerInfo(Kind::LEAKY_RELU, slope)
                                                                       : ActivationLayerInfo();
        const Size2D dilation(dilation_w, dilation_h);
        describe(plan.weights, function == "depthwise" ? image(1, kernel_h, kernel_w, outputs)
                                                       : image(outputs, kernel_h, kernel_w, inputs / groups));
        describe(plan.bias, TensorShape(outputs));
        if (function == "default") configure<CLConvolutionLayer>(plan, WeightsInfo(), dilation, after, false, groups);
        if (function == "gemm") configure<CLGEMMConvolutionLayer>(plan, WeightsInfo(), dilation, after, groups);
        if (function == "depthwise") configure<CLDepthwiseConvolutionLayer>(plan, outputs / inputs, after, dilation);
        if (function == "direct") configure<CLDirectConvolutionLayer>(plan, after);
        // These two may use fast math, since the tuner holds each result to the user's own limit.
        if (function == "winograd") configure<CLWinogradConvolutionLayer>(plan, after, true);
        if (function == "fft") configure<CLFFTConvolutionLayer>(plan, after, true);
    }
};

// ACL may pad a tensor's rows.
template <class Visit> static void each_row(CLTensor &tensor, Visit visit) {
    const ITensorInfo &info = *tensor.info();
    tensor.map(true);
    if (!tensor.buffer()) throw std::bad_alloc();
    for (int n = 0; n < int(info.dimension(3)); n++)
        for (int z = 0; z < int(info.dimension(2)); z++)
            for (int row = 0; row < int(info.dimension(1)); row++)
                visit(reinterpret_cast<char *>(tensor.ptr_to_element({0, row, z, n})), info.dimension(0) * info.element_size());
    tensor.unmap();
}

static void fill(CLTensor &tensor, const char *path) {
    std::ifstream file(path, std::ios::binary);
    tensor.allocator()->allocate();
    each_row(tensor, [&](char *row, size_t size) { file.read(row, size); });
    if (!file) throw std::runtime_error(string("cannot read the ") + path);
}

static void run(Plan &plan, ICLTuner *tuner) {
    CLScheduler::get().set_tuner(tuner);
    plan.function->run();
    CLScheduler::get().set_tuner(nullptr);
}

// The work-group sizes reach ACL as they would from a file: in a CLTuner's table.
static void prepare(Plan &plan) {
    fill(plan.weights, "weights");
    fill(plan.bias, "bias");
    plan.function->prepare();
    run(plan, nullptr);
    EachKernel each;
    each.visit = [&](ICLKernel &kernel, ITensorPack &tensors) {
        auto [id, size] = identify(kernel, tensors);
        plan.kernels.push_back(id.empty() ? "other" : id);
        for (const auto &[start, wanted] : plan.wanted)
            if (id.rfind(start, 0) == 0) size = wanted;
        plan.tuner.add_tuning_params(id, CLTuningParams(size));
        plan.tuner.tune_kernel_dynamic(kernel, tensors);
    };
    run(plan, &each);
    CLScheduler::get().sync();
}

// Each kernel's ID and time. The queue is emptied between kernels.
static string profile(Plan &plan) {
    std::vector<double> ends;
    const auto start = Clock::now();
    EachKernel each;
    each.visit = [&](ICLKernel &, ITensorPack &) {
        CLScheduler::get().sync();
        ends.push_back(microseconds(start));
    };
    run(plan, &each);
    CLScheduler::get().sync();
    ends.push_back(microseconds(start));
    string times;
    for (size_t at = 0; at + 1 < ends.size(); at++) times += plan.kernels.at(at) + " " + std::to_string(ends[at + 1] - ends[at]) + " ";
    return times;
}

// Tensors and the MLGO file are in the working directory.
static string answer(const string &command, std::istream &in, std::unique_ptr<Layer> &layer) {
    size_t number, count;
    if (command == "layer") {
        layer.reset();
        if (CLKernelLibrary::get().get_built_programs().size() > 200) CLKernelLibrary::get().clear_programs_cache(), cached.clear();
        layer = std::make_unique<Layer>(in);
    } else if (command == "add") {
        auto plan = std::make_unique<Plan>();
        CLGEMMHeuristicsHandle heuristics;
        string function, start;
        bool has_mlgo;
        in >> function >> has_mlgo;
        for (size_t x, y, z; in >> start >> x >> y >> z;) plan->wanted[start] = cl::NDRange(x, y, z);
        if (has_mlgo && !heuristics.reload_from_file("mlgo")) throw std::runtime_error("ACL did not take the MLGO file");
        CLScheduler::get().default_init(nullptr, has_mlgo ? &heuristics : nullptr);
        layer->add(function, *plan);
        layer->plans.push_back(std::move(plan));
    } else if (command == "prepare") {
        fill(layer->x, "input");
        layer->y.allocator()->allocate();
        for (auto &plan : layer->plans) prepare(*plan);
    } else if (command == "poison" && in >> number) {
        each_row(layer->y, [&](char *row, size_t size) { memset(row, int(number), size); });
        CLScheduler::get().sync();
    } else if (command == "save") {
        std::ofstream file("output", std::ios::binary);
        each_row(layer->y, [&](char *row, size_t size) { file.write(row, size); });
        if (!file.flush()) throw std::runtime_error("cannot write the output");
    } else if (command == "time" && in >> number >> count) {
        Plan &plan = *layer->plans.at(number);
        const auto start = Clock::now();
        while (count--) run(plan, &plan.tuner);
        const double queueing = microseconds(start);
        CLScheduler::get().sync();
        return std::to_string(microseconds(start)) + " " + std::to_string(queueing);
    } else if (command == "profile" && in >> number) {
        return profile(*layer->plans.at(number));
    }
    return "";
}

// Returns ACL's name for the GPU, whether it can read a buffer as an image, and its own version.
static string open(const string &platform_name, const string &device_name, const string &version) {
    if (!opencl_is_available()) throw std::runtime_error("it cannot load OpenCL");
    std::vector<cl::Platform> platforms;
    cl::Platform::get(&platforms);
    for (const cl::Platform &platform : platforms) {
        std::vector<cl::Device> devices;
        if (platform.getInfo<CL_PLATFORM_NAME>().find(platform_name) != string::npos) platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);
        for (cl::Device &device : devices) {
            if (device.getInfo<CL_DEVICE_NAME>().find(device_name) == string::npos) continue;
            if (device.getInfo<CL_DRIVER_VERSION>().find(version) == string::npos) continue;
            cl::Context context(device);
            CLScheduler::get().default_init_with_context(device, context);
            use_the_tuners_cache();
            const bool images = image2d_from_buffer_supported(device) && get_cl_image_pitch_alignment(device);
            return string_from_target(CLScheduler::get().target()) + (images ? " 1 " : " 0 ") + build_information();
        }
    }
    throw std::runtime_error("ACL does not find the device");
}

template <class Work> static void reply(Work work) {
    try {
        say("ok " + work());
    } catch (const Refusal &refusal) {
        say(string("refused ") + refusal.what());
    } catch (const cl::Error &error) {
        say("error " + std::to_string(error.err()) + " " + error.what());
    } catch (const std::exception &error) {
        say(string("error 0 ") + error.what());
    }
}

int main(int, char **argv) {
    replies = fdopen(dup(1), "wb");
    dup2(2, 1);  // drivers print
    std::unique_ptr<Layer> layer;
    reply([&] { return open(argv[1], argv[2], argv[3]); });
    for (string line, command; std::getline(std::cin, line);) {
        std::istringstream in(line);
        in >> command;
        reply([&] { return answer(command, in, layer); });
    }
    _exit(0);  // some OpenCL drivers crash in static destructors
}
