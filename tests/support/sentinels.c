#include "support/sentinels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { QUORUM = 2 };

static void start_server(struct test_server *server) {
    server_start(server,
                 (const char *const[]){"--requirepass", PRIMARY_PASSWORD, "--masterauth",
                                       PRIMARY_PASSWORD, "--repl-diskless-sync", "no", nullptr});
    server_run(server, "AUTH " PRIMARY_PASSWORD);
}

/* It is told of the replica and the other sentinels, which would take it seconds to discover. */
static void write_config(struct test_sentinels *group, int index) {
    FILE *file = server_create_config(&group->sentinels[index], "sentinel.conf");
    (void)fprintf(file,
                  "requirepass " SENTINEL_PASSWORD "\n"
                  "sentinel myid %040d\n"
                  "sentinel monitor " SENTINEL_SERVICE " 127.0.0.1 %d %d\n"
                  "sentinel auth-pass " SENTINEL_SERVICE " " PRIMARY_PASSWORD "\n"
                  "sentinel down-after-milliseconds " SENTINEL_SERVICE " 60000\n"
                  "sentinel failover-timeout " SENTINEL_SERVICE " 3000\n"
                  /* So that it cuts off no client, ours included, when it moves a server. */
                  "sentinel rename-command " SENTINEL_SERVICE " CLIENT EXISTS\n"
                  "sentinel known-replica " SENTINEL_SERVICE " 127.0.0.1 %d\n",
                  index, group->servers[0].port, QUORUM, group->servers[1].port);
    for (int other = 0; other < SENTINEL_COUNT; other++)
        if (other != index)
            (void)fprintf(file, "sentinel known-sentinel " SENTINEL_SERVICE " 127.0.0.1 %d %040d\n",
                          group->sentinels[other].port, other);
    (void)fclose(file);
}

static bool has_replica_info(struct test_server *sentinel) {
    redisReply *replicas = server_command(sentinel, "SENTINEL REPLICAS " SENTINEL_SERVICE);
    int signs = 0;
    for (size_t i = 1; replicas->elements > 0 && i < replicas->element[0]->elements; i += 2) {
        const char *value = replicas->element[0]->element[i]->str;
        signs += strcmp(value, "ok") == 0; /* its link to the primary */
        signs -= strstr(value, "disconnected") != nullptr;
    }
    freeReplyObject(replicas);
    return signs > 0;
}

void sentinels_start(struct test_sentinels *group) {
    *group = (struct test_sentinels){};
    start_server(&group->servers[0]);
    start_server(&group->servers[1]);
    server_run(&group->servers[1], "REPLICAOF 127.0.0.1 %d", group->servers[0].port);
    await_replication(&group->servers[0], &group->servers[1]);
    for (int i = 0; i < SENTINEL_COUNT; i++) {
        server_prepare(&group->sentinels[i], (const char *const[]){"--sentinel", nullptr});
        size_t used = strlen(group->hosts);
        (void)snprintf(group->hosts + used, sizeof group->hosts - used, "%s127.0.0.1:%d",
                       i ? "," : "", group->sentinels[i].port);
    }
    for (int i = 0; i < SENTINEL_COUNT; i++) {
        write_config(group, i);
        server_launch(&group->sentinels[i]);
        server_run(&group->sentinels[i], "AUTH " SENTINEL_PASSWORD);
    }
    for (int i = 0; i < SENTINEL_COUNT; i++)
        WAIT_UNTIL(has_replica_info(&group->sentinels[i]));
    (void)snprintf(group->url, sizeof group->url,
                   "redis+sentinel://:" PRIMARY_PASSWORD "@%s/" SENTINEL_SERVICE
                   "?sentinel_password=" SENTINEL_PASSWORD,
                   group->hosts);
}

void sentinels_stop(struct test_sentinels *group) {
    for (int i = 0; i < SENTINEL_COUNT; i++)
        server_stop(&group->sentinels[i]);
    server_stop(&group->servers[0]);
    server_stop(&group->servers[1]);
}

void sentinels_detect_failures(struct test_sentinels *group, int timeout_ms) {
    for (int i = 0; i < SENTINEL_COUNT; i++)
        if (group->sentinels[i].pid > 0)
            server_run(&group->sentinels[i],
                       "SENTINEL SET " SENTINEL_SERVICE " down-after-milliseconds %d", timeout_ms);
}

void sentinels_fail_over(struct test_sentinels *group) {
    server_run(&group->sentinels[0], "SENTINEL FAILOVER " SENTINEL_SERVICE);
}
