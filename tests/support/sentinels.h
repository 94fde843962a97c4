/* A real primary and its replica under real sentinels. Any failure ends the process. */
#ifndef PACKHASH_SUPPORT_SENTINELS_H
#define PACKHASH_SUPPORT_SENTINELS_H

#include "support/cluster.h"

#define SENTINEL_SERVICE "service"
#define PRIMARY_PASSWORD "primary-secret"
#define SENTINEL_PASSWORD "sentinel-secret"

enum { SENTINEL_COUNT = 3 };

struct test_sentinels {
    struct test_server servers[2]; /* the first starts as the primary */
    struct test_server sentinels[SENTINEL_COUNT];
    char hosts[16 * SENTINEL_COUNT + 1]; /* of the sentinels, as a URL lists them */
    char url[192];                       /* with both passwords */
};

/* Returns once each sentinel could promote the replica. No server is marked as failed until
 * sentinels_detect_failures. */
void sentinels_start(struct test_sentinels *group);
void sentinels_stop(struct test_sentinels *group);

/* From now on, a primary that is silent for timeout_ms is failed over. */
void sentinels_detect_failures(struct test_sentinels *group, int timeout_ms);
/* Has the first sentinel start a failover, although the primary is healthy. */
void sentinels_fail_over(struct test_sentinels *group);

#endif
