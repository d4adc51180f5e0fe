/* ---- Errors */

typedef tuner_rt_status status;

#define TRY(call)                                 \
    do {                                          \
        status tried = (call);                    \
        if (tried != TUNER_RT_OK) return tried;   \
    } while (0)

static void start_error(tuner_rt_error *error, status code) {
    if (!error) return;
    error->status = code;
    error->opencl = 0;
    error->message[0] = 0;
}

/* Adds to the error's message, as far as there is room. */
#ifdef __MINGW_PRINTF_FORMAT
__attribute__((format(__MINGW_PRINTF_FORMAT, 2, 3)))
#elif defined(__GNUC__)
__attribute__((format(printf, 2, 3)))
#endif
static void add_to_error(tuner_rt_error *error, const char *format, ...) {
    va_list args;
    size_t length;
    if (!error) return;
    length = strlen(error->message);
    va_start(args, format);
    vsnprintf(error->message + length, sizeof error->message - length, format, args);
    va_end(args);
}

#define describe_error(error, code, ...) (start_error(error, code), add_to_error(error, __VA_ARGS__))
#define FAIL(error, code, ...) (describe_error(error, code, __VA_ARGS__), code)
#define NEED(pointer) \
    if (!(pointer)) return FAIL(error, TUNER_RT_BAD_ARGUMENT, "%s: `" #pointer "` is NULL", __func__)

static status out_of_memory(tuner_rt_error *error) {
    return FAIL(error, TUNER_RT_OUT_OF_MEMORY, "the host ran out of memory");
}

static status opencl_status(int32_t code, const char *routine, tuner_rt_error *error) {
    if (code == 0) return TUNER_RT_OK;
    describe_error(error, TUNER_RT_OPENCL_ERROR, "%s failed with OpenCL error %d", routine, (int)code);
    if (error) error->opencl = code;
    return TUNER_RT_OPENCL_ERROR;
}

/* These use the `d` and `error` in scope, and return from the function if OpenCL fails. */
#define CALL(routine, ...) TRY(opencl_status(d->cl.routine(__VA_ARGS__), #routine, error))
#define MAKE(result, routine, ...)                       \
    do {                                                 \
        int32_t made = 0;                                \
        (result) = d->cl.routine(__VA_ARGS__, &made);    \
        if (made) (result) = NULL;                       \
        TRY(opencl_status(made, #routine, error));       \
    } while (0)
