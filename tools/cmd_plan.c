/* plan: estimates the memory usage of each layout. */
#include "commands.h"
#include "input_stats.h"
#include "output.h"
#include "plan_server.h"
#include "store_sample.h"
#include "transfer_options.h"

#include <packhash/plan.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void print_json(const packhash_plan *plan, int64_t keys) {
    json_t *ways = check_allocation(json_object());
    for (const packhash_estimate *estimate = plan->ways; estimate < plan->ways + PACKHASH_PLAN_WAYS;
         estimate++)
        json_object_set_new(
            ways, estimate->name,
            check_allocation(json_pack("{sb sI sI sI sf sf ss}", "available", estimate->available,
                                       "buckets", (json_int_t)estimate->buckets, "promoted_buckets",
                                       (json_int_t)estimate->promoted_buckets, "bytes",
                                       (json_int_t)estimate->bytes, "bytes_per_key",
                                       estimate->bytes_per_key, "saving", estimate->saving, "note",
                                       estimate->note)));
    write_json(json_pack("{sI ss sb sI so ss sb ss}", "keys", (json_int_t)keys, "server",
                         plan->server, "server_is_substitute", plan->server_is_substitute,
                         "allocator_quantum", (json_int_t)plan->allocator_quantum, "layouts", ways,
                         "recommended", plan->ways[plan->recommended].name, "pays",
                         plan->recommended != PACKHASH_PLAN_TOP_LEVEL, "advice", plan->advice));
}

static void print_table(const packhash_plan *plan, int64_t keys) {
    const packhash_estimate *end = plan->ways + PACKHASH_PLAN_WAYS;
    printf("%-18s %11s %10s %10s %10s %7s\n", format_count(keys, "key", "keys").text, "buckets",
           "promoted", "memory", "bytes/key", "saving");
    for (const packhash_estimate *estimate = plan->ways; estimate < end; estimate++)
        if (estimate->available)
            printf("%-18s %11s %10s %10s %10.1f %6.0f%%\n", estimate->name,
                   estimate->buckets ? format_integer(estimate->buckets).text : "-",
                   estimate->buckets ? format_integer(estimate->promoted_buckets).text : "-",
                   format_size(estimate->bytes).text, estimate->bytes_per_key,
                   100 * estimate->saving);
    printf("\n%s\n", plan->advice);
    for (const packhash_estimate *estimate = plan->ways; estimate < end; estimate++)
        if (*estimate->note)
            printf("%s: %s\n", estimate->name, estimate->note);
    printf("The model is of %s, with jemalloc and a quantum of %" PRId64 " bytes.\n", plan->server,
           plan->allocator_quantum);
}

static void print_plan(struct session *session, const struct input_stats *input_stats) {
    const struct arguments *arguments = session->arguments;
    const struct plan_server server = find_plan_server(session);
    int64_t keys = arguments->keys            ? arguments->keys
                   : arguments->expected_keys ? arguments->expected_keys
                                              : input_stats->row_count;
    packhash_plan_options options = packhash_default_plan_options();
    options.keys = (double)keys;
    options.key_size = (size_t)arguments->key_size;
    options.value_size = (size_t)arguments->value_size;
    options.prefix_size = arguments->strip_prefix ? strlen(arguments->strip_prefix) : 0;
    options.samples = input_stats->samples;
    options.sample_count = input_stats->sample_count;
    options.expiring = arguments->expiring;
    if (!arguments->expiring && input_stats->row_count > 0)
        options.expiring = (double)input_stats->expiring_count / (double)input_stats->row_count;
    options.expected_keys = (double)arguments->expected_keys;
    options.min_buckets = arguments->expected_keys ? 0 : MIN_BUCKET_COUNT;
    options.max_listpack_entries = server.max_entries;
    options.max_listpack_value = server.max_value;
    options.server = *server.name.text ? server.name.text : nullptr;
    options.allocator_quantum = server.allocator_quantum;
    packhash_plan plan = packhash_default_plan();
    packhash_error error;
    if (packhash_make_plan(&options, &plan, &error) != PACKHASH_OK)
        exit_with_error("%s", error.message);
    if (plan.server_is_substitute)
        log_message("there is no model of %s, so the nearest is used: %s",
                    format_quoted(server.name.text).text, plan.server);
    if (!server.max_entries)
        log_message("hash-max-listpack-entries is assumed to be 512; --max-entries states it");
    if (!server.max_value)
        log_message("hash-max-listpack-value is assumed to be 64; --max-value states it");
    if (arguments->json)
        print_json(&plan, keys);
    else
        print_table(&plan, keys);
}

static enum exit_status plan_from_file(struct session *session, const struct arguments *arguments) {
    if (arguments->key_size || arguments->value_size)
        exit_with_error("plan takes a sample file or sizes, not both");
    (void)resolve_syntax(&arguments->dialect, arguments->operands[0]);
    struct input input = input_open(session, arguments->operands[0]);
    struct input_stats input_stats;
    bool usable = collect_input_stats(&input_stats, &input, TRAINING_SAMPLE_COUNT);
    if (usable && input_stats.row_count == 0) {
        log_message("%s has no rows to plan from", input.name.text);
        usable = false;
    }
    if (usable)
        print_plan(session, &input_stats);
    input_stats_free(&input_stats);
    input_close(&input);
    return usable ? STATUS_OK : STATUS_ERROR;
}

static void log_key_sample(const struct arguments *arguments,
                           const packhash_key_sample_report *keys) {
    log_message("%s matches %s%s, %s with a TTL; the plan is from %s of them",
                format_quoted(arguments->match).text, keys->is_exact ? "" : "about ",
                format_count(keys->keys, "string", "strings").text,
                format_integer(keys->expiring_keys).text,
                format_integer((int64_t)keys->count).text);
    if (keys->expiring_keys > 0 && keys->has_volatile_policy)
        log_message("the server's policy is volatile-*, which evicts only from a store that is a "
                    "cache; the longest TTL in the sample is %s seconds",
                    format_integer((keys->longest_ttl_ms + 999) / 1000).text);
}

static enum exit_status plan_from_keys(struct session *session, const struct arguments *arguments) {
    if (arguments->operands[0] || arguments->key_size || arguments->value_size)
        exit_with_error("plan takes --match, a sample file or sizes, but only one of them");
    (void)require_pattern(arguments);
    struct request_result result;
    struct store store = open_for_server_queries(session, &result);
    if (result.status != PACKHASH_OK)
        exit_with_error("%s", result.message);
    /* Static, so that it is still reachable after exit_with_error. */
    static struct key_sample keys;
    keys = sample_keys(session, &store, 0, 0);
    log_key_count(keys.report.without_prefix, "of the sample left out, for lacking the prefix");
    if (keys.sample.count > 0) {
        log_key_sample(arguments, &keys.report);
        print_plan(session, &(struct input_stats){.row_count = keys.report.keys,
                                                  .expiring_count = keys.report.expiring_keys,
                                                  .samples = keys.sample.entries,
                                                  .sample_count = keys.sample.count});
    } else {
        log_message("no string matches %s", format_quoted(arguments->match).text);
    }
    free(keys.sample.entries);
    return keys.sample.count > 0 ? STATUS_OK : STATUS_PROBLEM;
}

enum exit_status run_plan(struct session *session, const struct arguments *arguments) {
    if (arguments->match)
        return plan_from_keys(session, arguments);
    if (arguments->strip_prefix)
        exit_with_error("plan takes --strip-prefix only with --match");
    if (arguments->operands[0])
        return plan_from_file(session, arguments);
    if (!(arguments->keys || arguments->expected_keys) || !arguments->key_size ||
        !arguments->value_size)
        exit_with_error("plan needs --match GLOB, a sample FILE, or --keys N --key-size BYTES "
                        "--value-size BYTES");
    print_plan(session, &(struct input_stats){});
    return STATUS_OK;
}
