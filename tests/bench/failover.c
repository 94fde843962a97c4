/* How long after a replica's promotion a client with the default options writes again. The primary
 * that is killed holds the store's metadata too, which is the slower case. */
#include "bench/sections.h"
#include "support/sentinels.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#define PINNED_NAMESPACE "{failover}"

enum { PRIMARIES = 3, DETECTION_MS = 1000, TARGET_SECONDS = 2 };

struct promotion {
    struct test_server *replica;
    double seen_at;
};

struct outage {
    double to_promotion, to_service; /* seconds, one after the other */
};

static void *watch_replica(void *arg) {
    struct promotion *promotion = arg;
    while (!is_primary(promotion->replica))
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, nullptr);
    promotion->seen_at = get_clock_seconds(CLOCK_MONOTONIC);
    return nullptr;
}

static void on_written(const packhash_result *result, void *status) {
    *(int *)status = result->status;
}

static void write_until_acknowledged(packhash_loop loop, packhash_store *store) {
    enum { PENDING = 1 };
    for (int status = PENDING; status != PACKHASH_OK;) {
        status = PENDING;
        if (packhash_set(store, packhash_str("key"), packhash_str("1"), on_written, &status) < 0)
            die("a write was refused");
        while (status == PENDING)
            test_loop_run_once(loop);
    }
}

static struct outage kill_primary(const char *url, struct test_server *primary,
                                  struct test_server *replica) {
    packhash_loop loop = test_loop_new();
    packhash_options options = packhash_default_options();
    options.ns = PINNED_NAMESPACE;
    packhash_error error;
    packhash_client *client = packhash_connect(loop, url, nullptr, &error);
    packhash_store *store = client ? packhash_open(client, &options, &error) : nullptr;
    if (!store)
        die("%s", error.message);
    write_until_acknowledged(loop, store);
    await_replication(primary, replica);

    struct promotion promotion = {replica, 0};
    pthread_t watcher;
    if (pthread_create(&watcher, nullptr, watch_replica, &promotion) != 0)
        die("cannot start a thread");
    server_kill(primary);
    double killed_at = get_clock_seconds(CLOCK_MONOTONIC);
    write_until_acknowledged(loop, store);
    double served_at = get_clock_seconds(CLOCK_MONOTONIC);
    pthread_join(watcher, nullptr);

    packhash_close(store);
    packhash_client_free(client);
    test_loop_free(loop);
    return (struct outage){promotion.seen_at - killed_at, served_at - promotion.seen_at};
}

static struct outage measure_cluster_failover() {
    struct test_cluster cluster;
    cluster_start(&cluster, PRIMARIES, true, nullptr);
    cluster_detect_failures(&cluster, DETECTION_MS);
    int failed_node = cluster_get_key_owner(&cluster, PINNED_NAMESPACE);
    struct outage outage = kill_primary(cluster.url, &cluster.nodes[failed_node],
                                        &cluster.nodes[PRIMARIES + failed_node]);
    cluster_stop(&cluster);
    return outage;
}

static struct outage measure_sentinel_failover() {
    struct test_sentinels group;
    sentinels_start(&group);
    sentinels_detect_failures(&group, DETECTION_MS);
    struct outage outage = kill_primary(group.url, &group.servers[0], &group.servers[1]);
    sentinels_stop(&group);
    return outage;
}

/* Returns the longest time from the promotion to service. */
static double print_outages(const char *label, struct outage (*cause)(), int rounds) {
    double to_promotion[MAX_ROUNDS], to_service[MAX_ROUNDS], longest = 0;
    for (int round = 0; round < rounds; round++) {
        struct outage outage = cause();
        to_promotion[round] = outage.to_promotion;
        to_service[round] = outage.to_service;
        longest = fmax(longest, outage.to_service);
    }
    printf("| %s | %.2f | %.2f | %.2f |\n", label, percentile(to_promotion, (size_t)rounds, 50),
           percentile(to_service, (size_t)rounds, 50), longest);
    return longest;
}

void bench_failover(struct bench *bench) {
    puts("\n| Seconds | From kill -9 to the promotion | From then to a write, median | Longest |\n"
         "|---|--:|--:|--:|");
    double cluster = print_outages("Cluster", measure_cluster_failover, bench->rounds);
    double sentinel = print_outages("Sentinel", measure_sentinel_failover, bench->rounds);
    putchar('\n');
    expect_at_most("Cluster: seconds from the promotion to a write", cluster, TARGET_SECONDS);
    expect_at_most("Sentinel: the same", sentinel, TARGET_SECONDS);
}
