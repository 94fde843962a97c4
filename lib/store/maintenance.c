#include "store/maintenance.h"

#include "core/metadata_codec.h"
#include "store/store.h"
#include "util/error.h"

enum {
    /* A higher one makes writes slower and moves more entries. A lower one leaves the buckets so
     * short after a grow that their own keys take much of the memory. */
    GROWTH_THRESHOLD = 80,
    /* With a lower hash-max-listpack-entries, no bucket count would save memory. */
    MIN_USEFUL_ENTRY_LIMIT = 32,
    SURVEY_INTERVAL_MS = 1000,
    /* A store that is being loaded gets its first codebook without waiting for the timer. */
    WRITES_BEFORE_IMMEDIATE_CHECK = 8192,
    /* A client checks the compression again once it has written both of these. */
    MIN_WRITES_PER_CHECK = 32,
    STORE_SHARE_DIVISOR = 1024,
    /* Whoever adds a codebook has just looked at the data. */
    PAUSE_AFTER_USER_CODEBOOK_MS = 10000,
    INITIAL_RETRY_DELAY_MS = 1000,
    MAX_RETRY_DELAY_MS = 60000,
    TRANSIENT_FAILURES_BEFORE_NOTICE = 3,
};

/* The margin below the server's limit covers chance, and the writes during the grow. A store that
 * is being compressed uses all the rest, since its values may soon take fewer fields. */
uint32_t packhash__get_growth_threshold(const packhash_store *store) {
    const struct namespace *ns = store->ns;
    int64_t limit = MIN(packhash__store_get_max_entries(store), DEFAULT_MAX_ENTRIES);
    int64_t max_length = limit < MIN_USEFUL_ENTRY_LIMIT ? GROWTH_THRESHOLD : limit * 11 / 20;
    const struct maintenance_schedule *compression =
        &ns->maintenance.schedules[MAINTENANCE_COMPRESSION];
    bool may_lose_fields = ns->fragments.has_fragments && compression->job;
    return (uint32_t)(may_lose_fields ? max_length : MIN(GROWTH_THRESHOLD, max_length));
}

/* ---- Starting ---- */

static const packhash_store *find_maintaining_store(const struct namespace *ns,
                                                    enum maintenance_kind kind) {
    EACH_STORE (store, ns) {
        if (!store->is_internal && store_has_maintenance(store, kind))
            return store;
    }
    return nullptr;
}

static void start_job_if_due(struct namespace *ns, enum maintenance_kind kind, int64_t now_ms) {
    struct maintenance_schedule *schedule = &ns->maintenance.schedules[kind];
    if (schedule->job || !(schedule->is_due || schedule->is_unfinished) ||
        now_ms < schedule->next_start_ms || ns->client->is_closing || !ns->metadata.is_stored ||
        ns->metadata.is_being_dropped || ns->metadata.own_drop_count > 0)
        return;
    const packhash_store *original = find_maintaining_store(ns, kind);
    packhash_store *store = original ? packhash__open_internal_store(original) : nullptr;
    schedule->job = store ? packhash__submit_background_job(store, kind) : nullptr;
    if (!schedule->job) {
        packhash_close(store);
        return;
    }
    schedule->is_due = false;
    schedule->start_ms = now_ms;
    schedule->start_write_count = ns->maintenance.write_count;
}

static uint64_t count_writes_since_job(const struct namespace *ns, enum maintenance_kind kind) {
    return ns->maintenance.write_count - ns->maintenance.schedules[kind].start_write_count;
}

void packhash__maintenance_add_writes(packhash_store *store, uint32_t entry_count) {
    struct namespace *ns = store->ns;
    uint64_t previous_count = ns->maintenance.write_count;
    ns->maintenance.write_count += entry_count;
    if (previous_count / WRITES_BEFORE_IMMEDIATE_CHECK !=
        ns->maintenance.write_count / WRITES_BEFORE_IMMEDIATE_CHECK) {
        int64_t now_ms = ns->maintenance.last_write_ms = clock_now_ms();
        ns->maintenance.schedules[MAINTENANCE_COMPRESSION].is_due = true;
        start_job_if_due(ns, MAINTENANCE_COMPRESSION, now_ms);
    }
}

/* A full bucket only starts a survey, and the survey's median decides. Where HLEN is refused, the
 * survey's failure gives the notice, once this client's writes could have filled the store. */
void packhash__maintenance_add_sample(packhash_store *store, int64_t length) {
    if (!store_grows_automatically(store))
        return;
    struct namespace *ns = store->ns;
    struct maintenance_schedule *schedule = &ns->maintenance.schedules[MAINTENANCE_GROWTH];
    uint64_t write_count = count_writes_since_job(ns, MAINTENANCE_GROWTH);
    uint64_t bucket_count = (uint64_t)store->layout.bucket_count;
    uint32_t threshold = packhash__get_growth_threshold(store);
    if (length < 0 ? write_count <= threshold * bucket_count : length <= threshold)
        return;
    int64_t now_ms = clock_now_ms();
    schedule->is_due = true;
    if (write_count >= bucket_count || now_ms - schedule->start_ms >= SURVEY_INTERVAL_MS)
        start_job_if_due(ns, MAINTENANCE_GROWTH, now_ms);
}

void packhash__maintenance_grow_for_batch(packhash_store *store, int64_t key_count) {
    struct maintenance *maintenance = &store->ns->maintenance;
    struct maintenance_schedule *schedule = &maintenance->schedules[MAINTENANCE_GROWTH];
    schedule->is_due = true;
    start_job_if_due(store->ns, MAINTENANCE_GROWTH, clock_now_ms());
    if (schedule->job)
        maintenance->batch_key_count = key_count;
}

void packhash__maintenance_on_codebook_added(struct namespace *ns) {
    struct maintenance_schedule *schedule = &ns->maintenance.schedules[MAINTENANCE_COMPRESSION];
    schedule->is_due = true;
    schedule->next_start_ms = clock_now_ms() + PAUSE_AFTER_USER_CODEBOOK_MS;
}

void packhash__maintenance_run_idle(struct namespace *ns, int64_t now_ms) {
    struct maintenance *maintenance = &ns->maintenance;
    if (maintenance->write_count != maintenance->tick_write_count)
        maintenance->last_write_ms = now_ms;
    maintenance->tick_write_count = maintenance->write_count;
    /* The grow that a batch waits for has a deadline of its own. */
    if (maintenance->batch_key_count != 0)
        ns->bulk_progress_ms = now_ms;

    struct maintenance_schedule *compression = &maintenance->schedules[MAINTENANCE_COMPRESSION];
    int64_t min_write_count =
        compression->start_ms == 0
            ? 1
            : MAX(MIN_WRITES_PER_CHECK, maintenance->field_count / STORE_SHARE_DIVISOR);
    compression->is_due |=
        count_writes_since_job(ns, MAINTENANCE_COMPRESSION) >= (uint64_t)min_write_count;
    for (enum maintenance_kind kind = 0; kind < MAINTENANCE_KIND_COUNT; kind++)
        start_job_if_due(ns, kind, now_ms);
}

const char *packhash__get_lease_field(enum maintenance_kind kind) {
    return kind == MAINTENANCE_GROWTH ? METADATA_GROWTH_LEASE_FIELD
                                      : METADATA_COMPRESSION_LEASE_FIELD;
}

void packhash__maintenance_find_leases(struct namespace *ns, const redisReply *fields) {
    const struct metadata_fetch *fetch = &ns->metadata.fetch;
    for (enum maintenance_kind kind = 0; kind < MAINTENANCE_KIND_COUNT; kind++) {
        packhash_bytes field = packhash_str(packhash__get_lease_field(kind));
        /* Until it is committed, each write to a bucket whose marker was evicted is lost. */
        bool is_unfinished = kind == MAINTENANCE_GROWTH && fetch->found &&
                             fetch->layout.is_sealed && list_is_empty(&ns->grow_jobs);
        for (size_t i = 0; i < fields->elements; i++)
            is_unfinished |= bytes_equal(reply_get_bytes(fields->element[i]), field);
        ns->maintenance.schedules[kind].is_unfinished = is_unfinished;
    }
}

/* ---- Ending ---- */

static bool is_transient(packhash_status status) {
    return status == PACKHASH_TIMEOUT || status == PACKHASH_DISCONNECTED ||
           status == PACKHASH_CHANGED || status == PACKHASH_LAYOUT_MISMATCH;
}

void packhash__maintenance_notify_failure(struct namespace *ns, enum maintenance_kind kind,
                                          packhash_status status, const char *cause) {
    if (ns->maintenance.error.status == status)
        return;
    packhash__set_error(&ns->maintenance.error, status, "the store cannot %s%s: %s",
                        kind == MAINTENANCE_GROWTH ? "grow by itself" : "compress itself",
                        status == PACKHASH_NO_PERMISSION
                            ? " without the commands that permissions.md lists for maintenance"
                            : "",
                        cause);
    EACH_STORE (store, ns) {
        if (store_has_maintenance(store, kind))
            packhash__notify(store, PACKHASH_NOTICE_NOT_MAINTAINED, 0, 0);
    }
}

/* Returns the delay before the next attempt. */
static int64_t record_failure(struct namespace *ns, enum maintenance_kind kind,
                              const packhash_result *result) {
    unsigned failure_count = ++ns->maintenance.schedules[kind].failure_count;
    ns->maintenance.failure_count++;
    if (!is_transient(result->status) || failure_count >= TRANSIENT_FAILURES_BEFORE_NOTICE)
        packhash__maintenance_notify_failure(ns, kind, result->status, result->message);
    return MIN((int64_t)INITIAL_RETRY_DELAY_MS << MIN(failure_count - 1, 16U), MAX_RETRY_DELAY_MS);
}

void packhash__maintenance_finish(struct namespace *ns, enum maintenance_kind kind,
                                  const packhash_result *result, bool is_due, int64_t delay_ms) {
    struct maintenance *maintenance = &ns->maintenance;
    struct maintenance_schedule *schedule = &maintenance->schedules[kind];
    packhash_store *store = schedule->job->store;
    schedule->job = nullptr;
    schedule->is_due |= is_due || result->status != PACKHASH_OK;
    if (result->status == PACKHASH_OK && !is_due) {
        /* The next failure is news. */
        if (schedule->failure_count > 0)
            maintenance->error.status = PACKHASH_OK;
        schedule->failure_count = 0;
    } else if (result->status != PACKHASH_OK && result->status != PACKHASH_CANCELLED) {
        delay_ms = record_failure(ns, kind, result);
    }
    int64_t now_ms = clock_now_ms();
    schedule->next_start_ms = MAX(schedule->next_start_ms, now_ms + delay_ms);
    /* The threshold may be lower now. */
    if (kind == MAINTENANCE_COMPRESSION && ns->fragments.has_fragments)
        maintenance->schedules[MAINTENANCE_GROWTH].is_due = true;
    if (kind == MAINTENANCE_GROWTH && maintenance->batch_key_count != 0) {
        maintenance->batch_key_count = 0;
        ns->bulk_progress_ms = now_ms;
        packhash__namespace_wake(ns);
    }
    packhash_close(store);
}

/* By their options alone, and so also before they are validated. */
static bool has_store_that_allows(const struct namespace *ns, enum maintenance_kind kind) {
    uint32_t flags = PACKHASH_OPEN_READ_ONLY |
                     (kind == MAINTENANCE_GROWTH ? (uint32_t)PACKHASH_OPEN_FIXED_SIZE : 0);
    EACH_STORE (store, ns) {
        if (!store->is_internal && !(store->options.flags & flags))
            return true;
    }
    return false;
}

void packhash__maintenance_on_store_closed(struct namespace *ns) {
    for (enum maintenance_kind kind = 0; kind < MAINTENANCE_KIND_COUNT; kind++)
        if (ns->maintenance.schedules[kind].job && !has_store_that_allows(ns, kind))
            packhash__request_cancel(ns->maintenance.schedules[kind].job);
}

void packhash__maintenance_stop(struct namespace *ns) {
    for (enum maintenance_kind kind = 0; kind < MAINTENANCE_KIND_COUNT; kind++)
        if (ns->maintenance.schedules[kind].job)
            packhash__request_fail(ns->maintenance.schedules[kind].job, PACKHASH_CANCELLED,
                                   nullptr);
}

void packhash__maintenance_get_counters(const struct namespace *ns, packhash_counters *counters) {
    const struct maintenance *maintenance = &ns->maintenance;
    counters->grows = maintenance->grow_count;
    counters->codebooks_added = maintenance->added_codebook_count;
    counters->codebooks_removed = maintenance->removed_codebook_count;
    counters->recoded = maintenance->recoded_count;
    counters->maintenance_failures = maintenance->failure_count;
    for (enum maintenance_kind kind = 0; kind < MAINTENANCE_KIND_COUNT; kind++)
        counters->maintenance_jobs += maintenance->schedules[kind].job != nullptr;
}
