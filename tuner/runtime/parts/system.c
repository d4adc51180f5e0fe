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

/* As POSIX's pread. */
static long long read_at(FILE *file, void *into, size_t size, uint64_t offset) {
    OVERLAPPED place;
    DWORD count;
    memset(&place, 0, sizeof place);
    place.Offset = (DWORD)offset, place.OffsetHigh = (DWORD)(offset >> 32);
    if (ReadFile((HANDLE)_get_osfhandle(_fileno(file)), into, size < 1 << 30 ? (DWORD)size : 1 << 30, &count, &place))
        return count;
    errno = EIO;
    return GetLastError() == ERROR_HANDLE_EOF ? 0 : -1;
}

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

static long long read_at(FILE *file, void *into, size_t size, uint64_t offset) {
    return pread(fileno(file), into, size, (off_t)offset);
}

static FILE *create_draft(char *path) {
    int descriptor = mkstemp(path);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    if (descriptor >= 0 && !file) close(descriptor), remove(path);
    return file;
}

#endif
