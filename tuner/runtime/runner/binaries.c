/* ---- Compiled programs for a bundle. binaries.py says why they are launched first. */

/* Replies with what tells this driver's binaries from others, and with folders that they must not name. */
HANDLER(describe_compiler) {
    static const char *const folders[] = {"HOME", "TMPDIR", "TUNER_CACHE"};
    (void)w;
    WHOLE(d->queue);
    put_text(reply, d->compiler);
    for (size_t i = 0; i < COUNT(folders); i++)
        if (getenv(folders[i])) put_text(reply, getenv(folders[i]));
    return TUNER_RT_OK;
}

static status launch_on_zeros(device *d, ocl_program built, loaded_plan *l, tuner_rt_error *error) {
    for (uint32_t i = 0; i < l->plan->buffer_count; i++) {
        const plan_buffer *buffer = &l->plan->buffers[i];
        TRY(allocate(d, buffer, &l->memory[i], error));
        if (!buffer->image) TRY(fill(d, l->memory[i], 0, (size_t)buffer->size_bytes, error));
    }
    MAKE(l->kernels[0], clCreateKernel, built, l->plan->launches->kernel);
    TRY(set_args(d, l, 0, 1, error));
    TRY(launch_all(d, d->queue, l, 0, 1, 0, NULL, NULL, error));
    CALL(clFinish, d->queue);
    return TUNER_RT_OK;
}

/* Reads a plan of one launch, and runs it. */
static status rehearse(device *d, ocl_program built, reader *r, tuner_rt_error *error) {
    plan p = {0};
    loaded_plan l = {0};
    status result = take_plan(r, &p, 1, error);
    if (!result && (r->bad || p.launch_count != 1)) result = FAIL(error, TUNER_RT_DAMAGED, "%s: a bad request", __func__);
    if (!result) result = start_loading(&l, &p, error);
    if (!result) result = launch_on_zeros(d, built, &l, error);
    unload(d, &l);
    free_plan(&p);
    return result;
}

/* The request has a program, and then any plans to rehearse. The reply is empty if there is no binary to send. */
HANDLER(program_binary) {
    const plan_program program = take_program(r);
    const int rehearses = r->at < r->end;
    unsigned char *binary = NULL;
    status result = TUNER_RT_OK;
    ocl_program built;
    size_t size = 0;
    (void)w;
    if (r->bad || !d->queue) return FAIL(error, TUNER_RT_DAMAGED, "%s: a bad request", __func__);
    TRY(rehearses ? build_source(d, &program, &built, error) : build(d, &program, &built, error));
    while (!result && r->at < r->end) result = rehearse(d, built, r, error);
    if (!result) binary = binary_of(d, built, &size);
    if (binary && size <= MAX_PAYLOAD_BYTES) put(reply, binary, size);
    free(binary);
    if (rehearses) d->cl.clReleaseProgram(built);
    forget_programs(d);
    return result;
}
