/* Calls that run a whole-store job and wait for its report, and stores to run them on. */
#ifndef PACKHASH_TESTS_ADMIN_JOBS_H
#define PACKHASH_TESTS_ADMIN_JOBS_H

#include "store/layouts.h"

static constexpr int64_t HOUR_MS = 3600000;

#define JOB_OPTIONS(...)                                                                           \
    (&(packhash_job_options){.struct_size = sizeof(packhash_job_options), __VA_ARGS__})

/* The argument of a job's callbacks. */
struct job_state {
    int calls;
    packhash_status status;
    char message[256];
    packhash_request request;
    packhash_store *store, *other;

    /* For run_action_in_phase. */
    const char *phase;
    void (*action)(struct job_state *job_state);

    union {
        packhash_check_report check;
        packhash_repack_report repack;
        packhash_sample_report sample;
        packhash_migrate_report migrate;
        packhash_import_report import;
        packhash_export_report export;
        packhash_verify_report verify;
        packhash_drop_report drop;
        packhash_grow_report grow;
    };
};

static inline void *duplicate_bytes(const void *data, size_t size) {
    return size > 0 ? memcpy(test_alloc(size + 1), data, size) : test_alloc(1);
}

static inline const char *duplicate_string(const char *text) {
    return text ? duplicate_bytes(text, strlen(text)) : nullptr;
}

#define DEFINE_REPORT_FUNCTIONS(job)                                                               \
    static inline void save_##job(const packhash_##job##_report *report, void *arg) {              \
        struct job_state *job_state = arg;                                                         \
        job_state->calls++;                                                                        \
        job_state->status = report->status;                                                        \
        job_state->job = *report;                                                                  \
        (void)snprintf(job_state->message, sizeof job_state->message, "%s", report->message);      \
    }                                                                                              \
    static inline packhash_##job##_report get_##job##_report(const struct job_state *job_state) {  \
        return job_state->job;                                                                     \
    }

DEFINE_REPORT_FUNCTIONS(check)
DEFINE_REPORT_FUNCTIONS(repack)
DEFINE_REPORT_FUNCTIONS(sample)
DEFINE_REPORT_FUNCTIONS(migrate)
DEFINE_REPORT_FUNCTIONS(import)
DEFINE_REPORT_FUNCTIONS(export)
DEFINE_REPORT_FUNCTIONS(verify)
DEFINE_REPORT_FUNCTIONS(drop)
DEFINE_REPORT_FUNCTIONS(grow)

static inline struct job_state *await_job(struct job_state *job_state, packhash_request request) {
    ck_assert_msg(request > 0, "refused: %s", packhash_strerror(request));
    ck_assert_int_eq(job_state->calls, 0);
    job_state->request = request;
    RUN_UNTIL(job_state->calls > 0);
    return job_state;
}

static inline struct job_state *create_job_state() {
    return test_alloc(sizeof(struct job_state));
}

/* So that a macro can name one new job_state twice. */
static inline struct job_state **get_last_job_state() {
    static struct job_state *job_state;
    return &job_state;
}

/* RUN(drop, store, nullptr) is the finished job_state. MUST(drop, store, nullptr) is its successful
 * report.
 */
#define RUN_WITH(job_state, job, ...)                                                              \
    await_job(job_state, packhash_##job(__VA_ARGS__, save_##job, job_state))
#define RUN(job, ...)                                                                              \
    (*get_last_job_state() = create_job_state(), RUN_WITH(*get_last_job_state(), job, __VA_ARGS__))
#define MUST(job, ...) get_##job##_report(assert_succeeded(RUN(job, __VA_ARGS__)))

static inline struct job_state *assert_succeeded(struct job_state *job_state) {
    ck_assert_msg(job_state->status == PACKHASH_OK, "%s: %s",
                  packhash_status_name(job_state->status), job_state->message);
    return job_state;
}

static inline void save_check_deep_copy(const packhash_check_report *report, void *arg) {
    save_check(report, arg);
    packhash_finding *findings =
        duplicate_bytes(report->findings, report->finding_count * sizeof *findings);
    for (size_t i = 0; i < report->finding_count; i++) {
        if (!*findings[i].cause || !*findings[i].remedy || !*findings[i].name)
            ck_abort_msg("finding %zu lacks its words", i);
        findings[i].bucket = duplicate_string(findings[i].bucket);
        findings[i].cause = duplicate_string(findings[i].cause);
        findings[i].remedy = duplicate_string(findings[i].remedy);
    }
    packhash_node_share *nodes = duplicate_bytes(report->nodes, report->node_count * sizeof *nodes);
    for (size_t i = 0; i < report->node_count; i++)
        nodes[i].node = duplicate_string(nodes[i].node);
    packhash_check_report *copy = &((struct job_state *)arg)->check;
    copy->findings = findings;
    copy->nodes = nodes;
    copy->fill = duplicate_bytes(report->fill, report->fill_count * sizeof *report->fill);
    copy->totals = duplicate_bytes(report->totals, report->total_count * sizeof *report->totals);
}

/* Runs a check that must succeed, and returns a deep copy of its report. */
static inline packhash_check_report run_check(packhash_store *store) {
    struct job_state *job_state = create_job_state();
    return assert_succeeded(await_job(job_state, packhash_check(store, nullptr,
                                                                save_check_deep_copy, job_state)))
        ->check;
}

/* The report's one finding, which must be of that kind. */
static inline packhash_finding get_only_finding(packhash_check_report report,
                                                packhash_finding_kind kind) {
    ck_assert_uint_eq(report.finding_count, 1);
    ck_assert_int_eq(report.findings->kind, kind);
    ck_assert_int_eq(report.problems, report.findings->problem);
    return report.findings[0];
}

/* A progress callback that runs the job_state's action once, as its phase begins. */
static inline void run_action_in_phase(const packhash_progress *progress, void *arg) {
    struct job_state *job_state = arg;
    if (job_state->phase && strcmp(progress->phase, job_state->phase) == 0) {
        job_state->phase = nullptr;
        job_state->action(job_state);
    }
}

static inline struct job_state *
create_job_state_with_action(const char *phase, void (*action)(struct job_state *job_state)) {
    struct job_state *job_state = create_job_state();
    job_state->phase = phase;
    job_state->action = action;
    return job_state;
}

#define ACTION_OPTIONS JOB_OPTIONS(.on_progress = run_action_in_phase)

static inline void cancel_job(struct job_state *job_state) {
    assert_status(packhash_cancel(job_state->store, job_state->request), PACKHASH_OK);
    ck_assert_int_eq(job_state->calls, 1);
}

/* A classic one has 8 buckets. Writing the metadata first avoids the layout probe. */
static inline void create_store(const char *ns, packhash_layout layout) {
    write_metadata(ns, layout == COMPACT ? get_default_metadata(COMPACT)
                                         : "v1 classic buckets=8 max_entries=512");
}

static inline packhash_store *create_filled_store(const char *ns, packhash_layout layout,
                                                  size_t count) {
    create_store(ns, layout);
    packhash_store *store = wait_until_ready(OPEN(client, .ns = ns));
    must_set_many(store, make_numbered_sample(count).entries, count);
    return store;
}

static inline int64_t count_entries(packhash_store *store) {
    packhash_result result = AWAIT(packhash_count, store);
    assert_status(result.status, PACKHASH_OK);
    return result.number;
}

static inline packhash_status set_expiring(packhash_store *store, const char *key,
                                           const char *value, int64_t ttl_ms) {
    return set_with_ttl(store, key, value, ttl_ms).status;
}

struct expiry_search {
    const char *key;
    int64_t time;
    packhash_page page;
    bool answered;
};

static inline void search_page(const packhash_page *page, void *arg) {
    struct expiry_search *search = arg;
    for (size_t i = 0; i < page->count; i++)
        if (is_same_bytes(page->entries[i].key, packhash_str(search->key)))
            search->time = page->entries[i].number;
    search->page = *page;
    search->answered = true;
}

/* The time at which the key expires, or PACKHASH_NO_EXPIRY. */
static inline int64_t get_expiry_time(packhash_store *store, const char *key) {
    struct expiry_search search = {.key = key};
    while (!search.page.done) {
        search.answered = false;
        packhash_scan(store, &search.page.next, PACKHASH_SCAN_EXPIRY_TIME, search_page, &search);
        RUN_UNTIL(search.answered);
        assert_status(search.page.status, PACKHASH_OK);
    }
    ck_assert_msg(search.time != 0, "%s is missing", key);
    return search.time;
}

/* Leaves the key's bucket promoted, with nothing in it to keep it so. Returns its name. */
static inline const char *promote_bucket(packhash_store *store, const char *key) {
    const char *bucket = get_bucket_name(store, packhash_str(key));
    server_run(&server, "HSET %s passing %s", bucket, make_repeated_bytes('x', 100).data);
    server_run(&server, "HDEL %s passing", bucket);
    return bucket;
}

/* Promotes its bucket in a compact store, until a codebook has it. */
static inline const char *make_oversize_value() {
    return make_repeated_bytes('x', get_max_packed_size(COMPACT) + 1).data;
}

/* Values of 100 bytes or so, which a codebook brings under the listpack limit. */
static inline struct sample make_session_sample(size_t count) {
    enum { TEXT_CAPACITY = 128 };
    struct sample sample = make_numbered_sample(count);
    char *text = test_alloc(count * TEXT_CAPACITY);
    for (size_t i = 0; i < count; i++, text += TEXT_CAPACITY) {
        (void)snprintf(
            text, TEXT_CAPACITY,
            "{\"user_id\":%zu,\"role\":\"member\",\"plan\":\"business\",\"created_at\":%zu,"
            "\"locale\":\"en-GB\"}",
            i * 7919 % 100003, 1767225600 + i * 104729 % 999983);
        sample.entries[i].value = packhash_str(text);
    }
    return sample;
}

/* A table of values, which unlike a dictionary takes no time to train. */
static inline packhash_codebook *train_codebook_of(const char *value) {
    packhash_bytes samples[200];
    for (size_t i = 0; i < 200; i++)
        samples[i] = packhash_str(value);
    packhash_codebook *codebook = packhash_train_codebook(samples, 200, nullptr);
    ck_assert_ptr_nonnull(codebook);
    return codebook;
}

static inline void add_codebook_of(packhash_store *store, const char *value) {
    packhash_codebook *codebook = train_codebook_of(value);
    assert_status(AWAIT(packhash_add_codebook, store, codebook).status, PACKHASH_OK);
    packhash_codebook_free(codebook);
}

/* A client whose user has those ACL rules, such as "+@all -info". */
static inline packhash_client *connect_with_acl(const char *rules) {
    char command[512];
    (void)snprintf(command, sizeof command, "ACL SETUSER operator reset on >secret ~* %s", rules);
    server_run(&server, command);
    return CONNECT(server.url, .user = "operator", .password = "secret");
}

#endif
