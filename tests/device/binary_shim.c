/* An OpenCL library that notes in $PROGRAMS_SEEN what each program is made from: "source", or a binary's size. It
 * refuses binaries at the call that $REFUSE names, "create" or "build". A real library does everything else. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *from_binary;

static int refuses(const char *call) { return getenv("REFUSE") && !strcmp(getenv("REFUSE"), call); }

static void note(const size_t *binary_size) {
    FILE *notes = fopen(getenv("PROGRAMS_SEEN"), "a");
    if (binary_size) fprintf(notes, "%zu\n", *binary_size);
    else fputs("source\n", notes);
    fclose(notes);
}

void *clCreateProgramWithSource(void *context, uint32_t count, const char **texts, const size_t *sizes, int32_t *code) {
    void *(*real)(void *, uint32_t, const char **, const size_t *, int32_t *);
    *(void **)&real = dlsym(dlopen(REAL, RTLD_NOW), "clCreateProgramWithSource");
    note(NULL);
    from_binary = NULL;
    return real(context, count, texts, sizes, code);
}

void *clCreateProgramWithBinary(void *context, uint32_t count, void *devices, const size_t *sizes, void *binaries,
                                int32_t *statuses, int32_t *code) {
    void *(*real)(void *, uint32_t, void *, const size_t *, void *, int32_t *, int32_t *);
    *(void **)&real = dlsym(dlopen(REAL, RTLD_NOW), "clCreateProgramWithBinary");
    note(sizes);
    if (refuses("create")) return *code = -42, NULL;
    return from_binary = real(context, count, devices, sizes, binaries, statuses, code);
}

int32_t clBuildProgram(void *program, uint32_t count, void *devices, const char *options, void *notify, void *data) {
    int32_t (*real)(void *, uint32_t, void *, const char *, void *, void *);
    *(void **)&real = dlsym(dlopen(REAL, RTLD_NOW), "clBuildProgram");
    return program == from_binary && refuses("build") ? -42 : real(program, count, devices, options, notify, data);
}
