// Builds programs on the first OpenCL device, and says what their kernels need. It runs none of them.
//
// It first prints the device as a line of JSON. Then each line of its input names a source file and its options,
// with a tab between them. Everything goes to standard error, in order with what Mesa's compilers print there.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static cl_device_id device;
static char text[1 << 24];

// Mesa waits on a fence when it uploads a kernel's constant tables, and the stand-in for Mali's driver makes none.
int drmSyncobjExportSyncFile(int device, unsigned handle, int *fence)
{
    *fence = open("/dev/null", O_RDONLY);
    return 0;
}

static unsigned long number(cl_device_info name)
{
    unsigned long value = 0;
    clGetDeviceInfo(device, name, sizeof value, &value, NULL);
    return value;
}

static void describe(void)
{
    static char name[200], driver[200];
    clGetDeviceInfo(device, CL_DRIVER_VERSION, sizeof driver, driver, NULL);
    clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL);
    clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, sizeof text, text, NULL);
    fprintf(stderr,
            "device {\"name\": \"%s\", \"driver\": \"%s\", \"extensions\": \"%s\", \"compute_units\": %lu, "
            "\"max_work_group_size\": %lu, \"local_memory_bytes\": %lu, \"max_image_size\": [%lu, %lu]}\n",
            name, driver, text, number(CL_DEVICE_MAX_COMPUTE_UNITS), number(CL_DEVICE_MAX_WORK_GROUP_SIZE),
            number(CL_DEVICE_LOCAL_MEM_SIZE), number(CL_DEVICE_IMAGE2D_MAX_WIDTH), number(CL_DEVICE_IMAGE2D_MAX_HEIGHT));
}

static void build(cl_context context, const char *path, const char *options)
{
    FILE *file = fopen(path, "r");
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    const char *source = text;
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    cl_kernel kernels[16];
    cl_uint count = 0;
    if (clBuildProgram(program, 1, &device, options, NULL, NULL)) {
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof text, text, NULL);
        fprintf(stderr, "%s\n", text);
    } else
        clCreateKernelsInProgram(program, 16, kernels, &count);
    for (cl_uint k = 0; k < count; k++) {
        size_t items;
        cl_ulong bytes;
        clGetKernelInfo(kernels[k], CL_KERNEL_FUNCTION_NAME, sizeof text, text, NULL);
        clGetKernelWorkGroupInfo(kernels[k], device, CL_KERNEL_WORK_GROUP_SIZE, sizeof items, &items, NULL);
        clGetKernelWorkGroupInfo(kernels[k], device, CL_KERNEL_PRIVATE_MEM_SIZE, sizeof bytes, &bytes, NULL);
        fprintf(stderr, "kernel %s %zu %lu\n", text, items, (unsigned long)bytes);
        clReleaseKernel(kernels[k]);
    }
    clReleaseProgram(program);
    fflush(stdout);
    fprintf(stderr, "\ndone\n");
}

int main(void)
{
    cl_platform_id platform;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
        return 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    describe();
    for (char line[4096]; fgets(line, sizeof line, stdin);) {
        const char *path = strtok(line, "\t");
        build(context, path, strtok(NULL, "\n"));
    }
}
