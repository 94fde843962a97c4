#include "core/samples.h"

#include <stdio.h>
#include <stdlib.h>

uint32_t random_below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)((state >> 32) * limit >> 32);
}

#define PICK(array) (array)[random_below(COUNT_OF(array))]

size_t make_session(char out[SAMPLE_CAPACITY]) {
    static const char *const roles[] = {"admin", "member", "guest", "editor"};
    static const char *const locales[] = {"en-US", "de-DE", "fr-FR", "ja-JP", "pt-BR"};
    uint32_t user = random_below(10000000);
    const char *role = PICK(roles);
    const char *locale = PICK(locales);
    uint32_t created = 1700000000 + random_below(30000000);
    return (size_t)snprintf(
        out, SAMPLE_CAPACITY,
        "{\"user_id\":%u,\"role\":\"%s\",\"locale\":\"%s\",\"created_at\":%u,\"expires_at\":%u}",
        user, role, locale, created, created + random_below(86400));
}

size_t make_shipment(char out[SAMPLE_CAPACITY]) {
    static const char *const states[] = {"new", "paid", "packed", "shipped", "lost", "returned"};
    static const char *const carriers[] = {"ups", "dhl", "fedex", "usps", "dpd"};
    const char *state = PICK(states);
    return (size_t)snprintf(out, SAMPLE_CAPACITY, "{\"status\":\"%s\",\"carrier\":\"%s\"}", state,
                            PICK(carriers));
}

size_t make_either(char out[SAMPLE_CAPACITY]) {
    return random_below(5) == 0 ? make_session(out) : make_shipment(out);
}

/* Any bytes if alphabet is null. */
static size_t fill(char *out, size_t size, const char *alphabet) {
    for (size_t i = 0; i < size; i++)
        out[i] = (char)(alphabet ? alphabet[random_below((uint32_t)strlen(alphabet))]
                                 : (int)random_below(256));
    return size;
}

size_t make_noise(char out[SAMPLE_CAPACITY]) {
    return fill(out, 64, nullptr);
}

size_t make_digest(char out[SAMPLE_CAPACITY]) {
    return fill(out, 64, "0123456789abcdef");
}

size_t make_awkward(char out[SAMPLE_CAPACITY]) {
    static const char *const alphabets[] = {
        nullptr, nullptr, "0123456789abcdef", "0123456789ABCDEF", "0123456789", "09afAF",
        "f8",    "0"};
    static const uint8_t sizes[] = {0,  1,  2,  3,  11, 37, 63,  4,   5,   6,  7,
                                    8,  9,  15, 16, 16, 17, 17,  18,  19,  20, 32,
                                    36, 36, 36, 64, 65, 66, 127, 128, 129, 130};
    size_t size = PICK(sizes);
    fill(out, size, PICK(alphabets));
    if (size == 36 && random_below(4) != 0)
        out[8] = out[13] = out[18] = out[23] = '-';
    if (random_below(3) == 0)
        out[0] = (char)(0xF4 + random_below(12));
    else if (size <= 9 && random_below(2) == 0)
        out[0] = (char)(0x7F + random_below(66));
    if (random_below(8) == 0)
        fill(out + random_below((uint32_t)size), 1, "-/:@G`g\x80");
    return size;
}

static size_t append_key_part(char *out) {
    static const char *const alphabets[] = {"0123456789abcdef", "0123456789ABCDEF", "0123456789",
                                            "0123456789012345aA"};
    switch (random_below(5)) {
    case 0:
        fill(out, 36, PICK(alphabets));
        out[8] = out[13] = out[18] = out[23] = '-';
        return 36;
    case 1:
        return fill(out, 10 + random_below(5), PICK(alphabets));
    case 2:
        return fill(out, random_below(41), PICK(alphabets));
    case 3:
        return fill(out, random_below(2) ? 1 : random_below(41), "user:/-");
    default:
        return fill(out, random_below(3), "\x80\xBF\xF9\xFA\xFB\xFC");
    }
}

size_t make_composite_key(char out[SAMPLE_CAPACITY]) {
    size_t size = 0;
    for (uint32_t part_count = 1 + random_below(4); part_count > 0; part_count--)
        size += append_key_part(out + size);
    return size;
}

size_t make_url(char out[SAMPLE_CAPACITY]) {
    char name[8] = {};
    fill(name, sizeof name - 1, "ghijklmnopqrstuvwxyz");
    return (size_t)snprintf(
        out, SAMPLE_CAPACITY,
        "https://downloads.example.org/releases/stable/packages/%s/version-%u/linux-amd64.tar.gz",
        name, random_below(100));
}

packhash_bytes *make_samples(sample_maker make, size_t count) {
    packhash_bytes *samples = malloc(count * (sizeof *samples + SAMPLE_CAPACITY));
    if (!samples)
        abort();
    char *text = (char *)(samples + count);
    for (size_t i = 0; i < count; i++, text += SAMPLE_CAPACITY)
        samples[i] = (packhash_bytes){text, make(text)};
    return samples;
}

const struct codebook *add_codebook(struct value_codec *codec, uint32_t generation,
                                    packhash_codebook *trained) {
    if (!trained)
        return nullptr;
    size_t size = CODEBOOK_GENERATION_SIZE + trained->size;
    char *stored = malloc(size);
    if (!stored)
        abort();
    bytes_write_number(stored, CODEBOOK_GENERATION_SIZE, generation);
    memcpy(stored + CODEBOOK_GENERATION_SIZE, trained->content, trained->size);
    if (packhash__codec_add(codec, (packhash_bytes){stored, size}) != PACKHASH_OK)
        abort();
    free(stored);
    packhash_codebook_free(trained);
    return codec->codebooks[codec->count - 1];
}

const struct codebook *add_trained(struct value_codec *codec, uint32_t generation,
                                   const packhash_bytes *samples, size_t count) {
    return add_codebook(codec, generation, packhash_train_codebook(samples, count, nullptr));
}

const struct codebook *add_trained_on(struct value_codec *codec, uint32_t generation,
                                      sample_maker make, size_t count) {
    packhash_bytes *samples = make_samples(make, count);
    const struct codebook *book = add_trained(codec, generation, samples, count);
    free(samples);
    return book;
}
