#include "store/whole_store_request.h"

#include "util/error.h"

packhash_request packhash__whole_store_request_submit(struct whole_store_request **created,
                                                      packhash_store *store,
                                                      struct request_args *args,
                                                      void (*on_commands_done)(struct task *)) {
    args->count = 1;
    struct request *request;
    packhash_request id = packhash__request_create(&request, store, args);
    if (id < 0)
        return id;
    *created = CONTAINER_OF(request, struct whole_store_request, request);
    packhash__command_group_init(
        &(*created)->commands, &store->client->router.sink,
        request->parameters.is_background ? PRIORITY_CONTROL : PRIORITY_NORMAL, on_commands_done);
    packhash__namespace_enqueue(request);
    return id;
}

void packhash__whole_store_request_stop(struct request *request) {
    request->results->maybe_applied |= packhash__command_group_cancel(
        &CONTAINER_OF(request, struct whole_store_request, request)->commands);
}

int64_t packhash__whole_store_request_get_progress_ms(const struct request *request) {
    return packhash__command_group_get_progress_ms(
        &CONTAINER_OF(request, struct whole_store_request, request)->commands, true);
}

void packhash__whole_store_request_set_error(struct whole_store_request *request,
                                             const struct command_result *result) {
    if (request->error.status == PACKHASH_OK)
        packhash__set_error(&request->error,
                            result->reply ? PACKHASH_PROTOCOL_ERROR : result->status, "%s",
                            result->message);
}

void packhash__whole_store_request_on_reply(struct command_group *commands, uint64_t,
                                            const struct command_result *result) {
    if (!result->reply)
        packhash__whole_store_request_set_error(get_group_request(commands), result);
}

bool packhash__whole_store_request_fail_on_error(struct whole_store_request *request) {
    if (request->commands.out_of_memory)
        packhash__set_status(&request->error, PACKHASH_NO_MEMORY);
    if (request->error.status != PACKHASH_OK)
        packhash__request_fail(&request->request, request->error.status, request->error.message);
    return request->error.status != PACKHASH_OK;
}

void packhash__whole_store_request_succeed(struct whole_store_request *request) {
    packhash__command_group_cancel(&request->commands);
    request->request.results->maybe_applied = false;
    request->request.results->message = "";
    packhash__request_finish(&request->request);
}

/* ---- packhash_ready: the request that only waits for the metadata ---- */

static void dispatch_ready(struct request *request) {
    request->results->found = request->store->ns->exists;
    request->results->number = request->store->layout.bucket_count;
    packhash__whole_store_request_succeed(
        CONTAINER_OF(request, struct whole_store_request, request));
}

static packhash_request submit_ready(struct whole_store_request **created, packhash_store *store,
                                     struct request_parameters parameters) {
    static const struct request_ops ops = {.dispatch = dispatch_ready,
                                           .stop = packhash__whole_store_request_stop};
    parameters.scope = SCOPE_NONE;
    struct request_args args = {.parameters = parameters, .ops = &ops, .size = sizeof **created};
    return packhash__whole_store_request_submit(created, store, &args, nullptr);
}

packhash_request packhash_ready(packhash_store *store, packhash_cb callback, void *arg) {
    struct whole_store_request *request;
    return submit_ready(&request, store,
                        (struct request_parameters){.callback = callback, .arg = arg});
}

packhash_request packhash__refresh_metadata(packhash_store *store, bool creates,
                                            struct request *parent, packhash_cb callback,
                                            void *arg) {
    struct whole_store_request *request;
    packhash_request id = submit_ready(
        &request, store,
        (struct request_parameters){
            .needs_metadata_write = creates, .parent = parent, .callback = callback, .arg = arg});
    if (id > 0)
        request->request.needs_refresh = true;
    return id;
}
