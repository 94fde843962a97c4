/* get, set, del and bucket. */
#include "commands.h"
#include "output.h"
#include "store_log.h"

#include <stdio.h>

static packhash_bytes get_key_operand(const struct arguments *arguments) {
    return packhash_str(arguments->operands[1]);
}

static enum exit_status report_presence(const struct arguments *arguments,
                                        const struct store *store, bool found) {
    if (!found)
        log_message(store->exists ? "%s has no key %s"
                                  : "the namespace %s holds no store, and so no key %s",
                    format_quoted(arguments->operands[0]).text,
                    format_quoted(arguments->operands[1]).text);
    return found ? STATUS_OK : STATUS_PROBLEM;
}

static struct store open_or_configure_store(struct session *session, enum access access) {
    struct store store = open_store(session, access);
    if (!store.exists)
        configure_new_store(session, &store,
                            (struct sizing_hints){.compact = session->arguments->ttl_ms > 0});
    return store;
}

static void on_value(const packhash_result *result, void *request_result) {
    on_result(result, request_result);
    if (result->found) {
        write_output(result->value.data, result->value.size);
        write_output("\n", 1);
    }
}

enum exit_status run_get(struct session *session, const struct arguments *arguments) {
    struct store store = open_store(session, ACCESS_READ);
    struct request_result request_result;
    wait_or_exit(session, store.handle,
                 packhash_get(store.handle, get_key_operand(arguments), on_value, &request_result),
                 &request_result);
    return report_presence(arguments, &store, request_result.found);
}

enum exit_status run_set(struct session *session, const struct arguments *arguments) {
    struct store store = open_or_configure_store(session, ACCESS_CREATE);
    if (store.stats.max_ttl_ms > 0 && arguments->ttl_ms > store.stats.max_ttl_ms)
        exit_with_error("--ttl is longer than this cache's limit of %g seconds",
                        (double)store.stats.max_ttl_ms / 1000);
    packhash_set_options options = packhash_default_set_options();
    options.ttl_ms = arguments->ttl_ms;
    struct request_result request_result;
    wait_or_exit(session, store.handle,
                 packhash_set_with(store.handle, get_key_operand(arguments),
                                   packhash_str(arguments->operands[2]), &options, on_result,
                                   &request_result),
                 &request_result);
    log_store_creation(&store);
    return STATUS_OK;
}

enum exit_status run_del(struct session *session, const struct arguments *arguments) {
    struct store store = open_store(session, ACCESS_WRITE);
    struct request_result request_result;
    wait_or_exit(session, store.handle,
                 packhash_del(store.handle, get_key_operand(arguments), on_result, &request_result),
                 &request_result);
    return report_presence(arguments, &store, request_result.found);
}

enum exit_status run_bucket(struct session *session, const struct arguments *arguments) {
    char name[PACKHASH_MAX_NAMESPACE_SIZE + 64];
    struct store store = open_or_configure_store(session, ACCESS_READ);
    if (!store.exists)
        log_message("the namespace %s holds no store; this is the bucket in a new one",
                    format_quoted(store.options.ns).text);
    int64_t size =
        packhash_bucket_key_for(store.handle, get_key_operand(arguments), name, sizeof name);
    if (size < 0)
        exit_with_error("%s", packhash_strerror(size));
    printf("%s\n", name);
    return STATUS_OK;
}
