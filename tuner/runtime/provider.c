/* A plug-in execution provider for ONNX Runtime, which runs the EPContext nodes of `tuner export --format onnx`.
 *
 *     cc -std=c99 -O2 -shared -fPIC -fvisibility=hidden provider.c -o libtuner_provider.so -ldl -lpthread
 *     gcc -std=c99 -O2 -shared provider.c -o tuner_provider.dll     (on Windows, with mingw-w64)
 */
#include "tuner_runtime.c"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
typedef CRITICAL_SECTION mutex;
#define create_mutex InitializeCriticalSection
#define destroy_mutex DeleteCriticalSection
#define lock_mutex EnterCriticalSection
#define unlock_mutex LeaveCriticalSection
#else
#include <pthread.h>
#define EXPORTED __attribute__((visibility("default")))
typedef pthread_mutex_t mutex;
#define create_mutex(lock) pthread_mutex_init(lock, NULL)
#define destroy_mutex pthread_mutex_destroy
#define lock_mutex pthread_mutex_lock
#define unlock_mutex pthread_mutex_unlock
#endif

#include "provider/interface.h"
#include "provider/nodes.c"
#include "provider/bundles.c"

#define PROVIDER_NAME "TunerExecutionProvider"
#define TOKEN_START "python:"

/* ---- Nodes that stand for a `Model`. Only the Python program that made a token knows it. */

typedef struct {
    const context_node *node;
    ort_thing context;
    tuner_rt_error *error;
} python_call;

/* Returns 0 once it has written the outputs, and else writes a message of up to `room` bytes. */
typedef int python_run(const char *token, const given_tensor *inputs, python_call *call, char *message, size_t room);

static python_run *run_in_python;

EXPORTED void tuner_provider_serve(python_run *run) { run_in_python = run; }

EXPORTED void tuner_provider_use_opencl(const char *path) { snprintf(pythons_opencl, sizeof pythons_opencl, "%s", path); }

/* Sets `y->data` to the place for an output, or leaves it NULL if that is not wanted. */
EXPORTED int tuner_provider_output(python_call *call, size_t number, given_tensor *y) {
    size_t place = number < call->node->outputs.count ? call->node->outputs.places[number] : UNUSED_PORT;
    return place == UNUSED_PORT ? 0 : (int)make_output(call->context, place, y, call->error);
}

/* ---- A node */

static ort_status compute(void *self, void *state, ort_thing context) {
    context_node *n = (context_node *)self;
    tuner_rt_error error;
    python_call call = {n, context, &error};
    given_tensor *inputs = (given_tensor *)calloc(n->inputs.count + 1, sizeof *inputs);
    status result = inputs ? TUNER_RT_OK : out_of_memory(&error);
    (void)state;
    for (size_t i = 0; i < n->inputs.count && !result; i++)
        result = read_input(context, n->inputs.places[i], &inputs[i], &error);
    if (!result && n->token) {
        describe_error(&error, TUNER_RT_BAD_ARGUMENT, "the model did not finish");
        result = run_in_python(n->token, inputs, &call, error.message, sizeof error.message) ? error.status : result;
    } else if (!result) {
        result = run_bundle(n, inputs, context, &error);
    }
    free(inputs);
    return to_ort(result, &error);
}

static ort_status create_state(void *self, ort_thing context, void **state) { return (void)context, *state = self, NULL; }

static void release_state(void *self, void *state) { (void)self, (void)state; }

static status load_node(context_node *n, ort_thing graph, ort_thing fused, tuner_rt_error *error) {
    ort_thing node;
    char *bytes = NULL;
    size_t size;
    status result;
    ASK(Graph_GetNodes, graph, &node, 1);
    TRY(match_ports(node, fused, 0, &n->inputs, error));
    TRY(match_ports(node, fused, 1, &n->outputs, error));
    if ((result = text_attribute(node, "ep_cache_context", &bytes, &size, error))) return free(bytes), result;
    if (!run_in_python || strncmp(bytes, TOKEN_START, strlen(TOKEN_START))) return open_bundle(n, bytes, size, error);
    n->token = bytes;
    return TUNER_RT_OK;
}

/* ---- A session's provider */

static status claim(ort_thing node, ort_thing claims, tuner_rt_error *error) {
    const char *kind;
    char *source = NULL;
    size_t size;
    status result;
    int ours;
    ASK(Node_GetOperatorType, node, &kind);
    if (strcmp(kind, "EPContext")) return TUNER_RT_OK;
    result = text_attribute(node, "source", &source, &size, error);
    ours = !result && !strcmp(source, PROVIDER_NAME);
    free(source);
    if (ours) ASK(EpGraphSupportInfo_AddNodesToFuse, claims, &node, 1, NULL);
    return result;
}

static ort_status get_capability(void *self, ort_thing graph, ort_thing claims) {
    tuner_rt_error error;
    size_t count = 0;
    status result = from_ort(ort.Graph_GetNumNodes(graph, &count), "Graph_GetNumNodes", &error);
    ort_thing *nodes = (ort_thing *)calloc(count + 1, sizeof *nodes);
    (void)self;
    if (!nodes) result = out_of_memory(&error);
    if (!result && count) result = from_ort(ort.Graph_GetNodes(graph, nodes, count), "Graph_GetNodes", &error);
    for (size_t i = 0; i < count && !result; i++) result = claim(nodes[i], claims, &error);
    free(nodes);
    return to_ort(result, &error);
}

static void release_nodes(void *self, void **nodes, size_t count) {
    (void)self;
    for (size_t i = 0; i < count; i++) free_node((context_node *)nodes[i]), nodes[i] = NULL;
}

static ort_status compile(void *self, const ort_thing *graphs, const ort_thing *fused, size_t count, void **nodes,
                          ort_thing *contexts) {
    const ort_computer computer = {ORT_VERSION, create_state, compute, release_state};
    tuner_rt_error error;
    status result = TUNER_RT_OK;
    size_t made = 0;
    (void)contexts;
    while (made < count && !result) {
        context_node *n = (context_node *)(nodes[made] = calloc(1, sizeof *n));
        if (n) n->base = computer, n->owner = (provider *)self;
        result = n ? load_node(n, graphs[made], fused[made], &error) : out_of_memory(&error);
        made++;
    }
    if (result) release_nodes(self, nodes, made);
    return to_ort(result, &error);
}

/* ---- The factory */

static const char *name_of(ort_thing self) { return (void)self, PROVIDER_NAME; }
static const char *vendor_of(ort_thing self) { return (void)self, "tuner"; }
static const char *version_of(ort_thing self) { return (void)self, "1.0.0"; }
static uint32_t vendor_number(ort_thing self) { return (void)self, 0; }
static _Bool has_streams(ort_thing self) { return (void)self, 0; }
static ort_status no_transfer(ort_thing self, void **made) { return (void)self, *made = NULL; }

static ort_status no_allocator(ort_thing self, ort_thing memory, ort_thing options, void **made) {
    return (void)self, (void)memory, (void)options, *made = NULL;
}

/* It is listed for the CPU, in whose memory its tensors are. Each bundle names its own OpenCL device. */
static ort_status list_devices(ort_thing self, const ort_thing *hardware, size_t count, ort_thing *listed, size_t room,
                               size_t *listed_count) {
    *listed_count = 0;
    for (size_t i = 0; i < count && room; i++) {
        ort_status failure;
        if (ort.HardwareDevice_Type(hardware[i]) != ORT_CPU) continue;
        *listed_count = !(failure = ort.CreateEpDevice(self, hardware[i], NULL, NULL, listed));
        return failure;
    }
    return NULL;
}

static ort_status create_provider(ort_thing self, ort_thing hardware, ort_thing metadata, size_t count,
                                  ort_thing options, ort_thing logger, void **made) {
    const ort_provider base = {ORT_VERSION, name_of, get_capability, compile, release_nodes, {NULL}};
    provider *p = (provider *)(*made = calloc(1, sizeof *p));
    tuner_rt_error error;
    (void)self, (void)hardware, (void)metadata, (void)count, (void)options, (void)logger;
    if (!p) return to_ort(out_of_memory(&error), &error);
    p->base = base;
    create_mutex(&p->lock);
    return NULL;
}

static void release_provider(ort_thing self, void *made) {
    provider *p = (provider *)made;
    (void)self;
    close_queue(&p->d);
    destroy_mutex(&p->lock);
    free(p);
}

static void take_routines(ort_thing api) {
    void *const *table = (void *const *)api;
#define ORT_LOAD(place, result, name, ...) set_routine(&ort.name, table[place]);
    ORT_ROUTINES(ORT_LOAD)
    table = (void *const *)ort.GetEpApi();
    ORT_PROVIDER_ROUTINES(ORT_LOAD)
}

EXPORTED ort_status CreateEpFactories(const char *name, const ort_base *base, ort_thing logger, ort_thing *factories,
                                      size_t room, size_t *count) {
    static ort_factory factory = {ORT_VERSION, name_of, vendor_of, list_devices, create_provider, release_provider,
                                  vendor_number, version_of, NULL, no_allocator, NULL, no_transfer, has_streams, {NULL}};
    ort_thing api = base->GetApi(ORT_VERSION);
    (void)name, (void)logger;
    if (!api) {
        set_routine(&ort.CreateStatus, *(void *const *)base->GetApi(1));
        return ort.CreateStatus(1, "tuner: the provider needs ONNX Runtime 1.24 or later");
    }
    take_routines(api);
    if ((*count = room > 0)) factories[0] = &factory;
    return NULL;
}

EXPORTED ort_status ReleaseEpFactory(ort_thing factory) { return (void)factory, NULL; }
