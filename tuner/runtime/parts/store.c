/* ---- The end of a bundle: weights and compiled programs, which are read only as they are needed */

typedef struct {
    FILE *file;
    const unsigned char *bytes; /* the whole bundle, if it has no file */
    uint64_t start, size;
    reader binaries; /* for each, its program's digest, its size, its offset and its checksum */
    uint32_t binary_count;
} store;

typedef struct {
    const char *digest;
    uint32_t size, offset, crc;
} stored_binary;

static status damaged_bundle(tuner_rt_error *error) {
    return FAIL(error, TUNER_RT_DAMAGED, "the bundle is damaged; export it again");
}

static status read_stored(const store *s, uint64_t offset, unsigned char *into, size_t size, tuner_rt_error *error) {
    offset += s->start;
    if (!s->file) {
        memcpy(into, s->bytes + offset, size);
        return TUNER_RT_OK;
    }
    for (size_t done = 0; done < size;) {
        long long count = read_at(s->file, into + done, size - done, offset + done);
        if (count > 0) done += (size_t)count;
        else if (count == 0) return damaged_bundle(error);
        else if (errno != EINTR)
            return FAIL(error, TUNER_RT_FILE_ERROR, "cannot read the bundle's weights: %s", strerror(errno));
    }
    return TUNER_RT_OK;
}

static stored_binary take_binary(reader *r, const store *s) {
    stored_binary binary;
    binary.digest = take_text(r);
    binary.size = take_below(r, MAX_FILE_BYTES + 1);
    binary.offset = take_u32(r);
    binary.crc = take_u32(r);
    if (!binary.size || (uint64_t)binary.offset + binary.size > s->size) r->bad = 1;
    return binary;
}

static void take_binaries(reader *r, store *s) {
    s->binary_count = take_count(r, DIGEST_CHARS);
    s->binaries = *r;
    for (uint32_t i = 0; i < s->binary_count; i++) take_binary(r, s);
}

/* Returns a program's binary for the caller to free, or NULL if there is none whose checksum holds. */
static unsigned char *read_binary(const store *s, const char *digest, size_t *size) {
    reader r = s->binaries;
    for (uint32_t i = 0; i < s->binary_count; i++) {
        const stored_binary binary = take_binary(&r, s);
        unsigned char *bytes;
        if (strcmp(binary.digest, digest)) continue;
        bytes = (unsigned char *)malloc(*size = binary.size);
        if (bytes && !read_stored(s, binary.offset, bytes, *size, NULL) && crc32_of(0, bytes, *size) == binary.crc)
            return bytes;
        free(bytes);
    }
    return NULL;
}
