#include "support/cluster.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATH_SIZE = 512, NUMBER_SIZE = 32, LONG_NODE_TIMEOUT_MS = 60000 };

#define FOR_LIVE_NODES(node, cluster)                                                              \
    for (struct test_server * (node) = (cluster)->nodes;                                           \
         (node) < (cluster)->nodes + (cluster)->count; (node)++)                                   \
        if ((node)->pid > 0)

/* ---- Starting ---- */

/* Since Redis 8.12 a node needs TLS on its bus port, unless this option is off. The test servers
 * bind only to loopback. Other servers do not start if it is given. */
#define BUS_PROTECTION_OPTION "cluster-bus-port-protected-mode"

static bool has_bus_protection_option() {
    static size_t reply_length = SIZE_MAX;
    if (reply_length == SIZE_MAX) {
        struct test_server probe;
        server_start(&probe, nullptr);
        redisReply *reply = server_command(&probe, "CONFIG GET " BUS_PROTECTION_OPTION);
        reply_length = reply->elements;
        freeReplyObject(reply);
        server_stop(&probe);
    }
    return reply_length > 0;
}

void cluster_prepare_node(struct test_server *node, const char *const *arguments) {
    const char *words[SERVER_MAX_ARGUMENTS + 1] = {
        "--cluster-enabled",      "yes",  "--cluster-require-full-coverage",   "no",
        "--cluster-node-timeout", "4000", "--cluster-replica-validity-factor", "0",
        "--repl-diskless-sync",   "no"};
    size_t count = 0;
    while (words[count])
        count++;
    if (has_bus_protection_option()) {
        words[count++] = "--" BUS_PROTECTION_OPTION;
        words[count++] = "no";
    }
    while (arguments && *arguments && count < SERVER_MAX_ARGUMENTS)
        words[count++] = *arguments++;
    server_prepare(node, words);
}

static int get_first_slot(const struct test_cluster *cluster, int primary) {
    return primary * CLUSTER_SLOTS / cluster->primaries;
}

static void launch_as_replica(struct test_cluster *cluster, int index, const char *primary_id,
                              int primary_port) {
    struct test_server *node = &cluster->nodes[index];
    int shard = index % cluster->primaries;
    char path[PATH_SIZE];
    (void)snprintf(path, sizeof path, "%s/nodes.conf", node->directory);
    FILE *file = fopen(path, "we");
    if (!file)
        die("cannot write %s", path);
    (void)fprintf(file, "%s 127.0.0.1:%d@%d master - 0 0 0 connected %d-%d\n", primary_id,
                  primary_port, primary_port + BUS_OFFSET, get_first_slot(cluster, shard),
                  get_first_slot(cluster, shard + 1) - 1);
    (void)fprintf(file, "%s 127.0.0.1:%d@%d myself,slave %s 0 0 0 connected\n", cluster->ids[index],
                  node->port, node->port + BUS_OFFSET, primary_id);
    (void)fclose(file);
    server_launch(node);
}

static bool is_serving(struct test_server *node) {
    return server_reply_contains(node, "CLUSTER INFO", "cluster_state:ok");
}

/* A node that starts as a primary refuses commands for two seconds. So it starts as the replica of
 * no live node, and is reset and given its slots in one step, before it can find itself without
 * any. */
static void launch_as_primary(struct test_cluster *cluster, int index) {
    struct test_server *node = &cluster->nodes[index];
    launch_as_replica(cluster, index, "ffffffffffffffffffffffffffffffffffffffff",
                      reserve_free_port());
    WAIT_UNTIL(is_serving(node));
    char *command = nullptr;
    size_t size = 0;
    FILE *text = open_memstream(&command, &size);
    if (!text)
        die("out of memory");
    (void)fputs("CLUSTER ADDSLOTS", text);
    for (int slot = get_first_slot(cluster, index); slot < get_first_slot(cluster, index + 1);
         slot++)
        (void)fprintf(text, " %d", slot);
    (void)fclose(text);
    server_run(node, "MULTI");
    server_run(node, "CLUSTER RESET SOFT");
    server_run(node, "CLUSTER SET-CONFIG-EPOCH %d", index + 1);
    server_run(node, command);
    server_run(node, "EXEC");
    free(command);
}

static int count_occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static bool knows_all_nodes(const struct test_cluster *cluster, struct test_server *node) {
    const char *nodes = server_text(node, "CLUSTER NODES");
    return count_occurrences(nodes, "master -") == cluster->primaries &&
           !strstr(nodes, "slave -") &&
           server_reply_contains(node, "CLUSTER INFO", "cluster_slots_ok:16384") &&
           is_serving(node);
}

static bool is_linked(struct test_cluster *cluster, struct test_server *node) {
    int live = 0;
    FOR_LIVE_NODES (other, cluster)
        live++;
    const char *nodes = server_text(node, "CLUSTER NODES");
    return !strstr(nodes, "handshake") && count_occurrences(nodes, " connected") >= live;
}

/* Has every pair exchange what they know, which is faster than gossip. */
static void meet_all_nodes(struct test_cluster *cluster) {
    FOR_LIVE_NODES (node, cluster)
        FOR_LIVE_NODES (other, cluster)
            if (node != other)
                server_run(node, "CLUSTER MEET 127.0.0.1 %d", other->port);
    /* A second meeting replaces a pair's links, at the next tick of the servers' clocks. */
    for (int round = 0; round < 2; round++)
        FOR_LIVE_NODES (node, cluster)
            WAIT_UNTIL(is_linked(cluster, node));
}

static bool is_formed(struct test_cluster *cluster) {
    FOR_LIVE_NODES (node, cluster)
        if (!knows_all_nodes(cluster, node))
            return false;
    return true;
}

static void add_nodes(struct test_cluster *cluster, const char *const *arguments) {
    for (int shard = 0; shard < cluster->primaries; shard++) {
        int index = cluster->count++;
        cluster_prepare_node(&cluster->nodes[index], arguments);
        (void)snprintf(cluster->ids[index], NODE_ID_SIZE, "%032x%08x", index + 1,
                       cluster->nodes[index].port);
        if (index == shard)
            launch_as_primary(cluster, index);
        else
            launch_as_replica(cluster, index, cluster->ids[shard], cluster->nodes[shard].port);
        size_t used = strlen(cluster->url);
        (void)snprintf(cluster->url + used, sizeof cluster->url - used, "%s127.0.0.1:%d",
                       index ? "," : "redis://", cluster->nodes[index].port);
    }
    WAIT_UNTIL((meet_all_nodes(cluster), is_formed(cluster)));
}

void cluster_start(struct test_cluster *cluster, int primaries, bool with_replicas,
                   const char *const *arguments) {
    if (primaries < 1 || primaries * (1 + with_replicas) > CLUSTER_MAX_NODES)
        die("a test cluster cannot have %d primaries", primaries);
    *cluster = (struct test_cluster){.primaries = primaries};
    add_nodes(cluster, arguments);
    if (with_replicas)
        add_nodes(cluster, arguments);
    /* Not from the start, since Valkey paces its attempts to link nodes by this. */
    cluster_detect_failures(cluster, LONG_NODE_TIMEOUT_MS);
    for (int shard = 0; with_replicas && shard < primaries; shard++)
        await_replication(&cluster->nodes[shard], &cluster->nodes[primaries + shard]);
}

void cluster_stop(struct test_cluster *cluster) {
    if (cluster->resharder > 0) {
        kill(cluster->resharder, SIGKILL);
        waitpid(cluster->resharder, nullptr, 0);
    }
    for (int i = 0; i < cluster->count; i++)
        server_stop(&cluster->nodes[i]);
    *cluster = (struct test_cluster){};
}

/* ---- Every node ---- */

void cluster_run(struct test_cluster *cluster, const char *command) {
    FOR_LIVE_NODES (node, cluster)
        server_run(node, command);
}

long long cluster_info(struct test_cluster *cluster, const char *name) {
    long long sum = 0;
    FOR_LIVE_NODES (node, cluster)
        sum += server_info(node, name);
    return sum;
}

/* ---- Slots ---- */

static struct test_server *find_first_live_node(struct test_cluster *cluster) {
    FOR_LIVE_NODES (node, cluster)
        return node;
    die("the whole cluster is down");
}

int cluster_get_slot(struct test_cluster *cluster, const char *key) {
    return (int)server_integer(find_first_live_node(cluster), "CLUSTER KEYSLOT %s", key);
}

static long long get_owner_port(struct test_server *asked, int slot) {
    redisReply *ranges = server_command(asked, "CLUSTER SLOTS");
    long long port = 0;
    for (size_t i = 0; i < ranges->elements; i++) {
        redisReply **range = ranges->element[i]->element;
        if (range[0]->integer <= slot && slot <= range[1]->integer)
            port = range[2]->element[1]->integer;
    }
    freeReplyObject(ranges);
    return port;
}

int cluster_get_slot_owner(struct test_cluster *cluster, int slot) {
    long long port = get_owner_port(find_first_live_node(cluster), slot);
    for (int i = 0; i < cluster->count; i++)
        if (cluster->nodes[i].port == port)
            return i;
    die("no node owns slot %d", slot);
}

int cluster_get_key_owner(struct test_cluster *cluster, const char *key) {
    return cluster_get_slot_owner(cluster, cluster_get_slot(cluster, key));
}

struct slot_move slot_move_begin(struct test_cluster *cluster, int slot, int to) {
    int from = cluster_get_slot_owner(cluster, slot);
    if (to == NEXT_PRIMARY)
        to = (from + 1) % cluster->primaries;
    server_run(&cluster->nodes[to], "CLUSTER SETSLOT %d IMPORTING %s", slot, cluster->ids[from]);
    server_run(&cluster->nodes[from], "CLUSTER SETSLOT %d MIGRATING %s", slot, cluster->ids[to]);
    return (struct slot_move){cluster, slot, from, to};
}

void slot_move_key(struct slot_move move, const char *key) {
    server_run(&move.cluster->nodes[move.from], "MIGRATE 127.0.0.1 %d %s 0 60000",
               move.cluster->nodes[move.to].port, key);
}

static long long get_epoch(struct test_server *node) {
    static const char label[] = "cluster_current_epoch:";
    return strtoll(strstr(server_text(node, "CLUSTER INFO"), label) + strlen(label), nullptr, 10);
}

/* The configuration epoch that asked knows for the node with that id. */
static long long get_config_epoch(struct test_server *asked, const char *id) {
    enum { EPOCH_COLUMN = 6 };
    const char *nodes = server_text(asked, "CLUSTER NODES"), *line = strstr(nodes, id);
    /* A replica's line holds its primary's id too. */
    while (line != nodes && line[-1] != '\n')
        line = strstr(line + 1, id);
    for (int column = 0; column < EPOCH_COLUMN; column++)
        line = strchr(line, ' ') + 1;
    return strtoll(line, nullptr, 10);
}

/* Until a node knows the target's new epoch, old gossip can give the slot back to the source. */
static bool has_accepted_move(struct test_server *node, struct slot_move move) {
    struct test_server *target = &move.cluster->nodes[move.to];
    const char *id = move.cluster->ids[move.to];
    return get_config_epoch(node, id) >= get_config_epoch(target, id) &&
           get_owner_port(node, move.slot) == target->port;
}

static void assign_slot(struct slot_move move, int node) {
    server_run(&move.cluster->nodes[node], "CLUSTER SETSLOT %d NODE %s", move.slot,
               move.cluster->ids[move.to]);
}

void slot_move_finish(struct slot_move move) {
    struct test_server *nodes = move.cluster->nodes;
    for (size_t moved = 1; moved > 0;) {
        redisReply *keys =
            server_command(&nodes[move.from], "CLUSTER GETKEYSINSLOT %d 100", move.slot);
        for (moved = 0; moved < keys->elements; moved++)
            slot_move_key(move, keys->element[moved]->str);
        freeReplyObject(keys);
    }
    /* A target that has not received the last migration would lose this one to old gossip. */
    FOR_LIVE_NODES (node, move.cluster)
        WAIT_UNTIL(get_epoch(&nodes[move.to]) >= get_epoch(node));
    assign_slot(move, move.to);
    for (int i = 0; i < move.cluster->count; i++)
        if (i != move.to && nodes[i].pid > 0 && is_primary(&nodes[i]))
            assign_slot(move, i);
    FOR_LIVE_NODES (node, move.cluster)
        WAIT_UNTIL(has_accepted_move(node, move));
}

/* The one that came with the server. */
static void get_client_program(char program[PATH_SIZE]) {
    const char *server = get_server_program(), *dash = strrchr(server, '-');
    (void)snprintf(program, PATH_SIZE, "%.*s-cli", dash ? (int)(dash - server) : 0, server);
}

void cluster_reshard(struct test_cluster *cluster, int from, int to, int slots) {
    char program[PATH_SIZE], log[PATH_SIZE], address[NUMBER_SIZE], count[NUMBER_SIZE];
    get_client_program(program);
    (void)snprintf(log, sizeof log, "%s/reshard", cluster->nodes->directory);
    (void)snprintf(address, sizeof address, "127.0.0.1:%d", cluster->nodes[from].port);
    (void)snprintf(count, sizeof count, "%d", slots);
    /* It refuses to start while any node, replicas included, has another map than the rest. */
    meet_all_nodes(cluster);
    const char *const check[] = {program, "--cluster", "check", address, nullptr};
    int status = 0;
    WAIT_UNTIL(waitpid(spawn(check, log), &status, 0) > 0 && status == 0);
    cluster->resharder =
        spawn((const char *const[]){program, "--cluster", "reshard", address, "--cluster-from",
                                    cluster->ids[from], "--cluster-to", cluster->ids[to],
                                    "--cluster-slots", count, "--cluster-yes", nullptr},
              log);
}

bool cluster_is_resharding(struct test_cluster *cluster) {
    int status = 0;
    if (cluster->resharder > 0 && waitpid(cluster->resharder, &status, WNOHANG) != 0)
        cluster->resharder = 0;
    if (status != 0)
        die("the reshard failed; see %s/reshard", cluster->nodes->directory);
    return cluster->resharder > 0;
}

/* ---- Failures ---- */

void cluster_detect_failures(struct test_cluster *cluster, int timeout_ms) {
    FOR_LIVE_NODES (node, cluster)
        server_run(node, "CONFIG SET cluster-node-timeout %d", timeout_ms);
}

void cluster_allow_only_failover_to(struct test_cluster *cluster, int replica) {
    cluster_run(cluster, "CONFIG SET cluster-replica-no-failover yes");
    server_run(&cluster->nodes[replica], "CONFIG SET cluster-replica-no-failover no");
}

void cluster_fail_over(struct test_cluster *cluster, int replica) {
    /* A replica that has not received the last migration is refused the vote. */
    meet_all_nodes(cluster);
    server_run(&cluster->nodes[replica], "CLUSTER FAILOVER");
}

bool is_primary(struct test_server *server) {
    return server_reply_contains(server, "INFO replication", "role:master");
}

void await_replication(struct test_server *primary, struct test_server *replica) {
    long long offset = server_info(primary, "master_repl_offset");
    WAIT_UNTIL(server_reply_contains(replica, "INFO replication", "master_link_status:up") &&
               server_info(replica, "slave_repl_offset") >= offset);
}
