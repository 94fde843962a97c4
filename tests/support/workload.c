#include "support/workload.h"

#include "support/caching.h"
#include "support/history.h"

enum {
    DEFAULT_KEYS = 32,
    MOST_PENDING = 48,
    HANDLES_PER_CLIENT = 2,
    LONGEST_CHAIN = 4,
    LONGEST_BATCH = 64,
    VALUE_SPACING = 100000, /* so that increments never turn one set's value into another's */
    SAMPLES = 1000,
    KEY_SIZE = 96,
    VALUE_SIZE = 3 * DATA_VALUE_SIZE,
    HOUR_MS = 3600000,
};

enum call_mode { SINGLE, CHAINED, BATCHED };

struct handle {
    packhash_store *store;
    unsigned client;
    size_t pending;
};

struct key {
    char name[KEY_SIZE];
    struct event *first, *last;
    bool is_packed; /* holds text for the codebook, and so is no counter */
    /* A chain's later item has no fixed order among other calls, so they avoid its key. */
    unsigned links;
    unsigned client, pending;
    unsigned release_drain_count; /* from this drain on, every local cache has seen its writes */
    bool has_unconfirmed_write; /* a write may still be in flight, so the key stays with its client
                                 */
};

struct call {
    packhash_request id;
    struct handle *handle;
    enum call_mode call_mode;
    enum verb verb;
    bool must_succeed;
    int callbacks;
    size_t count;
    struct {
        struct key *key;
        struct event event;
    } parts[];
};

struct workload_counters workload;

static struct {
    struct workload_options options;
    uint64_t random;
    packhash_client *clients[WORKLOAD_MAX_CLIENTS];
    struct handle handles[WORKLOAD_MAX_CLIENTS * HANDLES_PER_CLIENT];
    unsigned handle_count;
    struct key *keys;
    struct call *recent[MOST_PENDING];
    int64_t last_value;
    unsigned drain_count;
    bool closing, is_paused;
} work;

/* ck_assert makes a system call even when it holds. */
#define EXPECT(condition) EXPECT_THAT(condition, #condition)
#define EXPECT_THAT(condition, failure_message)                                                    \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("seed %llu: %s", (unsigned long long)work.options.seed, failure_message); \
    } while (0)

unsigned workload_random_below(size_t sides) {
    work.random = work.random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (unsigned)((work.random >> 33) % sides);
}

static void run_random_action();

/* ---- Values ---- */

/* The number comes first, where the history looks for it. */
static void make_packed_value(char value[DATA_VALUE_SIZE], size_t number) {
    (void)snprintf(
        value, DATA_VALUE_SIZE,
        "%zu {\"role\":\"member\",\"locale\":\"en-US\",\"theme\":\"dark\",\"verified\":true}",
        number);
}

static packhash_bytes make_value_for(const struct key *key, int64_t number,
                                     char value[VALUE_SIZE]) {
    if (key->is_packed)
        make_packed_value(value, (size_t)number);
    else
        (void)snprintf(value, VALUE_SIZE, "%lld", (long long)number);
    if (key->is_packed && work.options.long_entries && number / VALUE_SPACING % 3 == 0) {
        unsigned seed = (unsigned)(number / VALUE_SPACING);
        for (size_t i = strlen(value); i < VALUE_SIZE - 1; i++)
            value[i] = (char)('!' + rand_r(&seed) % ('~' - '!'));
        value[VALUE_SIZE - 1] = '\0';
    }
    return packhash_str(value);
}

/* ---- Results ---- */

static bool is_allowed_failure(const packhash_result *result) {
    switch (result->status) {
    case PACKHASH_DISCONNECTED:
        return true;
    case PACKHASH_TIMEOUT:
        return work.options.client.timeout_ms > 0;
    case PACKHASH_SERVER_ERROR: /* a refused command that a later one on its key overtook */
    case PACKHASH_READ_ONLY:
        return !result->maybe_applied;
    default:
        return false;
    }
}

static void record_result(struct call *call, size_t index, const packhash_result *result) {
    struct key *key = call->parts[index].key;
    struct event *event = &call->parts[index].event;
    bool is_ok = result->status == PACKHASH_OK;
    EXPECT_THAT(is_ok || result->status == PACKHASH_CANCELLED ||
                    result->status == PACKHASH_SKIPPED ||
                    (!call->must_succeed && is_allowed_failure(result)),
                result->message);
    EXPECT(strcmp(result->key.data, key->name) == 0);
    event_record(event, result);
    char value[VALUE_SIZE];
    if (is_ok && result->found && call->verb == VERB_GET)
        EXPECT(is_same_bytes(result->value, make_value_for(key, event->seen, value)));
    key->pending--;
    key->has_unconfirmed_write =
        result->maybe_applied || (key->has_unconfirmed_write && !(is_ok && event == key->last));
    workload.successes += is_ok;
    workload.failures += !is_ok;
    workload.maybe_applied_count += result->maybe_applied;
}

static void on_results(packhash_status, const packhash_result *results, size_t count, void *arg) {
    struct call *call = arg;
    EXPECT(call->id > 0 && ++call->callbacks == 1 && count == call->count);
    workload.pending--;
    call->handle->pending--;
    for (size_t i = 1; i < count && call->call_mode == CHAINED; i++)
        call->parts[i].key->links--;
    /* First, so that the results are read after whatever it closed or freed. */
    if (workload_random_below(3) == 0)
        run_random_action();
    for (size_t i = 0; i < count; i++)
        record_result(call, i, &results[i]);
}

static void on_result(const packhash_result *result, void *call) {
    on_results(result->status, result, 1, call);
}

/* ---- Calls ---- */

static packhash_request send_single(struct call *call, packhash_entry entry,
                                    const packhash_set_options *options) {
    packhash_store *store = call->handle->store;
    switch (call->verb) {
    case VERB_GET:
        return packhash_get(store, entry.key, on_result, call);
    case VERB_HAS:
        /* A change of TTL also tells whether the key exists, and leaves its value alone. */
        return options->ttl_ms ? packhash_expire(store, entry.key, options->ttl_ms, on_result, call)
                               : packhash_has(store, entry.key, on_result, call);
    case VERB_DEL:
        return packhash_del(store, entry.key, on_result, call);
    case VERB_INCREMENT:
        return packhash_increment(store, entry.key, 1, options->ttl_ms, on_result, call);
    default:
        return packhash_set_with(store, entry.key, entry.value, options, on_result, call);
    }
}

static packhash_request send_call(struct call *call) {
    char values[LONGEST_BATCH][VALUE_SIZE];
    packhash_bytes keys[LONGEST_BATCH];
    packhash_entry entries[LONGEST_BATCH] = {};
    for (size_t i = 0; i < call->count; i++) {
        const struct key *key = call->parts[i].key;
        keys[i] = packhash_str(key->name);
        entries[i] =
            (packhash_entry){keys[i], make_value_for(key, call->parts[i].event.written, values[i])};
    }
    packhash_store *store = call->handle->store;
    packhash_set_options options = packhash_default_set_options();
    options.flags = call->verb == VERB_SET_IF_ABSENT ? PACKHASH_SET_IF_ABSENT : 0;
    options.ttl_ms = work.options.long_ttls && workload_random_below(2) ? LONG_TTL_MS : 0;
    bool chained = call->call_mode == CHAINED;
    if (call->call_mode == SINGLE)
        return send_single(call, *entries, &options);
    if (call->verb == VERB_GET)
        return (chained ? packhash_mget : packhash_get_many)(store, keys, call->count, on_results,
                                                             call);
    if (call->verb == VERB_DEL)
        return packhash_del_many(store, keys, call->count, on_results, call);
    return chained
               ? packhash_mset(store, entries, call->count, on_results, call)
               : packhash_set_many_with(store, entries, call->count, &options, on_results, call);
}

static struct call *create_call(struct handle *handle, enum call_mode call_mode, enum verb verb,
                                size_t part_capacity) {
    struct call *call = test_alloc(sizeof *call + part_capacity * sizeof *call->parts);
    *call = (struct call){.handle = handle,
                          .call_mode = call_mode,
                          .verb = verb,
                          .must_succeed = work.options.must_succeed};
    return call;
}

static bool may_use(const struct call *call, const struct key *key) {
    bool is_free =
        key->pending == 0 && !key->has_unconfirmed_write &&
        (!work.options.await_invalidations || key->release_drain_count <= work.drain_count);
    return key->links == 0 && (is_free || key->client == call->handle->client) &&
           !(key->is_packed && call->verb == VERB_INCREMENT);
}

static void add_part(struct call *call, struct key *key) {
    work.last_value += VALUE_SPACING;
    call->parts[call->count].key = key;
    call->parts[call->count++].event =
        (struct event){.verb = call->verb, .written = work.last_value};
}

static void submit(struct call *call) {
    call->id = send_call(call);
    EXPECT(call->id > 0 || call->id == PACKHASH_QUEUE_FULL || call->id == PACKHASH_CLOSED);
    if (call->id < 0)
        return;
    work.recent[workload.calls++ % MOST_PENDING] = call;
    workload.pending++;
    call->handle->pending++;
    for (size_t i = 0; i < call->count; i++) {
        struct key *key = call->parts[i].key;
        *(key->last ? &key->last->next : &key->first) = &call->parts[i].event;
        key->last = &call->parts[i].event;
        key->links += call->call_mode == CHAINED && i > 0;
        key->client = call->handle->client;
        key->pending++;
        key->release_drain_count = work.drain_count + 1;
    }
}

static struct handle *choose_handle() {
    return &work.handles[workload_random_below(work.handle_count)];
}

static void submit_any() {
    static const struct {
        enum call_mode call_mode;
        enum verb verb;
    } menu[] = {{SINGLE, VERB_GET},
                {SINGLE, VERB_GET},
                {SINGLE, VERB_HAS},
                {SINGLE, VERB_SET},
                {SINGLE, VERB_DEL},
                {SINGLE, VERB_INCREMENT},
                {SINGLE, VERB_INCREMENT},
                {CHAINED, VERB_GET},
                {CHAINED, VERB_SET},
                {SINGLE, VERB_SET_IF_ABSENT},
                {BATCHED, VERB_GET},
                {BATCHED, VERB_SET},
                {BATCHED, VERB_SET_IF_ABSENT},
                {BATCHED, VERB_DEL}};
    unsigned choice = workload_random_below(sizeof menu / sizeof *menu);
    while (work.options.mostly_reads && menu[choice].verb > VERB_HAS &&
           workload_random_below(16) != 0)
        choice = workload_random_below(sizeof menu / sizeof *menu);
    enum call_mode call_mode = menu[choice].call_mode;
    size_t longest = call_mode == SINGLE                                ? 1
                     : call_mode == CHAINED || workload_random_below(4) ? LONGEST_CHAIN
                                                                        : LONGEST_BATCH;
    size_t tries = 1 + workload_random_below(longest);
    struct call *call = create_call(choose_handle(), call_mode, menu[choice].verb, tries);
    while (tries-- > 0) {
        struct key *key = &work.keys[workload_random_below(work.options.keys)];
        if (may_use(call, key))
            add_part(call, key);
    }
    if (call->count > 0)
        submit(call);
}

/* ---- Handles and clients ---- */

static void cancel_recent() {
    struct call *call = work.recent[workload_random_below(MOST_PENDING)];
    /* It may have been an earlier client's, whose ids mean other requests now. */
    if (!call || call->callbacks > 0)
        return;
    EXPECT(packhash_cancel(call->handle->store, call->id) == PACKHASH_OK);
    EXPECT(call->callbacks == 1);
}

static void close_handle(struct handle *handle) {
    work.closing = true;
    packhash_close(handle->store);
    work.closing = false;
    EXPECT(handle->pending == 0);
}

static void open_handle(struct handle *handle) {
    packhash_error error;
    handle->store = packhash_open(work.clients[handle->client], &work.options.store, &error);
    EXPECT_THAT(handle->store, error.message);
}

static void on_state(packhash_state, const packhash_error *, void *) {
    run_random_action();
}

static void on_drain(void *) {
    run_random_action();
}

void workload_connect() {
    packhash_client_options options = work.options.client;
    options.struct_size = sizeof options;
    options.timeout_ms = options.timeout_ms ? options.timeout_ms : HOUR_MS;
    options.max_queued_requests = MOST_PENDING;
    options.on_state = on_state;
    options.on_drain = on_drain;
    for (unsigned i = 0; i < work.options.clients; i++) {
        packhash_error error;
        work.clients[i] = packhash_connect(loop, work.options.url, &options, &error);
        EXPECT_THAT(work.clients[i], error.message);
    }
    for (unsigned i = 0; i < work.handle_count; i++) {
        work.handles[i].client = i / HANDLES_PER_CLIENT;
        open_handle(&work.handles[i]);
    }
}

void workload_set_timeout(int64_t timeout_ms) {
    work.options.client.timeout_ms = timeout_ms;
}

packhash_store *workload_get_store(unsigned client_index) {
    return work.handles[(size_t)client_index * HANDLES_PER_CLIENT].store;
}

void workload_disconnect() {
    work.closing = true;
    for (unsigned i = 0; i < work.options.clients; i++)
        packhash_client_free(work.clients[i]);
    EXPECT(workload.pending == 0);
    for (unsigned i = 0; i < work.handle_count; i++)
        close_handle(&work.handles[i]);
}

/* Runs from the loop's top level, and from inside callbacks. */
static void run_random_action() {
    if (work.is_paused)
        return;
    unsigned luck = workload_random_below(1000);
    if (luck < 17 && work.options.inject_fault && !work.closing) {
        work.options.inject_fault();
    } else if (luck >= 80 || !work.options.cancel_and_reopen) {
        submit_any();
    } else if (luck >= 25 || work.closing) {
        cancel_recent();
    } else {
        struct handle *handle = choose_handle();
        close_handle(handle);
        open_handle(handle);
    }
}

/* ---- A run ---- */

static void create_store() {
    packhash_store *store = work.handles->store;
    must_set(store, "record", "written");
    MUST(packhash_del, store, packhash_str("record"));
    if (work.options.codebook)
        add_codebook_for(store, make_data(VALUE_SPACING, SAMPLES, make_packed_value));
}

void workload_start(struct workload_options options) {
    const char *first_seed = getenv("PACKHASH_FIRST_SEED");
    options.seed += first_seed ? strtoull(first_seed, nullptr, 10) : 0;
    options.store.struct_size = sizeof options.store;
    options.clients += options.clients == 0;
    options.keys = options.keys ? options.keys : DEFAULT_KEYS;
    memset(&work, 0, sizeof work);
    workload = (struct workload_counters){};
    work.options = options;
    EXPECT(options.clients <= WORKLOAD_MAX_CLIENTS);
    work.random = options.seed;
    work.handle_count = options.clients * HANDLES_PER_CLIENT;
    work.keys = test_alloc(options.keys * sizeof *work.keys);
    for (unsigned i = 0; i < options.keys; i++) {
        (void)snprintf(work.keys[i].name, KEY_SIZE,
                       options.long_entries && i % 4 >= 2 ? "key %-80u" : "key %u", i);
        work.keys[i].is_packed = (options.codebook || options.long_entries) && i % 2;
    }
    work.is_paused = true;
    workload_connect();
    create_store();
}

void workload_run_once() {
    work.is_paused = false;
    size_t most_pending = (size_t)MOST_PENDING * work.options.clients;
    for (unsigned burst = workload_random_below(16); burst > 0 && workload.pending < most_pending;
         burst--)
        run_random_action();
    run_loop_once();
}

void workload_run_until_successes(size_t calls, size_t success_count) {
    size_t min_calls = workload.calls + calls, min_successes = workload.successes + success_count;
    WORK_UNTIL(workload.calls >= min_calls && workload.successes >= min_successes);
}

void workload_run(size_t calls) {
    workload_run_until_successes(calls, 0);
}

void workload_drain() {
    work.is_paused = true;
    RUN_UNTIL(workload.pending == 0);
    if (work.options.await_invalidations)
        work.options.await_invalidations();
    work.drain_count++;
}

void workload_expect_success(bool must_succeed) {
    work.options.must_succeed = must_succeed;
}

static void read_keys(struct handle *handle, unsigned first) {
    struct call *call = create_call(handle, BATCHED, VERB_GET, LONGEST_BATCH);
    call->must_succeed = true;
    for (unsigned i = first; i < work.options.keys && call->count < LONGEST_BATCH; i++)
        add_part(call, &work.keys[i]);
    submit(call);
    workload_drain();
    EXPECT(call->callbacks == 1);
}

static void check_history(const struct key *key) {
    const struct event *impossible =
        history_find_inconsistent_event(key->first, work.options.allows_eviction);
    if (impossible)
        history_print(key->first, impossible);
    EXPECT(!impossible);
}

void workload_read_all() {
    workload_drain();
    /* A key's own client reads it first, behind any write that was cancelled in flight. */
    for (unsigned i = 0; i < work.options.keys; i++)
        if (work.keys[i].has_unconfirmed_write)
            MUST(packhash_has, work.handles[(size_t)work.keys[i].client * HANDLES_PER_CLIENT].store,
                 packhash_str(work.keys[i].name));
    workload_drain();
    for (unsigned handle = 0; handle < work.handle_count; handle += HANDLES_PER_CLIENT)
        for (unsigned first = 0; first < work.options.keys; first += LONGEST_BATCH)
            read_keys(&work.handles[handle], first);
}

size_t workload_finish() {
    workload_read_all();
    workload_disconnect();
    size_t existing = 0;
    for (unsigned i = 0; i < work.options.keys; i++) {
        check_history(&work.keys[i]);
        existing += work.keys[i].last->found;
    }
    return existing;
}
