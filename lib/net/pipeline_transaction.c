/* A transaction is one command to its owner, and one entry of the window. This file reduces its
 * replies, one for MULTI, one for each queued command and one for EXEC, to a single reply. */
#include "net/hiredis_io.h"
#include "net/pipeline_internal.h"

void packhash__transaction_replies_clear(struct transaction_replies *replies) {
    for (uint16_t i = 0; i < replies->retained_count; i++)
        packhash__reply_release(replies->retained[i]);
    replies->received_count = replies->retained_count = 0;
    replies->is_multi_refused = false;
}

void packhash__transaction_replies_add(struct transaction_replies *replies,
                                       const redisReply *reply) {
    bool is_error = reply->type == REDIS_REPLY_ERROR;
    if (replies->received_count++ == 0)
        replies->is_multi_refused = is_error;
    else if (replies->is_multi_refused || (is_error && replies->retained_count == 0))
        replies->retained[replies->retained_count++] = packhash__reply_retain(reply);
}

/* Whether that error from EXEC means that the server has run nothing, and has left MULTI. */
static bool is_discarded(const char *text) {
    enum retry_action retry_action;
    packhash__classify_error(text, &retry_action);
    return packhash__error_is(text, "EXECABORT") || packhash__error_is(text, "CROSSSLOT") ||
           retry_action >= RETRY_REDIRECT;
}

bool packhash__transaction_replies_reduce(struct transaction_replies *replies,
                                          const redisReply *exec_reply, redisReply *reduced) {
    static const char cause_prefix[] = " because of: ";
    *reduced = *exec_reply;
    if (replies->is_multi_refused) {
        *reduced = (redisReply){.type = REDIS_REPLY_ARRAY,
                                .elements = replies->retained_count,
                                .element = replies->retained};
        return true;
    }
    if (exec_reply->type != REDIS_REPLY_ERROR)
        return exec_reply->type == REDIS_REPLY_ARRAY;
    if (!is_discarded(exec_reply->str))
        return false;
    char *cause = strstr(exec_reply->str, cause_prefix);
    if (replies->retained_count > 0) {
        *reduced = *replies->retained[0];
    } else if (cause) {
        reduced->str = cause + strlen(cause_prefix);
        reduced->len = strlen(reduced->str);
    }
    return true;
}
