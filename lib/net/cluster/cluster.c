#include "net/cluster/cluster.h"

#include "net/cluster/topology_parser.h"
#include "util/error.h"

#include <stdlib.h>

enum {
    TICK_MS = 250,
    /* A node without slots may be importing its first, or finishing the commands that it has. */
    MAX_UNUSED_TICKS = 20,
    MAX_STALLED_TICKS = 3,
    /* Two nodes can briefly redirect to each other, until their maps agree. */
    MAX_IMMEDIATE_REDIRECTS = 2,
    MAX_REDIRECTS = 50,
};

static struct node *get_node(struct pipeline *pipeline) {
    return CONTAINER_OF(pipeline, struct node, pipeline);
}

static bool is_in_use(const struct node *node) {
    return node->cluster->slot_queue.pipelines[node->number] != nullptr;
}

static void start_tick_timer(struct cluster *cluster) {
    if (!task_is_pending(&cluster->tick.task))
        packhash__timer_start(cluster->slot_queue.scheduler, &cluster->tick,
                              clock_now_ms() + TICK_MS);
}

void packhash__cluster_push(struct cluster *cluster, struct command *command) {
    packhash__slot_queue_push(&cluster->slot_queue, command);
    start_tick_timer(cluster);
}

void packhash__cluster_wake(struct cluster *cluster) {
    for (uint16_t i = 1; i <= cluster->node_count; i++)
        packhash__pipeline_wake(&cluster->nodes[i]->pipeline);
}

/* ---- Pipeline callbacks ---- */

static void on_released(struct pipeline *pipeline, const struct command *command) {
    packhash__slot_queue_on_released(&get_node(pipeline)->cluster->slot_queue, command);
}

/* Returns why the redirect in text cannot be followed, or null. */
static const char *follow_redirect(struct node *from, struct command *command, const char *text) {
    struct cluster *cluster = from->cluster;
    struct redirect redirect;
    if (!packhash__redirect_parse(&redirect, text, &from->connection.address))
        return "names no address to connect to";
    uint16_t target = packhash__cluster_find_or_add_node(cluster, &redirect.to);
    if (target == NO_NODE)
        return cluster->last_error.message;
    if (redirect.temporary) {
        command->ask_target = target;
    } else {
        packhash__cluster_assign_slot(cluster, redirect.slot, target);
        packhash__cluster_request_refresh(&cluster->refresh);
    }
    if (redirect.slot != command->slot)
        return "is for another slot than the command's";
    return ++command->redirect_count > MAX_REDIRECTS ? "is one of too many in a row" : nullptr;
}

static void on_refused(struct pipeline *pipeline, struct command *command,
                       enum retry_action retry_action, const char *text) {
    struct node *node = get_node(pipeline);
    command->ask_target = NO_NODE;
    const char *problem =
        retry_action == RETRY_REDIRECT ? follow_redirect(node, command, text) : nullptr;
    packhash_error error;
    if (retry_action == RETRY_SLOT) {
        packhash__set_error(&node->cluster->last_error, PACKHASH_SERVER_ERROR, "%s", text);
        packhash__cluster_request_refresh(&node->cluster->refresh);
    }
    if (problem) {
        packhash__set_error(&error, PACKHASH_SERVER_ERROR, "the redirect \"%.100s\" %s", text,
                            problem);
        packhash__command_fail(command, error.status, error.message);
    } else if (command->no_retry) {
        packhash__command_fail(command, PACKHASH_SERVER_ERROR, text);
    } else {
        packhash__slot_queue_return(&node->cluster->slot_queue, command,
                                    retry_action == RETRY_SLOT ||
                                        command->redirect_count > MAX_IMMEDIATE_REDIRECTS);
    }
}

static void on_node_disconnect(struct pipeline *pipeline) {
    const struct cluster *cluster = get_node(pipeline)->cluster;
    cluster->ops->on_connection_change(cluster->owner, true);
}

/* ---- Connection state ---- */

static void set_node_error(struct node *node, const packhash_error *cause) {
    const struct address *address = &node->connection.address;
    packhash__set_error(&node->cluster->last_error, cause->status, "node %.64s:%d: %s",
                        address->host, address->port, cause->message);
}

/* Reports nothing while the state depends on primaries that are still on their first attempt. */
static void report_state(struct cluster *cluster, bool even_if_unchanged) {
    unsigned primaries = 0, open = 0, failed = 0;
    packhash_error reason = {PACKHASH_OK, ""};
    for (uint16_t i = 1; i <= cluster->node_count; i++) {
        const struct node *node = cluster->nodes[i];
        if (node->slot_count == 0)
            continue;
        primaries++;
        open += node->pipeline.open;
        if (node->error.status != PACKHASH_OK && failed++ == 0)
            reason = node->error;
    }
    packhash_state state;
    if (open > 0 && open == primaries)
        state = PACKHASH_STATE_CONNECTED;
    else if (open > 0 && failed > 0)
        state = PACKHASH_STATE_DEGRADED;
    else if (failed > 0 && failed == primaries)
        state = PACKHASH_STATE_DISCONNECTED;
    else
        return;
    if (state != cluster->state || even_if_unchanged)
        cluster->ops->on_state(cluster->owner, cluster->state = state, &reason);
}

/* A rejection, such as a wrong password, fails only the commands that are queued for this node. */
static void on_node_state(void *owner, const packhash_error *error) {
    struct node *node = owner;
    struct cluster *cluster = node->cluster;
    node->error.status = PACKHASH_OK;
    if (error->status == PACKHASH_OK) {
        cluster->ops->on_connection_change(cluster->owner, false);
        report_state(cluster, false);
        return;
    }
    set_node_error(node, error);
    node->error = cluster->last_error;
    if (error->status != PACKHASH_DISCONNECTED) {
        struct list waiting;
        list_init(&waiting);
        packhash__pipeline_dequeue_unsent(&node->pipeline, nullptr, &waiting);
        packhash__commands_fail(&waiting, node->error.status, node->error.message);
    }
    packhash__cluster_request_refresh(&cluster->refresh);
    report_state(cluster, node->slot_count > 0);
}

/* ---- Adding and removing nodes ---- */

static void start_node(struct node *node, const struct address *address) {
    static const struct routing_ops routing_ops = {on_released, on_refused};
    struct cluster *cluster = node->cluster;
    const struct pipeline *seed = cluster->seed_connection->pipeline;
    packhash__pipeline_destroy(&node->pipeline);
    packhash__pipeline_init(&node->pipeline, seed->sink.scheduler, seed->read_timeout_ms);
    node->pipeline.pause_count = seed->pause_count;
    node->pipeline.on_disconnect = on_node_disconnect;
    node->pipeline.routing_ops = &routing_ops;
    node->stalled_ticks = node->unused_ticks = 0;
    node->had_inflight = false;
    node->error.status = PACKHASH_OK;
    packhash__connection_init(&node->connection, &node->pipeline,
                              cluster->seed_connection->settings, on_node_state, node);
    packhash__connection_start(&node->connection, address);
    cluster->slot_queue.pipelines[node->number] = &node->pipeline;
}

static struct node *add_node(struct cluster *cluster) {
    if (cluster->node_count == MAX_NODES) {
        packhash__set_error(&cluster->last_error, PACKHASH_UNSUPPORTED,
                            "cannot be followed: the cluster has more than %d primaries",
                            MAX_NODES);
        return nullptr;
    }
    struct node *node = calloc(1, sizeof *node);
    if (!node) {
        packhash__set_status(&cluster->last_error, PACKHASH_NO_MEMORY);
        return nullptr;
    }
    node->cluster = cluster;
    node->number = ++cluster->node_count;
    cluster->nodes[node->number] = node;
    return node;
}

uint16_t packhash__cluster_find_or_add_node(struct cluster *cluster,
                                            const struct address *address) {
    struct node *unused_node = nullptr;
    for (uint16_t i = 1; i <= cluster->node_count; i++) {
        struct node *node = cluster->nodes[i];
        if (!is_in_use(node)) {
            unused_node = node;
        } else if (packhash__address_equal(&node->connection.address, address)) {
            node->unused_ticks = 0;
            return i;
        }
    }
    if (!unused_node && !(unused_node = add_node(cluster)))
        return NO_NODE;
    start_node(unused_node, address);
    return unused_node->number;
}

void packhash__cluster_assign_slot(struct cluster *cluster, uint16_t slot, uint16_t owner) {
    uint16_t previous_owner = cluster->slot_queue.table[slot].owner;
    if (previous_owner == owner)
        return;
    packhash__slot_queue_assign(&cluster->slot_queue, slot, owner);
    if (previous_owner != NO_NODE)
        cluster->nodes[previous_owner]->slot_count--;
    if (owner != NO_NODE)
        cluster->nodes[owner]->slot_count++;
}

/* A connection_bound command stays, so that it fails if this connection is lost. */
static bool is_misrouted(struct pipeline *pipeline, const struct command *command) {
    const struct node *node = get_node(pipeline);
    return command->routed && !(command->connection_bound && pipeline->open) &&
           node->cluster->slot_queue.table[command->slot].owner != node->number;
}

/* For an unavailable node. An available one returns such commands as redirects. */
static void requeue_misrouted(struct node *node) {
    struct list misrouted;
    list_init(&misrouted);
    packhash__pipeline_dequeue_unsent(&node->pipeline, is_misrouted, &misrouted);
    while (!list_is_empty(&misrouted)) {
        struct command *command = command_at(misrouted.next);
        list_remove(&command->node);
        command->ask_target = NO_NODE;
        packhash__slot_queue_return(&node->cluster->slot_queue, command, false);
    }
}

/* Even a stalled node is kept for some ticks: a planned failover pauses it, and it redirects its
 * blocked writes once it learns that it was replaced. */
static bool should_remove(const struct node *node) {
    if (node->slot_count > 0)
        return false;
    if (node->pipeline.open && node->stalled_ticks < MAX_STALLED_TICKS)
        return node->unused_ticks >= MAX_UNUSED_TICKS &&
               packhash__pipeline_is_idle(&node->pipeline);
    return node->unused_ticks >= MAX_STALLED_TICKS;
}

static void remove_node(struct node *node) {
    const packhash_error reason = {PACKHASH_DISCONNECTED, "the node no longer serves any slot"};
    struct topology_refresh *refresh = &node->cluster->refresh;
    if (refresh->queried == &node->connection) {
        packhash__command_group_cancel(&refresh->commands);
        refresh->queried = nullptr;
    }
    packhash__connection_stop(&node->connection, &reason);
    requeue_misrouted(node);
    node->cluster->slot_queue.pipelines[node->number] = nullptr;
}

void packhash__cluster_on_slot_map_applied(struct cluster *cluster) {
    for (uint16_t i = 1; i <= cluster->node_count; i++) {
        if (!node_is_available(cluster->nodes[i]))
            requeue_misrouted(cluster->nodes[i]);
    }
    packhash__slot_queue_resume(&cluster->slot_queue);
    report_state(cluster, false);
    start_tick_timer(cluster);
}

/* ---- Health checks, since a failed node cannot report its own failover ---- */

/* Returns true if node has pending commands and is disconnected, stalled or refusing them. */
static bool check_health(struct node *node) {
    struct pipeline *pipeline = &node->pipeline;
    packhash__pipeline_sample_progress(pipeline);
    bool is_stalled = node->had_inflight && pipeline->activity_count == node->activity_count;
    node->stalled_ticks = is_stalled ? node->stalled_ticks + 1 : 0;
    node->had_inflight = pipeline->send_count != pipeline->reply_count;
    node->activity_count = pipeline->activity_count;
    node->unused_ticks = node->slot_count > 0 ? 0 : node->unused_ticks + 1;
    if (should_remove(node))
        remove_node(node);
    if ((node_is_available(node) && !pipeline_is_deferring_writes(pipeline)) ||
        packhash__pipeline_is_idle(pipeline))
        return false;
    if (node->stalled_ticks > 0 && pipeline->open && pipeline->retry_action == RETRY_NONE)
        set_node_error(node, &(packhash_error){PACKHASH_DISCONNECTED, "it does not answer"});
    else
        set_node_error(node, &pipeline->last_error);
    return true;
}

static void on_tick(struct task *task) {
    struct cluster *cluster = CONTAINER_OF(task, struct cluster, tick.task);
    const struct slot_queue *slot_queue = &cluster->slot_queue;
    bool needs_refresh = !list_is_empty(&slot_queue->unassigned);
    bool busy = !list_is_empty(&slot_queue->paused) || !list_is_empty(&slot_queue->ready);
    if (needs_refresh && cluster->refresh.error.status != PACKHASH_OK)
        cluster->last_error = cluster->refresh.error;
    else if (needs_refresh)
        packhash__set_error(&cluster->last_error, PACKHASH_SERVER_ERROR,
                            "the cluster has slots that no node serves");
    for (uint16_t i = 1; i <= cluster->node_count; i++) {
        struct node *node = cluster->nodes[i];
        if (is_in_use(node)) {
            needs_refresh |= check_health(node);
            busy |= node->slot_count == 0 || !packhash__pipeline_is_idle(&node->pipeline);
        }
    }
    if (needs_refresh)
        packhash__cluster_request_refresh(&cluster->refresh);
    else if (list_is_empty(&slot_queue->paused))
        cluster->last_error.status = PACKHASH_OK;
    if (needs_refresh || busy)
        start_tick_timer(cluster);
}

/* ---- Lifetime ---- */

struct cluster *packhash__cluster_start(struct connection *seed_connection,
                                        const struct cluster_ops *ops, void *owner) {
    struct cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster)
        return nullptr;
    cluster->ops = ops;
    cluster->owner = owner;
    cluster->seed_connection = seed_connection;
    task_init(&cluster->tick.task, on_tick);
    packhash__slot_queue_init(&cluster->slot_queue, seed_connection->pipeline->sink.scheduler);
    packhash__cluster_start_refresh(cluster);

    struct list waiting;
    list_init(&waiting);
    packhash__pipeline_dequeue_unsent(seed_connection->pipeline, nullptr, &waiting);
    while (!list_is_empty(&waiting)) {
        struct command *command = command_at(waiting.next);
        list_remove(&command->node);
        packhash__cluster_push(cluster, command);
    }
    return cluster;
}

void packhash__cluster_stop(struct cluster *cluster, const packhash_error *reason) {
    packhash__command_group_cancel(&cluster->refresh.commands);
    task_cancel(&cluster->refresh.timer.task);
    for (uint16_t i = 1; i <= cluster->node_count; i++)
        packhash__connection_stop(&cluster->nodes[i]->connection, reason);
    packhash__slot_queue_stop(&cluster->slot_queue);
    task_cancel(&cluster->tick.task);
}

void packhash__cluster_free(struct cluster *cluster) {
    for (uint16_t i = 1; cluster && i <= cluster->node_count; i++) {
        packhash__pipeline_destroy(&cluster->nodes[i]->pipeline);
        free(cluster->nodes[i]);
    }
    free(cluster);
}
