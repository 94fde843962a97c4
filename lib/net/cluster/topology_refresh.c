/* Refreshes a cluster's slot map: from one node at a time, at a limited rate. */
#include "net/cluster/cluster.h"
#include "net/cluster/topology_parser.h"
#include "util/error.h"

enum { MIN_QUERY_INTERVAL_MS = 200, QUERY_TIMEOUT_MS = 500 };

static void schedule_query(struct topology_refresh *refresh) {
    packhash__timer_start(refresh->commands.sink->scheduler, &refresh->timer,
                          refresh->queried_ms + MIN_QUERY_INTERVAL_MS);
}

void packhash__cluster_request_refresh(struct topology_refresh *refresh) {
    refresh->is_requested = true;
    if (!task_is_pending(&refresh->timer.task))
        schedule_query(refresh);
}

static void store_replicas(struct topology_refresh *refresh, const struct slot_range *range,
                           const struct address *from) {
    for (size_t i = 1; i < range->node_count && refresh->replica_count < MAX_KNOWN_REPLICAS; i++) {
        struct address *replica = &refresh->replicas[refresh->replica_count];
        bool is_new = packhash__node_parse(replica, range->nodes[i], from);
        for (size_t j = 0; is_new && j < refresh->replica_count; j++)
            is_new = !packhash__address_equal(replica, &refresh->replicas[j]);
        refresh->replica_count += is_new;
    }
}

/* Returns whether any slot has an owner. */
static bool apply_slot_map(struct topology_refresh *refresh, const redisReply *reply,
                           const struct address *from) {
    uint16_t owners[SLOT_COUNT] = {NO_NODE};
    bool has_owner = false;
    refresh->replica_count = 0;
    for (size_t i = 0; i < reply->elements; i++) {
        struct slot_range range;
        struct address primary;
        packhash__slot_range_parse(&range, reply->element[i]);
        store_replicas(refresh, &range, from);
        if (!packhash__node_parse(&primary, range.nodes[0], from)) {
            packhash__set_error(&refresh->error, PACKHASH_SERVER_ERROR,
                                "the cluster gives no address for the owner of slot %d",
                                range.first);
            continue;
        }
        uint16_t owner = packhash__cluster_find_or_add_node(refresh->cluster, &primary);
        if (owner == NO_NODE)
            refresh->error = refresh->cluster->last_error;
        has_owner |= owner != NO_NODE;
        for (unsigned slot = range.first; slot <= range.last; slot++)
            owners[slot] = owner;
    }
    for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
        packhash__cluster_assign_slot(refresh->cluster, (uint16_t)slot, owners[slot]);
    packhash__cluster_on_slot_map_applied(refresh->cluster);
    return has_owner;
}

/* Returns false, and sets refresh->error, if the reply is unusable. */
static bool handle_slots_reply(struct topology_refresh *refresh,
                               const struct command_result *result, const struct address *from) {
    refresh->error.status = PACKHASH_OK;
    if (!result->reply)
        packhash__set_error(&refresh->error, result->status, "CLUSTER SLOTS failed: %s",
                            result->message);
    else if (!packhash__is_slot_map(result->reply))
        packhash__set_error(&refresh->error, PACKHASH_PROTOCOL_ERROR, "CLUSTER SLOTS failed: %s",
                            packhash_strerror(PACKHASH_PROTOCOL_ERROR));
    else if (result->reply->elements == 0) /* the current map is kept */
        packhash__set_error(&refresh->error, PACKHASH_SERVER_ERROR,
                            "node %.64s:%d knows of no slots: it is new, or has left its cluster",
                            from->host, from->port);
    else
        return apply_slot_map(refresh, result->reply, from);
    return false;
}

static void on_slots_reply(struct command_group *commands, uint64_t,
                           const struct command_result *result) {
    struct topology_refresh *refresh = CONTAINER_OF(commands, struct topology_refresh, commands);
    const struct address from = refresh->queried->address;
    bool from_seed = refresh->queried == refresh->cluster->seed_connection;
    refresh->queried = nullptr;
    refresh->seed_failed = !handle_slots_reply(refresh, result, &from) && from_seed;
}

/* The next attempt uses the next seed. A rejection also fails the requests that have no slot map
 * yet. */
static void abandon_seed(struct topology_refresh *refresh) {
    packhash_error reason = refresh->error;
    if (reason.status == PACKHASH_SERVER_ERROR)
        reason.status = PACKHASH_DISCONNECTED;
    packhash__connection_fail_and_reconnect(refresh->cluster->seed_connection, reason);
}

static void on_query_complete(struct task *task) {
    struct topology_refresh *refresh =
        CONTAINER_OF(task, struct topology_refresh, commands.on_complete);
    refresh->queried = nullptr;
    task_cancel(&refresh->timer.task);
    /* Deferred to here, since a connection must not be closed inside its reply handler. */
    if (refresh->seed_failed && refresh->cluster->seed_connection->pipeline->open)
        abandon_seed(refresh);
    if (refresh->is_requested)
        schedule_query(refresh);
}

/* Round robin, since a partitioned node may have a stale map. */
static struct connection *choose_connection(struct topology_refresh *refresh) {
    const struct cluster *cluster = refresh->cluster;
    for (unsigned tried = 0; tried <= cluster->node_count; tried++) {
        struct node *node = cluster->nodes[refresh->next_node_index];
        refresh->next_node_index =
            (uint16_t)((refresh->next_node_index + 1) % (cluster->node_count + 1));
        struct connection *connection = node ? &node->connection : cluster->seed_connection;
        if (connection->pipeline->open &&
            (node ? node->stalled_ticks == 0 : packhash__pipeline_is_idle(connection->pipeline)))
            return connection;
    }
    return nullptr;
}

static void send_query(struct task *task) {
    struct topology_refresh *refresh = CONTAINER_OF(task, struct topology_refresh, timer.task);
    packhash__command_group_cancel(&refresh->commands);
    struct connection *connection = choose_connection(refresh);
    refresh->queried = connection;
    refresh->queried_ms = clock_now_ms();
    refresh->is_requested = refresh->seed_failed = false;
    if (!connection)
        return;
    packhash__timer_start(connection->pipeline->sink.scheduler, &refresh->timer,
                          refresh->queried_ms + QUERY_TIMEOUT_MS);
    refresh->commands.sink = &connection->pipeline->sink;
    resp_write_text(packhash__command_group_begin(&refresh->commands, "CLUSTER"), "SLOTS");
    packhash__command_group_send(&refresh->commands, COMMAND_NO_RETRY, on_slots_reply, 0);
}

void packhash__cluster_start_refresh(struct cluster *cluster) {
    struct topology_refresh *refresh = &cluster->refresh;
    refresh->cluster = cluster;
    packhash__command_group_init(&refresh->commands, &cluster->seed_connection->pipeline->sink,
                                 PRIORITY_CONTROL, on_query_complete);
    task_init(&refresh->timer.task, send_query);
    packhash__cluster_request_refresh(refresh);
}
