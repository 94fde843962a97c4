#include "net/connection.h"

#include "util/error.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>

/* A connection that ends sooner does not reset the backoff, so a server that accepts connections
 * and then refuses commands is not flooded. */
enum { STABLE_MS = 1000 };

static struct scheduler *get_scheduler(const struct connection *connection) {
    return connection->pipeline->sink.scheduler;
}

static void disconnect(struct connection *connection, const packhash_error *reason) {
    if (connection->pipeline->open && !connection->stopped &&
        packhash__pipeline_has_inflight(connection->pipeline, true))
        packhash__handshake_mark_abandoned(&connection->handshake);
    packhash__command_group_cancel(&connection->handshake.commands);
    task_cancel(&connection->handshake_timeout.task);
    packhash__reauthentication_cancel(connection);
    packhash__pipeline_disconnect(connection->pipeline, reason);
    packhash__hiredis_io_close(&connection->io);
}

static void schedule_retry(struct connection *connection) {
    int64_t now = clock_now_ms();
    /* A smaller window may be all that the server needs, and it can shrink only a few times. */
    if (connection->up_since_ms != 0 &&
        (now - connection->up_since_ms >= STABLE_MS || connection->pipeline->window_shrank))
        connection->backoff_ms = connection->settings.options->min_backoff_ms;
    connection->up_since_ms = 0;

    /* Jitter keeps the clients of one server from all coming back at once. */
    int64_t half = connection->backoff_ms / 2;
    packhash__timer_start(get_scheduler(connection), &connection->retry,
                          now + connection->backoff_ms - rand_r(&connection->seed) % (half + 1));
    connection->backoff_ms *= 2;
    if (connection->backoff_ms > connection->settings.options->max_backoff_ms)
        connection->backoff_ms = connection->settings.options->max_backoff_ms;
}

/* Ends an attempt that says nothing of the server's state, so the owner is not told. */
static void retry_at_once(struct connection *connection, const packhash_error *reason) {
    disconnect(connection, reason);
    packhash__timer_start(get_scheduler(connection), &connection->retry, 0);
}

void packhash__connection_fail_and_reconnect(struct connection *connection, packhash_error reason) {
    if (reason.status == PACKHASH_AUTH_FAILED && connection_has_stale_credentials(connection)) {
        retry_at_once(connection,
                      &(packhash_error){PACKHASH_DISCONNECTED,
                                        "the credentials were replaced during the handshake"});
        return;
    }
    disconnect(connection, &reason);
    schedule_retry(connection);
    /* The pipeline keeps the exact cause, but a replica or a lack of memory is only an outage. */
    if (reason.status == PACKHASH_READ_ONLY || reason.status == PACKHASH_NO_MEMORY)
        reason.status = PACKHASH_DISCONNECTED;
    connection->on_state(connection->owner, &reason);
}

static void fail_with_message(struct connection *connection, packhash_status status,
                              const char *message) {
    packhash_error reason;
    packhash__set_error(&reason, status, "%s", message);
    packhash__connection_fail_and_reconnect(connection, reason);
}

static void on_reply(struct hiredis_io *io, const redisReply *reply) {
    struct connection *connection = CONTAINER_OF(io, struct connection, io);
    if ((connection->intercept_reply && connection->intercept_reply(connection->owner, reply)) ||
        packhash__pipeline_receive(connection->pipeline, reply))
        return;
    /* A server that rejects a connection may send an error with no pending command. */
    packhash_error reason;
    if (reply->type == REDIS_REPLY_ERROR)
        packhash__set_error(&reason, PACKHASH_DISCONNECTED, "%s", reply->str);
    else
        packhash__set_error(&reason, PACKHASH_DISCONNECTED,
                            "unexpected reply of type %d with no pending command", reply->type);
    packhash__connection_fail_and_reconnect(connection, reason);
}

static void on_closed(struct hiredis_io *io, const redisContext *context) {
    struct connection *connection = CONTAINER_OF(io, struct connection, io);
    bool in_handshake = connection->up_since_ms == 0;
    bool has_no_reply = in_handshake && !connection->pipeline->has_replied;
    packhash_error reason;
    packhash__set_error(&reason, PACKHASH_DISCONNECTED, "connection lost%s: %s%s",
                        in_handshake ? " in the handshake" : "", context->errstr,
                        has_no_reply && !connection->settings.tls ? " (a TLS port needs rediss://)"
                                                                  : "");
    /* A server that rejects the handshake sends an error and then closes. */
    const packhash_error *error = &connection->handshake.error;
    if (in_handshake && error->status != PACKHASH_OK)
        reason = *error;
    else if (io->tls.error.status == PACKHASH_TLS_FAILED)
        reason = io->tls.error;
    if (!in_handshake)
        reason.status = PACKHASH_DISCONNECTED;
    if (in_handshake && error->status == PACKHASH_OK && reason.status == PACKHASH_DISCONNECTED &&
        packhash__hiredis_is_closed_by_peer(context) &&
        packhash__handshake_handle_close(&connection->handshake))
        retry_at_once(connection, &reason);
    else
        packhash__connection_fail_and_reconnect(connection, reason);
}

static void on_handshake_timeout(struct task *task) {
    struct connection *connection = CONTAINER_OF(task, struct connection, handshake_timeout.task);
    fail_with_message(
        connection, PACKHASH_DISCONNECTED,
        connection->settings.tls
            ? "the server did not answer the TLS handshake (a plain port needs redis://)"
            : "the server did not answer the handshake");
}

static void on_handshake(struct task *task) {
    struct connection *connection =
        CONTAINER_OF(task, struct connection, handshake.commands.on_complete);
    const packhash_error *error = &connection->handshake.error;
    if (connection->handshake.commands.out_of_memory) {
        fail_with_message(connection, PACKHASH_NO_MEMORY, packhash_strerror(PACKHASH_NO_MEMORY));
    } else if (error->status != PACKHASH_OK) {
        packhash__connection_fail_and_reconnect(connection, *error);
    } else {
        task_cancel(&connection->handshake_timeout.task);
        connection->up_since_ms = clock_now_ms();
        packhash__pipeline_open(connection->pipeline);
        if (connection->settings.rotation && connection_has_stale_credentials(connection))
            packhash__reauthentication_start(connection);
        connection->on_state(connection->owner, error);
    }
}

static bool prepare_context(struct connection *connection, redisAsyncContext *context,
                            packhash_error *reason) {
    if (connection->address.port != 0) {
        redisEnableKeepAlive(&context->c);
        /* hiredis 1.x would set it in its first write, which TLS bypasses. */
        setsockopt(context->c.fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
    const packhash_client_options *options = connection->settings.options;
    packhash_status status =
        options->on_context ? options->on_context(context, options->arg) : PACKHASH_OK;
    packhash__set_error(reason, PACKHASH_DISCONNECTED, "on_context refused the connection: %s",
                        packhash_strerror(status));
    return status == PACKHASH_OK;
}

static void on_connect_done(struct task *task) {
    struct connection *connection = CONTAINER_OF(task, struct connection, connect_done);
    redisAsyncContext *context = connection->connector.context;
    connection->connector.context = nullptr;
    packhash_error reason = connection->connector.error;
    bool is_prepared = context && prepare_context(connection, context, &reason);
    /* on_context may free the client, which stops the connection, or fork, which restarts it. */
    scheduler_check_fork(get_scheduler(connection));
    bool is_superseded = connection->stopped || task_is_pending(&connection->retry.task);
    if (!is_prepared || is_superseded) {
        if (context)
            redisAsyncFree(context);
        if (!is_superseded)
            packhash__connection_fail_and_reconnect(connection, reason);
        return;
    }
    if (!packhash__hiredis_io_open(&connection->io, context, connection->settings.tls,
                                   connection->address.host) ||
        !packhash__pipeline_connect(connection->pipeline, context)) {
        fail_with_message(connection, PACKHASH_NO_MEMORY, packhash_strerror(PACKHASH_NO_MEMORY));
        return;
    }
    packhash__timer_start(get_scheduler(connection), &connection->handshake_timeout,
                          clock_now_ms() + connection->settings.options->connect_timeout_ms);
    packhash__handshake_start(&connection->handshake, context->c.fd);
}

static void on_retry(struct task *task) {
    packhash__connector_start(&CONTAINER_OF(task, struct connection, retry.task)->connector);
}

static void reconnect(void *owner) {
    struct connection *connection = owner;
    packhash_error reason = connection->pipeline->last_error;
    /* A later error of another kind may have overwritten the one that requested the reconnect. */
    if (reason.status != PACKHASH_READ_ONLY)
        reason.status = PACKHASH_DISCONNECTED;
    packhash__connection_fail_and_reconnect(connection, reason);
}

static void on_fork(struct task *task) {
    struct connection *connection = CONTAINER_OF(task, struct connection, fork_handler);
    if (connection->pipeline->open)
        fail_with_message(connection, PACKHASH_DISCONNECTED,
                          "the connection was inherited through a fork");
    if (connection->has_address)
        packhash__connection_start(connection, &connection->address);
    /* They are the parent's, and the one that was just closed here is still in use there. */
    packhash__abandoned_connections_free(connection->settings.abandoned_connections);
}

void packhash__connection_init(struct connection *connection, struct pipeline *pipeline,
                               struct connection_settings settings, connection_state_cb on_state,
                               void *owner) {
    *connection = (struct connection){
        .pipeline = pipeline,
        .settings = settings,
        .on_state = on_state,
        .owner = owner,
        .seed = (unsigned)((uint64_t)packhash__clock_now_us() ^ (uintptr_t)connection)};
    pipeline->reconnect = reconnect;
    pipeline->owner = connection;
    struct scheduler *scheduler = get_scheduler(connection);
    task_init(&connection->fork_handler, on_fork);
    list_move_before(&scheduler->fork_handlers, &connection->fork_handler.node);
    task_init(&connection->connect_done, on_connect_done);
    task_init(&connection->handshake_timeout.task, on_handshake_timeout);
    task_init(&connection->retry.task, on_retry);
    packhash__connector_init(&connection->connector, scheduler, &connection->address,
                             settings.options->connect_timeout_ms, &connection->connect_done);
    packhash__hiredis_io_init(&connection->io, scheduler, on_reply, on_closed);
    connection->handshake.settings = &connection->settings;
    connection->handshake.server_address = &connection->address;
    packhash__command_group_init(&connection->handshake.commands, &pipeline->sink,
                                 PRIORITY_HANDSHAKE, on_handshake);
    packhash__reauthentication_init(connection);
}

void packhash__connection_set_address(struct connection *connection,
                                      const struct address *address) {
    if (packhash__address_equal(&connection->address, address))
        return;
    packhash__connector_stop(&connection->connector);
    connection->address = *address;
}

void packhash__connection_start(struct connection *connection, const struct address *address) {
    const packhash_error reason = connection->pipeline->last_error;
    disconnect(connection, &reason);
    packhash__connector_stop(&connection->connector);
    connection->address = *address;
    connection->has_address = true;
    connection->up_since_ms = 0;
    connection->backoff_ms = connection->settings.options->min_backoff_ms;
    packhash__timer_start(get_scheduler(connection), &connection->retry, 0);
}

void packhash__connection_apply_credentials(struct connection *connection) {
    if (connection->pipeline->open) {
        packhash__reauthentication_start(connection);
    } else if (task_is_pending(&connection->retry.task) &&
               connection->pipeline->last_error.status == PACKHASH_AUTH_FAILED) {
        /* Not at once, since on_state may answer each refusal with other wrong credentials. */
        connection->backoff_ms = connection->settings.options->min_backoff_ms;
        if (connection->retry.due_ms > clock_now_ms() + connection->backoff_ms)
            schedule_retry(connection);
    }
}

void packhash__connection_stop(struct connection *connection, const packhash_error *reason) {
    list_remove(&connection->reauthentication.node);
    connection->stopped = true;
    task_cancel(&connection->fork_handler);
    packhash__connector_stop(&connection->connector);
    task_cancel(&connection->retry.task);
    disconnect(connection, reason);
}
