/* packhash_sample: entries to train a codebook on. Keys are hashed to buckets, so the first buckets
 * are a random sample. */
#include "admin/sample.h"

#include <stdlib.h>

enum { DEFAULT_SAMPLE_COUNT = 20000, MAX_TOTAL_SIZE = 16 << 20 };

struct sample_job {
    struct admin_job job;
    enum { SAMPLE_START, SAMPLE_SCAN } state;
    packhash_sample_cb callback;
    packhash_bytes *values;
    packhash_entry *entries;
    size_t count, total_size, max_total_size;
    bool found;
};

static struct sample_job *get_sample(struct admin_job *job) {
    return CONTAINER_OF(job, struct sample_job, job);
}

static void on_page(struct admin_job *job, const packhash_page *page) {
    struct sample_job *sample = get_sample(job);
    for (size_t i = 0; i < page->count; i++) {
        const packhash_result *source = &page->entries[i];
        size_t size = source->key.size + source->value.size;
        if (source->status != PACKHASH_OK || size > MAX_COMPRESSED_VALUE)
            continue;
        packhash_entry *entry = &sample->entries[sample->count];
        if (!arena_copy(&job->base.request.arena, &entry->key, source->key) ||
            !arena_copy(&job->base.request.arena, &entry->value, source->value)) {
            packhash__admin_job_fail(job, PACKHASH_NO_MEMORY, nullptr);
            return;
        }
        sample->values[sample->count] = entry->value;
        sample->total_size += size;
        if (++sample->count == job->options.max_samples ||
            sample->total_size > sample->max_total_size - MAX_COMPRESSED_VALUE) {
            job->iterator.is_done = true;
            return;
        }
    }
}

static void resume(struct admin_job *job) {
    struct sample_job *sample = get_sample(job);
    switch (sample->state) {
    case SAMPLE_START:
        sample->found = job_get_namespace(job)->exists;
        if (job->options.max_samples == 0)
            job->options.max_samples = DEFAULT_SAMPLE_COUNT;
        sample->values = malloc(job->options.max_samples * sizeof *sample->values);
        sample->entries = malloc(job->options.max_samples * sizeof *sample->entries);
        packhash__admin_job_start_scan(job, "sampling", job_get_store(job), nullptr, on_page);
        sample->state = SAMPLE_SCAN;
        if (!sample->values || !sample->entries)
            packhash__admin_job_fail(job, PACKHASH_NO_MEMORY, nullptr);
        break;
    case SAMPLE_SCAN:
        if (!packhash__admin_job_scan_next_page(job))
            packhash__admin_job_succeed(job);
        break;
    }
}

static void report(struct admin_job *job, const packhash_result *result) {
    struct sample_job *sample = get_sample(job);
    if (sample->callback)
        sample->callback(&(packhash_sample_report){result->status, result->message, sample->found,
                                                   sample->values, sample->count, sample->entries},
                         job_get_arg(job));
    free(sample->values);
    free(sample->entries);
}

static packhash_request submit_sample(packhash_store *store, struct request *parent,
                                      const packhash_job_options *options, size_t max_total_size,
                                      packhash_sample_cb callback, void *arg) {
    static const struct admin_job_ops ops = {
        .size = sizeof(struct sample_job), .resume = resume, .report = report};
    struct admin_job *job;
    packhash_request id = packhash__admin_job_submit_child(&job, store, parent, &ops, options, arg);
    if (id > 0) {
        get_sample(job)->callback = callback;
        get_sample(job)->max_total_size = max_total_size;
    }
    return id;
}

packhash_request packhash__submit_sample(struct admin_job *parent, size_t max_total_size,
                                         packhash_sample_cb callback) {
    return submit_sample(job_get_store(parent), &parent->base.request, nullptr, max_total_size,
                         callback, parent);
}

packhash_request packhash_sample(packhash_store *store, const packhash_job_options *options,
                                 packhash_sample_cb callback, void *arg) {
    return submit_sample(store, nullptr, options, MAX_TOTAL_SIZE, callback, arg);
}
