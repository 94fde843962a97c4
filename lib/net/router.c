#include "net/router.h"

#include "net/cluster/cluster.h"
#include "net/sentinel.h"
#include "net/tracker.h"
#include "util/error.h"

#include <stdio.h>
#include <stdlib.h>

/* NOLINTNEXTLINE(readability-redundant-casting): GCC warns when two enums are compared */
static_assert((int)MAX_SHARDS > (int)MAX_NODES, "a shard's number is its node's");

struct endpoint {
    struct connection connection; /* of primary_pipeline */
    struct url url;
    struct tls *tls;
    struct list abandoned_connections;
    struct credential_rotation rotation;
    struct router *router;
    size_t seed_index; /* into the URL's addresses, followed by the known replicas */
    size_t text_size;
    char text[]; /* the URL and the options' strings */
};

void packhash__router_push(struct router *router, struct command *command) {
    command_reset_history(command);
    if (router->cluster)
        packhash__cluster_push(router->cluster, command);
    else
        packhash__pipeline_push(&router->primary_pipeline, command);
}

static void push_from_sink(struct command_sink *sink, struct command *command) {
    packhash__router_push(CONTAINER_OF(sink, struct router, sink), command);
}

void packhash__router_pause(struct router *router) {
    router->pause_count++;
}

void packhash__router_resume(struct router *router) {
    router->pause_count--;
    packhash__pipeline_wake(&router->primary_pipeline);
    if (router->cluster)
        packhash__cluster_wake(router->cluster);
}

/* ---- Reports to the owner ---- */

static void report_state(void *owner, packhash_state state, const packhash_error *reason) {
    struct router *router = owner;
    /* A detached client has no connection to maintain, and must not keep the loop running. */
    packhash__scheduler_watch_wakeups(router->sink.scheduler,
                                      router->endpoint || state == PACKHASH_STATE_CONNECTED);
    router->is_fully_connected = state == PACKHASH_STATE_CONNECTED;
    const packhash_error *auth_error =
        router->is_fully_connected && router->endpoint
            ? packhash__rotation_get_error(&router->endpoint->rotation)
            : nullptr;
    router->has_reported_auth_error = auth_error != nullptr;
    router->ops->on_state(router, auth_error ? PACKHASH_STATE_DEGRADED : state,
                          auth_error ? auth_error : reason);
}

static void on_auth_error_change(struct task *task) {
    const struct endpoint *endpoint = CONTAINER_OF(task, struct endpoint, rotation.on_error_change);
    struct router *router = endpoint->router;
    bool has_error = packhash__rotation_get_error(&endpoint->rotation) != nullptr;
    if (router->is_fully_connected && has_error != router->has_reported_auth_error)
        report_state(router, PACKHASH_STATE_CONNECTED, &(packhash_error){PACKHASH_OK, ""});
}

static void report_connection_change(void *owner, bool is_lost) {
    struct router *router = owner;
    router->disconnect_count += is_lost;
    if (router->is_stopped)
        return;
    if (!router->endpoint)
        report_state(router, PACKHASH_STATE_DISCONNECTED, router->last_error);
    router->ops->on_connection_change(router, is_lost);
}

static void on_primary_disconnect(struct pipeline *pipeline) {
    struct router *router = CONTAINER_OF(pipeline, struct router, primary_pipeline);
    if (!router->cluster)
        report_connection_change(router, true);
}

/* ---- Connecting by URL ---- */

static size_t get_string_size(const char *text) {
    return text ? strlen(text) + 1 : 0;
}

static const char *copy_string(char **cursor, const char *text) {
    return text ? bytes_copy(cursor, packhash_str(text)).data : nullptr;
}

static bool is_client_name(const char *name) {
    for (; *name; name++)
        if (*name < '!' || *name > '~')
            return false;
    return true;
}

static packhash_status check_against_url(const packhash_client_options *options,
                                         const struct url *url, packhash_error *error) {
    if (options->name && !is_client_name(options->name))
        return packhash__set_error(error, PACKHASH_INVALID, "name must be ASCII, without spaces");
    if (options->tls_key_file && !options->tls_cert_file)
        return packhash__set_error(error, PACKHASH_INVALID, "tls_key_file needs tls_cert_file");
    if (!url->tls && (options->tls_ca_file || options->tls_cert_file || options->tls_server_name))
        return packhash__set_error(error, PACKHASH_INVALID,
                                   "the tls_ options need a rediss:// URL");
    if (!url->service && (options->sentinel_user || options->sentinel_password))
        return packhash__set_error(error, PACKHASH_INVALID,
                                   "the sentinel_ options need a redis+sentinel:// URL");
    return PACKHASH_OK;
}

static void override_credentials(struct credentials *credentials, char **cursor, const char *user,
                                 const char *password) {
    bool has_user = user && *user;
    bool has_password = password && *password;
    /* Beside a separate password, name@host can only mean a user. */
    if (has_password && credentials->lacks_colon)
        credentials->user = credentials->password;
    credentials->lacks_colon &= !has_user;
    if (has_user)
        credentials->user = packhash_str(copy_string(cursor, user));
    if (has_password)
        credentials->password = packhash_str(copy_string(cursor, password));
}

static void free_endpoint(struct endpoint *endpoint) {
    packhash__abandoned_connections_free(&endpoint->abandoned_connections);
    packhash__rotation_destroy(&endpoint->rotation);
    packhash__tls_free(endpoint->tls);
    explicit_bzero(endpoint->text, endpoint->text_size);
    free(endpoint);
}

static struct endpoint *create_endpoint(packhash_client_options *options, const char *url,
                                        packhash_error *error) {
    size_t size = get_string_size(url) + get_string_size(options->user) +
                  get_string_size(options->password) + get_string_size(options->name) +
                  get_string_size(options->sentinel_user) +
                  get_string_size(options->sentinel_password);
    struct endpoint *endpoint = calloc(1, sizeof *endpoint + size);
    if (!endpoint) {
        packhash__set_status(error, PACKHASH_NO_MEMORY);
        return nullptr;
    }
    endpoint->text_size = size;
    list_init(&endpoint->abandoned_connections);
    char *cursor = endpoint->text;
    copy_string(&cursor, url);
    if (packhash__url_parse(&endpoint->url, endpoint->text, error) != PACKHASH_OK ||
        check_against_url(options, &endpoint->url, error) != PACKHASH_OK ||
        (endpoint->url.tls && !(endpoint->tls = packhash__tls_new(options, error)))) {
        free_endpoint(endpoint);
        return nullptr;
    }
    override_credentials(&endpoint->url.credentials, &cursor, options->user, options->password);
    override_credentials(&endpoint->url.sentinel_credentials, &cursor, options->sentinel_user,
                         options->sentinel_password);
    options->name = copy_string(&cursor, options->name);
    return endpoint;
}

/* Cycles through the URL's seeds, and then the replicas from CLUSTER SLOTS. */
static const struct address *select_next_seed(struct endpoint *endpoint,
                                              const struct cluster *cluster) {
    size_t seeds = endpoint->url.count;
    endpoint->seed_index =
        (endpoint->seed_index + 1) % (seeds + (cluster ? cluster->refresh.replica_count : 0));
    return endpoint->seed_index < seeds ? &endpoint->url.addresses[endpoint->seed_index]
                                        : &cluster->refresh.replicas[endpoint->seed_index - seeds];
}

static void enter_cluster(struct router *router) {
    static const struct cluster_ops ops = {report_connection_change, report_state};
    struct connection *connection = &router->endpoint->connection;
    connection->settings.role = ROLE_CLUSTER_NODE;
    if (router->cluster)
        packhash__cluster_request_refresh(&router->cluster->refresh);
    else if ((router->cluster = packhash__cluster_start(connection, &ops, router)))
        router->last_error = &router->cluster->last_error;
    else
        packhash__connection_fail_and_reconnect(
            connection, (packhash_error){PACKHASH_NO_MEMORY, "out of memory"});
}

static void on_connection_state(void *owner, const packhash_error *error) {
    struct router *router = owner;
    struct connection *connection = &router->endpoint->connection;
    const struct cluster *cluster = router->cluster;
    if (error->status == PACKHASH_OK && connection->handshake.in_cluster && !router->sentinel) {
        enter_cluster(router);
        return;
    }
    if (error->status != PACKHASH_OK && !connection->pipeline->open && !router->sentinel)
        packhash__connection_set_address(connection, select_next_seed(router->endpoint, cluster));
    /* Once a cluster has nodes, this connection is only one source of its slot map. */
    if (cluster && cluster->node_count > 0)
        return;
    report_state(router,
                 error->status == PACKHASH_OK ? PACKHASH_STATE_CONNECTED
                                              : PACKHASH_STATE_DISCONNECTED,
                 error);
    if (error->status != PACKHASH_OK && error->status != PACKHASH_DISCONNECTED)
        router->ops->on_rejection(router, error);
}

packhash_status packhash__router_connect(struct router *router, const char *url_text,
                                         packhash_client_options *options, packhash_error *error) {
    packhash_error unused;
    if (!error)
        error = &unused;
    struct endpoint *endpoint = router->endpoint = create_endpoint(options, url_text, error);
    if (!endpoint)
        return error->status;
    endpoint->router = router;
    packhash__rotation_init(&endpoint->rotation, &endpoint->url.credentials, on_auth_error_change);
    const struct url *url = &endpoint->url;
    enum role role = url->service ? ROLE_PRIMARY : url->count > 1 ? ROLE_CLUSTER_NODE : ROLE_ANY;
    packhash__connection_init(
        &endpoint->connection, &router->primary_pipeline,
        (struct connection_settings){options, &url->credentials, endpoint->tls, role,
                                     &endpoint->abandoned_connections, &endpoint->rotation},
        on_connection_state, router);
    if (!url->service)
        packhash__connection_start(&endpoint->connection, url->addresses);
    else if (!(router->sentinel = packhash__sentinel_start(url, &endpoint->connection)))
        return packhash__set_status(error, PACKHASH_NO_MEMORY);
    return PACKHASH_OK;
}

packhash_status packhash__router_set_credentials(struct router *router, const char *user,
                                                 const char *password, packhash_error *error) {
    if (router->is_stopped)
        return packhash__set_status(error, PACKHASH_CLOSED);
    if (!router->endpoint)
        return packhash__set_error(error, PACKHASH_INVALID,
                                   "client borrows its context, whose owner must send AUTH");
    packhash_bytes user_bytes = user && *user ? packhash_str(user) : (packhash_bytes){};
    if (!password || (!*password && !user_bytes.data))
        return packhash__set_error(error, PACKHASH_INVALID, "password is %s",
                                   password ? "empty" : "NULL");
    struct credential_rotation *rotation = &router->endpoint->rotation;
    bool changes_user = !bytes_equal(user_bytes, rotation->credentials->user);
    if (!changes_user && bytes_equal(packhash_str(password), rotation->credentials->password))
        return PACKHASH_OK;
    if (!packhash__rotation_replace(rotation, user_bytes, packhash_str(password)))
        return packhash__set_status(error, PACKHASH_NO_MEMORY);
    /* What the owner has learnt of the former user's permissions is void. */
    if (changes_user)
        router->ops->on_connection_change(router, true);
    return PACKHASH_OK;
}

/* ---- Borrowed contexts ---- */

packhash_status packhash__router_attach(struct router *router, redisAsyncContext *context,
                                        packhash_error *error) {
    if (router->endpoint || router->primary_pipeline.context_ref)
        return packhash__set_error(error, PACKHASH_INVALID, "the client already has %s",
                                   router->endpoint ? "its own connection" : "a context");
    const char *problem = packhash__hiredis_check_borrowable(context);
    bool has_failed = context && context->c.err;
    if (problem)
        return packhash__set_error(error, PACKHASH_INVALID, "the context %s%s%s", problem,
                                   has_failed ? ": " : "", has_failed ? context->c.errstr : "");
    if (router->is_stopped)
        return packhash__set_status(error, PACKHASH_CLOSED);
    if (!packhash__pipeline_connect(&router->primary_pipeline, context))
        return packhash__set_status(error, PACKHASH_NO_MEMORY);
    list_move_before(&router->sink.scheduler->fork_handlers, &router->fork_handler.node);
    packhash__pipeline_open(&router->primary_pipeline);
    report_state(router, PACKHASH_STATE_CONNECTED, &(packhash_error){PACKHASH_OK, ""});
    return PACKHASH_OK;
}

void packhash__router_detach(struct router *router) {
    scheduler_check_fork(router->sink.scheduler);
    if (!router->endpoint && router->primary_pipeline.context_ref)
        packhash__pipeline_disconnect(
            &router->primary_pipeline,
            &(packhash_error){PACKHASH_DISCONNECTED, "the borrowed context was detached"});
}

static void detach_after_fork(struct task *task) {
    packhash__pipeline_disconnect(
        &CONTAINER_OF(task, struct router, fork_handler)->primary_pipeline,
        &(packhash_error){PACKHASH_DISCONNECTED,
                          "the borrowed context was inherited through a fork: attach a new one"});
}

/* ---- Lifetime ---- */

void packhash__router_init(struct router *router, struct scheduler *scheduler,
                           const struct router_ops *ops, int64_t read_timeout_ms) {
    router->sink = (struct command_sink){scheduler, push_from_sink};
    router->ops = ops;
    router->last_error = &router->primary_pipeline.last_error;
    list_init(&router->trackers);
    task_init(&router->fork_handler, detach_after_fork);
    packhash__pipeline_init(&router->primary_pipeline, scheduler, read_timeout_ms);
    router->primary_pipeline.pause_count = &router->pause_count;
    router->primary_pipeline.on_disconnect = on_primary_disconnect;
}

void packhash__router_stop(struct router *router) {
    packhash_error reason;
    packhash__set_status(&reason, PACKHASH_CLOSED);
    router->is_stopped = true;
    if (router->sentinel)
        packhash__sentinel_stop(router->sentinel, &reason);
    if (router->cluster)
        packhash__cluster_stop(router->cluster, &reason);
    if (router->endpoint)
        packhash__connection_stop(&router->endpoint->connection, &reason);
    else
        packhash__pipeline_disconnect(&router->primary_pipeline, &reason);
}

void packhash__router_destroy(struct router *router) {
    packhash__trackers_free(router);
    packhash__cluster_free(router->cluster);
    packhash__sentinel_free(router->sentinel);
    if (router->endpoint)
        free_endpoint(router->endpoint);
    packhash__pipeline_destroy(&router->primary_pipeline);
}

/* ---- Shards ---- */

uint16_t packhash__router_get_shard(const struct router *router, uint16_t slot) {
    return router->cluster ? router->cluster->slot_queue.table[slot].owner : 0;
}

unsigned packhash__router_get_shard_count(const struct router *router) {
    unsigned count = 0;
    for (uint16_t i = 1; router->cluster && i <= router->cluster->node_count; i++)
        count += router->cluster->nodes[i]->slot_count > 0;
    return count > 0 ? count : 1;
}

size_t packhash__router_get_shard_slots(const struct router *router, uint16_t slots[MAX_SHARDS]) {
    bool seen[MAX_SHARDS] = {[NO_NODE] = router->cluster != nullptr};
    size_t count = 0;
    for (unsigned slot = 0; slot < SLOT_COUNT; slot++) {
        uint16_t shard = packhash__router_get_shard(router, (uint16_t)slot);
        if (!seen[shard])
            slots[count++] = (uint16_t)slot;
        seen[shard] = true;
    }
    return count;
}

void packhash__router_refresh(struct router *router) {
    if (router->cluster)
        packhash__cluster_request_refresh(&router->cluster->refresh);
}

static const struct node *get_node(const struct router *router, uint16_t shard) {
    return router->cluster ? router->cluster->nodes[shard] : nullptr;
}

bool packhash__router_is_available(const struct router *router, uint16_t slot) {
    const struct node *node = get_node(router, packhash__router_get_shard(router, slot));
    return !router->cluster || (node && node_is_available(node));
}

const struct connection *packhash__router_get_open_connection(const struct router *router,
                                                              uint16_t shard) {
    const struct node *node = get_node(router, shard);
    const struct connection *connection = node ? &node->connection : nullptr;
    if (!router->cluster && router->endpoint)
        connection = &router->endpoint->connection;
    return connection && connection->pipeline->open ? connection : nullptr;
}

void packhash__router_get_shard_name(const struct router *router, uint16_t shard,
                                     char name[SHARD_NAME_SIZE]) {
    const struct node *node = get_node(router, shard);
    *name = '\0';
    if (node)
        (void)snprintf(name, SHARD_NAME_SIZE, "%s:%d", node->connection.address.host,
                       node->connection.address.port);
}
