/* Single reads through a caching handle. A request of its own would be most of a hit's cost, so
 * consecutive calls share one. A call that the cache does not answer becomes an ordinary request,
 * with the id that it was given.
 *
 * Calls are looked up before any later request of the namespace is created, which keeps their
 * order. They are looked up together, so that their processor cache misses overlap. */
#include "cache/local_cache.h"
#include "store/batch.h"
#include "store/bucket_format.h"

enum {
    /* Then the loop polls, since other reads may be waiting for replies. */
    MAX_GROUPS_PER_ITERATION = 64,
    MAX_CALLS_PER_ITERATION = 1024,
    MAX_KEY_SIZE = 512,
    INLINE_SIZE = 3072, /* for keys and values; more are allocated */
    /* What a call counts towards max_queued_bytes, beside its key: about an ordinary request. */
    CALL_SIZE = 1024,
};

/* Its id is the group's + 1 + its index. */
struct read_call {
    packhash_cb callback;
    void *arg;
};

struct read_group {
    struct request request; /* its count is the number of calls */
    struct list node;       /* in the namespace's read_groups */
    uint32_t looked_up_count, reported_count, removed_count;
    unsigned callback_depth; /* a running callback borrows the arena */
    struct read_call *calls;
};

/* The request's scratch, which is not zeroed. */
struct group_storage {
    packhash_result results[MAX_GROUP_KEY_COUNT];
    struct read_call calls[MAX_GROUP_KEY_COUNT];
    char bytes[INLINE_SIZE];
};

static struct read_group *get_group(const struct request *request) {
    return CONTAINER_OF(request, struct read_group, request);
}

/* A failure of the whole request leaves such a result alone. */
static bool is_removed(const packhash_result *result) {
    return result->status == PACKHASH_SKIPPED;
}

static packhash_request get_call_id(const struct request *request, size_t index) {
    return request->id + 1 + (packhash_request)index;
}

static void remove_call(struct request *request, packhash_result *result) {
    get_group(request)->removed_count++;
    result->status = PACKHASH_SKIPPED;
    result->message = "";
    packhash__request_table_remove_call(request->store, CALL_SIZE + result->key.size);
}

/* ---- Looking up ---- */

static void submit_singly(struct read_group *group, uint32_t index) {
    struct request *request = &group->request;
    const struct read_call *call = &group->calls[index];
    packhash_result *result = &request->results[index];
    struct request_args args = {
        .parameters = {request->parameters.operation, .callback = call->callback, .arg = call->arg},
        .keys = &result->key,
        .count = 1,
        .shared_request = request,
        .id = get_call_id(request, index)};
    if (packhash__submit_sequential(request->store, &args) < 0)
        packhash__result_fail(request, result, PACKHASH_NO_MEMORY, nullptr);
    else
        remove_call(request, result);
}

/* Whether an ordinary read would be admitted now, and would wait for no batch. */
static bool is_admitted(struct request *request) {
    const struct namespace *ns = request->store->ns;
    return ns->local_cache.cache && store_is_usable(request->store) && list_is_empty(&ns->queue) &&
           !ns->exclusive_request && list_is_empty(&ns->batches) &&
           packhash__metadata_admit(request, request->progress_ms) == ADMISSION_GRANTED;
}

static void answer_hits(struct read_group *group, int64_t now_us) {
    struct request *request = &group->request;
    struct op_key keys[MAX_GROUP_KEY_COUNT];
    struct bucket_op op = {
        .request = request, .format = get_bucket_format(&request->store->layout), .keys = keys};
    for (uint32_t i = group->looked_up_count; i < request->count; i++) {
        if (result_is_pending(&request->results[i]))
            keys[op.key_count++].index = i;
    }
    packhash__local_cache_answer_hits(request->store->ns->local_cache.cache, &op, now_us);
}

static void look_up_calls(struct read_group *group) {
    struct request *request = &group->request;
    if (group->looked_up_count == request->count)
        return;
    int64_t now_us = packhash__clock_now_us();
    packhash__request_renew(request, now_us / 1000);
    request->metadata_generation = metadata_get_next_generation(&request->store->ns->metadata);
    if (is_admitted(request))
        answer_hits(group, now_us);
    for (; group->looked_up_count < request->count; group->looked_up_count++) {
        if (result_is_pending(&request->results[group->looked_up_count]))
            submit_singly(group, group->looked_up_count);
    }
}

void packhash__read_group_look_up(struct namespace *ns) {
    if (ns->local_cache.open_group)
        look_up_calls(ns->local_cache.open_group);
}

static void close_group(struct request *request) {
    struct local_cache_state *state = &request->store->ns->local_cache;
    if (state->open_group == get_group(request))
        state->open_group = nullptr;
}

/* deliver_groups runs its callbacks, in place of its own task. */
static void finish_group(struct read_group *group) {
    look_up_calls(group);
    close_group(&group->request);
    packhash__request_finish(&group->request);
    task_cancel(&group->request.delivery);
}

void packhash__read_group_finish(struct namespace *ns) {
    if (ns->local_cache.open_group)
        finish_group(ns->local_cache.open_group);
}

/* ---- Callbacks ---- */

static void report_call(struct read_group *group, uint32_t index, bool is_cancelled) {
    struct request *request = &group->request;
    const struct read_call *call = &group->calls[index];
    if (is_cancelled && request->results[index].status != PACKHASH_CANCELLED) {
        packhash__result_fail(request, &request->results[index], PACKHASH_CANCELLED, nullptr);
        packhash__metrics_publish(request->store);
    }
    const packhash_result result = request->results[index];
    remove_call(request, &request->results[index]);
    packhash__metrics_record_shared_call(request, result.status);
    group->callback_depth++;
    if (call->callback)
        call->callback(&result, call->arg);
    scheduler_check_fork(&request->store->client->scheduler);
    group->callback_depth--;
}

/* A callback that closes the store runs this again, for the calls that are left. */
static bool report_calls(struct request *request) {
    struct read_group *group = get_group(request);
    if (!request_is_finished(request))
        finish_group(group);
    packhash__metrics_publish(request->store);
    while (group->reported_count < request->count) {
        uint32_t index = group->reported_count++;
        if (!is_removed(&request->results[index]))
            report_call(group, index, request->state == REQUEST_CANCELLED);
    }
    task_cancel(&request->delivery);
    list_remove(&group->node);
    list_remove(&request->table_node);
    return group->callback_depth == 0;
}

static const struct request_ops group_ops = {.stop = close_group, .report_calls = report_calls};

/* Runs no callback. */
static void free_if_unused(struct read_group *group) {
    struct request *request = &group->request;
    if (request_is_finished(request) && group->removed_count == request->count &&
        group->callback_depth == 0)
        packhash__request_deliver(request);
}

/* Returns the group that has reserved that id, or null. */
static struct read_group *find_group(const packhash_store *store, packhash_request id) {
    for (int distance = 1; distance <= MAX_GROUP_KEY_COUNT && distance < id; distance++) {
        const struct request *request =
            packhash__request_table_find(&store->client->requests, id - distance);
        if (request && request->ops == &group_ops)
            return request->store == store ? get_group(request) : nullptr;
    }
    return nullptr;
}

bool packhash__read_group_cancel(const packhash_store *store, packhash_request id) {
    struct read_group *group = find_group(store, id);
    size_t index = group ? (size_t)(id - get_call_id(&group->request, 0)) : 0;
    if (!group || index >= group->request.count || is_removed(&group->request.results[index]))
        return false;
    report_call(group, (uint32_t)index, true);
    free_if_unused(group);
    return true;
}

void packhash__read_groups_discard_results(struct namespace *ns) {
    LIST_EACH (node, &ns->local_cache.read_groups) {
        struct request *request = &CONTAINER_OF(node, struct read_group, node)->request;
        if (request->state == REQUEST_CANCELLED)
            continue;
        for (size_t i = 0; i < request->count; i++) {
            if (!is_removed(&request->results[i]))
                request->results[i].message = nullptr;
        }
        request->state = REQUEST_QUEUED;
        packhash__request_renew(request, clock_now_ms());
    }
}

static void deliver_groups(struct task *task) {
    struct local_cache_state *state = CONTAINER_OF(task, struct local_cache_state, delivery.task);
    struct namespace *ns = CONTAINER_OF(state, struct namespace, local_cache);
    struct scheduler *scheduler = &ns->client->scheduler;
    size_t call_count = 0;
    /* A callback may close the namespace's last store. */
    ns->reference_count++;
    for (int i = 0; i < MAX_GROUPS_PER_ITERATION && call_count < MAX_CALLS_PER_ITERATION &&
                    !list_is_empty(&state->read_groups);
         i++) {
        struct read_group *group = CONTAINER_OF(state->read_groups.next, struct read_group, node);
        call_count += group->request.count;
        packhash__request_deliver(&group->request);
    }
    /* So that its misses do not wait for the callbacks of the other groups. */
    if (state->open_group && state->read_groups.next != &state->open_group->node)
        finish_group(state->open_group);
    if (!list_is_empty(&state->read_groups))
        packhash__timer_start(scheduler, &state->delivery, 0);
    packhash__namespace_release(ns);
}

/* ---- Submission ---- */

void packhash__read_groups_init(struct namespace *ns) {
    list_init(&ns->local_cache.read_groups);
    task_init(&ns->local_cache.delivery.task, deliver_groups);
}

/* Returns null when out of memory. */
static struct read_group *open_group(packhash_store *store) {
    const struct request_args args = {.parameters = {.scope = SCOPE_NONE, .is_internal = true},
                                      .ops = &group_ops,
                                      .size = sizeof(struct read_group),
                                      .scratch_size = sizeof(struct group_storage)};
    struct request *request = packhash__request_allocate(store, &args);
    if (!request)
        return nullptr;
    packhash__request_accept(request);
    store->client->requests.last_id += MAX_GROUP_KEY_COUNT;
    struct read_group *group = store->ns->local_cache.open_group = get_group(request);
    struct group_storage *storage = request_get_scratch(request);
    request->results = storage->results;
    request->arena.free_space = storage->bytes;
    request->arena.free_size = sizeof storage->bytes;
    request->counters = &store->counters;
    group->calls = storage->calls;
    list_init(&group->node);
    list_move_before(&store->ns->local_cache.read_groups, &group->node);
    packhash__task_post(&store->client->scheduler, &store->ns->local_cache.delivery.task);
    return group;
}

static bool may_join_group(const packhash_store *store, packhash_bytes key) {
    const struct local_cache_state *state = &store->ns->local_cache;
    return state->cache && state->cache->hit_balance > 0 && store->refusal_count == 0 &&
           !store->client->is_closing && bytes_valid(key) && key.size <= MAX_KEY_SIZE &&
           (!state->open_group || state->open_group->request.store == store) &&
           packhash__request_table_is_within_limits(&store->client->requests, CALL_SIZE + key.size,
                                                    false);
}

packhash_request packhash__read_group_add(packhash_store *store, enum operation operation,
                                          packhash_bytes key, packhash_cb callback, void *arg) {
    packhash_status status = packhash__client_check_caller(store->client);
    if (status != PACKHASH_OK || !may_join_group(store, key))
        return status;
    struct read_group *group = store->ns->local_cache.open_group;
    if ((!group && !(group = open_group(store))) || !arena_copy(&group->request.arena, &key, key))
        return 0;
    /* The calls that are looked up together have one operation. */
    if (group->request.parameters.operation != operation) {
        look_up_calls(group);
        group->request.parameters.operation = operation;
    }
    packhash__request_table_add_call(store, CALL_SIZE + key.size);
    size_t index = group->request.count++;
    group->request.results[index] = (packhash_result){.key = key, .value = {"", 0}};
    group->calls[index] = (struct read_call){callback, arg};
    packhash_request id = get_call_id(&group->request, index);
    if (group->request.count == MAX_GROUP_KEY_COUNT) {
        finish_group(group);
        free_if_unused(group);
    }
    return id;
}
