/* Runs a model from `tuner export --format onnx` in stock ONNX Runtime, from several sessions and threads.
 *
 *     cc onnxruntime_provider.c -lonnxruntime -lpthread -o run
 *     ./run PROVIDER MODEL INPUT OUTPUT SESSIONS THREADS RUNS
 *
 * The model has one input and one output, of floats. INPUT holds the raw values, and OUTPUT gets them.
 */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "onnxruntime_c_api.h"

enum { MOST = 16 };

static const OrtApi *ort;
static char *input_name, *output_name;
static OrtValue *input, *first_output;
static size_t output_bytes;
static int runs;

static void check(OrtStatus *status) {
    if (!status) return;
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    ort->ReleaseStatus(status);
    exit(1);
}

/* These are the only lines that a program needs for the provider. */
static void add_provider(OrtEnv *env, OrtSessionOptions *options, const char *library) {
    const OrtEpDevice *const *devices;
    size_t count;
    check(ort->RegisterExecutionProviderLibrary(env, "tuner", library));
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (!strcmp(ort->EpDevice_EpName(devices[i]), "TunerExecutionProvider"))
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, NULL, NULL, 0));
}

static void *values_of(OrtValue *tensor) {
    void *values;
    check(ort->GetTensorMutableData(tensor, &values));
    return values;
}

static void read_input(OrtSession *session, OrtAllocator *allocator, const char *path) {
    FILE *file = fopen(path, "rb");
    OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *info;
    int64_t shape[MOST];
    size_t rank, bytes;
    check(ort->SessionGetInputTypeInfo(session, 0, &type));
    check(ort->CastTypeInfoToTensorInfo(type, &info));
    check(ort->GetDimensionsCount(info, &rank));
    check(ort->GetDimensions(info, shape, MOST));
    ort->ReleaseTypeInfo(type);
    check(ort->CreateTensorAsOrtValue(allocator, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    check(ort->GetTensorSizeInBytes(input, &bytes));
    if (!file || fread(values_of(input), 1, bytes, file) != bytes) check(ort->CreateStatus(ORT_FAIL, "no such input"));
    fclose(file);
}

static OrtValue *run(OrtSession *session) {
    OrtValue *output = NULL;
    check(ort->Run(session, NULL, (const char *const *)&input_name, (const OrtValue *const *)&input, 1,
                   (const char *const *)&output_name, 1, &output));
    return output;
}

static void *run_often(void *session) {
    for (int i = 0; i < runs; i++) {
        OrtValue *output = run((OrtSession *)session);
        if (memcmp(values_of(output), values_of(first_output), output_bytes))
            check(ort->CreateStatus(ORT_FAIL, "a run gave another output"));
        ort->ReleaseValue(output);
    }
    return NULL;
}

int main(int count, char **args) {
    int session_count = count == 8 ? atoi(args[5]) : 0, thread_count = count == 8 ? atoi(args[6]) : 0;
    OrtSession *sessions[MOST];
    pthread_t threads[MOST];
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtAllocator *allocator;
    struct timespec start, end;
    FILE *file;
    if (session_count < 1 || session_count > MOST || thread_count < 1 || thread_count > MOST || (runs = atoi(args[7])) < 1)
        return fprintf(stderr, "usage: %s PROVIDER MODEL INPUT OUTPUT SESSIONS THREADS RUNS\n", args[0]), 2;
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "example", &env));
    check(ort->CreateSessionOptions(&options));
    add_provider(env, options, args[1]);
    for (int i = 0; i < session_count; i++) check(ort->CreateSession(env, args[2], options, &sessions[i]));

    check(ort->GetAllocatorWithDefaultOptions(&allocator));
    check(ort->SessionGetInputName(sessions[0], 0, allocator, &input_name));
    check(ort->SessionGetOutputName(sessions[0], 0, allocator, &output_name));
    read_input(sessions[0], allocator, args[3]);
    check(ort->GetTensorSizeInBytes(first_output = run(sessions[0]), &output_bytes));
    if (!(file = fopen(args[4], "wb")) || !fwrite(values_of(first_output), output_bytes, 1, file) || fclose(file))
        check(ort->CreateStatus(ORT_FAIL, "the output cannot be written"));

    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < thread_count; i++) pthread_create(&threads[i], NULL, run_often, sessions[i % session_count]);
    for (int i = 0; i < thread_count; i++) pthread_join(threads[i], NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%.1f us a run\n",
           ((double)(end.tv_sec - start.tv_sec) * 1e6 + (double)(end.tv_nsec - start.tv_nsec) / 1e3) / runs / thread_count);

    ort->ReleaseValue(input), ort->ReleaseValue(first_output);
    check(ort->AllocatorFree(allocator, input_name));
    check(ort->AllocatorFree(allocator, output_name));
    for (int i = 0; i < session_count; i++) ort->ReleaseSession(sessions[i]);
    ort->ReleaseSessionOptions(options);
    check(ort->UnregisterExecutionProviderLibrary(env, "tuner"));
    ort->ReleaseEnv(env);
    return 0;
}
