/* Pipelined single calls over TLS, against the same on a plain port of the same server. */
#include "bench/sections.h"
#include "support/certificates.h"

#include <stdio.h>
#include <stdlib.h>

enum { PLAIN, TLS, TRANSPORT_COUNT };

static struct speed measure_gets(const struct workload *workload, struct test_server *server) {
    static const struct contender contender = {"get", IN_COMPACT};
    struct trial trial;
    trial_begin(&trial, &contender, workload, server);
    trial_drive(&trial, packed_set_many, &workload->written);
    struct speed speed = trial_time(&trial, packed_get, &workload->shuffled);
    trial_end(&trial);
    return speed;
}

static int compare_rates(const void *a, const void *b) {
    double difference = ((const struct speed *)a)->rate - ((const struct speed *)b)->rate;
    return (difference > 0) - (difference < 0);
}

/* Prints the round with the median rate, and returns that rate. */
static double report_median(const char *label, struct speed *rounds, int round_count) {
    qsort(rounds, (size_t)round_count, sizeof *rounds, compare_rates);
    const struct speed *median = &rounds[round_count / 2];
    printf("  %-20s %9.1fk %10.2f %10.2f %11.0f%%\n", label, median->rate / 1000, median->client_us,
           median->server_us, median->server_us * median->rate / 1e4);
    return median->rate;
}

void bench_tls(struct bench *bench) {
    certificates_create();
    setenv("SSL_CERT_FILE", get_certificate_path("ca.pem"), 1);
    char tls_port[16];
    (void)snprintf(tls_port, sizeof tls_port, "%d", reserve_free_port());
    struct test_server servers[TRANSPORT_COUNT];
    server_start(&servers[PLAIN], (const char *[]){TLS_SERVER_ARGUMENTS(tls_port), nullptr});
    give_each_a_processor(&servers[PLAIN]);
    servers[TLS] = servers[PLAIN];
    (void)snprintf(servers[TLS].url, sizeof servers[TLS].url, "rediss://127.0.0.1:%s", tls_port);

    struct workload workload = workload_new(bench->data, bench->keys);
    struct speed speeds[TRANSPORT_COUNT][MAX_ROUNDS];
    for (int round = 0; round < bench->rounds; round++)
        for (int transport = PLAIN; transport < TRANSPORT_COUNT; transport++)
            speeds[transport][round] = measure_gets(&workload, &servers[transport]);
    printf("  %-20s %10s %10s %10s %12s\n", "get, compact", "keys/s", "client us", "server us",
           "server busy");
    double plain_rate = report_median("plain", speeds[PLAIN], bench->rounds);
    double tls_rate = report_median("TLS", speeds[TLS], bench->rounds);
    putchar('\n');
    expect_at_least("get: rate over TLS / plain", tls_rate / plain_rate, 0.7);

    workload_free(&workload);
    server_stop(&servers[PLAIN]);
    unsetenv("SSL_CERT_FILE");
    certificates_remove();
}
