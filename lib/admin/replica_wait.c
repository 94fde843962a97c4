/* Each round asks every primary for its replicas' offsets, and asks Sentinel or the cluster how
 * many replicas it could promote.
 *
 * The offsets in INFO decide, since WAIT covers only the writes of its own connection. WAIT makes
 * the replicas report their offsets at once, and is the only source where INFO is refused.
 *
 * If every promotable replica has the writes, no failover can lose them. Otherwise a missing one
 * may have been promoted already, so the primary must remain one for FAILOVER_ANNOUNCEMENT_MS. */
#include "admin/replica_wait.h"

#include "net/cluster/topology_parser.h"
#include "net/sentinel.h"
#include "util/error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

enum {
    /* WAIT blocks this client's other commands, so it is short and repeated. */
    WAIT_TIMEOUT_MS = 100,
    /* With this count, WAIT runs until its timeout. */
    UNKNOWN_REPLICA_COUNT = 1024,
    RETRY_DELAY_MS = 10,
    POLL_INTERVAL_MS = 100,
    /* The leading sentinel sees a promotion in its next INFO, within a second. It then notifies the
     * others at once, and again every two seconds. A promoted cluster node broadcasts at once. */
    FAILOVER_ANNOUNCEMENT_MS = 3000,
};

static struct replica_wait *get_wait(const struct command_group *commands) {
    return commands->context;
}

static struct sentinel *get_sentinel(const struct replica_wait *wait) {
    return wait->store->client->router.sentinel;
}

static struct shard_replication *get_shard(struct replica_wait *wait, uint64_t slot) {
    return &wait->shards[packhash__router_get_shard(namespace_get_router(wait->store->ns),
                                                    (uint16_t)slot)];
}

/* Gives one slot of each shard that can hold the store's keys. Returns their count. */
static size_t get_store_slots(const packhash_store *store, uint16_t slots[MAX_SHARDS]) {
    slots[0] = store->ns->metadata_slot;
    return store->ns->has_hash_tag
               ? 1
               : packhash__router_get_shard_slots(namespace_get_router(store->ns), slots);
}

/* ---- Replies. user_data is the slot by which the command was routed. ---- */

/* Returns null if the server refused the command. Any other error also fails the job. */
static const redisReply *get_optional_reply(struct command_group *commands,
                                            const struct command_result *result) {
    if (!result->reply && !result_is_refusal(result))
        packhash__whole_store_request_set_error(get_group_request(commands), result);
    return result->reply;
}

/* Returns the rest of the line after label, which is empty if text lacks label. */
static packhash_bytes get_info_field(const char *text, const char *label) {
    const char *start = strstr(text, label);
    start = start ? start + strlen(label) : "";
    return (packhash_bytes){start, strcspn(start, "\r\n")};
}

static int64_t get_info_integer(const char *text, const char *label) {
    return strtoll(get_info_field(text, label).data, nullptr, 10);
}

/* A sum, so that the order of the replies does not matter. */
static void add_to_digest(struct replication_round *round, packhash_bytes field) {
    round->server_digest += XXH3_64bits(field.data, field.size);
}

static void on_server_info(struct command_group *commands, uint64_t,
                           const struct command_result *result) {
    struct replication_round *round = &get_wait(commands)->round;
    const redisReply *reply = get_optional_reply(commands, result);
    packhash_bytes run_id = get_info_field(reply && reply->str ? reply->str : "", "\nrun_id:");
    round->lacks_run_id |= run_id.size == 0;
    add_to_digest(round, run_id);
}

/* A replica in a full sync lags too: it holds its old data, and can be promoted with it. */
static void count_replicas(struct replication_round *round, struct shard_replication *shard,
                           const char *info) {
    static const char online_label[] = ",state=online,offset=";
    if (!shard->has_target_offset)
        shard->target_offset = get_info_integer(info, "\nmaster_repl_offset:");
    shard->has_target_offset = true;
    shard->acknowledged_count = 0;
    for (const char *line = info; (line = strstr(line, online_label)); line++) {
        int64_t offset = get_info_integer(line, online_label);
        if (offset >= shard->target_offset)
            shard->acknowledged_count++;
        else
            round->lagging_offset_sum += (uint64_t)offset;
    }
    int64_t lagging_count =
        get_info_integer(info, "\nconnected_slaves:") - shard->acknowledged_count;
    shard->lagging_count = lagging_count > 0 ? (uint16_t)lagging_count : 0;
    if (shard->lagging_count > 0)
        round->retry_reason = "a replica does not acknowledge them";
}

static void on_replication_info(struct command_group *commands, uint64_t slot,
                                const struct command_result *result) {
    struct replica_wait *wait = get_wait(commands);
    const redisReply *reply = get_optional_reply(commands, result);
    if (!reply || !reply->str) {
        wait->info_refused = true;
        wait->round.retry_reason = "the server refused INFO";
        return;
    }
    wait->round.found_demoted_primary |= strstr(reply->str, "\nrole:slave") != nullptr;
    /* It changes when a process is promoted, so it shows a demotion that was reverted. */
    add_to_digest(&wait->round, get_info_field(reply->str, "\nmaster_replid2:"));
    count_replicas(&wait->round, get_shard(wait, slot), reply->str);
}

static void on_hello(struct command_group *commands, uint64_t,
                     const struct command_result *result) {
    packhash_bytes role = packhash__reply_get_field(get_optional_reply(commands, result), "role");
    get_wait(commands)->round.found_demoted_primary |= bytes_equal(role, packhash_str("replica"));
}

/* If the primary is demoted meanwhile, WAIT fails and the next reply shows the new role. */
static void on_wait(struct command_group *commands, uint64_t slot,
                    const struct command_result *result) {
    const redisReply *reply = get_optional_reply(commands, result);
    get_shard(get_wait(commands), slot)->acknowledged_count =
        reply && reply_is_integer(reply) ? (uint16_t)reply->integer : 0;
}

static void on_cluster_slots(struct command_group *commands, uint64_t slot,
                             const struct command_result *result) {
    struct replica_wait *wait = get_wait(commands);
    const redisReply *reply = get_optional_reply(commands, result);
    struct slot_range range;
    for (size_t i = 0; reply && i < reply->elements; i++) {
        if (packhash__slot_range_parse(&range, reply->element[i]) && range.first <= slot &&
            slot <= range.last) {
            get_shard(wait, slot)->expected_count = (uint16_t)(range.node_count - 1);
            return;
        }
    }
    wait->round.lacks_expected_count = true;
}

static void on_sentinel_status(struct command_group *commands, uint64_t,
                               const struct command_result *result) {
    struct replica_wait *wait = get_wait(commands);
    struct sentinel_status status;
    if (!packhash__sentinel_parse_status(get_sentinel(wait), result->reply, &status)) {
        wait->round.lacks_expected_count = true;
        return;
    }
    get_shard(wait, 0)->expected_count = status.replica_count;
    if (status.is_replacing_primary)
        wait->round.retry_reason = "Sentinel is replacing the primary";
}

static void on_sentinel_address(struct command_group *commands, uint64_t,
                                const struct command_result *result) {
    struct replica_wait *wait = get_wait(commands);
    if (!packhash__sentinel_confirms_primary(get_sentinel(wait), result->reply))
        wait->round.retry_reason = "Sentinel does not confirm the primary's address";
}

/* ---- Queries ---- */

/* Maintenance does without, since the replicas also report by themselves, each second. */
static void send_wait(struct admin_job *job, uint16_t slot, unsigned replica_count) {
    if (job_is_background(job))
        return;
    struct resp_writer *resp = packhash__command_group_begin(&job->base.commands, "WAIT");
    packhash__resp_write_unsigned(resp, replica_count);
    packhash__resp_write_unsigned(resp, WAIT_TIMEOUT_MS);
    packhash__command_group_send_to_slot(&job->base.commands, slot, 0, on_wait, slot);
}

static void query_with_info(struct replica_wait *wait, struct admin_job *job, uint16_t slot) {
    const struct shard_replication *shard = get_shard(wait, slot);
    /* The exact count is the fastest, but WAIT then returns without polling the replicas if they
     * have this connection's writes. */
    if (shard->lagging_count > 0 && wait->mode != REPLICA_WAIT_IDENTIFY)
        send_wait(job, slot,
                  wait->round_count == 1 ? shard->lagging_count + shard->acknowledged_count
                                         : UNKNOWN_REPLICA_COUNT);
    packhash__admin_job_query_info(job, slot, "replication", on_replication_info, slot);
    packhash__admin_job_query_info(job, slot, "server", on_server_info, slot);
}

static void query_without_info(struct replica_wait *wait, struct admin_job *job, uint16_t slot) {
    unsigned expected_count = get_shard(wait, slot)->expected_count;
    wait->round.lacks_run_id = true;
    if (wait->mode != REPLICA_WAIT_IDENTIFY)
        send_wait(job, slot, expected_count > 0 ? expected_count : UNKNOWN_REPLICA_COUNT);
    /* HELLO needs no permission. Without arguments it keeps the connection's protocol. */
    packhash__command_group_begin(&job->base.commands, "HELLO");
    packhash__command_group_send_to_slot(&job->base.commands, slot, 0, on_hello, slot);
}

static void send_round(struct replica_wait *wait, struct admin_job *job) {
    struct command_group *commands = &job->base.commands;
    commands->context = wait;
    const struct router *router = namespace_get_router(wait->store->ns);
    const struct primary_set primaries = packhash__get_primary_set(router);
    if (wait->round_count == 0 || !primary_sets_equal(&wait->round.primaries, &primaries)) {
        memset(wait->shards, 0, sizeof wait->shards);
        wait->round_count = 0;
        wait->replicated_since_ms = 0;
    }
    wait->round = (struct replication_round){.primaries = primaries, .sent_ms = clock_now_ms()};

    bool needs_expected_count = wait->mode != REPLICA_WAIT_IDENTIFY;
    uint16_t slots[MAX_SHARDS];
    size_t shard_count = get_store_slots(wait->store, slots);
    for (size_t i = 0; i < shard_count; i++) {
        (wait->info_refused ? query_without_info : query_with_info)(wait, job, slots[i]);
        if (router->cluster && needs_expected_count) {
            resp_write_text(packhash__command_group_begin(commands, "CLUSTER"), "SLOTS");
            packhash__command_group_send_to_slot(commands, slots[i], 0, on_cluster_slots, slots[i]);
        }
    }
    if (shard_count == 0)
        wait->round.retry_reason = "the cluster has no primary";
    if (get_sentinel(wait) && needs_expected_count &&
        !packhash__sentinel_query_primary(get_sentinel(wait), commands, on_sentinel_status,
                                          on_sentinel_address))
        wait->round.retry_reason = "no sentinel is reachable";
    wait->round_count++;
    wait->state = REPLICA_WAIT_EVALUATING;
}

/* ---- Evaluation ---- */

static uint64_t get_server_digest(const struct replication_round *round) {
    return round->lacks_run_id ? 0 : round->server_digest;
}

/* Returns why the recorded primaries may have lost the writes, or null. */
static const char *find_primary_change(const struct replica_wait *wait) {
    const struct unconfirmed_writes *writes = &wait->writes;
    const struct replication_round *round = &wait->round;
    uint64_t server_digest = get_server_digest(round);
    bool has_digests = server_digest != 0 && writes->server_digest != 0;
    if (round->found_demoted_primary)
        return "a server that received them is now a replica";
    if (has_digests && server_digest == writes->server_digest)
        return nullptr;
    /* Resharding loses nothing, but can add a primary or move a hash-tagged store to another. */
    bool may_be_resharded =
        !primary_sets_equal(&writes->primaries, &round->primaries) ||
        (wait->store->ns->has_hash_tag && namespace_get_router(wait->store->ns)->cluster);
    if (packhash__primary_set_continues(&writes->primaries, &round->primaries) &&
        (!has_digests || may_be_resharded))
        return nullptr;
    return has_digests ? "a primary was replaced or restarted"
                       : "a connection was lost or a primary was replaced, and no run_id from INFO "
                         "shows that the servers are the same";
}

static bool has_all_expected_replicas(const struct replica_wait *wait) {
    for (size_t i = 0; i < MAX_SHARDS; i++)
        if (wait->shards[i].acknowledged_count < wait->shards[i].expected_count)
            return false;
    return !wait->round.lacks_expected_count;
}

static void schedule_round(struct replica_wait *wait, struct admin_job *job, int64_t delay_ms) {
    wait->state = REPLICA_WAIT_SENDING;
    if (wait->round_count == 1)
        return;
    packhash__router_refresh(namespace_get_router(wait->store->ns));
    packhash__admin_job_sleep(job, delay_ms);
}

static void retry_round(struct replica_wait *wait, struct admin_job *job, const char *reason) {
    int64_t timeout_ms = wait->store->client->options.timeout_ms;
    wait->replicated_since_ms = 0;
    if (wait->round.lagging_offset_sum > wait->previous_offset_sum)
        wait->progress_ms = wait->round.sent_ms;
    wait->previous_offset_sum = wait->round.lagging_offset_sum;
    if (wait->round.sent_ms - wait->progress_ms <= timeout_ms) {
        schedule_round(wait, job, RETRY_DELAY_MS);
        return;
    }
    wait->state = REPLICA_WAIT_FAILED;
    packhash__set_error(&job->base.error, PACKHASH_TIMEOUT,
                        UNCONFIRMED_PREFIX "%s (timeout_ms=%" PRId64 ")", reason, timeout_ms);
}

/* Returns true if no failover has been announced for FAILOVER_ANNOUNCEMENT_MS. */
static bool await_failover_announcement(struct replica_wait *wait, struct admin_job *job) {
    wait->progress_ms = clock_now_ms();
    if (wait->replicated_since_ms == 0)
        wait->replicated_since_ms = wait->progress_ms;
    if (wait->round.sent_ms - wait->replicated_since_ms >= FAILOVER_ANNOUNCEMENT_MS)
        return true;
    schedule_round(wait, job, POLL_INTERVAL_MS);
    return false;
}

/* Returns true if the wait has succeeded. */
static bool evaluate_round(struct replica_wait *wait, struct admin_job *job) {
    const struct replication_round *round = &wait->round;
    const struct router *router = namespace_get_router(wait->store->ns);
    const struct primary_set primaries = packhash__get_primary_set(router);
    const char *change = wait->mode == REPLICA_WAIT_CONFIRM ? find_primary_change(wait) : nullptr;
    bool is_identifying = wait->mode == REPLICA_WAIT_IDENTIFY;

    /* The replies may then have come from different servers. */
    if (!primary_sets_equal(&round->primaries, &primaries)) {
        retry_round(wait, job, "the connections to the primaries are unstable");
    } else if (change) {
        wait->state = REPLICA_WAIT_FAILED;
        packhash__set_error(&job->base.error, PACKHASH_CHANGED, UNCONFIRMED_PREFIX "%s", change);
    } else if (round->found_demoted_primary && (router->cluster || !is_identifying)) {
        retry_round(wait, job, "a primary has become a replica");
    } else if (!is_identifying && round->retry_reason) {
        retry_round(wait, job, round->retry_reason);
    } else {
        return is_identifying || has_all_expected_replicas(wait) ||
               await_failover_announcement(wait, job);
    }
    return false;
}

void packhash__replica_wait_start(struct replica_wait *wait, const packhash_store *store,
                                  enum replica_wait_mode mode) {
    wait->store = store;
    wait->mode = mode;
    wait->state = REPLICA_WAIT_SENDING;
    wait->info_refused = false;
    wait->round_count = 0;
    wait->progress_ms = clock_now_ms();
}

bool packhash__replica_wait_resume(struct replica_wait *wait, struct admin_job *job) {
    if (wait->state == REPLICA_WAIT_SENDING) {
        send_round(wait, job);
        return false;
    }
    if (!evaluate_round(wait, job))
        return false;
    wait->writes = (struct unconfirmed_writes){.count = 1,
                                               .primaries = wait->round.primaries,
                                               .server_digest = get_server_digest(&wait->round)};
    return true;
}

/* ---- packhash_wait_for_replicas: a wait over the writes of one store handle ---- */

enum wait_job_state { WAIT_JOB_STARTING, WAIT_JOB_WAITING };

struct wait_job {
    struct admin_job job;
    enum wait_job_state state;
    packhash_cb callback;
    /* The handle's writes that are certain to precede the replication offsets that are awaited. */
    uint64_t covered_write_count;
    struct replica_wait wait;
};

static struct wait_job *get_wait_job(struct admin_job *job) {
    return CONTAINER_OF(job, struct wait_job, job);
}

static void resume_wait_job(struct admin_job *job) {
    struct wait_job *wait_job = get_wait_job(job);
    struct replica_wait *wait = &wait_job->wait;
    packhash_store *store = job_get_store(job);
    struct unconfirmed_writes *writes = &store->unconfirmed_writes;
    if (router_has_proxy(namespace_get_router(store->ns))) {
        packhash__admin_job_fail(job, PACKHASH_UNSUPPORTED,
                                 "the server is a proxy, which does not tell of its replicas");
        return;
    }
    if (wait_job->state == WAIT_JOB_STARTING) {
        wait->writes = *writes;
        /* Another pending request may be a write that is still in flight. */
        wait_job->covered_write_count = store->counters.pending == 1 ? writes->count : 0;
        packhash__replica_wait_start(
            wait, store, writes->count == 0 ? REPLICA_WAIT_IDENTIFY : REPLICA_WAIT_CONFIRM);
        wait_job->state = WAIT_JOB_WAITING;
    }
    if (!packhash__replica_wait_resume(wait, job))
        return;
    /* If writes remain, the next call compares the primaries with those of the first write. */
    if (writes->count == wait_job->covered_write_count) {
        *writes = wait->writes;
        writes->count = 0;
    }
    packhash__admin_job_succeed(job);
}

static void report_wait_job(struct admin_job *job, const packhash_result *result) {
    const struct wait_job *wait_job = get_wait_job(job);
    packhash_result reported = *result;
    packhash_error error;
    if (result->status != PACKHASH_OK && result->status != PACKHASH_CANCELLED &&
        wait_job->wait.state != REPLICA_WAIT_FAILED) {
        packhash__set_error(&error, result->status, UNCONFIRMED_PREFIX "%s", result->message);
        reported.message = error.message;
    }
    if (wait_job->callback)
        wait_job->callback(&reported, job_get_arg(job));
}

packhash_request packhash_wait_for_replicas(packhash_store *store, packhash_cb callback,
                                            void *arg) {
    static const struct admin_job_ops ops = {
        .size = sizeof(struct wait_job), .resume = resume_wait_job, .report = report_wait_job};
    struct admin_job *job;
    packhash_request id = packhash__admin_job_submit(&job, store, &ops, nullptr, arg);
    if (id > 0)
        get_wait_job(job)->callback = callback;
    return id;
}
