/* The fixture of the tests on a real cluster. */
#ifndef PACKHASH_TESTS_CLUSTER_SHARDS_H
#define PACKHASH_TESTS_CLUSTER_SHARDS_H

#include "support/cluster.h"
#include "support/fixture.h"
#include "support/main.h"

enum { PRIMARIES = 3 };

/* Long enough that no request times out on a busy machine. */
#define LONG_TIMEOUT_MS 100000

extern struct test_cluster cluster;

/* Its tests share one cluster without replicas. They find it empty, and leave each node running
 * and no slot migrating; slot owners may change. The fixture's client has the first node as its
 * seed. */
TCase *add_shared_case(Suite *suite, const char *name);
/* Each of its tests starts a cluster, which the fixture stops. */
TCase *add_dedicated_case(Suite *suite, const char *name);

static inline TCase *tag_as_slow(TCase *test_case) {
    tcase_set_tags(test_case, "slow");
    return test_case;
}

/* For a loop test: each layout in turn. */
static inline packhash_layout get_layout_at(int iteration) {
    return iteration % 2 ? PACKHASH_LAYOUT_COMPACT : PACKHASH_LAYOUT_CLASSIC;
}

/* Of a store with 1,024 buckets. The existing metadata avoids the layout probe. */
void write_default_metadata(const char *ns, packhash_layout layout);
/* Does that for "ph", and returns once the client can write there. */
packhash_store *create_on(packhash_client *on, packhash_layout layout);

/* The fixture frees these texts. */
[[gnu::format(printf, 1, 2)]] const char *format_text(const char *format, ...);
const char *get_bucket_of(const packhash_store *store, packhash_bytes key);
const char *find_key_on_node(const packhash_store *store, int node);

int get_owner_node(const packhash_store *store, packhash_bytes key);
/* Starts to migrate the slot of a Redis key to the next primary. */
struct slot_move begin_slot_move(const char *name);

#endif
