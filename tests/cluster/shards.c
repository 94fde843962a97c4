#include "cluster/shards.h"

#include "store/layouts.h"

#include <stdarg.h>
#include <stdio.h>

enum { TEXT_SIZE = 256 };

struct test_cluster cluster;

static void start_cluster() {
    cluster_start(&cluster, PRIMARIES, false, nullptr);
}

static void stop_cluster() {
    cluster_stop(&cluster);
}

static void begin_on_shared_cluster() {
    cluster_run(&cluster, "FLUSHALL SYNC");
    cluster_run(&cluster, "SCRIPT FLUSH");
    cluster_run(&cluster, "CONFIG RESETSTAT");
    packhash_client_options options = packhash_default_client_options();
    options.timeout_ms = LONG_TIMEOUT_MS;
    client = packhash_connect(loop, cluster.nodes->url, &options, nullptr);
}

TCase *add_shared_case(Suite *suite, const char *name) {
    TCase *test_case = add_loop_case(suite, name);
    tcase_add_unchecked_fixture(test_case, start_cluster, stop_cluster);
    tcase_add_checked_fixture(test_case, begin_on_shared_cluster, nullptr);
    return test_case;
}

TCase *add_dedicated_case(Suite *suite, const char *name) {
    TCase *test_case = add_loop_case(suite, name);
    tcase_add_checked_fixture(test_case, nullptr, stop_cluster);
    return test_case;
}

void write_default_metadata(const char *ns, packhash_layout layout) {
    const char *name = format_text("%s:layout", ns);
    server_run(&cluster.nodes[cluster_get_key_owner(&cluster, name)], "HSET %s layout %s", name,
               get_default_metadata(layout));
}

packhash_store *create_on(packhash_client *on, packhash_layout layout) {
    write_default_metadata("ph", layout);
    packhash_store *store = OPEN(on, .layout = layout);
    while (AWAIT(packhash_set, store, packhash_str("first"), packhash_str("1")).status ==
           PACKHASH_TIMEOUT)
        continue;
    ck_assert_msg(awaited_reply.status == PACKHASH_OK, "%s", awaited_reply.results->message);
    while (AWAIT(packhash_del, store, packhash_str("first")).status == PACKHASH_TIMEOUT)
        continue;
    assert_status(awaited_reply.status, PACKHASH_OK);
    return store;
}

const char *format_text(const char *format, ...) {
    char *text = test_alloc(TEXT_SIZE);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, TEXT_SIZE, format, arguments);
    va_end(arguments);
    return text;
}

const char *get_bucket_of(const packhash_store *store, packhash_bytes key) {
    char *name = test_alloc(TEXT_SIZE);
    if (packhash_bucket_key_for(store, key, name, TEXT_SIZE) <= 0)
        ck_abort_msg("the key has no bucket");
    return name;
}

int get_owner_node(const packhash_store *store, packhash_bytes key) {
    return cluster_get_key_owner(&cluster, get_bucket_of(store, key));
}

const char *find_key_on_node(const packhash_store *store, int node) {
    for (int i = 0;; i++) {
        const char *key = format_text("chosen %d", i);
        if (get_owner_node(store, packhash_str(key)) == node)
            return key;
    }
}

struct slot_move begin_slot_move(const char *name) {
    return slot_move_begin(&cluster, cluster_get_slot(&cluster, name), NEXT_PRIMARY);
}
