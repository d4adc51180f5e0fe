/* ---- Reading ONNX Runtime's nodes and tensors */

static struct {
#define ORT_MEMBER(place, result, name, ...) result (*name)(__VA_ARGS__);
    ORT_ROUTINES(ORT_MEMBER)
    ORT_PROVIDER_ROUTINES(ORT_MEMBER)
} ort;

static status from_ort(ort_status failure, const char *routine, tuner_rt_error *error) {
    if (!failure) return TUNER_RT_OK;
    ort.ReleaseStatus(failure);
    return FAIL(error, TUNER_RT_BAD_ARGUMENT, "ONNX Runtime's %s failed", routine);
}

/* Uses the `error` in scope, and returns from the function if ONNX Runtime fails. */
#define ASK(routine, ...) TRY(from_ort(ort.routine(__VA_ARGS__), #routine, error))

static ort_status to_ort(status result, const tuner_rt_error *error) {
    char message[sizeof error->message + 8];
    if (!result) return NULL;
    snprintf(message, sizeof message, "tuner: %s", error->message);
    return ort.CreateStatus(ORT_PROVIDER_FAILED, message);
}

/* The text is "" if the node lacks the attribute. The caller frees it. */
static status text_attribute(ort_thing node, const char *name, char **text, size_t *size, tuner_rt_error *error) {
    ort_thing attribute = NULL;
    char none;
    *size = 0;
    from_ort(ort.Node_GetAttributeByName(node, name, &attribute), "", NULL);
    if (attribute) from_ort(ort.ReadOpAttr(attribute, ORT_TEXT_ATTRIBUTE, &none, 0, size), "", NULL);
    if (!(*text = (char *)calloc(*size + 1, 1))) return out_of_memory(error);
    if (*size) ASK(ReadOpAttr, attribute, ORT_TEXT_ATTRIBUTE, *text, *size, size);
    return TUNER_RT_OK;
}

/* The inputs or the outputs of an EPContext node, and the place of each among those that a run is given. */
typedef struct {
    size_t count, *places;
} ports;

#define UNUSED_PORT SIZE_MAX

static status port_name(ort_thing node, int output, size_t at, const char **name, tuner_rt_error *error) {
    ort_thing *values;
    size_t count;
    status result;
    TRY(from_ort((output ? ort.Node_GetNumOutputs : ort.Node_GetNumInputs)(node, &count), "count", error));
    *name = NULL;
    if (at >= count) return TUNER_RT_OK;
    if (!(values = (ort_thing *)calloc(count, sizeof *values))) return out_of_memory(error);
    result = from_ort((output ? ort.Node_GetOutputs : ort.Node_GetInputs)(node, values, count), "list", error);
    *name = "";
    if (!result && values[at]) result = from_ort(ort.GetValueInfoName(values[at], name), "GetValueInfoName", error);
    free(values);
    return result;
}

/* ONNX Runtime runs a node of its own in the place of ours, which may have fewer ports, in another order. */
static status match_ports(ort_thing node, ort_thing fused, int output, ports *p, tuner_rt_error *error) {
    TRY(from_ort((output ? ort.Node_GetNumOutputs : ort.Node_GetNumInputs)(node, &p->count), "count", error));
    if (!(p->places = (size_t *)calloc(p->count + 1, sizeof *p->places))) return out_of_memory(error);
    for (size_t i = 0; i < p->count; i++) {
        const char *ours, *theirs;
        size_t at = 0;
        TRY(port_name(node, output, i, &ours, error));
        do TRY(port_name(fused, output, at++, &theirs, error));
        while (theirs && strcmp(ours, theirs));
        p->places[i] = theirs ? at - 1 : UNUSED_PORT;
        if (!theirs && !output) return FAIL(error, TUNER_RT_DAMAGED, "the node lacks its input %zu", i + 1);
    }
    return TUNER_RT_OK;
}

/* An input of one run. tuner/model/session.py has the same members. */
typedef struct {
    void *data;
    int type; /* as ONNX numbers it */
    size_t rank;
    int64_t shape[TUNER_RT_MAX_RANK];
} given_tensor;

static status describe_tensor(ort_thing info, given_tensor *x, tuner_rt_error *error) {
    ASK(GetTensorElementType, info, &x->type);
    ASK(GetDimensionsCount, info, &x->rank);
    if (x->rank > TUNER_RT_MAX_RANK)
        return FAIL(error, TUNER_RT_BAD_ARGUMENT, "an input has over %d axes", TUNER_RT_MAX_RANK);
    ASK(GetDimensions, info, x->shape, x->rank);
    return TUNER_RT_OK;
}

static status read_input(ort_thing context, size_t place, given_tensor *x, tuner_rt_error *error) {
    ort_thing value, info;
    status result;
    ASK(KernelContext_GetInput, context, place, &value);
    NEED(value);
    ASK(GetTensorTypeAndShape, value, &info);
    result = describe_tensor(info, x, error);
    ort.ReleaseTensorTypeAndShapeInfo(info);
    if (!result) ASK(GetTensorMutableData, value, &x->data);
    return result;
}

/* A model may state another type for the output than we write, and its memory would then be too small. */
static status make_output(ort_thing context, size_t place, given_tensor *y, tuner_rt_error *error) {
    given_tensor made;
    ort_thing value, info;
    status result;
    ASK(KernelContext_GetOutput, context, place, y->shape, y->rank, &value);
    NEED(value);
    ASK(GetTensorTypeAndShape, value, &info);
    result = describe_tensor(info, &made, error);
    ort.ReleaseTensorTypeAndShapeInfo(info);
    TRY(result);
    if (made.type != y->type) return FAIL(error, TUNER_RT_DAMAGED, "an output has another type than its bundle's");
    ASK(GetTensorMutableData, value, &y->data);
    return TUNER_RT_OK;
}
