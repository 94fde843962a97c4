/* Compact stores in namespace "ph" at each stage of a grow, on one server or on a cluster. */
#ifndef PACKHASH_TESTS_GROW_GROW_FIXTURE_H
#define PACKHASH_TESTS_GROW_GROW_FIXTURE_H

#include "admin/jobs.h"
#include "support/cluster.h"
#include "support/metadata_age.h"

/* The counts that the tests' stores go through. */
enum { SMALL = 1024, MEDIUM = 2048, LARGE = 8192 };

#define ARGUMENTS(...) ((const char *const[]){__VA_ARGS__, nullptr})

/* ---- The server or cluster ---- */

extern struct test_cluster cluster;

/* A case whose client is connected to a cluster of three. The rest of this file follows it. */
TCase *add_cluster_case(Suite *suite, const char *name);
TCase *tag_as_slow(TCase *test_case);

const char *get_target_url();
struct test_server *get_key_owner(const char *key);

/* ---- Stores ---- */

/* The keys "key-N" that lie in the first buckets of a small store. Value i is "value-i". */
struct sample make_colliding_sample(size_t count, uint32_t buckets);
packhash_bytes find_key_in_bucket(uint32_t count, uint32_t bucket);

/* These make a small one on the fixture's client, and return a handle that has refreshes suspended.
 */
packhash_store *create_small_store(struct sample sample);
packhash_store *create_small_cache(struct sample sample, int64_t max_ttl_ms);

/* A handle that has just read the metadata, and has refreshes suspended. */
packhash_store *open_without_refresh(packhash_client *on);
packhash_client *connect_with_long_timeout();

const char *format_bucket_name(uint32_t count, uint32_t number);
bool is_marker(uint32_t count, uint32_t number);
#define assert_metadata(text)                                                                      \
    ck_assert_pstr_eq(server_text(get_key_owner("ph:layout"), "HGET ph:layout layout"),            \
                      make_compact_metadata(text))

/* That reading and counting find these entries, and no others. */
void assert_holds(packhash_store *store, struct sample sample);

/* ---- Grows, each by a client of its own, whose refreshes are suspended afterwards ---- */

struct job_state *start_grow(packhash_store *store, uint32_t buckets,
                             const packhash_job_options *options);
struct job_state *await_end(struct job_state *job_state);
packhash_grow_report grow_to(uint32_t buckets);
/* Cancels it when the first quarter of the buckets has moved, and the last has not. */
void grow_halfway_to(uint32_t buckets);

/* What has become of a small store, and whether the handle that made it knows. */
enum stage {
    HALFWAY_UNSEEN,
    HALFWAY_SEEN,
    GROWN_UNSEEN,
    GROWN_SEEN,
    HALFWAY_AGAIN_UNSEEN,
    HALFWAY_AGAIN_SEEN,
    STAGE_COUNT
};

static inline bool is_seen(enum stage stage) {
    return stage == HALFWAY_SEEN || stage == GROWN_SEEN || stage == HALFWAY_AGAIN_SEEN;
}

void reach_stage(packhash_store *store, enum stage stage);

/* ---- Clients that can be paused ---- */

/* Has a loop of its own, so that it is paused unless the test runs that loop. */
struct isolated_client {
    packhash_loop loop;
    packhash_client *client;
    packhash_store *store;
};

struct isolated_client start_isolated_client();
void run_isolated_loop(const struct isolated_client *isolated);
void free_isolated_client(struct isolated_client *isolated);

/* ---- Scans ---- */

struct scan_state {
    struct sample sample;
    int *times_seen; /* of each entry */
    packhash_page page;
    size_t entries;
    bool has_page;
};

struct scan_state start_scan(struct sample sample);
void request_page(struct scan_state *scan, packhash_store *store);
void read_page(struct scan_state *scan, packhash_store *store);
/* Reads to the end. Each entry must have come at least once, and at most that often. */
void finish_scan(struct scan_state *scan, packhash_store *store, int max_times);

/* ---- The command ---- */

pid_t start_packhash(const char *const *arguments);
/* Waits for it to end with that status. Returns all that it printed. */
const char *finish_packhash(pid_t pid, int status);
#define PACKHASH(status, ...) finish_packhash(start_packhash(ARGUMENTS(__VA_ARGS__)), status)

#endif
