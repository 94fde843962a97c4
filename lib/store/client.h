/* A client: one scheduler, one router, and the requests and namespaces that use them. */
#ifndef PACKHASH_STORE_CLIENT_H
#define PACKHASH_STORE_CLIENT_H

#include "net/router.h"
#include "store/metrics.h"
#include "store/request.h"

enum reachability : uint8_t {
    REACHABLE,         /* or no attempt has failed since the connection was lost */
    REACHABLE_IN_PART, /* some of a cluster's primaries are down */
    UNREACHABLE,
};

/* Whether an error says that the server is down, and not that the call or the setup is wrong. */
static inline bool is_outage_status(packhash_status status) {
    return status == PACKHASH_DISCONNECTED || status == PACKHASH_TIMEOUT;
}

struct packhash_client {
    struct scheduler scheduler;
    packhash_client_options options;
    struct request_table requests;
    struct list namespaces;
    packhash_error last_refusal;
    packhash_counters unreported_counters; /* of the requests that the user did not submit */

    struct timer maintenance_timer;
    bool is_connected;
    enum reachability reachability;
    struct client_metrics metrics;

    /* See layout_probe.c. */
    struct list waiting_probes;
    unsigned active_probe_count;
    uint64_t probe_count;
    int64_t probe_progress_ms;

    struct task fork_handler;
    struct task notify_connected, notify_disconnected;
    packhash_state disconnected_state;
    packhash_error disconnect_reason;

    struct {
        struct timer deadline;
        struct task finish;
        packhash_cb callback;
        void *arg;
        size_t cancelled_count;
    } shutdown;

    bool is_closing; /* shutting down, or freed */
    bool is_stopped; /* no longer on the loop */
    bool is_freed;

    struct router router;
};

/* The longest that any time option may be, which keeps sums of times from overflowing. */
static constexpr int64_t MAX_WAIT_MS = INT64_C(1) << 40;

/* Every public function that may use the loop calls this first. In a forked child it drops the
 * inherited connections and fails the inherited requests, without running a callback. Returns
 * PACKHASH_WRONG_THREAD if another thread is running the loop; the caller must then return without
 * modifying anything. */
packhash_status packhash__client_check_caller(packhash_client *client);

/* Runs the maintenance timer exactly while the client is connected and has a namespace. */
void packhash__client_update_maintenance(packhash_client *client);

#endif
