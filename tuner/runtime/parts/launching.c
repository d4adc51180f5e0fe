/* ---- Launching a plan */

typedef struct {
    const plan *plan;
    ocl_mem *memory;     /* for each buffer, a reference or NULL */
    ocl_kernel *kernels; /* one for each launch */
} loaded_plan;

/* Either way, `l` is the caller's to unload. */
static status start_loading(loaded_plan *l, const plan *p, tuner_rt_error *error) {
    l->plan = p;
    l->memory = (ocl_mem *)calloc(p->buffer_count + 1, sizeof *l->memory);
    l->kernels = (ocl_kernel *)calloc(p->launch_count, sizeof *l->kernels);
    return l->memory && l->kernels ? TUNER_RT_OK : out_of_memory(error);
}

static void release(device *d, ocl_mem *memory) {
    if (*memory) d->cl.clReleaseMemObject(*memory);
    *memory = NULL;
}

static status allocate_bytes(device *d, uint64_t size, ocl_mem *memory, tuner_rt_error *error) {
    if ((size_t)size != size) return opencl_status(OCL_INVALID_BUFFER_SIZE, "clCreateBuffer", error);
    MAKE(*memory, clCreateBuffer, d->context, OCL_MEM_READ_WRITE, (size_t)size, NULL);
    return TUNER_RT_OK;
}

static status allocate(device *d, const plan_buffer *buffer, ocl_mem *memory, tuner_rt_error *error) {
    ocl_image_format format = {OCL_RGBA, buffer->image == HALF_IMAGE ? OCL_HALF_FLOAT : OCL_FLOAT};
    ocl_image_desc image = {OCL_MEM_OBJECT_IMAGE2D, buffer->width, buffer->height, 0, 0, 0, 0, 0, 0, NULL};
    if (!buffer->image) return allocate_bytes(d, buffer->size_bytes, memory, error);
    MAKE(*memory, clCreateImage, d->context, OCL_MEM_READ_WRITE, &format, &image, NULL);
    return TUNER_RT_OK;
}

/* Goes program by program, since a model has more of them than the device keeps. */
static status make_kernels(device *d, loaded_plan *l, const plan_program *programs, tuner_rt_error *error) {
    const plan_launch *launches = l->plan->launches;
    for (uint32_t first = 0; first < l->plan->launch_count; first++) {
        ocl_program built;
        if (l->kernels[first]) continue;
        TRY(build(d, &programs[launches[first].program], &built, error));
        for (uint32_t i = first; i < l->plan->launch_count; i++)
            if (launches[i].program == launches[first].program)
                MAKE(l->kernels[i], clCreateKernel, built, launches[i].kernel);
    }
    return TUNER_RT_OK;
}

static void unload(device *d, loaded_plan *l) {
    for (uint32_t i = 0; l->kernels && i < l->plan->launch_count; i++)
        if (l->kernels[i]) d->cl.clReleaseKernel(l->kernels[i]);
    for (uint32_t i = 0; l->memory && i < l->plan->buffer_count; i++) release(d, &l->memory[i]);
    free(l->kernels);
    free(l->memory);
}

/* Reads the next of a launch's arguments into `*value`, and returns whether that is a buffer's number. */
static int take_arg(reader *args, uint32_t *value) {
    uint32_t is_buffer = take_u32(args);
    *value = take_u32(args);
    return is_buffer != 0;
}

/* Sets the arguments of the launches from `first` up to `stop`, except for buffers that are not there yet. */
static status set_args(device *d, const loaded_plan *l, uint32_t first, uint32_t stop, tuner_rt_error *error) {
    for (uint32_t i = first; i < stop; i++) {
        reader args = l->plan->launches[i].args;
        for (uint32_t arg = 0, value; arg < l->plan->launches[i].arg_count; arg++) {
            if (!take_arg(&args, &value)) CALL(clSetKernelArg, l->kernels[i], arg, 4, &value);
            else if (l->memory[value]) CALL(clSetKernelArg, l->kernels[i], arg, sizeof(ocl_mem), &l->memory[value]);
        }
    }
    return TUNER_RT_OK;
}

/* Gives a caller's buffer to the launches of a run that take the buffer numbered `wanted`. */
static status set_buffer_args(device *d, const loaded_plan *l, uint32_t wanted, ocl_mem buffer, tuner_rt_error *error) {
    for (uint32_t i = l->plan->prepare_count; i < l->plan->launch_count; i++) {
        reader args = l->plan->launches[i].args;
        for (uint32_t arg = 0, number; arg < l->plan->launches[i].arg_count; arg++)
            if (take_arg(&args, &number) && number == wanted)
                CALL(clSetKernelArg, l->kernels[i], arg, sizeof buffer, &buffer);
    }
    return TUNER_RT_OK;
}

/* Queues the launches from `first` up to `stop`. An event slows a launch, so only the last makes one, if asked. */
static status launch_all(device *d, ocl_queue queue, const loaded_plan *l, uint32_t first, uint32_t stop,
                         uint32_t wait_count, const ocl_event *wait_for, ocl_event *event, tuner_rt_error *error) {
    for (uint32_t i = first; i < stop; i++, wait_count = 0) {
        const plan_launch *launch = &l->plan->launches[i];
        CALL(clEnqueueNDRangeKernel, queue, l->kernels[i], launch->dimensions, launch->offset[0] ? launch->offset : NULL,
             launch->size, launch->local_size, wait_count, wait_count ? wait_for : NULL, i + 1 == stop ? event : NULL);
        if (d->flushes && ++d->unflushed % 16 == 0) CALL(clFlush, queue);
    }
    return TUNER_RT_OK;
}

static status run_preparation(device *d, const loaded_plan *l, tuner_rt_error *error) {
    TRY(set_args(d, l, 0, l->plan->launch_count, error));
    TRY(launch_all(d, d->queue, l, 0, l->plan->prepare_count, 0, NULL, NULL, error));
    CALL(clFinish, d->queue);
    return TUNER_RT_OK;
}

/* Frees the weights and temporaries that only the first `done` launches take. A user's run may read the weights. */
static void drop_spent(device *d, loaded_plan *l, uint32_t done) {
    for (uint32_t i = 0; i < l->plan->buffer_count; i++) {
        const plan_buffer *buffer = &l->plan->buffers[i];
        if ((buffer->role == WEIGHTS || buffer->role == TEMPORARY) && buffer->used_until <= done) release(d, &l->memory[i]);
    }
}
