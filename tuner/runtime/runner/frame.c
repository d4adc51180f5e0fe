/* The messages between the tuner and the runner. wire.py is the other end.
 *
 * A frame is five words and a payload: its kind, the payload's size, a time in milliseconds (a request's deadline,
 * or how long its reply took), the payload's checksum, and a checksum of those four.
 */

#define HEAD_BYTES 20
#define MAX_PAYLOAD_BYTES (64 << 20)

enum {
    HELLO, RESTART, DEVICES, OPEN, BUILD, STORE, DROP, HOLD, LOAD_PLANS, POISON, TIME, PROFILE, COMPARE, KERNELS, CLOCKS,
    SAMPLE_MODEL, COMPILER, BINARY, REQUESTS
};
enum { DONE, FAILED, BEAT, LATE, DIED, REFUSED };

typedef struct {
    uint32_t kind, size, ms, crc;
    unsigned char *payload;
} frame;

/* Allocates the little that the runner needs of its own. Without that it cannot even reply. */
static void *resized(void *memory, size_t size) {
    if (!(memory = realloc(memory, size ? size : 1))) raise(SIGKILL);
    return memory;
}

static void store_u32(unsigned char *to, uint32_t value) {
    for (int i = 0; i < 4; i++) to[i] = (unsigned char)(value >> 8 * i);
}

static void put(frame *f, const void *bytes, size_t size) {
    f->payload = (unsigned char *)resized(f->payload, f->size + size);
    memcpy(f->payload + f->size, bytes, size);
    f->size += (uint32_t)size;
}

static void put_u32(frame *f, uint32_t value) {
    unsigned char bytes[4];
    store_u32(bytes, value);
    put(f, bytes, 4);
}

static void put_u64(frame *f, uint64_t value) {
    put_u32(f, (uint32_t)value);
    put_u32(f, (uint32_t)(value >> 32));
}

static void put_double(frame *f, double value) {
    uint64_t bits;
    memcpy(&bits, &value, 8);
    put_u64(f, bits);
}

static void put_text(frame *f, const char *text) {
    put_u32(f, (uint32_t)strlen(text));
    put(f, text, strlen(text) + 1);
}

static void clear(frame *f) {
    free(f->payload);
    memset(f, 0, sizeof *f);
}

static void seal(frame *f) { f->crc = crc32_of(0, f->payload, f->size); }

static int intact(const frame *f) { return f->crc == crc32_of(0, f->payload, f->size); }

static void write_head(const frame *f, unsigned char *head) {
    store_u32(head, f->kind);
    store_u32(head + 4, f->size);
    store_u32(head + 8, f->ms);
    store_u32(head + 12, f->crc);
    store_u32(head + 16, crc32_of(0, head, 16));
}

/* Makes room for the payload. Returns false if the head is damaged. */
static int read_head(frame *f, const unsigned char *head) {
    reader r = reader_of(head, HEAD_BYTES);
    f->kind = take_u32(&r);
    f->size = take_below(&r, MAX_PAYLOAD_BYTES + 1);
    f->ms = take_u32(&r);
    f->crc = take_u32(&r);
    if (take_u32(&r) != crc32_of(0, head, 16) || r.bad) return 0;
    f->payload = (unsigned char *)resized(f->payload, f->size);
    return 1;
}

/* Blocks until all the bytes have moved. Returns false if they cannot. */
static int transfer(int descriptor, void *bytes, size_t size, int writing) {
    for (char *at = (char *)bytes; size;) {
        ssize_t moved = writing ? write(descriptor, at, size) : read(descriptor, at, size);
        if (moved < 0 && errno == EINTR) continue;
        if (moved <= 0) return 0;
        at += moved;
        size -= (size_t)moved;
    }
    return 1;
}

static int send_frame(int descriptor, frame *f) {
    unsigned char head[HEAD_BYTES];
    seal(f);
    write_head(f, head);
    return transfer(descriptor, head, HEAD_BYTES, 1) && transfer(descriptor, f->payload, f->size, 1);
}

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double now_s(void) { return seconds_on(CLOCK_MONOTONIC); }
