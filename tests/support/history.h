/* What was done to one key and what came back, checked against a model of the key. */
#ifndef PACKHASH_SUPPORT_HISTORY_H
#define PACKHASH_SUPPORT_HISTORY_H

#include <packhash/result.h>

enum verb { VERB_GET, VERB_HAS, VERB_SET, VERB_SET_IF_ABSENT, VERB_DEL, VERB_INCREMENT };

/* Values are positive numbers, and an increment adds one. */
struct event {
    struct event *next; /* on the same key, in the order submitted */
    enum verb verb;
    int64_t written;

    packhash_status status;
    bool found, maybe_applied;
    int64_t seen; /* a get's value, or an increment's sum */
};

void event_record(struct event *event, const packhash_result *result);

/* Runs the events in order on a key that starts absent, letting each failure with maybe_applied
 * take effect once or not at all. With allows_eviction, any event may find the key absent. Returns
 * the first event that no such run explains, or null. */
const struct event *history_find_inconsistent_event(const struct event *first,
                                                    bool allows_eviction);

/* Writes the events up to last to stderr. */
void history_print(const struct event *first, const struct event *last);

#endif
