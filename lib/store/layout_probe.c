#include "store/layout_probe.h"

#include "core/options.h"
#include "store/store.h"
#include "util/error.h"

enum {
    GROUP_SIZE = 256,       /* names in one EXISTS */
    MAX_ACTIVE_PROBES = 4,  /* for each client, so that they delay no other namespace */
    MIN_INTERVAL_MS = 1000, /* between the probes of a namespace that is only read */
    IMMEDIATE_RECHECK_COUNT = 2,
    SEARCH_INTERVAL_MS = 10000, /* between the searches for whole-store requests */

    /* Screening finds any key of a classic store that is sized for a million. */
    SCREENED_CLASSIC_NAMES = 2688,
    /* A cluster takes one command for each name, so many probes at once share this many. */
    CLUSTER_SCREENING_BUDGET = 32768,
    CLUSTER_ROUND_SIZE = 64,
    RECHECKED_FIRST_NAMES = 16,

    /* A search finds any key of one that is sized for 12M, at about 3 ms of the server's time. */
    MIN_SEARCHED_CLASSIC_NAMES = 32768,
    MAX_SEARCHED_CLASSIC_NAMES = 1 << 20,
    SEARCHED_OWN_COMPACT_NAMES = 65536,
    SEARCHED_COMPACT_NAMES = 1024,
    INITIAL_SAMPLE_SIZE = 16,
};

static struct namespace *get_namespace(struct command_group *commands) {
    return CONTAINER_OF(commands, struct namespace, metadata.probe.commands);
}

static bool is_cluster(const struct namespace *ns) {
    return namespace_get_router(ns)->cluster != nullptr;
}

static void set_probe_error(struct namespace *ns, const struct command_result *result) {
    packhash_status status = result->reply ? PACKHASH_PROTOCOL_ERROR : result->status;
    packhash__set_error(&ns->metadata.probe.findings.error, status,
                        "cannot look for buckets in namespace \"%.64s\": %s", ns->name_storage,
                        result->reply ? packhash_strerror(status) : result->message);
}

/* Whether the reply to an EXISTS counts a key. */
static bool has_hit(struct namespace *ns, const struct command_result *result) {
    if (result->reply && reply_is_integer(result->reply))
        return result->reply->integer > 0;
    set_probe_error(ns, result);
    return false;
}

/* Tests count consecutive names. A cluster takes only the names of one slot in a command. */
static void test_names(struct namespace *ns, bucket_id first, uint32_t count, command_cb callback) {
    struct command_group *commands = &ns->metadata.probe.commands;
    uint32_t names_per_command = is_cluster(ns) ? 1 : count;
    for (bucket_id bucket = first; bucket < first + count;) {
        struct resp_writer *resp = packhash__command_group_begin(commands, "EXISTS");
        for (uint32_t i = 0; i < names_per_command; i++)
            packhash__write_bucket_name(resp, ns, bucket++);
        packhash__command_group_send(commands, 0, callback, first);
    }
}

/* ---- Screening: is there any key at all? ---- */

static void on_screened(struct command_group *commands, uint64_t,
                        const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    ns->metadata.probe.has_screening_hit |= has_hit(ns, result);
}

/* A store with more buckets has more keys, so it takes fewer names to find one. */
static int get_max_screened_exponent(uint32_t index) {
    return index < 32 ? COMPACT_MAX_EXPONENT : index < 256 ? 13 : COMPACT_MIN_EXPONENT;
}

/* A cluster refuses a command with several missing keys for as long as their slot is migrating. */
static void on_slot_screened(struct command_group *commands, uint64_t index,
                             const struct command_result *result) {
    if (result->reply) {
        on_screened(commands, index, result);
        return;
    }
    for (int exponent = get_max_screened_exponent((uint32_t)index);
         exponent >= COMPACT_MIN_EXPONENT; exponent--)
        test_names(get_namespace(commands), make_compact_bucket(1U << exponent, (uint32_t)index), 1,
                   on_screened);
}

/* The names of one index share a slot. */
static void screen_compact_names(struct namespace *ns, uint32_t first, uint32_t end) {
    struct command_group *commands = &ns->metadata.probe.commands;
    for (uint32_t index = first; index < end;) {
        struct resp_writer *resp = packhash__command_group_begin(commands, "EXISTS");
        do {
            for (int exponent = get_max_screened_exponent(index); exponent >= COMPACT_MIN_EXPONENT;)
                packhash__write_bucket_name(resp, ns, make_compact_bucket(1U << exponent--, index));
        } while (++index < end && !is_cluster(ns));
        if (is_cluster(ns))
            packhash__command_group_send(commands, COMMAND_NO_RETRY, on_slot_screened, index - 1);
        else
            packhash__command_group_send(commands, 0, on_screened, 0);
    }
}

static void screen_next_names(struct namespace *ns) {
    struct layout_probe *probe = &ns->metadata.probe;
    uint32_t first = probe->position;
    if (first >= SCREENED_CLASSIC_NAMES ||
        (is_cluster(ns) && first * ns->client->probe_count > CLUSTER_SCREENING_BUDGET))
        return;
    uint32_t round_size = is_cluster(ns) ? CLUSTER_ROUND_SIZE : 3 * GROUP_SIZE;
    probe->position = MIN(first + round_size, (uint32_t)SCREENED_CLASSIC_NAMES);
    test_names(ns, first, probe->position - first, on_screened);
    screen_compact_names(ns, first, MIN(probe->position, 1U << COMPACT_MIN_EXPONENT));
}

/* Only redis-packhash adds data without metadata. The first names show any but a sparse store, and
 * the others are tested in rotation. */
static void recheck_names(struct namespace *ns) {
    uint32_t count = is_cluster(ns) ? CLUSTER_ROUND_SIZE - RECHECKED_FIRST_NAMES : GROUP_SIZE;
    test_names(ns, 0, RECHECKED_FIRST_NAMES, on_screened);
    test_names(ns,
               RECHECKED_FIRST_NAMES +
                   ns->metadata.probe.recheck_count++ * count % SCREENED_CLASSIC_NAMES,
               count, on_screened);
}

/* ---- Searching: which layout is it? ---- */

static void add_classic_hit(struct layout_probe *probe, uint32_t first) {
    for (unsigned i = 0; i < probe->hit_count; i++)
        if (probe->hits[i] == first)
            return;
    probe->hits[probe->hit_count++] = first;
}

static void on_searched(struct command_group *commands, uint64_t first,
                        const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    struct probe_findings *findings = &ns->metadata.probe.findings;
    if (!has_hit(ns, result))
        return;
    if (!bucket_is_compact(first)) {
        add_classic_hit(&ns->metadata.probe, bucket_get_index(first));
        return;
    }
    findings->counts_mask |= bucket_get_count(first);
    findings->largest_compact = MAX(findings->largest_compact, first);
}

static void keep_lowest_index(int64_t *lowest, uint64_t index) {
    if (*lowest < 0 || (int64_t)index < *lowest)
        *lowest = (int64_t)index;
}

static void inspect_compact_entry(struct probe_findings *findings, bucket_id bucket,
                                  packhash_bytes field, packhash_bytes stored) {
    for (enum storage_format format = FORMAT_1; format < FORMAT_COUNT; format++) {
        uint32_t hash;
        enum field_kind kind = packhash__field_hash(format, field, &hash);
        findings->format_votes[format] +=
            (kind == FIELD_KEY || kind == FIELD_DIGEST) &&
            hash % bucket_get_count(bucket) == bucket_get_index(bucket);
    }
    /* A fragment has no expiry header. */
    if (is_fragment_field(FORMAT_2, field))
        return;
    bool expires = packhash__expiry_decode(&stored) != 0;
    findings->has_expiring_entry |= expires;
    findings->has_persistent_data |= !expires;
}

static void on_marker(struct command_group *commands, uint64_t bucket,
                      const struct command_result *result) {
    struct probe_findings *findings = &get_namespace(commands)->metadata.probe.findings;
    enum storage_format format;
    uint32_t next_count =
        result->reply ? packhash__marker_parse(bucket, reply_get_bytes(result->reply), &format) : 0;
    if (next_count == 0)
        return;
    findings->format_votes[format]++;
    findings->counts_mask |= next_count;
    findings->last_marker = MAX(findings->last_marker, bucket);
}

static void on_sampled(struct command_group *commands, uint64_t bucket,
                       const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    struct probe_findings *findings = &ns->metadata.probe.findings;
    uint64_t cursor;
    const redisReply *pairs =
        result->reply ? packhash__reply_parse_scan(result->reply, &cursor) : nullptr;
    if (result_is_wrong_type(result)) {
        /* A marker; or perhaps one of the top-level keys that a store is about to replace. */
        if (bucket_is_compact(bucket))
            packhash__read_marker(commands, ns, bucket, on_marker);
        else
            keep_lowest_index(&findings->first_other_type_index, bucket);
    } else if (!pairs) {
        set_probe_error(ns, result);
    } else if (bucket_is_compact(bucket)) {
        if (pairs->elements > 0 || cursor != 0)
            findings->bucket_counts_mask |= bucket_get_count(bucket);
        else if (findings->first_absent == 0 || bucket < findings->first_absent)
            findings->first_absent = bucket;
        for (size_t i = 0; i < pairs->elements; i += 2)
            inspect_compact_entry(findings, bucket, reply_get_bytes(pairs->element[i]),
                                  reply_get_bytes(pairs->element[i + 1]));
    } else if (pairs->elements > 0) {
        findings->sampled_bucket_count++;
        keep_lowest_index(&findings->first_hash_index, bucket);
        for (size_t i = 0; i < pairs->elements; i += 2)
            packhash__estimator_add(&findings->estimator, (uint32_t)bucket,
                                    reply_get_bytes(pairs->element[i]));
    }
}

static void sample_bucket(struct namespace *ns, bucket_id bucket, uint32_t count) {
    struct command_group *commands = &ns->metadata.probe.commands;
    packhash__begin_hscan(commands, ns, bucket, 0, count);
    packhash__command_group_send(commands, 0, on_sampled, bucket);
}

static void sample_last_hit(struct namespace *ns) {
    struct layout_probe *probe = &ns->metadata.probe;
    uint32_t first = probe->hits[probe->hit_count - 1];
    for (uint32_t i = 0; i < probe->sample_size && probe->sample_offset < GROUP_SIZE; i++)
        sample_bucket(ns, first + probe->sample_offset++, 64);
    if (probe->sample_size < GROUP_SIZE)
        probe->sample_size *= 2;
    if (probe->sample_offset == GROUP_SIZE) {
        probe->sample_offset = 0;
        probe->hit_count--;
    }
}

/* More names are searched for the layouts that the handles' options give. */
static int64_t count_names_to_search(const struct namespace *ns) {
    uint32_t searched_count = ns->metadata.probe.searched_count;
    int64_t name_count = searched_count ? SEARCHED_COMPACT_NAMES : MIN_SEARCHED_CLASSIC_NAMES;
    EACH_STORE (store, ns) {
        const struct layout own = packhash__layout_from_options(&store->options);
        if (searched_count == 0 && !layout_is_compact(&own))
            name_count = MAX(name_count, MIN(own.bucket_count, MAX_SEARCHED_CLASSIC_NAMES / 8) * 8);
        else if (layout_is_compact(&own) && own.bucket_count == searched_count)
            name_count = MIN(own.bucket_count, SEARCHED_OWN_COMPACT_NAMES);
    }
    return name_count;
}

/* Returns false when no name is left. */
static bool search_next_group(struct namespace *ns) {
    struct layout_probe *probe = &ns->metadata.probe;
    if (probe->position >= count_names_to_search(ns)) {
        if (probe->searched_count == 1U << COMPACT_MAX_EXPONENT)
            return false;
        probe->searched_count = MAX(2 * probe->searched_count, 1U << COMPACT_MIN_EXPONENT);
        probe->position = 0;
    }
    test_names(ns,
               probe->searched_count ? make_compact_bucket(probe->searched_count, probe->position)
                                     : probe->position,
               GROUP_SIZE, on_searched);
    probe->position += GROUP_SIZE;
    return true;
}

static void continue_search(struct namespace *ns) {
    struct layout_probe *probe = &ns->metadata.probe;
    if (probe->findings.estimator.field_count >= 128 && probe->findings.sampled_bucket_count >= 8)
        return;
    if (probe->hit_count > 0) {
        sample_last_hit(ns);
        return;
    }
    for (int groups = is_cluster(ns) ? 4 : PROBE_MAX_HITS; groups > 0 && search_next_group(ns);)
        groups--;
}

/* ---- What is a compact store's format, and is it a cache? ---- */

static void on_bucket_ttl(struct command_group *commands, uint64_t,
                          const struct command_result *result) {
    struct probe_findings *findings = &get_namespace(commands)->metadata.probe.findings;
    if (!result->reply || !reply_is_integer(result->reply))
        return;
    findings->has_persistent_data |= result->reply->integer == -1;
    findings->max_bucket_ttl_ms =
        MAX(findings->max_bucket_ttl_ms, MIN(result->reply->integer, PACKHASH_MAX_TTL_MS));
}

/* A grow moves the last buckets of a count last, so those show whether it has finished. */
static void sample_compact_buckets(struct namespace *ns) {
    struct command_group *commands = &ns->metadata.probe.commands;
    const struct probe_findings *findings = &ns->metadata.probe.findings;
    bucket_id first = findings->largest_compact;
    for (uint32_t counts = findings->counts_mask; counts != 0; counts -= get_lowest_count(counts)) {
        uint32_t count = get_lowest_count(counts);
        for (uint32_t index = count - GROUP_SIZE; index < count; index++)
            sample_bucket(ns, make_compact_bucket(count, index), 1);
    }
    for (bucket_id bucket = first; bucket < first + GROUP_SIZE; bucket++) {
        sample_bucket(ns, bucket, 8);
        packhash__begin_bucket_command(commands, ns, "PTTL", bucket);
        packhash__command_group_send(commands, 0, on_bucket_ttl, 0);
    }
}

/* ---- Running ---- */

static void activate_waiting_probes(packhash_client *client) {
    while (client->active_probe_count < MAX_ACTIVE_PROBES &&
           !list_is_empty(&client->waiting_probes)) {
        struct layout_probe *probe =
            CONTAINER_OF(client->waiting_probes.next, struct layout_probe, node);
        list_remove(&probe->node);
        client->active_probe_count++;
        packhash__task_post(&client->scheduler, &probe->commands.on_complete);
    }
}

void packhash__probe_stop(struct namespace *ns) {
    struct layout_probe *probe = &ns->metadata.probe;
    packhash__command_group_cancel(&probe->commands);
    task_cancel(&probe->on_complete);
    if (probe->state == PROBE_IDLE)
        return;
    probe->state = PROBE_IDLE;
    ns->client->probe_count--;
    ns->client->active_probe_count -= list_is_empty(&probe->node);
    list_remove(&probe->node);
    activate_waiting_probes(ns->client);
}

static void set_state(struct layout_probe *probe, enum probe_state state) {
    probe->state = state;
    probe->position = probe->searched_count = probe->sample_offset = probe->hit_count = 0;
    probe->sample_size = INITIAL_SAMPLE_SIZE;
    probe->has_screening_hit = false;
}

static void send_next_round(struct namespace *ns) {
    struct layout_probe *probe = &ns->metadata.probe;
    if (probe->has_screening_hit)
        set_state(probe, PROBE_SEARCHING);
    if (probe->state == PROBE_RECHECKING && probe->position++ == 0)
        recheck_names(ns);
    if (probe->state == PROBE_SCREENING)
        screen_next_names(ns);
    if (probe->state != PROBE_SEARCHING)
        return;
    continue_search(ns);
    probe->searched_ms = clock_now_ms();
    if (!command_group_is_busy(&probe->commands) && probe->findings.largest_compact != 0) {
        set_state(probe, PROBE_SAMPLING);
        sample_compact_buckets(ns);
    }
}

static void on_round_complete(struct task *task) {
    struct namespace *ns =
        CONTAINER_OF(task, struct namespace, metadata.probe.commands.on_complete);
    struct layout_probe *probe = &ns->metadata.probe;
    ns->client->probe_progress_ms = clock_now_ms();
    if (probe->commands.out_of_memory)
        packhash__set_status(&probe->findings.error, PACKHASH_NO_MEMORY);
    if (probe->findings.error.status == PACKHASH_OK)
        send_next_round(ns);
    if (command_group_is_busy(&probe->commands))
        return;
    packhash__probe_stop(ns);
    probe->has_findings = probe->findings.error.status == PACKHASH_OK;
    probe->finished_ms = clock_now_ms();
    packhash__task_post(&ns->client->scheduler, &probe->on_complete);
}

static bool has_queued_whole_store_request(const struct namespace *ns) {
    LIST_EACH (node, &ns->queue) {
        if (CONTAINER_OF(node, struct request, wait_node)->parameters.scope >= SCOPE_STORE)
            return true;
    }
    return false;
}

static enum probe_state choose_depth(const struct namespace *ns) {
    const struct layout_probe *probe = &ns->metadata.probe;
    int64_t now_ms = clock_now_ms();
    bool is_urgent = !probe->has_findings;
    bool needs_search = probe_has_found_buckets(probe);
    EACH_STORE (store, ns) {
        is_urgent |= !store->is_validated || store->pending_writer_count > 0;
        needs_search |= (store->options.flags & PACKHASH_OPEN_REFUSE_FOREIGN_KEYS) &&
                        store->layout.bucket_count > SCREENED_CLASSIC_NAMES &&
                        !layout_is_compact(&store->layout);
    }
    if ((probe->searched_ms == 0 || now_ms - probe->searched_ms >= SEARCH_INTERVAL_MS) &&
        ns->client->probe_count < MAX_ACTIVE_PROBES && has_queued_whole_store_request(ns))
        return PROBE_SEARCHING;
    if (!is_urgent && now_ms - probe->finished_ms < MIN_INTERVAL_MS &&
        (needs_search || probe->recheck_count >= IMMEDIATE_RECHECK_COUNT))
        return PROBE_IDLE;
    return needs_search ? PROBE_SEARCHING : is_urgent ? PROBE_SCREENING : PROBE_RECHECKING;
}

bool packhash__probe_start(struct namespace *ns) {
    struct layout_probe *probe = &ns->metadata.probe;
    set_state(probe, choose_depth(ns));
    if (probe->state == PROBE_IDLE)
        return false;
    probe->has_findings = false;
    probe->findings = (struct probe_findings){.first_hash_index = -1, .first_other_type_index = -1};
    ns->client->probe_count++;
    list_move_before(&ns->client->waiting_probes, &probe->node);
    activate_waiting_probes(ns->client);
    return true;
}

void packhash__probe_reset(struct namespace *ns) {
    ns->metadata.probe.has_findings = false;
    ns->metadata.probe.searched_ms = 0;
}

void packhash__probe_init(struct namespace *ns, void (*on_complete)(struct task *)) {
    struct layout_probe *probe = &ns->metadata.probe;
    packhash__command_group_init(&probe->commands, &namespace_get_router(ns)->sink,
                                 PRIORITY_CONTROL, on_round_complete);
    list_init(&probe->node);
    task_init(&probe->on_complete, on_complete);
}
