/* ---- Timing the loaded plans */

static status open_profiling(worker *w, tuner_rt_error *error) {
    device *d = &w->device;
    if (!w->profiling) MAKE(w->profiling, clCreateCommandQueue, d->context, d->id, OCL_QUEUE_PROFILING_ENABLE);
    return TUNER_RT_OK;
}

static status make_busy_kernel(worker *w, const plan_program *program, tuner_rt_error *error) {
    device *d = &w->device;
    ocl_program built;
    TRY(open_profiling(w, error));
    if (!w->busy_out) TRY(allocate_bytes(d, 4, &w->busy_out, error));
    TRY(build(d, program, &built, error));
    MAKE(w->keep_busy, clCreateKernel, built, "keep_busy");
    CALL(clSetKernelArg, w->keep_busy, 0, sizeof w->busy_out, &w->busy_out);
    return TUNER_RT_OK;
}

static status keep_busy(worker *w, uint32_t rounds, ocl_event *event, tuner_rt_error *error) {
    device *d = &w->device;
    const size_t one = 1;
    CALL(clSetKernelArg, w->keep_busy, 1, 4, &rounds);
    CALL(clEnqueueNDRangeKernel, w->profiling, w->keep_busy, 1, NULL, &one, &one, 0, NULL, event);
    CALL(clFlush, w->profiling);
    return TUNER_RT_OK;
}

static status seconds_between(device *d, ocl_event first, uint32_t from, ocl_event second, uint32_t to, double *time_s,
                              tuner_rt_error *error) {
    uint64_t from_ns, to_ns;
    CALL(clGetEventProfilingInfo, first, from, 8, &from_ns, NULL);
    CALL(clGetEventProfilingInfo, second, to, 8, &to_ns, NULL);
    *time_s = to_ns > from_ns ? (double)(to_ns - from_ns) / 1e9 : 0;
    return TUNER_RT_OK;
}

static status repeat_into(worker *w, reader burst, ocl_event *events, double *times_s, tuner_rt_error *error) {
    device *d = &w->device;
    const loaded_plan *l = &w->loaded[take_u32(&burst)];
    uint32_t runs = take_u32(&burst), busy_rounds = take_u32(&burst);
    ocl_queue queue = busy_rounds ? w->profiling : d->queue;
    double started = now_s();
    if (busy_rounds) TRY(keep_busy(w, busy_rounds, &events[0], error));
    while (runs--) TRY(launch_all(d, queue, l, l->plan->prepare_count, l->plan->launch_count, 0, NULL, NULL, error));
    if (busy_rounds) TRY(keep_busy(w, 0, &events[1], error));
    times_s[1] = now_s() - started;
    CALL(clFinish, queue);
    times_s[0] = now_s() - started;
    times_s[2] = times_s[3] = 0;
    if (!busy_rounds) return TUNER_RT_OK;
    TRY(seconds_between(d, events[0], OCL_PROFILING_COMMAND_START, events[0], OCL_PROFILING_COMMAND_END, &times_s[2], error));
    return seconds_between(d, events[0], OCL_PROFILING_COMMAND_END, events[1], OCL_PROFILING_COMMAND_START, &times_s[3], error);
}

/* `burst` and the four `times_s` are a `Burst` and a `Timed` of stopwatch.py. */
static status repeat(worker *w, reader burst, double *times_s, tuner_rt_error *error) {
    ocl_event events[2] = {NULL, NULL};
    status result = repeat_into(w, burst, events, times_s, error);
    for (size_t i = 0; i < COUNT(events); i++)
        if (events[i]) w->device.cl.clReleaseEvent(events[i]);
    return result;
}

/* The first burst warms the device up. The others follow with no pause in which it could lower its clock. */
HANDLER(time_bursts) {
    plan_program busy_program = take_program(r);
    double warm_s = take_below(r, 100000) / 1e6, warm_at, times_s[4];
    uint32_t count = take_count(r, 12), any_busy = 0;
    reader bursts = *r;
    for (uint32_t i = 0; i < count; i++) {
        take_below(r, w->plan_count);
        take_below(r, 1 << 12);
        any_busy |= take_below(r, 1 << 27);
    }
    WHOLE(count);
    (void)d;
    if (any_busy && !w->keep_busy) TRY(make_busy_kernel(w, &busy_program, error));
    for (warm_at = now_s() + warm_s; now_s() < warm_at;) TRY(repeat(w, bursts, times_s, error));
    while (take(&bursts, 12) && --count) {
        TRY(repeat(w, bursts, times_s, error));
        for (size_t i = 0; i < COUNT(times_s); i++) put_double(reply, times_s[i]);
    }
    return TUNER_RT_OK;
}

static status profile_into(worker *w, const loaded_plan *l, ocl_event *events, frame *reply, tuner_rt_error *error) {
    device *d = &w->device;
    TRY(open_profiling(w, error));
    for (uint32_t i = l->plan->prepare_count; i < l->plan->launch_count; i++)
        TRY(launch_all(d, w->profiling, l, i, i + 1, 0, NULL, &events[i], error));
    CALL(clFinish, w->profiling);
    for (uint32_t i = l->plan->prepare_count; i < l->plan->launch_count; i++) {
        double time_s;
        TRY(seconds_between(d, events[i], OCL_PROFILING_COMMAND_START, events[i], OCL_PROFILING_COMMAND_END, &time_s, error));
        put_double(reply, time_s);
    }
    return TUNER_RT_OK;
}

/* Runs a plan once, and replies with the seconds of each launch, by its event. */
HANDLER(profile) {
    const loaded_plan *l = &w->loaded[take_below(r, w->plan_count)];
    ocl_event *events;
    status result;
    WHOLE(1);
    if (!(events = (ocl_event *)calloc(l->plan->launch_count, sizeof *events))) return out_of_memory(error);
    result = profile_into(w, l, events, reply, error);
    for (uint32_t i = 0; i < l->plan->launch_count; i++)
        if (events[i]) d->cl.clReleaseEvent(events[i]);
    free(events);
    return result;
}
