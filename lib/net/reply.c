#include "net/reply.h"

#include "util/bytes.h"

struct error_kind {
    const char *words;
    packhash_status status;
    enum retry_action retry_action;
};

static const struct error_kind error_kinds[] = {
    {"LOADING", PACKHASH_SERVER_ERROR, RETRY_WAIT},
    {"BUSY", PACKHASH_SERVER_ERROR, RETRY_WAIT},
    {"MASTERDOWN", PACKHASH_SERVER_ERROR, RETRY_WAIT},
    {"NOREPLICAS", PACKHASH_SERVER_ERROR, RETRY_WAIT_WRITES},
    {"NOSCRIPT", PACKHASH_SERVER_ERROR, RETRY_RESEND},
    {"READONLY", PACKHASH_READ_ONLY, RETRY_RECONNECT},
    {"OOM", PACKHASH_SERVER_FULL, RETRY_NONE},
    {"NOAUTH", PACKHASH_AUTH_FAILED, RETRY_NONE},
    {"WRONGPASS", PACKHASH_AUTH_FAILED, RETRY_NONE},
    {"NOPERM", PACKHASH_NO_PERMISSION, RETRY_NONE},
    {"ERR The user executing the script", PACKHASH_NO_PERMISSION, RETRY_NONE},
    {"The user executing the script", PACKHASH_NO_PERMISSION, RETRY_NONE},
    {"ERR ACL failure in script:", PACKHASH_NO_PERMISSION, RETRY_NONE},
    {"ERR max number of clients", PACKHASH_DISCONNECTED, RETRY_NONE},
    {"ERR unknown command", PACKHASH_UNSUPPORTED, RETRY_NONE},
    {"MOVED", PACKHASH_UNSUPPORTED, RETRY_REDIRECT},
    {"ASK", PACKHASH_UNSUPPORTED, RETRY_REDIRECT},
    {"TRYAGAIN", PACKHASH_UNSUPPORTED, RETRY_SLOT},
    {"CLUSTERDOWN Hash slot", PACKHASH_UNSUPPORTED, RETRY_SLOT},
    {"CLUSTERDOWN The cluster is down and only", PACKHASH_SERVER_ERROR, RETRY_WAIT_WRITES},
    {"CLUSTERDOWN", PACKHASH_SERVER_ERROR, RETRY_WAIT},
    {"CROSSSLOT", PACKHASH_UNSUPPORTED, RETRY_NONE},
    /* Raised by our own scripts. */
    {"UNSUPPORTED", PACKHASH_UNSUPPORTED, RETRY_NONE},
    {"NOTACOUNTER", PACKHASH_NOT_A_COUNTER, RETRY_NONE},
    {"CORRUPT", PACKHASH_CORRUPT, RETRY_NONE},
};

static bool starts_with_words(const char *text, const char *words) {
    size_t size = strlen(words);
    return strncmp(text, words, size) == 0 && (text[size] == ' ' || text[size] == '\0');
}

/* Redis 6.2 wraps an error inside a script as "ERR Error running script (...): @user_script:1:
 * @user_script: 1: -OOM ...". */
static const char *unwrap_script_error(const char *text) {
    const char *cursor = starts_with_words(text, "ERR Error running script")
                             ? strstr(text, "@user_script:")
                             : nullptr;
    if (!cursor)
        return text;
    while (strncmp(cursor, "@user_script:", strlen("@user_script:")) == 0) {
        cursor += strlen("@user_script:");
        cursor += strspn(cursor, "0123456789: -");
    }
    return cursor;
}

bool packhash__error_is(const char *text, const char *word) {
    return starts_with_words(unwrap_script_error(text), word);
}

packhash_status packhash__classify_error(const char *text, enum retry_action *retry_action) {
    text = unwrap_script_error(text);
    for (size_t i = 0; i < sizeof error_kinds / sizeof *error_kinds; i++) {
        if (starts_with_words(text, error_kinds[i].words)) {
            *retry_action = error_kinds[i].retry_action;
            return error_kinds[i].status;
        }
    }
    /* A script's call in a cluster that is down. Each server starts this text differently. The
     * state cannot change during a script, so no earlier write of the script has run. */
    *retry_action = strstr(text, " while the cluster is down and readonly") ? RETRY_WAIT_WRITES
                    : strstr(text, " while the cluster is down")            ? RETRY_WAIT
                                                                            : RETRY_NONE;
    return PACKHASH_SERVER_ERROR;
}

bool packhash__reply_is_strings(const redisReply *reply, size_t group) {
    bool aggregate = reply->type == REDIS_REPLY_ARRAY;
#ifdef REDIS_REPLY_MAP
    aggregate |= reply->type == REDIS_REPLY_MAP;
#endif
    if (!aggregate || reply->elements % group != 0)
        return false;
    for (size_t i = 0; i < reply->elements; i++)
        if (!reply_is_string(reply->element[i]))
            return false;
    return true;
}

const redisReply *const *packhash__reply_get_values(const redisReply *const *reply, size_t count,
                                                    bool bare) {
    if (!bare && !reply_is_array(*reply, count))
        return nullptr;
    const redisReply *const *values = bare ? reply : (const redisReply *const *)(*reply)->element;
    for (size_t i = 0; i < count; i++)
        if (!reply_is_value(values[i]))
            return nullptr;
    return values;
}

packhash_bytes packhash__reply_get_field(const redisReply *reply, const char *name) {
    for (size_t i = 0; reply && i + 1 < reply->elements; i += 2)
        if (bytes_equal(reply_get_bytes(reply->element[i]), packhash_str(name)) &&
            reply_is_string(reply->element[i + 1]))
            return reply_get_bytes(reply->element[i + 1]);
    return packhash_str("");
}

const redisReply *packhash__reply_parse_scan(const redisReply *reply, uint64_t *cursor) {
    bool valid = reply_is_array(reply, 2) && reply_is_string(reply->element[0]) &&
                 packhash__parse_unsigned(reply_get_bytes(reply->element[0]), cursor) &&
                 packhash__reply_is_strings(reply->element[1], 2);
    return valid ? reply->element[1] : nullptr;
}

bool packhash__reply_parse_time(const redisReply *reply, int64_t *time_ms) {
    /* With the maximum TTL added, a time must still fit the six bytes of an expiry header. */
    constexpr uint64_t MAX_SECONDS = UINT64_C(1) << 37;
    uint64_t seconds;
    uint64_t microseconds;
    if (!packhash__reply_is_strings(reply, 2) || reply->elements != 2 ||
        !packhash__parse_unsigned(reply_get_bytes(reply->element[0]), &seconds) ||
        !packhash__parse_unsigned(reply_get_bytes(reply->element[1]), &microseconds) ||
        seconds == 0 || seconds > MAX_SECONDS || microseconds >= 1000000)
        return false;
    *time_ms = (int64_t)(seconds * 1000 + microseconds / 1000);
    return true;
}
