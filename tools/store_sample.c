#include "store_sample.h"

#include "transfer_options.h"

#include <string.h>

struct sampling {
    struct request_result request_result;
    struct store_sample sample;
};

static packhash_bytes copy_bytes(char **end, packhash_bytes bytes) {
    packhash_bytes copy = {*end, bytes.size};
    *end = mempcpy(*end, bytes.data, bytes.size);
    return copy;
}

static struct store_sample copy_entries(const packhash_entry *entries, size_t count) {
    size_t size = count * sizeof *entries;
    for (size_t i = 0; i < count; i++)
        size += entries[i].key.size + entries[i].value.size;
    packhash_entry *copies = check_allocation(malloc(size + 1));
    char *end = (char *)(copies + count);
    for (size_t i = 0; i < count; i++) {
        copies[i].key = copy_bytes(&end, entries[i].key);
        copies[i].value = copy_bytes(&end, entries[i].value);
    }
    return (struct store_sample){copies, count};
}

static void on_sampled(const packhash_sample_report *report, void *arg) {
    struct sampling *sampling = arg;
    set_result(&sampling->request_result, report->status, report->message);
    if (report->status == PACKHASH_OK)
        sampling->sample = copy_entries(report->entries, report->count);
}

struct store_sample sample_store(struct session *session, const struct store *store,
                                 size_t max_count) {
    struct sampling sampling = {};
    packhash_job_options options = make_job_options(session);
    options.max_samples = max_count;
    wait_or_exit(session, store->handle,
                 packhash_sample(store->handle, &options, on_sampled, &sampling),
                 &sampling.request_result);
    return sampling.sample;
}

struct key_sampling {
    struct request_result request_result;
    struct key_sample keys;
};

static void on_keys_sampled(const packhash_key_sample_report *report, void *arg) {
    struct key_sampling *sampling = arg;
    set_result(&sampling->request_result, report->status, report->message);
    if (report->status == PACKHASH_OK)
        sampling->keys = (struct key_sample){copy_entries(report->entries, report->count), *report};
}

struct key_sample sample_keys(struct session *session, const struct store *store, size_t max_count,
                              uint64_t flags) {
    struct key_sampling sampling = {};
    packhash_job_options options = make_transfer_options(session);
    options.max_samples = max_count;
    options.flags = flags;
    wait_or_exit(session, store->handle,
                 packhash_sample_keys(store->handle, require_pattern(session->arguments), &options,
                                      on_keys_sampled, &sampling),
                 &sampling.request_result);
    return sampling.keys;
}
