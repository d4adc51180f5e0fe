/* The runtime of tuner_runtime.h. Each part builds on those before it, and an export joins them into one file. */
#if !defined(_POSIX_C_SOURCE) && !defined(_GNU_SOURCE) && !defined(__APPLE__) && !defined(_WIN32)
#define _POSIX_C_SOURCE 200809L
#endif

#include "tuner_runtime.h"

#include <errno.h>
#include <float.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#define NOUSER /* its names would clash with ours */
#define NOGDI
#include <sys/utime.h>
#include <io.h>
#include <windows.h>
#else
#include <dlfcn.h>
#include <unistd.h>
#include <utime.h>
#endif

#define MAX_FILE_BYTES ((size_t)256 << 20)    /* of a bundle's plans, or of a built program */
#define MAX_WEIGHT_BYTES ((size_t)1536 << 20) /* so that a whole bundle is within a 32-bit program's file offsets */
#define MAX_ARGS 512
#define MAX_HEADER_WORDS 256 /* of a quantised epilogue */
#define KEPT_PROGRAMS 32
#define DIGEST_CHARS 40
#define PATH_CHARS 4096
#define COUNT(array) (sizeof(array) / sizeof *(array))

#include "parts/system.c"
#include "parts/errors.c"
#include "parts/opencl.c"
#include "parts/reading.c"
#include "parts/store.c"
#include "parts/programs.c"
#include "parts/launching.c"
#include "parts/values.c"
#include "parts/bundle.c"
#include "parts/layers.c"
#include "parts/models.c"
#include "parts/opening.c"
