#include "net/sentinel.h"

#include "util/error.h"

#include <stdlib.h>

enum {
    /* A poll learns of a promotion sooner than +switch-master is published, and also shows that the
     * sentinel is alive. */
    POLL_MS = 200,
    /* A sentinel that is partitioned from the others keeps reporting a primary that has been
       replaced. */
    ROTATE_TIMEOUT_MS = 1000,
};

static void schedule_poll(struct sentinel *sentinel, int64_t delay_ms) {
    packhash__timer_start(sentinel->pipeline.sink.scheduler, &sentinel->poll,
                          clock_now_ms() + delay_ms);
}

/* A rejection fails the waiting requests, so it is reported only once every sentinel has rejected
 * the client. */
static void report_to_primary(struct sentinel *sentinel, const packhash_error *error) {
    struct connection *primary = sentinel->primary;
    bool is_rejection = error->status != PACKHASH_DISCONNECTED;
    sentinel->rejection_count += is_rejection;
    if (primary->has_address)
        return;
    packhash_error *last_error = &primary->pipeline->last_error;
    const struct address *address = &sentinel->connection.address;
    packhash__set_error(last_error,
                        is_rejection && sentinel->rejection_count >= sentinel->url->count
                            ? error->status
                            : PACKHASH_DISCONNECTED,
                        "sentinel %.64s:%d: %s", address->host, address->port, error->message);
    primary->on_state(primary->owner, last_error);
}

static void on_connection_state(void *owner, const packhash_error *error) {
    struct sentinel *sentinel = owner;
    packhash__command_group_cancel(&sentinel->commands);
    sentinel->unreachable_since_ms = 0;
    if (error->status == PACKHASH_OK) {
        schedule_poll(sentinel, 0);
        return;
    }
    task_cancel(&sentinel->poll.task);
    report_to_primary(sentinel, error);
    sentinel->sentinel_index = (sentinel->sentinel_index + 1) % sentinel->url->count;
    packhash__connection_set_address(&sentinel->connection,
                                     &sentinel->url->addresses[sentinel->sentinel_index]);
}

static bool parse_address(struct address *address, const redisReply *reply) {
    int64_t port;
    return packhash__reply_is_strings(reply, 2) && reply->elements == 2 &&
           packhash__parse_integer(reply_get_bytes(reply->element[1]), &port) &&
           packhash__address_set(address, reply_get_bytes(reply->element[0]), port);
}

/* on_poll_complete acts on the result, since a connection must not be closed inside its reply
 * handler. */
static void on_address_reply(struct command_group *commands, uint64_t,
                             const struct command_result *result) {
    struct sentinel *sentinel = CONTAINER_OF(commands, struct sentinel, commands);
    packhash_error *error = &sentinel->error;
    if (!result->reply)
        packhash__set_error(error, result->status, "%s", result->message);
    else if (result->reply->type == REDIS_REPLY_NIL)
        packhash__set_error(error, PACKHASH_INVALID,
                            "it knows no primary by the URL's service name");
    else
        packhash__set_status(error, parse_address(&sentinel->primary_address, result->reply)
                                        ? PACKHASH_OK
                                        : PACKHASH_PROTOCOL_ERROR);
}

static void rotate_if_unreachable(struct sentinel *sentinel) {
    if (sentinel->primary->pipeline->open || sentinel->url->count == 1)
        sentinel->unreachable_since_ms = 0;
    else if (sentinel->unreachable_since_ms == 0)
        sentinel->unreachable_since_ms = clock_now_ms();
    else if (clock_now_ms() - sentinel->unreachable_since_ms >= ROTATE_TIMEOUT_MS)
        packhash__connection_fail_and_reconnect(
            &sentinel->connection,
            (packhash_error){PACKHASH_DISCONNECTED, "the primary that it reports is unreachable"});
}

static void on_poll_complete(struct task *task) {
    struct sentinel *sentinel = CONTAINER_OF(task, struct sentinel, commands.on_complete);
    struct connection *primary = sentinel->primary;
    if (sentinel->commands.out_of_memory)
        packhash__set_status(&sentinel->error, PACKHASH_NO_MEMORY);
    if (sentinel->error.status != PACKHASH_OK) {
        packhash__connection_fail_and_reconnect(&sentinel->connection, sentinel->error);
        return;
    }
    sentinel->rejection_count = 0;
    schedule_poll(sentinel, POLL_MS);
    if (packhash__address_equal(&primary->address, &sentinel->primary_address)) {
        rotate_if_unreachable(sentinel);
        return;
    }
    sentinel->unreachable_since_ms = 0;
    if (primary->pipeline->open)
        packhash__connection_fail_and_reconnect(
            primary, (packhash_error){PACKHASH_DISCONNECTED, "the sentinel names another primary"});
    packhash__connection_start(primary, &sentinel->primary_address);
}

static void send_query(struct sentinel *sentinel, struct command_group *commands,
                       const char *subcommand, command_cb callback) {
    struct resp_writer *writer = packhash__command_group_begin(commands, "SENTINEL");
    resp_write_text(writer, subcommand);
    resp_write_text(writer, sentinel->url->service);
    packhash__command_group_send(commands, COMMAND_NO_RETRY, callback, 0);
}

static void poll_address(struct task *task) {
    struct sentinel *sentinel = CONTAINER_OF(task, struct sentinel, poll.task);
    send_query(sentinel, &sentinel->commands, "GET-MASTER-ADDR-BY-NAME", on_address_reply);
}

bool packhash__sentinel_query_primary(struct sentinel *sentinel, struct command_group *commands,
                                      command_cb on_status, command_cb on_address) {
    if (!sentinel->pipeline.open)
        return false;
    struct command_sink *sink = commands->sink;
    commands->sink = &sentinel->pipeline.sink;
    send_query(sentinel, commands, "MASTER", on_status);
    send_query(sentinel, commands, "GET-MASTER-ADDR-BY-NAME", on_address);
    commands->sink = sink;
    return true;
}

bool packhash__sentinel_parse_status(const struct sentinel *sentinel, const redisReply *reply,
                                     struct sentinel_status *status) {
    struct address address;
    int64_t port;
    uint64_t replica_count;
    if (!packhash__parse_integer(packhash__reply_get_field(reply, "port"), &port) ||
        !packhash__address_set(&address, packhash__reply_get_field(reply, "ip"), port) ||
        !packhash__parse_unsigned(packhash__reply_get_field(reply, "num-slaves"), &replica_count) ||
        replica_count > UINT16_MAX)
        return false;
    /* The flag and the old address remain after the promotion, until every replica is moved. */
    *status = (struct sentinel_status){
        .replica_count = (uint16_t)replica_count,
        .is_replacing_primary =
            strstr(packhash__reply_get_field(reply, "flags").data, "failover_in_progress") &&
            packhash__address_equal(&address, &sentinel->primary->address)};
    return true;
}

bool packhash__sentinel_confirms_primary(const struct sentinel *sentinel, const redisReply *reply) {
    struct address address;
    return reply && parse_address(&address, reply) &&
           packhash__address_equal(&address, &sentinel->primary->address);
}

struct sentinel *packhash__sentinel_start(const struct url *url, struct connection *primary) {
    struct sentinel *sentinel = calloc(1, sizeof *sentinel);
    if (!sentinel)
        return nullptr;
    sentinel->url = url;
    sentinel->primary = primary;
    struct connection_settings settings = primary->settings;
    settings.credentials = &url->sentinel_credentials;
    settings.rotation = nullptr;
    settings.role = ROLE_SENTINEL;
    packhash__pipeline_init(&sentinel->pipeline, primary->pipeline->sink.scheduler,
                            settings.options->connect_timeout_ms / 2);
    packhash__command_group_init(&sentinel->commands, &sentinel->pipeline.sink, PRIORITY_CONTROL,
                                 on_poll_complete);
    task_init(&sentinel->poll.task, poll_address);
    packhash__connection_init(&sentinel->connection, &sentinel->pipeline, settings,
                              on_connection_state, sentinel);
    packhash__connection_start(&sentinel->connection, url->addresses);
    return sentinel;
}

void packhash__sentinel_stop(struct sentinel *sentinel, const packhash_error *reason) {
    packhash__command_group_cancel(&sentinel->commands);
    task_cancel(&sentinel->poll.task);
    packhash__connection_stop(&sentinel->connection, reason);
}

void packhash__sentinel_free(struct sentinel *sentinel) {
    if (sentinel)
        packhash__pipeline_destroy(&sentinel->pipeline);
    free(sentinel);
}
