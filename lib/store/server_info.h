/* What a namespace has learnt of its server: the listpack limits and the optional commands. */
#ifndef PACKHASH_STORE_SERVER_INFO_H
#define PACKHASH_STORE_SERVER_INFO_H

#include "net/command.h"

/* The cheapest way to remove an entry and learn whether it was live. features.lua returns it. */
enum delete_method : uint8_t {
    DELETE_BY_HDEL,   /* where nothing expires */
    DELETE_BY_SCRIPT, /* HDEL would count a field that has expired and is not yet purged */
    DELETE_BY_HGETDEL,
};

/* Starts all zero. */
struct server_info {
    int64_t max_entries, max_value;
    bool has_limits; /* CONFIG GET has given those two */

    /* maxmemory-policy is allkeys-*. It is read after a value has named an unknown codebook. */
    bool evicts_any_key, is_policy_query_due;

    /* The rest holds for one connection. */
    bool has_queried_limits;
    bool has_only_ziplists;
    enum delete_method delete_method;
    bool supports_restore;
    bool supports_transactions;
    uint32_t refused_transaction_kinds; /* a bit for each enum batch_kind */
    bool lacks_field_expiry;
    bool refuses_time;
    bool refuses_hmget;
    bool refuses_hpttl; /* which the local cache needs for every classic bucket of this server */
    bool refuses_hsetnx;
    bool refuses_script_batches;
    bool refuses_whole_bucket_reads; /* HLEN, OBJECT ENCODING or HGETALL */
};

#define INFO_POLICY "\nmaxmemory_policy:"

static inline bool info_evicts_any_key(const char *info) {
    return strstr(info, INFO_POLICY "allkeys-") != nullptr;
}

void packhash__server_info_reset(struct server_info *server);

/* The replies to CONFIG GET hash-max-*, and to the features script. */
void packhash__server_info_parse_limits(struct server_info *server,
                                        const struct command_result *result);
void packhash__server_info_parse_features(struct server_info *server,
                                          const struct command_result *result);

#endif
