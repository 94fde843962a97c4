#include "support/history.h"

#include "support/server.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { ABSENT = 0, MOST_STATES = 4096 };

/* Every value that the key may hold. */
struct states {
    size_t count;
    int64_t values[MOST_STATES];
};

void event_record(struct event *event, const packhash_result *result) {
    event->status = result->status;
    event->found = result->found;
    event->maybe_applied = result->maybe_applied;
    event->seen =
        event->verb == VERB_GET ? strtoll(result->value.data, nullptr, 10) : result->number;
}

static void add_state(struct states *states, int64_t value) {
    for (size_t i = 0; i < states->count; i++)
        if (states->values[i] == value)
            return;
    if (states->count == MOST_STATES)
        die("a key's history is too uncertain to check");
    states->values[states->count++] = value;
}

static int64_t get_value_after(const struct event *event, int64_t value) {
    switch (event->verb) {
    case VERB_SET:
        return event->written;
    case VERB_SET_IF_ABSENT:
        return value == ABSENT ? event->written : value;
    case VERB_DEL:
        return ABSENT;
    case VERB_INCREMENT:
        return value + 1;
    default:
        return value;
    }
}

static bool is_consistent_with(int64_t value, const struct event *event) {
    bool returns_value = event->verb == VERB_GET || event->verb == VERB_INCREMENT;
    return !event->maybe_applied &&
           (event->verb == VERB_SET || event->found == (value != ABSENT)) &&
           (!returns_value || event->seen == get_value_after(event, value));
}

static void apply_event(struct states *after, const struct states *before,
                        const struct event *event) {
    after->count = 0;
    for (size_t i = 0; i < before->count; i++) {
        int64_t value = before->values[i];
        if (event->status != PACKHASH_OK)
            add_state(after, value);
        if (event->status == PACKHASH_OK ? is_consistent_with(value, event) : event->maybe_applied)
            add_state(after, get_value_after(event, value));
    }
}

const struct event *history_find_inconsistent_event(const struct event *first,
                                                    bool allows_eviction) {
    static struct states states[2];
    int current = 0;
    states[current].count = 0;
    add_state(&states[current], ABSENT);
    for (const struct event *event = first; event; event = event->next) {
        if (allows_eviction)
            add_state(&states[current], ABSENT);
        /* An evicted marker hides the key only from the clients that still need that marker. */
        if (allows_eviction && !event->found &&
            (event->verb == VERB_GET || event->verb == VERB_HAS))
            continue;
        apply_event(&states[!current], &states[current], event);
        current = !current;
        if (states[current].count == 0)
            return event;
    }
    return nullptr;
}

void history_print(const struct event *first, const struct event *last) {
    static const char *const verbs[] = {"get", "has", "set", "set if absent", "del", "increment"};
    for (const struct event *event = first; event != last->next; event = event->next)
        (void)fprintf(stderr, "%s (%" PRId64 "): %s%s%s, saw %" PRId64 "\n", verbs[event->verb],
                      event->written, packhash_status_name(event->status),
                      event->found ? ", found" : "", event->maybe_applied ? ", maybe applied" : "",
                      event->seen);
}
