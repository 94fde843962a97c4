/* Cluster and Sentinel as a hosted service runs them: over TLS, with credentials that change. */
#include "store/layouts.h"
#include "support/certificates.h"
#include "support/cluster.h"
#include "support/scripted.h"

#ifdef WITH_TLS
#define SCHEME "rediss"
#define TLS_OPTIONS                                                                                \
    .tls_ca_file = get_certificate_path("ca.pem"),                                                 \
    .tls_cert_file = get_certificate_path("client.both")
#else
#define SCHEME "redis"
#define TLS_OPTIONS .flags = 0
#endif

enum { KEY_COUNT = 200 };

static void secure_server(struct test_server *node) {
    server_run(node, "ACL SETUSER app on >token1 ~* +@all");
#ifdef WITH_TLS
    server_switch_to_tls(node, true);
#endif
}

/* Replaces the token, first beside the old one and then without it and the open connections. */
static void rotate_token(packhash_client *rotated, struct test_server *nodes, int node_count) {
    packhash_store *store = OPEN(rotated, .ns = "ph", .expected_keys = 10000);
    struct sample sample = make_numbered_sample(KEY_COUNT);
    must_set_many(store, sample.entries, KEY_COUNT);
    for (int i = 0; i < node_count; i++) {
        ck_assert_int_gt(server_integer(&nodes[i], "DBSIZE"), 1);
        server_run(&nodes[i], "ACL SETUSER app >token2");
        server_run(&nodes[i], "CONFIG RESETSTAT");
    }
    assert_status(packhash_set_credentials(rotated, "app", "token2"), PACKHASH_OK);
    must_get_many(store, sample, KEY_COUNT);
    ck_assert_int_eq(notices.downs, 0);
    for (int i = 0; i < node_count; i++) {
        ck_assert_int_gt(server_info(&nodes[i], "cmdstat_auth"), 0);
        server_run(&nodes[i], "ACL SETUSER app <token1");
        server_run(&nodes[i], "CLIENT KILL USER app");
    }
    must_get_many(store, sample, KEY_COUNT);
}

static void assert_wrong_name_is_refused([[maybe_unused]] const char *url) {
#ifdef WITH_TLS
    packhash_client *refused = CONNECT(url, TLS_OPTIONS, .tls_server_name = "other.packhash.test");
    packhash_result result = AWAIT(packhash_get, OPEN(refused, .ns = "ph"), packhash_str("a"));
    assert_status(result.status, PACKHASH_TLS_FAILED);
    assert_contains(result.message, "name mismatch");
#endif
}

START_TEST(a_cluster_is_served) {
    static struct test_cluster cluster;
    cluster_start(&cluster, 2, false, nullptr);
    for (int i = 0; i < cluster.count; i++)
        secure_server(&cluster.nodes[i]);
#ifdef WITH_TLS
    cluster_run(&cluster, "CONFIG SET tls-cluster yes");
#endif
    const char *url = cluster.nodes[0].url;
    rotate_token(CONNECT_MONITORED(url, TLS_OPTIONS, .user = "app", .password = "token1"),
                 cluster.nodes, cluster.count);
    assert_wrong_name_is_refused(url);
    cluster_stop(&cluster);
}
END_TEST

static void start_sentinel(struct test_server *sentinel) {
    server_prepare(sentinel, nullptr);
    static char port[16];
    (void)snprintf(port, sizeof port, "%d", sentinel->port);
    const char *const arguments[] = {
        "--sentinel",
#ifdef WITH_TLS
        "--port",     "0", "--tls-replication", "yes", TLS_SERVER_ARGUMENTS(port),
#endif
        nullptr};
    memcpy(sentinel->arguments, arguments, sizeof arguments);
    FILE *file = server_create_config(sentinel, "sentinel.conf");
    (void)fprintf(file, "requirepass sentinel-secret\nsentinel monitor main 127.0.0.1 %d 1\n",
                  server.port);
    (void)fclose(file);
    server_launch(sentinel);
}

START_TEST(a_primary_under_sentinel_is_served) {
    static struct test_server sentinel;
    server_start(&server, nullptr);
    secure_server(&server);
    start_sentinel(&sentinel);
    char url[96];
    (void)snprintf(url, sizeof url, SCHEME "+sentinel://app:token1@127.0.0.1:%d/main",
                   sentinel.port);
    rotate_token(CONNECT_MONITORED(url, TLS_OPTIONS, .sentinel_password = "sentinel-secret"),
                 &server, 1);
    assert_wrong_name_is_refused(url);

    packhash_store *refused = OPEN(CONNECT(url, TLS_OPTIONS), .ns = "ph");
    assert_contains(AWAIT(packhash_ready, refused).message, "set the option sentinel_password");
    server_stop(&sentinel);
}
END_TEST

SUITE(hosted_topology) {
    TCase *test_case = add_loop_case(suite, "hosted topology");
    tcase_add_unchecked_fixture(test_case, certificates_create, certificates_remove);
    tcase_add_test(test_case, a_cluster_is_served);
    tcase_add_test(test_case, a_primary_under_sentinel_is_served);
}
