#include "store/namespace.h"

#include "core/hash_slot.h"
#include "core/metadata_codec.h"
#include "store/batch.h"
#include "store/bucket_op.h"

#include <stdlib.h>

static struct request *get_waiting_request(struct list *node) {
    return CONTAINER_OF(node, struct request, wait_node);
}

/* ---- Dispatching ---- */

void packhash__namespace_wake(struct namespace *ns) {
    if (!list_is_empty(&ns->queue) || !list_is_empty(&ns->batches) || !list_is_empty(&ns->barriers))
        packhash__task_post(&ns->client->scheduler, &ns->dispatch_timer.task);
}

void packhash__namespace_yield(struct namespace *ns) {
    if (!task_is_pending(&ns->dispatch_timer.task))
        packhash__timer_start(&ns->client->scheduler, &ns->dispatch_timer, 0);
}

static bool follows_pending_write(const struct request *request) {
    const struct list *head = &request->store->ns->admitted;
    for (const struct list *node = head->next; node != &request->admitted_node; node = node->next)
        if (CONTAINER_OF(node, struct request, admitted_node)->parameters.writes)
            return true;
    return false;
}

static void run_request(struct request *request) {
    request->state = REQUEST_RUNNING;
    request->ops->dispatch(request);
}

/* Waiting is no part of the timeout of a request that waited for progress elsewhere. */
static void resume_request(struct request *request) {
    list_remove(&request->wait_node);
    if (request->is_extended || request->store->ns->bulk_progress_ms > request->progress_ms)
        packhash__request_renew(request, clock_now_ms());
}

void packhash__namespace_unblock(struct request *request) {
    resume_request(request);
    run_request(request);
}

static void admit_request(struct request *request) {
    struct namespace *ns = request->store->ns;
    enum request_scope scope = request->parameters.scope;
    request->needs_refresh = false;
    if (request->parameters.writes)
        record_unconfirmed_write(&request->store->unconfirmed_writes, namespace_get_router(ns));
    if (scope != SCOPE_NONE) {
        request->sequence = ++ns->last_sequence;
        list_move_before(&ns->admitted, &request->admitted_node);
    }
    if (scope == SCOPE_EXCLUSIVE)
        ns->exclusive_request = request;
    if (scope == SCOPE_STORE && follows_pending_write(request)) {
        request->state = REQUEST_BLOCKED;
        list_move_before(&ns->barriers, &request->wait_node);
    } else {
        run_request(request);
    }
}

static void release_barriers(struct namespace *ns) {
    while (!list_is_empty(&ns->barriers) &&
           !follows_pending_write(get_waiting_request(ns->barriers.next)))
        packhash__namespace_unblock(get_waiting_request(ns->barriers.next));
}

static bool waits_for_other_requests(const struct request *request) {
    const struct namespace *ns = request->store->ns;
    return ns->exclusive_request ||
           (request->parameters.scope == SCOPE_EXCLUSIVE && !list_is_empty(&ns->admitted));
}

static void dispatch_queue(struct namespace *ns, int64_t now_us) {
    int64_t end_us = now_us + SLICE_US;
    struct list deferred;
    list_init(&deferred);
    while (!list_is_empty(&ns->queue)) {
        struct request *request = get_waiting_request(ns->queue.next);
        if (waits_for_other_requests(request))
            break;
        enum admission admission = packhash__metadata_admit(request, now_us / 1000);
        if (admission == ADMISSION_WAIT)
            break;
        if (admission == ADMISSION_DEFERRED)
            list_move_before(&deferred, &request->wait_node);
        if (admission == ADMISSION_GRANTED) {
            resume_request(request);
            admit_request(request);
        }
        if (!list_is_empty(&ns->queue) && (now_us = packhash__clock_now_us()) >= end_us) {
            task_cancel(&ns->dispatch_timer.task);
            packhash__namespace_yield(ns);
            break;
        }
    }
    list_splice_before(ns->queue.next, &deferred);
}

static void dispatch(struct task *task) {
    struct namespace *ns = CONTAINER_OF(task, struct namespace, dispatch_timer.task);
    packhash__dispatch_batches(ns);
    release_barriers(ns);
    if (!list_is_empty(&ns->queue))
        dispatch_queue(ns, packhash__clock_now_us());
}

void packhash__namespace_enqueue(struct request *request) {
    struct namespace *ns = request->store->ns;
    request->state = REQUEST_QUEUED;
    list_remove(&request->admitted_node);
    bool is_exclusive = ns->exclusive_request == request;
    list_move_before(is_exclusive || request->parameters.is_background ? ns->queue.next
                                                                       : &ns->queue,
                     &request->wait_node);
    if (is_exclusive)
        ns->exclusive_request = nullptr;
    packhash__namespace_wake(ns);
}

void packhash__namespace_dispatch_or_enqueue(struct request *request) {
    struct namespace *ns = request->store->ns;
    request->state = REQUEST_QUEUED;
    enum admission admission = list_is_empty(&ns->queue) && !ns->exclusive_request
                                   ? packhash__metadata_admit(request, request->progress_ms)
                                   : ADMISSION_WAIT;
    if (admission == ADMISSION_GRANTED) {
        if (!list_is_empty(&ns->barriers))
            packhash__namespace_wake(ns);
        admit_request(request);
    } else if (admission != ADMISSION_FAILED) {
        packhash__namespace_enqueue(request);
    }
}

void packhash__namespace_end_ordering(struct request *request) {
    request->parameters.scope = SCOPE_NONE;
    packhash__namespace_remove(request);
}

void packhash__namespace_enqueue_after_refresh(struct request *request) {
    request->metadata_generation = metadata_get_next_generation(&request->store->ns->metadata);
    request->needs_refresh = true;
    packhash__namespace_enqueue(request);
}

void packhash__namespace_remove(struct request *request) {
    struct namespace *ns = request->store->ns;
    list_remove(&request->wait_node);
    list_remove(&request->admitted_node);
    /* A write to given keys invalidates their buckets as it releases them. */
    if (ns->local_cache.cache && request->parameters.writes &&
        request->parameters.operation == OPERATION_NONE && !request->parameters.is_background)
        packhash__local_cache_clear(ns);
    if (ns->exclusive_request == request)
        ns->exclusive_request = nullptr;
    if (!list_is_empty(&ns->queue) || !list_is_empty(&ns->barriers))
        packhash__namespace_wake(ns);
}

/* The requests ahead of it are finite, and each has a deadline of its own. */
int64_t packhash__namespace_get_wait_progress_ms(const struct request *request) {
    const struct namespace *ns = request->store->ns;
    int64_t progress_ms = packhash__metadata_get_progress_ms(ns);
    bool follows_admitted = request->state == REQUEST_BLOCKED ||
                            (request->state == REQUEST_QUEUED && !list_is_empty(&ns->queue) &&
                             waits_for_other_requests(get_waiting_request(ns->queue.next)));
    if (!follows_admitted || list_is_empty(&ns->admitted))
        return progress_ms;
    const struct request *first = CONTAINER_OF(ns->admitted.next, struct request, admitted_node);
    progress_ms = MAX(progress_ms, MAX(ns->bulk_progress_ms, first->progress_ms));
    int64_t command_progress_ms =
        first->state == REQUEST_RUNNING ? first->ops->get_progress_ms(first) : 0;
    return MAX(progress_ms, command_progress_ms);
}

/* ---- Redis keys ---- */

void packhash__write_bucket_name(struct resp_writer *resp, const struct namespace *ns,
                                 bucket_id bucket) {
    char suffix[BUCKET_SUFFIX_SIZE];
    const char *end = packhash__bucket_format_suffix(bucket, suffix);
    resp_write_key(resp, ns->name, (packhash_bytes){suffix, (size_t)(end - suffix)});
}

void packhash__write_metadata_name(struct resp_writer *resp, const struct namespace *ns) {
    resp_write_key(resp, ns->name, packhash_str(METADATA_SUFFIX));
}

uint16_t packhash__get_bucket_slot(const struct namespace *ns, bucket_id bucket) {
    if (!namespace_get_router(ns)->cluster)
        return 0;
    if (ns->has_hash_tag)
        return ns->metadata_slot;
    /* A compact namespace holds no braces, so the suffix's tag decides. */
    bool is_compact = bucket_is_compact(bucket);
    char text[BUCKET_SUFFIX_SIZE];
    const char *end = is_compact ? decimal_put(text, bucket_get_tag(bucket))
                                 : classic_suffix(text, bucket_get_index(bucket));
    return packhash__update_crc16(is_compact ? 0 : ns->name_crc,
                                  (packhash_bytes){text, (size_t)(end - text)}) %
           SLOT_COUNT;
}

struct resp_writer *packhash__begin_bucket_command(struct command_group *commands,
                                                   const struct namespace *ns, const char *name,
                                                   bucket_id bucket) {
    struct resp_writer *resp = packhash__command_group_begin(commands, name);
    packhash__write_bucket_name(resp, ns, bucket);
    return resp;
}

struct resp_writer *packhash__begin_bucket_script(struct command_group *commands,
                                                  const struct namespace *ns,
                                                  const struct script *script, bucket_id bucket) {
    struct resp_writer *resp = packhash__command_group_begin_script(commands, script, 1);
    packhash__write_bucket_name(resp, ns, bucket);
    return resp;
}

struct resp_writer *packhash__begin_metadata_command(struct command_group *commands,
                                                     const struct namespace *ns, const char *name) {
    struct resp_writer *resp = packhash__command_group_begin(commands, name);
    packhash__write_metadata_name(resp, ns);
    return resp;
}

void packhash__begin_hscan(struct command_group *commands, const struct namespace *ns,
                           bucket_id bucket, uint64_t cursor, uint32_t count) {
    struct resp_writer *resp = packhash__begin_bucket_command(commands, ns, "HSCAN", bucket);
    packhash__resp_write_unsigned(resp, cursor);
    resp_write_text(resp, "COUNT");
    packhash__resp_write_unsigned(resp, count);
}

void packhash__read_marker(struct command_group *commands, const struct namespace *ns,
                           bucket_id bucket, command_cb callback) {
    packhash__begin_bucket_command(commands, ns, "GET", bucket);
    packhash__command_group_send(commands, 0, callback, bucket);
}

/* ---- Lifetime ---- */

static void init_names(struct namespace *ns, packhash_bytes name) {
    char *cursor = ns->name_storage;
    ns->name = bytes_copy(&cursor, name);
    ns->name_hash = packhash_fnv1a(name);
    ns->name_crc = packhash__update_crc16(0, name);
    ns->has_hash_tag = packhash__key_has_tag(name);
    char key[PACKHASH_MAX_NAMESPACE_SIZE + sizeof METADATA_SUFFIX];
    const char *end = bytes_put(bytes_put(key, name), packhash_str(METADATA_SUFFIX));
    ns->metadata_slot = packhash__get_hash_slot((packhash_bytes){key, (size_t)(end - key)});
}

struct namespace *packhash__namespace_acquire(packhash_client *client, packhash_bytes name) {
    LIST_EACH (node, &client->namespaces) {
        struct namespace *ns = CONTAINER_OF(node, struct namespace, node);
        if (bytes_equal(ns->name, name)) {
            ns->reference_count++;
            return ns;
        }
    }
    struct namespace *ns = calloc(1, sizeof *ns + name.size + 1);
    if (!ns)
        return nullptr;
    ns->client = client;
    ns->reference_count = 1;
    init_names(ns, name);
    struct list *const lists[] = {&ns->node,    &ns->stores,   &ns->queue,    &ns->admitted,
                                  &ns->batches, &ns->barriers, &ns->grow_jobs};
    for (size_t i = 0; i < sizeof lists / sizeof(struct list *); i++)
        list_init(lists[i]);
    task_init(&ns->dispatch_timer.task, dispatch);
    packhash__key_queues_init(ns);
    packhash__read_groups_init(ns);
    packhash__metadata_init(ns);
    packhash__sweeper_init(ns);
    packhash__write_hold_init(ns);
    list_move_before(&client->namespaces, &ns->node);
    packhash__client_update_maintenance(client);
    return ns;
}

void packhash__namespace_stop(struct namespace *ns) {
    list_remove(&ns->node);
    packhash__local_cache_free(ns);
    packhash__metadata_stop(ns);
    packhash__sweeper_stop(ns);
    task_cancel(&ns->write_hold.timer.task);
    packhash__client_update_maintenance(ns->client);
}

void packhash__namespace_release(struct namespace *ns) {
    if (--ns->reference_count > 0)
        return;
    task_cancel(&ns->local_cache.delivery.task);
    task_cancel(&ns->dispatch_timer.task);
    packhash__key_queues_destroy(ns);
    packhash__metadata_free_retired_codecs(ns);
    packhash__codec_free(&ns->codec);
    packhash__listpack_dump_free(ns->listpack_dump);
    packhash__field_index_free(&ns->field_index);
    buffer_free(&ns->fragments.buffer);
    buffer_free(&ns->batcher.arguments.buffer);
    free(ns);
}

void packhash__namespace_on_connection_change(struct namespace *ns, bool is_lost) {
    if (is_lost) {
        packhash__local_cache_clear(ns);
        packhash__server_info_reset(&ns->server);
        packhash__sweeper_stop(ns);
        /* Removed values may have exceeded the server's output buffer limit, in which case no reply
         * has shown their size. */
        ns->short_removal_count = MIN(ns->short_removal_count, 0);
        EACH_STORE (store, ns)
            store->load_factor.has_checked_entry_limit = false;
    }
    /* A node that was just connected may be a promoted replica that missed a grow. */
    if (is_lost || (ns->exists && ns->layout.previous_counts_mask != 0))
        packhash__metadata_invalidate(ns);
}

void packhash__namespace_maintain(struct namespace *ns, int64_t now_ms) {
    if (ns->request_count == 0)
        packhash__metadata_free_retired_codecs(ns);
    packhash__metadata_free_retired_codebooks(ns);
    if (ns->exists) {
        packhash__metadata_refresh_if_due(ns, now_ms);
        packhash__sweeper_run_idle(ns, now_ms);
        packhash__maintenance_run_idle(ns, now_ms);
    }
}
