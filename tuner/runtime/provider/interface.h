/* ---- ONNX Runtime's interface for plug-in providers, as far as it is used here
 *
 * Its wheels have no headers, so this says where its routines and members are. They keep their places from
 * release to release. tests/runtime/provider_layout.c compares each with ONNX Runtime's own headers.
 */

enum { ORT_VERSION = 24, ORT_PROVIDER_FAILED = 11, ORT_TEXT_ATTRIBUTE = 5, ORT_CPU = 0 };

typedef void *ort_status; /* NULL for success */
typedef const void *ort_thing;

/* Each has its place in OrtApi, its result, its name and its arguments. */
#define ORT_ROUTINES(X)                                                                           \
    X(0, ort_status, CreateStatus, int, const char *)                                             \
    X(51, ort_status, GetTensorMutableData, ort_thing, void **)                                   \
    X(60, ort_status, GetTensorElementType, ort_thing, int *)                                     \
    X(61, ort_status, GetDimensionsCount, ort_thing, size_t *)                                    \
    X(62, ort_status, GetDimensions, ort_thing, int64_t *, size_t)                                \
    X(65, ort_status, GetTensorTypeAndShape, ort_thing, ort_thing *)                              \
    X(90, ort_status, KernelContext_GetInput, ort_thing, size_t, ort_thing *)                     \
    X(91, ort_status, KernelContext_GetOutput, ort_thing, size_t, const int64_t *, size_t, ort_thing *) \
    X(93, void, ReleaseStatus, ort_status)                                                        \
    X(99, void, ReleaseTensorTypeAndShapeInfo, ort_thing)                                         \
    X(272, ort_status, ReadOpAttr, ort_thing, int, void *, size_t, size_t *)                      \
    X(289, ort_status, GetValueInfoName, ort_thing, const char **)                                \
    X(307, int, HardwareDevice_Type, ort_thing)                                                   \
    X(317, ort_thing, GetEpApi, void)                                                             \
    X(344, ort_status, Graph_GetNumNodes, ort_thing, size_t *)                                    \
    X(345, ort_status, Graph_GetNodes, ort_thing, ort_thing *, size_t)                            \
    X(350, ort_status, Node_GetOperatorType, ort_thing, const char **)                            \
    X(353, ort_status, Node_GetNumInputs, ort_thing, size_t *)                                    \
    X(354, ort_status, Node_GetInputs, ort_thing, ort_thing *, size_t)                            \
    X(355, ort_status, Node_GetNumOutputs, ort_thing, size_t *)                                   \
    X(356, ort_status, Node_GetOutputs, ort_thing, ort_thing *, size_t)                           \
    X(361, ort_status, Node_GetAttributeByName, ort_thing, const char *, ort_thing *)

/* Likewise in OrtEpApi. */
#define ORT_PROVIDER_ROUTINES(X)                                                              \
    X(0, ort_status, CreateEpDevice, ort_thing, ort_thing, ort_thing, ort_thing, ort_thing *) \
    X(2, ort_status, EpGraphSupportInfo_AddNodesToFuse, ort_thing, const ort_thing *, size_t, ort_thing)

typedef struct {
    ort_thing (*GetApi)(uint32_t);
} ort_base;

typedef struct {
    uint32_t version;
    ort_status (*CreateState)(void *, ort_thing, void **);
    ort_status (*Compute)(void *, void *, ort_thing);
    void (*ReleaseState)(void *, void *);
} ort_computer;

typedef struct {
    uint32_t version;
    const char *(*GetName)(ort_thing);
    ort_status (*GetCapability)(void *, ort_thing, ort_thing);
    ort_status (*Compile)(void *, const ort_thing *, const ort_thing *, size_t, void **, ort_thing *);
    void (*ReleaseNodeComputeInfos)(void *, void **, size_t);
    void *optional[10];
} ort_provider;

typedef struct {
    uint32_t version;
    const char *(*GetName)(ort_thing), *(*GetVendor)(ort_thing);
    ort_status (*GetSupportedDevices)(ort_thing, const ort_thing *, size_t, ort_thing *, size_t, size_t *);
    ort_status (*CreateEp)(ort_thing, ort_thing, ort_thing, size_t, ort_thing, ort_thing, void **);
    void (*ReleaseEp)(ort_thing, void *);
    uint32_t (*GetVendorId)(ort_thing);
    const char *(*GetVersion)(ort_thing);
    void *ValidateCompiledModelCompatibilityInfo;
    ort_status (*CreateAllocator)(ort_thing, ort_thing, ort_thing, void **);
    void *ReleaseAllocator;
    ort_status (*CreateDataTransfer)(ort_thing, void **);
    _Bool (*IsStreamAware)(ort_thing);
    void *optional[5];
} ort_factory;
