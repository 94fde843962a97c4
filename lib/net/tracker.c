#include "net/tracker.h"

#include "util/error.h"

#include <stdlib.h>

enum {
    TICK_MS = 250,
    /* A connection can die without notice, so it counts only so long after its last PING. */
    LEASE_US = 1000 * 1000,
    /* The application may call for a long time without returning to the loop. */
    POLL_INTERVAL_US = 250,
    MAX_READS_PER_POLL = 16,
    OUTAGE_RETRY_US = 250 * 1000,
    REFUSAL_RETRY_US = 10 * 1000 * 1000,
};

#define INVALIDATION_CHANNEL "__redis__:invalidate"

static bool is_subscribed(const struct tracker *tracker) {
    return tracker->state == TRACKER_SUBSCRIBED || tracker->state == TRACKER_ACTIVE;
}

static void set_state(struct tracker *tracker, enum tracker_state state) {
    bool was_active = tracker->state == TRACKER_ACTIVE;
    tracker->state = state;
    if (was_active && tracker->owner)
        tracker->on_invalidation(tracker->owner, nullptr);
}

static void stop_tracker(struct tracker *tracker) {
    if (tracker->state == TRACKER_STOPPED)
        return;
    task_cancel(&tracker->tick.task);
    packhash__command_group_cancel(&tracker->commands);
    packhash__connection_stop(&tracker->connection,
                              &(packhash_error){PACKHASH_DISCONNECTED, "tracking has stopped"});
    set_state(tracker, TRACKER_STOPPED);
}

static void start_tick_timer(struct tracker *tracker, int64_t delay_ms) {
    packhash__timer_start(tracker->router->sink.scheduler, &tracker->tick,
                          clock_now_ms() + delay_ms);
}

/* The connection cannot be stopped from inside its own callbacks. */
static void handle_refusal(struct tracker *tracker, const char *command_name,
                           packhash_status status, const char *message) {
    if (tracker->state == TRACKER_REFUSED)
        return;
    enum retry_action retry_action;
    packhash__classify_error(message, &retry_action);
    bool is_outage = status == PACKHASH_DISCONNECTED || status == PACKHASH_NO_MEMORY ||
                     retry_action != RETRY_NONE;
    packhash__set_error(&tracker->error, status, "%s failed: %s", command_name, message);
    tracker->retry_us = packhash__clock_now_us() + (is_outage ? OUTAGE_RETRY_US : REFUSAL_RETRY_US);
    set_state(tracker, TRACKER_REFUSED);
    start_tick_timer(tracker, 0);
}

/* ---- While subscribed ---- */

void packhash__tracker_send_ping(struct tracker *tracker) {
    if (!is_subscribed(tracker) || tracker->ping_sent_us != 0)
        return;
    tracker->ping_sent_us = packhash__clock_now_us();
    if (!packhash__hiredis_append(tracker->connection.io.context,
                                  packhash_str("*1\r\n$4\r\nPING\r\n")))
        handle_refusal(tracker, "PING", PACKHASH_NO_MEMORY, packhash_strerror(PACKHASH_NO_MEMORY));
}

static bool is_message(const redisReply *reply, const char *kind, size_t element_count) {
    return reply_is_array(reply, element_count) && reply_is_string(reply->element[0]) &&
           bytes_equal(reply_get_bytes(reply->element[0]), packhash_str(kind));
}

/* A flush has a null in place of the keys. */
static void report_keys(const struct tracker *tracker, const redisReply *keys) {
    if (!packhash__reply_is_strings(keys, 1)) {
        tracker->on_invalidation(tracker->owner, nullptr);
        return;
    }
    for (size_t i = 0; i < keys->elements; i++) {
        const packhash_bytes key = reply_get_bytes(keys->element[i]);
        tracker->on_invalidation(tracker->owner, &key);
    }
}

static bool intercept_reply(void *owner, const redisReply *reply) {
    struct tracker *tracker = owner;
    if (!is_subscribed(tracker))
        return tracker->state == TRACKER_REFUSED;
    tracker->reply_count++;
    if (is_message(reply, "message", 3)) {
        report_keys(tracker, reply->element[2]);
    } else if (is_message(reply, "pong", 2) && tracker->ping_sent_us != 0) {
        tracker->confirmed_us = tracker->ping_sent_us;
        tracker->ping_sent_us = 0;
        tracker->state = TRACKER_ACTIVE;
        tracker->error.status = PACKHASH_OK;
    } else {
        handle_refusal(tracker, "PING", PACKHASH_SERVER_ERROR,
                       reply->type == REDIS_REPLY_ERROR ? reply->str : "unexpected reply");
    }
    return true;
}

/* ---- Subscribing ---- */

static struct tracker *get_tracker(struct command_group *commands) {
    return CONTAINER_OF(commands, struct tracker, commands);
}

static bool check_result(struct tracker *tracker, const char *command_name,
                         const struct command_result *result) {
    if (!result->reply)
        handle_refusal(tracker, command_name, result->status, result->message);
    return tracker->state == TRACKER_CONNECTING;
}

static void on_subscribe_reply(struct command_group *commands, uint64_t,
                               const struct command_result *result) {
    struct tracker *tracker = get_tracker(commands);
    if (!check_result(tracker, "SUBSCRIBE " INVALIDATION_CHANNEL, result))
        return;
    tracker->state = TRACKER_SUBSCRIBED;
    tracker->ping_sent_us = 0;
    packhash__tracker_send_ping(tracker);
}

static void on_tracking_reply(struct command_group *commands, uint64_t,
                              const struct command_result *result) {
    if (!check_result(get_tracker(commands), "CLIENT TRACKING", result))
        return;
    resp_write_text(packhash__command_group_begin(commands, "SUBSCRIBE"), INVALIDATION_CHANNEL);
    packhash__command_group_send(commands, COMMAND_NO_RETRY, on_subscribe_reply, 0);
}

static void enable_tracking(struct tracker *tracker, int64_t client_id) {
    struct resp_writer *writer = packhash__command_group_begin(&tracker->commands, "CLIENT");
    resp_write_text(writer, "TRACKING");
    resp_write_text(writer, "ON");
    resp_write_text(writer, "REDIRECT");
    packhash__resp_write_integer(writer, client_id);
    resp_write_text(writer, "BCAST");
    resp_write_text(writer, "PREFIX");
    resp_write_joined(writer, tracker->prefix, packhash_str(":"));
    packhash__command_group_send(&tracker->commands, COMMAND_NO_RETRY, on_tracking_reply, 0);
}

static void on_client_id_reply(struct command_group *commands, uint64_t,
                               const struct command_result *result) {
    if (check_result(get_tracker(commands), "CLIENT ID", result))
        enable_tracking(get_tracker(commands), result->reply->integer);
}

static void on_commands_complete(struct task *task) {
    struct tracker *tracker = CONTAINER_OF(task, struct tracker, commands.on_complete);
    if (tracker->commands.out_of_memory)
        handle_refusal(tracker, "CLIENT TRACKING", PACKHASH_NO_MEMORY,
                       packhash_strerror(PACKHASH_NO_MEMORY));
}

static void on_connection_state(void *owner, const packhash_error *error) {
    struct tracker *tracker = owner;
    int64_t client_id = tracker->connection.handshake.identity.id;
    if (tracker->state == TRACKER_REFUSED)
        return;
    if (error->status != PACKHASH_OK) {
        /* A lost connection is no error until the next attempt fails too. */
        if (tracker->state != TRACKER_ACTIVE)
            packhash__set_error(&tracker->error, error->status,
                                "the connection for invalidations failed: %s", error->message);
        set_state(tracker, TRACKER_CONNECTING);
    } else if (client_id != 0) {
        enable_tracking(tracker, client_id);
    } else {
        resp_write_text(packhash__command_group_begin(&tracker->commands, "CLIENT"), "ID");
        packhash__command_group_send(&tracker->commands, COMMAND_NO_RETRY, on_client_id_reply, 0);
    }
}

/* ---- Following the data connection ---- */

/* A subscribed connection may not send AUTH, so new credentials take a new connection. */
static bool matches_data_connection(const struct tracker *tracker, const struct connection *data) {
    return data && data->pipeline->connection_id == tracker->data_connection_id &&
           data->settings.credentials->generation == tracker->credentials_generation;
}

static void on_tick(struct task *task) {
    struct tracker *tracker = CONTAINER_OF(task, struct tracker, tick.task);
    const struct connection *data =
        packhash__router_get_open_connection(tracker->router, tracker->shard);
    bool is_silent = is_subscribed(tracker) && tracker->ping_sent_us != 0 &&
                     (packhash__clock_now_us() - tracker->ping_sent_us) / 1000 >
                         tracker->pipeline.read_timeout_ms;
    if (tracker->state == TRACKER_REFUSED || is_silent || !matches_data_connection(tracker, data)) {
        stop_tracker(tracker);
        return;
    }
    start_tick_timer(tracker, TICK_MS);
    packhash__tracker_send_ping(tracker);
}

static void start_tracker(struct tracker *tracker, const struct connection *data) {
    struct connection_settings settings = data->settings;
    settings.rotation = nullptr;
    tracker->data_connection_id = data->pipeline->connection_id;
    tracker->credentials_generation = settings.credentials->generation;
    tracker->state = TRACKER_CONNECTING;
    tracker->retry_us = 0;
    packhash__pipeline_destroy(&tracker->pipeline);
    packhash__pipeline_init(&tracker->pipeline, tracker->router->sink.scheduler,
                            data->pipeline->read_timeout_ms);
    packhash__connection_init(&tracker->connection, &tracker->pipeline, settings,
                              on_connection_state, tracker);
    tracker->connection.intercept_reply = intercept_reply;
    packhash__connection_start(&tracker->connection, &data->address);
    start_tick_timer(tracker, TICK_MS);
}

/* Returns false if more may be left. */
static bool read_invalidations(struct tracker *tracker) {
    for (int i = 0; i < MAX_READS_PER_POLL && tracker->state == TRACKER_ACTIVE; i++) {
        uint64_t reply_count = tracker->reply_count;
        bool has_partial_reply = packhash__hiredis_io_read(&tracker->connection.io);
        if (tracker->reply_count == reply_count && !has_partial_reply)
            return tracker->state == TRACKER_ACTIVE;
    }
    return false;
}

bool packhash__tracker_poll(struct tracker *tracker, int64_t now_us) {
    const struct connection *data =
        packhash__router_get_open_connection(tracker->router, tracker->shard);
    if (!matches_data_connection(tracker, data)) {
        stop_tracker(tracker);
        tracker->retry_us = 0;
        tracker->error.status = PACKHASH_OK;
    }
    if (tracker->state == TRACKER_STOPPED && data && now_us >= tracker->retry_us)
        start_tracker(tracker, data);
    if (tracker->state != TRACKER_ACTIVE)
        return false;
    if (now_us - tracker->polled_us >= POLL_INTERVAL_US) {
        if (!read_invalidations(tracker))
            return false;
        tracker->polled_us = now_us;
    }
    return now_us - tracker->confirmed_us < LEASE_US;
}

/* ---- Lifetime ---- */

static struct tracker *find_or_create_tracker(struct router *router) {
    LIST_EACH (node, &router->trackers) {
        if (!CONTAINER_OF(node, struct tracker, node)->owner)
            return CONTAINER_OF(node, struct tracker, node);
    }
    struct tracker *tracker = calloc(1, sizeof *tracker);
    if (!tracker)
        return nullptr;
    tracker->router = router;
    task_init(&tracker->tick.task, on_tick);
    packhash__command_group_init(&tracker->commands, &tracker->pipeline.sink, PRIORITY_CONTROL,
                                 on_commands_complete);
    list_init(&tracker->node);
    list_move_before(&router->trackers, &tracker->node);
    return tracker;
}

struct tracker *packhash__tracker_acquire(struct router *router, uint16_t shard,
                                          packhash_bytes prefix, invalidation_cb on_invalidation,
                                          void *owner) {
    struct tracker *tracker = find_or_create_tracker(router);
    if (tracker) {
        tracker->shard = shard;
        tracker->prefix = prefix;
        tracker->on_invalidation = on_invalidation;
        tracker->owner = owner;
        tracker->data_connection_id = 0;
    }
    return tracker;
}

void packhash__tracker_release(struct tracker *tracker) {
    if (!tracker)
        return;
    tracker->owner = nullptr;
    stop_tracker(tracker);
}

void packhash__trackers_free(struct router *router) {
    LIST_EACH (node, &router->trackers) {
        struct tracker *tracker = CONTAINER_OF(node, struct tracker, node);
        packhash__pipeline_destroy(&tracker->pipeline);
        free(tracker);
    }
}
