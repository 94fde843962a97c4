#include "store_open.h"

#include "commands.h"
#include "store_log.h"

#include <packhash/plan.h>

#include <inttypes.h>

enum { DEFAULT_MAX_ENTRIES = 512 };

/* Unlikely to be in use, so that its layout check passes. */
#define SERVER_QUERY_NAMESPACE "packhash-plan"

static uint32_t get_compress_flag(bool compresses) {
    return compresses ? PACKHASH_OPEN_COMPRESS : 0;
}

/* ---- Sizing ---- */

static int64_t compute_compact_buckets(const struct store *store, int64_t field_count) {
    return packhash_compute_compact_buckets(
        (double)field_count, get_compress_flag(store->stats.created_for_compression));
}

/* The fields that the entries take in a new compact store: one for each entry and each fragment. */
static int64_t estimate_field_count(const struct store *store, struct sizing_hints sizing_hints) {
    if (sizing_hints.sample_count == 0 || sizing_hints.keys == 0)
        return sizing_hints.keys;
    bool is_cache = store->options.max_ttl_ms > 0 || sizing_hints.max_ttl_ms > 0;
    packhash_plan_options options = packhash_default_plan_options();
    options.keys = (double)sizing_hints.keys;
    options.samples = sizing_hints.samples;
    options.sample_count = sizing_hints.sample_count;
    options.expiring = is_cache ? 1 : (double)sizing_hints.expiring_keys / options.keys;
    options.max_listpack_value = store->stats.server_max_value;
    double field_count;
    packhash_error error;
    if (packhash_estimate_fields(&options, store->options.flags, sizing_hints.codebook,
                                 &field_count, &error) != PACKHASH_OK)
        exit_with_error("%s", error.message);
    return (int64_t)field_count;
}

/* ---- Options ---- */

static packhash_options make_base_options(const char *ns, enum access access) {
    packhash_options options = packhash_default_options();
    options.ns = ns;
    options.flags = access == ACCESS_READ ? PACKHASH_OPEN_READ_ONLY : 0;
    return options;
}

static packhash_options make_requested_options(const struct arguments *arguments, const char *ns,
                                               enum access access) {
    if (arguments->compress && arguments->layout == PACKHASH_LAYOUT_CLASSIC)
        exit_with_error("--compress needs the compact layout");
    packhash_options options = make_base_options(ns, access);
    options.expected_keys = (double)arguments->expected_keys;
    options.layout = arguments->layout;
    options.max_ttl_ms = arguments->max_ttl_ms;
    options.max_listpack_entries = arguments->max_entries;
    options.max_listpack_value = arguments->max_value;
    return options;
}

static void reject_overridden_limit(const struct store *store, const char *limit_name,
                                    int64_t stated, int64_t reported) {
    if (stated != 0 && !store->stats.limits_assumed && stated != reported)
        exit_with_error("--max-%s %" PRId64 " would have no effect, since the server reports "
                        "hash-max-listpack-%s %" PRId64 "; omit it",
                        limit_name, stated, limit_name, reported);
}

/* The library itself rejects another layout, max_ttl_ms or classic bucket count. */
static void reject_ignored_options(const struct arguments *arguments, const struct store *store) {
    const packhash_counters *stats = &store->stats;
    bool is_compact = stats->layout == PACKHASH_LAYOUT_COMPACT;
    int64_t bucket_count = compute_compact_buckets(store, arguments->expected_keys);
    /* A store of format 2 may have grown by itself since the same command created it. */
    if (store->exists && is_compact && arguments->expected_keys &&
        (stats->format_version > 1 ? bucket_count > stats->buckets || bucket_count < 0
                                   : bucket_count != stats->buckets))
        exit_with_error("--expected-keys %" PRId64
                        " would have no effect, since %s exists with %s buckets; "
                        "omit it, or resize the store with grow or migrate",
                        arguments->expected_keys, format_quoted(store->options.ns).text,
                        format_integer(stats->buckets).text);
    reject_overridden_limit(store, "value", arguments->max_value, stats->server_max_value);
    if (!is_compact && arguments->expected_keys)
        return;
    if (arguments->max_entries && !(arguments->command->option_groups & OPTIONS_LIMITS))
        exit_with_error("%s takes --max-entries only with --expected-keys, for a classic store",
                        arguments->command->name);
    reject_overridden_limit(store, "entries", arguments->max_entries, stats->server_max_entries);
}

/* ---- Opening ---- */

/* Replaces the handle in slot, and runs the layout check. Its outcome is in result. */
static struct store open_in_slot(struct session *session, struct store_slot *slot,
                                 packhash_options options, struct request_result *result) {
    packhash_error error;
    if (packhash_check_options(&options, &error) != PACKHASH_OK)
        exit_with_error("%s", error.message);
    packhash_close(slot->handle);
    attach_notice_log(slot, session->arguments, &options);
    slot->handle = packhash_open(session_get_client(session), &options, &error);
    if (!slot->handle)
        exit_with_error("%s", error.message);
    *result = (struct request_result){};
    wait_for_request(session, slot->handle, packhash_ready(slot->handle, on_result, result),
                     result);
    struct store store = {slot->handle, slot, options, packhash_default_counters(), result->found};
    packhash_stats(store.handle, &store.stats);
    return store;
}

static void require_success(const struct request_result *result) {
    if (result->status != PACKHASH_OK)
        exit_with_error("%s", result->message);
}

/* The layout of a new store is not chosen yet, so foreign keys are refused only if the namespace is
 * unusable anyway. The second attempt then names the key. */
static struct store open_with_options(struct session *session, packhash_options options,
                                      enum access access) {
    struct store_slot *slot = &session->stores[session->stores[0].handle != nullptr];
    struct request_result result;
    struct store store = open_in_slot(session, slot, options, &result);
    if (result.status == PACKHASH_LAYOUT_MISMATCH && access == ACCESS_CREATE) {
        options.flags |= PACKHASH_OPEN_REFUSE_FOREIGN_KEYS;
        store = open_in_slot(session, slot, options, &result);
    }
    require_success(&result);
    if (store.exists)
        enable_entry_limit_notice(slot);
    return store;
}

static struct store open_requested_store(struct session *session, const char *ns,
                                         enum access access) {
    const struct arguments *arguments = session->arguments;
    struct store store =
        open_with_options(session, make_requested_options(arguments, ns, access), access);
    reject_ignored_options(arguments, &store);
    return store;
}

struct store open_store(struct session *session, enum access access) {
    return open_requested_store(session, session->arguments->operands[0], access);
}

struct store open_destination(struct session *session, enum access access) {
    return open_requested_store(session, session->arguments->operands[1], access);
}

static struct store require_store_exists(struct store store) {
    if (!store.exists)
        exit_with_error(
            "the namespace %s holds no store; check the name, the server and the database",
            format_quoted(store.options.ns).text);
    return store;
}

struct store open_existing_store(struct session *session, enum access access) {
    return require_store_exists(open_store(session, access));
}

struct store open_with_stored_options(struct session *session, enum access access) {
    const char *ns = session->arguments->operands[0];
    return require_store_exists(open_with_options(session, make_base_options(ns, access), access));
}

struct store open_for_server_queries(struct session *session, struct request_result *result) {
    return open_in_slot(session, &session->stores[0],
                        make_base_options(SERVER_QUERY_NAMESPACE, ACCESS_READ), result);
}

bool will_be_compact(const struct store *store, bool prefers_compact) {
    const packhash_options *options = &store->options;
    return options->layout == PACKHASH_LAYOUT_DEFAULT ? prefers_compact || options->max_ttl_ms > 0
                                                      : options->layout == PACKHASH_LAYOUT_COMPACT;
}

void configure_new_store(struct session *session, struct store *store,
                         struct sizing_hints sizing_hints) {
    bool compresses = session->arguments->compress;
    bool is_classic = !will_be_compact(store, sizing_hints.compact || compresses);
    store->options.flags |= get_compress_flag(compresses);
    packhash_options options = store->options;
    options.layout = is_classic ? PACKHASH_LAYOUT_CLASSIC : PACKHASH_LAYOUT_COMPACT;
    if (!is_classic && options.max_ttl_ms == 0)
        options.max_ttl_ms = sizing_hints.max_ttl_ms;
    /* A higher limit is used only on request, since longer listpacks are slower. */
    int64_t limit = store->stats.server_max_entries;
    if (is_classic && options.max_listpack_entries == 0)
        options.max_listpack_entries =
            limit > 0 && limit < DEFAULT_MAX_ENTRIES ? limit : DEFAULT_MAX_ENTRIES;
    /* An omitted expected_keys gives MIN_BUCKET_COUNT. */
    if (options.expected_keys == 0 && !is_classic)
        options.expected_keys = (double)estimate_field_count(store, sizing_hints);
    else if (options.expected_keys == 0 &&
             packhash_compute_buckets((double)sizing_hints.keys, options.max_listpack_entries) >
                 MIN_BUCKET_COUNT)
        options.expected_keys = (double)sizing_hints.keys;
    bool will_create = !(options.flags & PACKHASH_OPEN_READ_ONLY);
    options.flags |= will_create ? PACKHASH_OPEN_REFUSE_FOREIGN_KEYS : 0;
    struct request_result result;
    *store = open_in_slot(session, store->slot, options, &result);
    require_success(&result);
    reject_ignored_options(session->arguments, store);
    if (will_create)
        enable_entry_limit_notice(store->slot);
}

void require_compact(const struct store *store, const char *feature) {
    if (store->exists && store->stats.layout != PACKHASH_LAYOUT_COMPACT)
        exit_with_error(
            "%s needs a compact store, but %s is classic; migrate --compress makes a compact copy",
            feature, format_quoted(store->options.ns).text);
}
