/* An OpenCL library that miscompiles. In a source that holds $FAULT_IF, it puts $FAULT after the last $FAULT_AT. If
 * $FAULT is "abort", the compiler itself dies instead. It is linked to a real library, which does everything else. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *clCreateProgramWithSource(void *context, uint32_t count, const char **texts, const size_t *sizes, int32_t *code) {
    void *(*real)(void *, uint32_t, const char **, const size_t *, int32_t *);
    const char *place = getenv("FAULT_AT"), *fault = getenv("FAULT"), *last = NULL;
    char *source = strndup(texts[0], sizes && sizes[0] ? sizes[0] : SIZE_MAX), *changed = NULL;
    void *program;
    *(void **)&real = dlsym(dlopen(REAL, RTLD_NOW), "clCreateProgramWithSource");
    for (const char *at = source; strstr(source, getenv("FAULT_IF")) && (at = strstr(at, place));) last = at += strlen(place);
    if (last && !strcmp(fault, "abort")) abort();
    if (last && asprintf(&changed, "%.*s%s%s", (int)(last - source), source, fault, last) < 0) abort();
    program = last ? real(context, 1, (const char **)&changed, NULL, code) : real(context, count, texts, sizes, code);
    free(source);
    free(changed);
    return program;
}
