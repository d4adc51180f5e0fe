/* An OpenCL library that passes its device off as an older Adreno, whose name lacks the model: $ADRENO. It is linked
 * to a real library, which answers everything else. It notes in $ADRENO_CONTEXTS which performance each context asks for. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int32_t clGetDeviceInfo(void *device, uint32_t what, size_t room, void *value, size_t *size) {
    int32_t (*real)(void *, uint32_t, size_t, void *, size_t *);
    char text[64] = "QUALCOMM Adreno(TM)";
    *(void **)&real = dlsym(dlopen(REAL, RTLD_NOW), "clGetDeviceInfo");
    if (what == 0x102F) snprintf(text, sizeof text, "OpenCL 2.0 Adreno(TM) %s", getenv("ADRENO"));
    else if (what == 0x1030) strcpy(text, "cl_qcom_perf_hint");
    else if (what != 0x102B) return real(device, what, room, value, size);
    if (size) *size = strlen(text) + 1;
    if (value) snprintf((char *)value, room, "%s", text);
    return 0;
}

void *clCreateContext(const intptr_t *properties, uint32_t count, void *devices, void *notify, void *data, int32_t *code) {
    void *(*real)(const intptr_t *, uint32_t, void *, void *, void *, int32_t *);
    const int high = properties && properties[0] == 0x40C2 && properties[1] == 0x40C3;
    FILE *notes = fopen(getenv("ADRENO_CONTEXTS"), "a");
    fputs(high ? "high\n" : "normal\n", notes);
    fclose(notes);
    *(void **)&real = dlsym(dlopen(REAL, RTLD_NOW), "clCreateContext");
    return real(high ? NULL : properties, count, devices, notify, data, code);
}
