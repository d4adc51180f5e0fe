/* ---- Reading plans. Numbers are little-endian; text is its length, its bytes and a zero. */

typedef struct {
    const unsigned char *at, *end;
    int bad; /* once set, every read gives zero or "" */
} reader;

/* zlib's CRC. `t[n]` has the effect of a byte that n more follow, so that long inputs go eight bytes at a step. */
static uint32_t crc32_of(uint32_t crc, const void *bytes, size_t size) {
    const unsigned char *b = (const unsigned char *)bytes;
    uint32_t t[8][256];
    for (uint32_t i = 0; i < 256; i++) {
        t[0][i] = i;
        for (int bit = 0; bit < 8; bit++) t[0][i] = t[0][i] >> 1 ^ (t[0][i] & 1 ? 0xEDB88320u : 0);
    }
    crc = ~crc;
    if (size >= sizeof t) {
        for (size_t n = 1; n < 8; n++)
            for (size_t i = 0; i < 256; i++) t[n][i] = t[n - 1][i] >> 8 ^ t[0][t[n - 1][i] & 255];
        for (; size >= 8; size -= 8, b += 8)
            crc = t[0][b[7]] ^ t[1][b[6]] ^ t[2][b[5]] ^ t[3][b[4]] ^ t[4][b[3] ^ crc >> 24] ^
                  t[5][b[2] ^ (crc >> 16 & 255)] ^ t[6][b[1] ^ (crc >> 8 & 255)] ^ t[7][b[0] ^ (crc & 255)];
    }
    for (; size; size--) crc = crc >> 8 ^ t[0][(crc ^ *b++) & 255];
    return ~crc;
}

static reader reader_of(const void *bytes, size_t size) {
    reader r = {(const unsigned char *)bytes, (const unsigned char *)bytes + size, 0};
    return r;
}

static const unsigned char *take(reader *r, size_t size) {
    if (r->bad || size > (size_t)(r->end - r->at)) {
        r->bad = 1;
        return NULL;
    }
    r->at += size;
    return r->at - size;
}

static uint32_t take_u32(reader *r) {
    const unsigned char *b = take(r, 4);
    return b ? (uint32_t)b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 24 : 0;
}

static uint64_t take_u64(reader *r) {
    uint64_t low = take_u32(r);
    return low | (uint64_t)take_u32(r) << 32;
}

static uint32_t take_below(reader *r, size_t limit) {
    uint32_t value = take_u32(r);
    if (value >= limit) r->bad = 1;
    return r->bad ? 0 : value;
}

/* Reads a count of things that take `least` bytes each, so that none asks for memory out of proportion to the input. */
static uint32_t take_count(reader *r, size_t least) { return take_below(r, (size_t)(r->end - r->at) / least + 1); }

static const char *take_text(reader *r) {
    uint32_t length = take_count(r, 1);
    const unsigned char *text = take(r, (size_t)length + 1);
    if (text && text[length]) r->bad = 1;
    return r->bad ? "" : (const char *)text;
}

enum { INPUT, OUTPUT, WEIGHTS, EPILOGUE, TEMPORARY, PREPARED, WORKSPACE, ROLES };
enum { NO_IMAGE, FLOAT_IMAGE, HALF_IMAGE, IMAGE_KINDS };

typedef struct {
    const char *digest, *options, *source;
    const char *edits, *edits_end; /* pairs of strings: what to find in the built binary, and what takes its place */
} plan_program;

typedef struct {
    const char *name;
    uint32_t role, image, width, height;
    uint64_t size_bytes;
    uint32_t used_until;  /* one past the last launch that takes it */
    uint32_t offset, crc; /* of its values among the bundle's weights, if it holds a model's */
    uint32_t content;     /* models share their buffers that have the same one, unless it is 0 */
} plan_buffer;

typedef struct {
    const char *kernel;
    uint32_t program, dimensions, arg_count;
    uint32_t result; /* it is needless if the model shares the buffer of this number with another */
    size_t offset[3], size[3], local_size[3];
    reader args; /* for each, 1 and a buffer's number, or 0 and an int */
} plan_launch;

/* Its texts point into the bytes that it was read from. The first `prepare_count` launches prepare the weights. */
typedef struct {
    uint32_t program_count, buffer_count, launch_count, prepare_count;
    plan_program *programs;
    plan_buffer *buffers;
    plan_launch *launches;
} plan;

static plan_program take_program(reader *r) {
    plan_program program;
    program.digest = take_text(r); /* it becomes a file's name */
    if (strspn(program.digest, "0123456789abcdef") != DIGEST_CHARS || program.digest[DIGEST_CHARS]) r->bad = 1;
    program.options = take_text(r);
    program.source = take_text(r);
    program.edits = program.source + strlen(program.source) + 1;
    program.edits_end = r->bad ? program.edits : (const char *)r->at;
    for (const char *at = program.edits; at < program.edits_end; at += strlen(at) + 1)
        if (!*at || (at += strlen(at) + 1) == program.edits_end) {
            r->bad = 1;
            break;
        }
    return program;
}

static plan_buffer take_buffer(reader *r) {
    plan_buffer buffer = {0};
    buffer.name = take_text(r);
    buffer.role = take_below(r, ROLES);
    buffer.image = take_below(r, buffer.role > EPILOGUE ? IMAGE_KINDS : 1);
    buffer.width = take_u32(r);
    buffer.height = take_u32(r);
    buffer.size_bytes = take_u64(r);
    if (!buffer.size_bytes || buffer.size_bytes >> 48) r->bad = 1;
    return buffer;
}

static plan_launch take_launch(reader *r, plan *p, uint32_t index, uint32_t program_count) {
    plan_launch launch = {0};
    uint64_t first_group;
    launch.kernel = take_text(r);
    launch.program = take_below(r, program_count);
    first_group = take_u32(r);
    launch.dimensions = 1;
    for (uint32_t axis = 0; axis < launch.dimensions; axis++, first_group = 0) {
        /* Above the first local size stands the number of further dimensions. */
        const uint64_t groups = take_u32(r);
        const uint32_t word = take_below(r, (axis ? 1u : 3u) << 20), local_size = word % (1 << 20);
        launch.dimensions += word >> 20;
        if (!groups || !local_size || first_group + groups > SIZE_MAX / local_size) r->bad = 1;
        launch.offset[axis] = (size_t)first_group * local_size;
        launch.size[axis] = (size_t)groups * local_size;
        launch.local_size[axis] = local_size;
    }
    launch.arg_count = take_below(r, MAX_ARGS + 1);
    launch.args = *r;
    for (uint32_t i = 0; i < launch.arg_count; i++) {
        if (take_below(r, 2)) p->buffers[take_below(r, p->buffer_count)].used_until = index + 1;
        else take_u32(r);
    }
    return launch;
}

static void free_plan(plan *p) {
    free(p->programs);
    free(p->buffers);
    free(p->launches);
}

/* Damage sets `r->bad`. Either way, `p` is the caller's to free. A model's launches name the bundle's
 * `shared_programs`; with none of those, they name the plan's own. */
static status take_plan(reader *r, plan *p, uint32_t shared_programs, tuner_rt_error *error) {
    p->program_count = take_count(r, DIGEST_CHARS);
    p->buffer_count = take_count(r, 29);
    p->launch_count = take_count(r, 25);
    p->prepare_count = take_below(r, p->launch_count); /* a run has at least one launch */
    p->programs = (plan_program *)calloc(p->program_count + 1, sizeof *p->programs);
    p->buffers = (plan_buffer *)calloc(p->buffer_count + 1, sizeof *p->buffers);
    p->launches = (plan_launch *)calloc(p->launch_count + 1, sizeof *p->launches);
    if (!p->programs || !p->buffers || !p->launches) return out_of_memory(error);
    for (uint32_t i = 0; i < p->program_count; i++) p->programs[i] = take_program(r);
    for (uint32_t i = 0; i < p->buffer_count; i++) p->buffers[i] = take_buffer(r);
    for (uint32_t i = 0; i < p->launch_count; i++)
        p->launches[i] = take_launch(r, p, i, shared_programs ? shared_programs : p->program_count);
    return TUNER_RT_OK;
}

static status open_file(const char *path, FILE **file, uint64_t *size, tuner_rt_error *error) {
    struct stat facts;
    if (stat(path, &facts)) return FAIL(error, TUNER_RT_FILE_ERROR, "cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(facts.st_mode)) return FAIL(error, TUNER_RT_FILE_ERROR, "%s is not a file", path);
    if (!(*file = fopen(path, READ_MODE)))
        return FAIL(error, TUNER_RT_FILE_ERROR, "cannot read %s: %s", path, strerror(errno));
    *size = (uint64_t)facts.st_size;
    return TUNER_RT_OK;
}

/* Reads the first `wanted` bytes. Leaves `*bytes` for the caller to free, whatever it returns. */
static status read_start(FILE *file, const char *path, uint64_t wanted, unsigned char **bytes, size_t *size,
                         tuner_rt_error *error) {
    if (wanted > MAX_FILE_BYTES)
        return FAIL(error, TUNER_RT_DAMAGED, "%s is past the limit of %zu MB", path, MAX_FILE_BYTES >> 20);
    if (!(*bytes = (unsigned char *)malloc((size_t)wanted + 1))) return out_of_memory(error);
    rewind(file);
    *size = fread(*bytes, 1, (size_t)wanted, file);
    return TUNER_RT_OK;
}

static status read_file(const char *path, unsigned char **bytes, size_t *size, tuner_rt_error *error) {
    uint64_t whole;
    FILE *file;
    status result;
    TRY(open_file(path, &file, &whole, error));
    result = read_start(file, path, whole, bytes, size, error);
    fclose(file);
    return result;
}
