/* Requests and their results. docs/callbacks.md has the whole contract. */
#ifndef PACKHASH_RESULT_H
#define PACKHASH_RESULT_H

#include <packhash/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    packhash_bytes key, value;
} packhash_entry;

/* What a submitting call returns. Positive: accepted, with an id that its client never reuses;
 * exactly one callback follows, and never from inside that call. Negative: refused, with a status,
 * and no callback follows. Any call may be refused with PACKHASH_INVALID, PACKHASH_NO_MEMORY,
 * PACKHASH_QUEUE_FULL, PACKHASH_CLOSED or PACKHASH_WRONG_THREAD; packhash_get_last_error explains
 * all but the last. Inputs are copied, and the callback may be NULL. */
typedef int64_t packhash_request;

/* Borrowed until the callback returns. Callers index arrays of these, so the size never changes. */
typedef struct {
    packhash_status status;
    bool found;         /* get, has: the key exists. del: it was removed */
    bool maybe_applied; /* a failed write that may have reached the server */
    bool oversize;      /* written, but too long for its bucket to stay a listpack */
    packhash_bytes key;
    packhash_bytes value; /* followed by a NUL that size does not count */
    const char *message;  /* never NULL; the cause, when status is not OK */
    int64_t number;       /* a counter's value, a time to live, a count */
    uint64_t reserved;
} packhash_result;

typedef void (*packhash_cb)(const packhash_result *result, void *arg);

/* results[i] answers input i; status is the first failure in input order, or OK. */
typedef void (*packhash_batch_cb)(packhash_status status, const packhash_result *results,
                                  size_t count, void *arg);

#ifdef __cplusplus
}
#endif
#endif
