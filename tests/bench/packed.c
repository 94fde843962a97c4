/* The contenders that use libpackhash. */
#include "bench/trial.h"

#include <time.h>

static void require(const struct trial *trial, int64_t status, const char *message) {
    if (status < 0)
        die("%s: %s", trial->contender->label, message ? message : packhash_strerror(status));
}

static void *get_ticket(struct trial *trial, size_t index) {
    trial->tickets[index] = trial;
    return &trial->tickets[index];
}

static void check_result(struct trial *trial, size_t index, const packhash_result *result) {
    require(trial, result->status, result->message);
    driver drive = trial->drive;
    if (drive == packed_get || drive == packed_mget || drive == packed_get_many)
        trial_check_value(trial, index, result->found ? result->value.data : nullptr,
                          result->value.size);
    else if (drive == packed_set || drive == packed_mset || drive == packed_set_many)
        trial->answered++;
    else
        trial_check_presence(trial, index, result->found);
}

static void on_result(const packhash_result *result, void *arg) {
    struct trial **ticket = arg;
    struct trial *trial = *ticket;
    check_result(trial, (size_t)(ticket - trial->tickets), result);
    trial->drive(trial);
}

static packhash_set_options set_options(const struct trial *trial) {
    packhash_set_options options = packhash_default_set_options();
    options.ttl_ms = trial->contender->ttl_ms;
    return options;
}

static void set_each(struct trial *trial, const packhash_set_options *options) {
    while (trial_has_capacity(trial)) {
        void *ticket = get_ticket(trial, trial->sent);
        packhash_entry entry = trial->data->entries[trial->sent++];
        require(trial,
                packhash_set_with(trial->store, entry.key, entry.value, options, on_result, ticket),
                nullptr);
    }
}

void packed_set(struct trial *trial) {
    const packhash_set_options options = set_options(trial);
    set_each(trial, options.ttl_ms ? &options : nullptr);
}

void packed_set_if_absent(struct trial *trial) {
    packhash_set_options options = set_options(trial);
    options.flags = PACKHASH_SET_IF_ABSENT;
    set_each(trial, &options);
}

static void on_hot_key_result(const packhash_result *result, void *arg) {
    struct trial *trial = arg;
    require(trial, result->status, result->message);
    trial_check_value(trial, 0, result->value.data, result->value.size);
    trial->drive(trial);
}

void packed_hot_key(struct trial *trial) {
    packhash_entry entry = trial->data->entries[0];
    while (trial_has_capacity(trial))
        require(trial,
                is_hot_key_write(trial->sent++)
                    ? packhash_set(trial->store, entry.key, entry.value, on_hot_key_result, trial)
                    : packhash_get(trial->store, entry.key, on_hot_key_result, trial),
                nullptr);
}

static void on_each_key(struct trial *trial,
                        packhash_request (*call)(packhash_store *, packhash_bytes, packhash_cb,
                                                 void *)) {
    while (trial_has_capacity(trial)) {
        void *ticket = get_ticket(trial, trial->sent);
        require(trial, call(trial->store, trial->data->keys[trial->sent++], on_result, ticket),
                nullptr);
    }
}

void packed_get(struct trial *trial) {
    on_each_key(trial, packhash_get);
}

void packed_has(struct trial *trial) {
    on_each_key(trial, packhash_has);
}

void packed_del(struct trial *trial) {
    on_each_key(trial, packhash_del);
}

void packed_ttl(struct trial *trial) {
    on_each_key(trial, packhash_ttl);
}

void packed_persist(struct trial *trial) {
    on_each_key(trial, packhash_persist);
}

static packhash_request expire(packhash_store *store, packhash_bytes key, packhash_cb callback,
                               void *ticket) {
    const struct trial *trial = *(struct trial **)ticket;
    return packhash_expire(store, key, trial->contender->ttl_ms, callback, ticket);
}

void packed_expire(struct trial *trial) {
    on_each_key(trial, expire);
}

static packhash_request add_one(packhash_store *store, packhash_bytes key, packhash_cb callback,
                                void *ticket) {
    const struct trial *trial = *(struct trial **)ticket;
    return packhash_increment(store, key, 1, trial->contender->ttl_ms, callback, ticket);
}

void packed_increment(struct trial *trial) {
    on_each_key(trial, add_one);
}

/* ---- Chains and batches ---- */

static void on_batch(packhash_status, const packhash_result *results, size_t count, void *arg) {
    struct trial **ticket = arg;
    struct trial *trial = *ticket;
    double start = trial->times_turns ? get_clock_seconds(CLOCK_THREAD_CPUTIME_ID) : 0;
    for (size_t i = 0; i < count; i++)
        check_result(trial, (size_t)(ticket - trial->tickets) + i, &results[i]);
    trial->drive(trial);
    if (trial->times_turns)
        trial->excluded_ms += (get_clock_seconds(CLOCK_THREAD_CPUTIME_ID) - start) * 1000;
}

/* Returns false if no more may be sent now. */
static bool next_batch(struct trial *trial, size_t *first, size_t *count) {
    if (!trial_has_capacity(trial))
        return false;
    size_t left = trial->data->count - trial->sent;
    size_t batch = trial->contender->batch;
    *first = trial->sent;
    *count = batch > 0 && batch < left ? batch : left;
    trial->sent += *count;
    return true;
}

static void on_keys(struct trial *trial,
                    packhash_request (*call)(packhash_store *, const packhash_bytes *, size_t,
                                             packhash_batch_cb, void *)) {
    for (size_t first, count; next_batch(trial, &first, &count);)
        require(trial,
                call(trial->store, trial->data->keys + first, count, on_batch,
                     get_ticket(trial, first)),
                nullptr);
}

void packed_mget(struct trial *trial) {
    on_keys(trial, packhash_mget);
}

void packed_get_many(struct trial *trial) {
    on_keys(trial, packhash_get_many);
}

void packed_del_many(struct trial *trial) {
    on_keys(trial, packhash_del_many);
}

void packed_mset(struct trial *trial) {
    for (size_t first, count; next_batch(trial, &first, &count);)
        require(trial,
                packhash_mset(trial->store, trial->data->entries + first, count, on_batch,
                              get_ticket(trial, first)),
                nullptr);
}

void packed_set_many(struct trial *trial) {
    const packhash_set_options options = set_options(trial);
    for (size_t first, count; next_batch(trial, &first, &count);)
        require(trial,
                packhash_set_many_with(trial->store, trial->data->entries + first, count, &options,
                                       on_batch, get_ticket(trial, first)),
                nullptr);
}

/* ---- Iteration ---- */

static void on_page(const packhash_page *page, void *arg) {
    struct trial *trial = arg;
    require(trial, page->status, page->message);
    for (size_t i = 0; i < page->count; i++)
        require(trial, page->entries[i].status, page->entries[i].message);
    trial->sent += page->count;
    if (!page->done)
        require(trial, packhash_scan(trial->store, &page->next, 0, on_page, trial), nullptr);
    else if ((trial->answered = trial->sent) != trial->data->count)
        die("%s: the scan gave %zu entries", trial->contender->label, trial->sent);
}

void packed_scan(struct trial *trial) {
    require(trial, packhash_scan(trial->store, nullptr, 0, on_page, trial), nullptr);
}

static void on_scanned(const packhash_result *result, void *arg) {
    struct trial *trial = arg;
    require(trial, result->status, result->message);
    trial->answered = trial->data->count;
    if (trial->drive == packed_count && (size_t)result->number != trial->answered)
        die("%s: counted %zu entries", trial->contender->label, (size_t)result->number);
}

void packed_count(struct trial *trial) {
    require(trial, packhash_count(trial->store, on_scanned, trial), nullptr);
}

void packed_clear(struct trial *trial) {
    require(trial, packhash_clear(trial->store, on_scanned, trial), nullptr);
}
