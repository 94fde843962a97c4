#include "bench/data.h"

#include "bench/real_data.h"
#include "support/server.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GENERATED_SAMPLES = 20000, ONE_SAMPLE_IN = 5 };

#define PICK(choices) ((choices)[random_number() % (sizeof(choices) / sizeof *(choices))])

/* A source prints each entry as its key, a NUL, its value and a NUL. */
typedef void (*generator)(FILE *out, size_t index);

static uint64_t random_number() {
    static unsigned short state[3] = {1, 2, 3};
    uint64_t high = (uint32_t)jrand48(state);
    return high << 32 | (uint32_t)jrand48(state);
}

static void print_key(FILE *out, const char *prefix, const char *suffix) {
    uint64_t a = random_number();
    uint64_t b = random_number();
    (void)fprintf(out,
                  "%s%08" PRIx64 "-%04" PRIx64 "-4%03" PRIx64 "-%04" PRIx64 "-%012" PRIx64 "%s%c",
                  prefix, a >> 32, a >> 16 & 0xFFFF, a & 0xFFF, 0x8000 | b >> 50,
                  b & 0xFFFFFFFFFFFF, suffix, 0);
}

static void print_uuid(FILE *out) {
    print_key(out, "", "");
}

/* 30 distinct values of 36 bytes. */
static void print_order_value(FILE *out) {
    static const char *const statuses[] = {"created", "pending", "packing",
                                           "shipped", "arrived", "refused"};
    static const char *const carriers[] = {"ups", "dhl", "dpd", "gls", "tnt"};
    const char *status = PICK(statuses);
    (void)fprintf(out, "{\"status\":\"%s\",\"carrier\":\"%s\"}%c", status, PICK(carriers), 0);
}

static void order(FILE *out, size_t) {
    print_uuid(out);
    print_order_value(out);
}

static void profile(FILE *out, size_t) {
    print_key(out, "user:", ":profile");
    print_order_value(out);
}

/* One order in 50 has 230 random characters instead. */
static void mixed_order(FILE *out, size_t index) {
    print_uuid(out);
    if (index % 50 != 0) {
        print_order_value(out);
        return;
    }
    for (int i = 0; i < 230; i++)
        (void)fputc((int)(']' + random_number() % 34), out);
    (void)fputc(0, out);
}

/* About 100 bytes. */
static void session(FILE *out, size_t) {
    static const char *const roles[] = {"member", "editor", "viewer", "admin"};
    static const char *const plans[] = {"free", "team", "business"};
    uint64_t token = random_number();
    (void)fprintf(out, "%016" PRIx64 "%016" PRIx64 "%c", token, random_number(), 0);
    uint64_t created = 1767225600 + random_number() % 31536000;
    (void)fprintf(out, "{\"user_id\":%" PRIu64, 10000000 + random_number() % 90000000);
    (void)fprintf(out, ",\"role\":\"%s\"", PICK(roles));
    (void)fprintf(out, ",\"plan\":\"%s\"", PICK(plans));
    (void)fprintf(out, ",\"created_at\":%" PRIu64 ",\"last_seen_at\":%" PRIu64 "}%c", created,
                  created + random_number() % 2592000, 0);
}

static void locale(FILE *out, size_t) {
    static const char *const locales[] = {"en-US", "en-GB", "de-DE", "fr-FR",
                                          "es-MX", "pt-BR", "ja-JP", "zh-CN"};
    print_uuid(out);
    (void)fprintf(out, "%s%c", PICK(locales), 0);
}

static void integer(FILE *out, size_t index) {
    (void)fprintf(out, "%zu%c%" PRIu64 "%c", 1000000000 + index, 0, random_number() % 8000000, 0);
}

static void filler(FILE *out, int words) {
    print_uuid(out);
    for (int i = 0; i < words; i++)
        (void)fprintf(out, "%016" PRIx64, random_number());
    (void)fputc(0, out);
}

/* 1 KiB and 64 KiB: too long to be worth packing. */
static void page(FILE *out, size_t) {
    filler(out, 64);
}

static void blob(FILE *out, size_t) {
    filler(out, 4096);
}

/* Returns the number of entries, of which *samples are spare. */
static size_t print_source(FILE *out, const char *name, size_t count, size_t *samples) {
    static const struct {
        const char *name;
        generator generate;
    } generators[] = {{"orders", order},     {"sessions", session}, {"locales", locale},
                      {"integers", integer}, {"pages", page},       {"blobs", blob},
                      {"profiles", profile}, {"mixed", mixed_order}};
    for (size_t i = 0; i < sizeof generators / sizeof *generators; i++) {
        if (strcmp(name, generators[i].name) == 0) {
            *samples = count < GENERATED_SAMPLES ? count : GENERATED_SAMPLES;
            for (size_t index = 0; index < count + *samples; index++)
                generators[i].generate(out, index);
            return count + *samples;
        }
    }
    size_t total = print_real_data(out, name);
    *samples = total / ONE_SAMPLE_IN;
    return total;
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory)
        die("out of memory");
    return memory;
}

static struct data index_text(char *text, size_t count) {
    struct data data = {count, allocate(count, sizeof *data.entries),
                        allocate(count, sizeof *data.keys), text};
    for (size_t i = 0; i < count; i++) {
        data.entries[i].key = data.keys[i] = packhash_str(text);
        text += data.keys[i].size + 1;
        data.entries[i].value = packhash_str(text);
        text += data.entries[i].value.size + 1;
    }
    return data;
}

static void shuffle(packhash_entry *entries, size_t count) {
    for (size_t i = count; i > 1; i--) {
        size_t other = random_number() % i;
        packhash_entry entry = entries[other];
        entries[other] = entries[i - 1];
        entries[i - 1] = entry;
    }
}

static struct data shuffled_copy(packhash_entry *entries, size_t count, size_t most_bytes) {
    shuffle(entries, count);
    char *text = allocate(most_bytes, 1);
    char *end = text;
    for (size_t i = 0; i < count; i++)
        end = mempcpy(end, entries[i].key.data, entries[i].key.size + entries[i].value.size + 2);
    return index_text(text, count);
}

static void data_free(struct data *data) {
    free(data->entries);
    free(data->keys);
    free(data->text);
}

/* Takes the text of total entries, of which the samples train the codebook. */
static struct workload workload_from(char *text, size_t size, size_t total, size_t samples,
                                     size_t count) {
    struct data all = index_text(text, total);
    shuffle(all.entries, total);
    struct workload workload;
    workload.codebook = packhash_train_codebook_on_entries(all.entries, samples, nullptr);
    workload.written = shuffled_copy(all.entries + samples, count, size);
    workload.shuffled = shuffled_copy(all.entries + samples, count, size);
    data_free(&all);
    return workload;
}

static struct workload make_workload(const char *name, size_t count, bool has_codebook) {
    char *text;
    size_t size;
    size_t samples;
    FILE *out = open_memstream(&text, &size);
    size_t total = print_source(out, name, count, &samples);
    if (fclose(out) != 0)
        die("out of memory");
    if (!has_codebook)
        samples = 0;
    return workload_from(text, size, total, samples, min_size(count, total - samples));
}

struct workload workload_new(const char *name, size_t count) {
    return make_workload(name, count, true);
}

struct workload workload_without_samples(const char *name, size_t count) {
    return make_workload(name, count, false);
}

struct workload workload_of_size(size_t value_size, size_t count) {
    char *value = allocate(value_size, 1);
    for (size_t i = 0; i < value_size; i++)
        value[i] = (char)('!' + random_number() % ('~' - '!'));
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    for (size_t i = 0; i < count; i++) {
        print_uuid(out);
        /* So that one key's value cannot pass for another's. */
        if (value_size > 0)
            value[i % value_size] = (char)('!' + random_number() % ('~' - '!'));
        (void)fwrite(value, 1, value_size + 1, out);
    }
    free(value);
    if (fclose(out) != 0)
        die("out of memory");
    return workload_from(text, size, count, 0, count);
}

struct data data_slice(const struct data *data, size_t count, size_t slice_index) {
    count = min_size(count, data->count);
    size_t first = slice_index % (data->count / count) * count;
    return (struct data){count, data->entries + first, data->keys + first, nullptr};
}

struct data data_cached_slice(const struct data *data, size_t count, size_t slice_index) {
    struct data slice = data_slice(data, count, slice_index);
    for (size_t i = 0; i < slice.count; i++) {
        (void)*(const volatile char *)slice.keys[i].data;
        (void)*(const volatile char *)slice.entries[i].value.data;
    }
    return slice;
}

void workload_free(struct workload *workload) {
    data_free(&workload->written);
    data_free(&workload->shuffled);
    packhash_codebook_free(workload->codebook);
}
