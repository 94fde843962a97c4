/* An exhaustive model of a grow whose markers can be evicted: one key, two clients, three writes,
 * any number of reads, and three evictions. docs/format.md gives the protocol.
 *
 * A read is stale if it returns a value that had been replaced when it began: a later write had
 * both begun after that value's was acknowledged, and been acknowledged itself. */
#include "support/main.h"
#include "support/server.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { CLIENT_COUNT = 2, MAX_VERSION = 4, MAX_EVICTIONS = 3, TABLE_SIZE = 1 << 23 };

/* What a bucket holds of the key: one of these, or a version from 1. */
enum { ABSENT = 0, MARKER = UINT8_MAX };

/* Each names what the grow has just done. */
enum grow_step { NOTHING, ANNOUNCED, MOVED, SEALED, WAITED, MOVED_AGAIN, COMMITTED };

enum client_step { IDLE, AT_OLD, AT_CHILD, GUARDING, CHECKING_MARKER, INVALIDATING, RETURNING };
enum verb { GET, SET, DEL };

/* The model can leave out each rule. */
enum rule { NO_RULE, WAIT_AFTER_SEAL, REFRESH_IF_LATE, INVALIDATE, MOVE_AGAIN, RULE_COUNT };

struct client {
    uint8_t known_step; /* from its last reading of the metadata */
    bool is_late;       /* that reading is older than a write may rely on */
    uint8_t step, verb, version;
    uint8_t
        versions_at_start; /* a mask: for a write those acknowledged, for a read those replaced */
};

struct state {
    uint8_t grow_step, old, child;
    uint8_t last_version, eviction_count;
    uint8_t acknowledged, replaced; /* masks of versions */
    struct client clients[CLIENT_COUNT];
};

static struct {
    enum rule omitted_rule;
    struct state *states; /* in the order found */
    uint32_t *table;      /* of an index in those, plus 1 */
    uint32_t count;
    bool has_stale_read, has_needless_invalidation, has_invalidation;
} model;

static void add_state(struct state state) {
    size_t slot = XXH3_64bits(&state, sizeof state) % TABLE_SIZE;
    for (; model.table[slot] != 0; slot = (slot + 1) % TABLE_SIZE)
        if (memcmp(&model.states[model.table[slot] - 1], &state, sizeof state) == 0)
            return;
    if (model.count == TABLE_SIZE / 2)
        die("the model has too many states");
    model.states[model.count++] = state;
    model.table[slot] = model.count;
}

static void advance_grow(struct state state) {
    state.grow_step++;
    bool moves = state.grow_step == MOVED ||
                 (state.grow_step == MOVED_AGAIN && model.omitted_rule != MOVE_AGAIN);
    if (moves && state.old != MARKER) {
        state.child = state.old;
        state.old = MARKER;
    }
    for (int i = 0; i < CLIENT_COUNT; i++)
        if (state.grow_step == WAITED && model.omitted_rule != WAIT_AFTER_SEAL)
            state.clients[i].is_late = state.clients[i].known_step < SEALED;
    add_state(state);
}

static void evict_key(struct state state, bool is_old) {
    *(is_old ? &state.old : &state.child) = ABSENT;
    state.eviction_count++;
    add_state(state);
}

static void refresh_metadata(struct state state, int index) {
    struct client *client = &state.clients[index];
    client->known_step = state.grow_step == COMMITTED ? COMMITTED
                         : state.grow_step >= SEALED  ? SEALED
                                                      : NOTHING;
    client->is_late = false;
    add_state(state);
}

static void start_operation(struct state state, int index, enum verb verb) {
    struct client *client = &state.clients[index];
    client->step = client->known_step == COMMITTED ? AT_CHILD : AT_OLD;
    client->verb = verb;
    client->version = verb == GET ? 0 : ++state.last_version;
    client->versions_at_start = verb == GET ? state.replaced : state.acknowledged;
    add_state(state);
}

static void execute_command(struct client *client, uint8_t *bucket) {
    if (client->verb != GET)
        *bucket = client->verb == SET ? client->version : ABSENT;
    else if (*bucket != ABSENT)
        model.has_stale_read |= client->versions_at_start >> *bucket & 1;
    client->step = client->step == AT_OLD && client->verb != GET ? GUARDING : RETURNING;
}

static void advance_operation(struct state state, int index) {
    struct client *client = &state.clients[index];
    switch (client->step) {
    case AT_OLD:
        if (state.old == MARKER)
            client->step = AT_CHILD;
        else
            execute_command(client, &state.old);
        break;
    case AT_CHILD:
        execute_command(client, &state.child);
        break;
    case GUARDING:
        if (!client->is_late || model.omitted_rule == REFRESH_IF_LATE)
            client->step = client->known_step >= SEALED && model.omitted_rule != INVALIDATE
                               ? CHECKING_MARKER
                               : RETURNING;
        break;
    case CHECKING_MARKER:
        client->step = state.old == MARKER ? RETURNING : INVALIDATING;
        break;
    case INVALIDATING:
        model.has_invalidation = true;
        model.has_needless_invalidation |= state.eviction_count == 0;
        state.old = state.old == MARKER ? MARKER : ABSENT;
        state.child = ABSENT;
        client->step = RETURNING;
        break;
    default:
        if (client->verb != GET) {
            state.acknowledged |= 1 << client->version;
            state.replaced |= client->versions_at_start;
        }
        *client = (struct client){.known_step = client->known_step, .is_late = client->is_late};
    }
    add_state(state);
}

static void add_successors(struct state state) {
    if (state.grow_step < COMMITTED)
        advance_grow(state);
    if (state.eviction_count < MAX_EVICTIONS && state.old != ABSENT)
        evict_key(state, true);
    if (state.eviction_count < MAX_EVICTIONS && state.child != ABSENT)
        evict_key(state, false);
    for (int i = 0; i < CLIENT_COUNT; i++) {
        refresh_metadata(state, i);
        if (state.clients[i].step != IDLE)
            advance_operation(state, i);
        else
            for (enum verb verb = GET; verb <= (state.last_version < MAX_VERSION ? DEL : GET);
                 verb++)
                start_operation(state, i, verb);
    }
}

static void explore_states(enum rule omitted_rule) {
    memset(&model, 0, sizeof model);
    model.omitted_rule = omitted_rule;
    model.states = calloc(TABLE_SIZE / 2, sizeof(struct state));
    model.table = calloc(TABLE_SIZE, sizeof(uint32_t));
    if (!model.states || !model.table)
        die("out of memory");
    add_state((struct state){.old = 1, .last_version = 1, .acknowledged = 1 << 1});
    for (uint32_t i = 0; i < model.count && !model.has_stale_read; i++)
        add_successors(model.states[i]);
    free(model.states);
    free(model.table);
}

START_TEST(no_read_is_stale_and_no_key_is_removed_without_an_eviction) {
    explore_states(NO_RULE);
    ck_assert(!model.has_stale_read);
    ck_assert(model.has_invalidation && !model.has_needless_invalidation);
}
END_TEST

START_TEST(without_any_one_rule_a_read_is_stale) {
    explore_states(_i);
    ck_assert(model.has_stale_read);
}
END_TEST

SUITE(eviction_model) {
    TCase *test_case = tcase_create("eviction model");
    tcase_set_timeout(test_case, 120);
    tcase_set_tags(test_case, "slow");
    suite_add_tcase(suite, test_case);
    tcase_add_test(test_case, no_read_is_stale_and_no_key_is_removed_without_an_eviction);
    tcase_add_loop_test(test_case, without_any_one_rule_a_read_is_stale, NO_RULE + 1, RULE_COUNT);
}
