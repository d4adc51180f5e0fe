/* ---- All that differs between Windows and POSIX */

#ifdef _WIN32

#define PATH_SEPARATORS "/\\"
#define BATCHES_LAUNCHES 1 /* the display driver does, and allows a whole batch two seconds */
#define READ_MODE "rbN" /* no child process inherits the file */
#define CACHE_PLACES {"LOCALAPPDATA", "/conv-tuner/runtime"}

static void *open_library(const char *path) { return LoadLibraryA(path); }

static void *find_routine(void *library, const char *name) {
    return (void *)(uintptr_t)GetProcAddress((HMODULE)library, name);
}

static const char *library_failure(void) {
    return GetLastError() == ERROR_BAD_EXE_FORMAT ? "it is not a library for this kind of program"
                                                  : "it, or a library that it needs, could not be loaded";
}

static void make_folder(const char *path) { CreateDirectoryA(path, NULL); }
static int replace_file(const char *from, const char *to) { return !MoveFileExA(from, to, MOVEFILE_REPLACE_EXISTING); }

/* Fills in the XXXXXX at the end of `path`, and creates that file. No two live threads have one number. */
static FILE *create_draft(char *path) {
    snprintf(path + strlen(path) - 6, 7, "%06lx", GetCurrentThreadId() & 0xFFFFFF);
    return fopen(path, "wbN");
}

#else

#define PATH_SEPARATORS "/"
#define BATCHES_LAUNCHES 0
#define READ_MODE "rbe"
#define CACHE_PLACES {"XDG_CACHE_HOME", "/conv-tuner/runtime"}, {"HOME", "/.cache/conv-tuner/runtime"}

static void *open_library(const char *path) { return dlopen(path, RTLD_LAZY | RTLD_LOCAL); }
static void *find_routine(void *library, const char *name) { return dlsym(library, name); }
static const char *library_failure(void) { return dlerror(); }
static void make_folder(const char *path) { mkdir(path, 0700); }
static int replace_file(const char *from, const char *to) { return rename(from, to); }

static FILE *create_draft(char *path) {
    int descriptor = mkstemp(path);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    if (descriptor >= 0 && !file) close(descriptor), remove(path);
    return file;
}

#endif
