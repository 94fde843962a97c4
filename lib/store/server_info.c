#include "store/server_info.h"

void packhash__server_info_reset(struct server_info *server) {
    *server = (struct server_info){.max_entries = server->max_entries,
                                   .max_value = server->max_value,
                                   .has_limits = server->has_limits,
                                   .evicts_any_key = server->evicts_any_key,
                                   .is_policy_query_due = server->is_policy_query_due};
}

void packhash__server_info_parse_features(struct server_info *server,
                                          const struct command_result *result) {
    const redisReply *reply = result->reply;
    bool is_valid = reply && reply_is_array(reply, 3) &&
                    (unsigned long long)reply->element[0]->integer <= DELETE_BY_HGETDEL;
    server->delete_method =
        is_valid ? (enum delete_method)reply->element[0]->integer : DELETE_BY_HDEL;
    server->supports_restore = is_valid && reply->element[1]->integer == 1;
    server->supports_transactions = is_valid && reply->element[2]->integer == 1;
}

/* By the whole name: the pattern matches other settings too, in an order that varies. */
static bool find_limit(const redisReply *settings, const char *name, int64_t *limit) {
    for (size_t i = 0; i < settings->elements; i += 2)
        if (bytes_equal(reply_get_bytes(settings->element[i]), packhash_str(name)))
            return packhash__parse_integer(reply_get_bytes(settings->element[i + 1]), limit) &&
                   *limit >= 0;
    return false;
}

void packhash__server_info_parse_limits(struct server_info *server,
                                        const struct command_result *result) {
    const redisReply *reply = result->reply;
    server->has_queried_limits = true;
    if (!reply || !packhash__reply_is_strings(reply, 2))
        return;
    int64_t max_entries;
    int64_t max_value;
    bool has_listpacks = find_limit(reply, "hash-max-listpack-entries", &max_entries) &&
                         find_limit(reply, "hash-max-listpack-value", &max_value);
    /* Redis 6.2 */
    server->has_only_ziplists = !has_listpacks &&
                                find_limit(reply, "hash-max-ziplist-entries", &max_entries) &&
                                find_limit(reply, "hash-max-ziplist-value", &max_value);
    if (has_listpacks || server->has_only_ziplists) {
        server->max_entries = max_entries;
        server->max_value = max_value;
        server->has_limits = true;
    }
}
