/* ---- Handing each request to its handler */

static void answer_request(worker *w, const frame *request, frame *reply) {
    static status (*const handlers[REQUESTS])(worker *, device *, reader *, frame *, tuner_rt_error *) = {
        [DEVICES] = list_devices, [OPEN] = open_listed,  [BUILD] = build_program,   [STORE] = store_tensors,
        [DROP] = drop_tensors,    [HOLD] = hold_tensors, [LOAD_PLANS] = load_plans, [POISON] = poison,
        [TIME] = time_bursts,      [PROFILE] = profile,   [COMPARE] = compare,      [KERNELS] = kernel_needs,
        [CLOCKS] = clocks,        [SAMPLE_MODEL] = sample_model, [COMPILER] = describe_compiler,
        [BINARY] = program_binary};
    tuner_rt_error error = {TUNER_RT_DAMAGED, 0, "an unknown request"};
    reader r = reader_of(request->payload, request->size);
    if (request->kind < REQUESTS && handlers[request->kind] &&
        handlers[request->kind](w, &w->device, &r, reply, &error) == TUNER_RT_OK)
        return;
    if (request->kind == HOLD) release_tensors(w); /* nothing half made is left for a later request */
    if (request->kind == LOAD_PLANS) unload_plans(w);
    clear(reply);
    reply->kind = FAILED;
    put_u32(reply, error.status);
    put_u32(reply, (uint32_t)error.opencl);
    put_text(reply, error.message);
}

static void serve(int channel) {
    static worker w;
    unsigned char head[HEAD_BYTES];
    frame request = {0}, reply = {0};
    while (transfer(channel, head, HEAD_BYTES, 0) && read_head(&request, head) &&
           transfer(channel, request.payload, request.size, 0)) {
        answer_request(&w, &request, &reply);
        if (!send_frame(channel, &reply)) break;
        clear(&reply);
    }
}
