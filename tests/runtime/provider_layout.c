/* Compiles only if provider/interface.h agrees with ONNX Runtime's own headers. */
#include <stddef.h>
#include <stdint.h>

#include "onnxruntime_c_api.h"
#include "provider/interface.h"

#define SAME(a, b) _Static_assert((size_t)(a) == (size_t)(b), #a " is not " #b);
#define IN_API(place, result, name, ...) SAME(offsetof(OrtApi, name), place * sizeof(void *))
#define IN_PROVIDER_API(place, result, name, ...) SAME(offsetof(OrtEpApi, name), place * sizeof(void *))
#define COMPUTER(name) SAME(offsetof(OrtNodeComputeInfo, name), offsetof(ort_computer, name))
#define PROVIDER(name) SAME(offsetof(OrtEp, name), offsetof(ort_provider, name))
#define FACTORY(name) SAME(offsetof(OrtEpFactory, name), offsetof(ort_factory, name))

ORT_ROUTINES(IN_API)
ORT_PROVIDER_ROUTINES(IN_PROVIDER_API)
SAME(ORT_API_VERSION, ORT_VERSION) SAME(ORT_EP_FAIL, ORT_PROVIDER_FAILED)
SAME(ORT_OP_ATTR_STRING, ORT_TEXT_ATTRIBUTE) SAME(OrtHardwareDeviceType_CPU, ORT_CPU)
SAME(offsetof(OrtApiBase, GetApi), offsetof(ort_base, GetApi))
SAME(sizeof(OrtNodeComputeInfo), sizeof(ort_computer)) COMPUTER(CreateState) COMPUTER(Compute) COMPUTER(ReleaseState)
SAME(sizeof(OrtEp), sizeof(ort_provider))
PROVIDER(GetName) PROVIDER(GetCapability) PROVIDER(Compile) PROVIDER(ReleaseNodeComputeInfos)
SAME(sizeof(OrtEpFactory), sizeof(ort_factory))
FACTORY(GetName) FACTORY(GetVendor) FACTORY(GetSupportedDevices) FACTORY(CreateEp) FACTORY(ReleaseEp)
FACTORY(GetVendorId) FACTORY(GetVersion) FACTORY(CreateAllocator) FACTORY(CreateDataTransfer) FACTORY(IsStreamAware)
