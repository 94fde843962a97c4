/* check: a store's report, as text or as JSON. */
#include "commands.h"
#include "output.h"
#include "store_log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { BAR_WIDTH = 40, MAX_PRINTED_FINDINGS = 20 };

struct check {
    struct request_result request_result;
    const struct arguments *arguments;
};

/* ---- Text ---- */

static void print_summary(const packhash_check_report *report, const struct arguments *arguments) {
    printf("layout    %s\n", get_layout_name(report->layout));
    printf("format    %" PRIu32 "%s\n", report->format_version,
           report->created_for_compression ? ", created for compression" : "");
    printf("entries   %s\n", format_integer(report->entries).text);
    if (report->bytes >= 0)
        printf("memory    %s, %.1f bytes per entry\n", format_size(report->bytes).text,
               report->bytes_per_entry);
    printf("buckets   %s: %s in use, ", format_integer(report->buckets).text,
           format_integer(report->used_buckets).text);
    if (report->promoted_buckets > 0)
        printf("%s promoted\n", format_integer(report->promoted_buckets).text);
    else
        printf("none promoted\n");
    if (report->growing_to != 0)
        printf("growing   to %s buckets\n", format_integer(report->growing_to).text);
    if (report->grows > 0)
        printf("grown     %s, from %s buckets\n", format_count(report->grows, "time", "times").text,
               format_integer(report->initial_buckets).text);
    if (report->codebooks > 0)
        printf("codebooks %s, the newest of generation %s\n",
               format_integer(report->codebooks).text,
               format_integer(report->codebook_generation).text);
    if (report->is_being_maintained)
        printf("state     maintenance has begun and not finished\n");
    const char *origin =
        arguments->max_entries && arguments->max_value ? " (stated)" : " (assumed)";
    printf("limits    %s entries and %s bytes%s\n", format_integer(report->server_max_entries).text,
           format_integer(report->server_max_value).text, report->limits_assumed ? origin : "");
}

static void print_node_table(const packhash_check_report *report) {
    if (report->node_count > 0)
        printf("\n%-28s %11s %14s %7s %10s\n", "node", "buckets", "entries", "share", "memory");
    for (size_t i = 0; i < report->node_count; i++) {
        const packhash_node_share *share = &report->nodes[i];
        printf("%-28s %11s %14s %6.1f%% %10s\n", share->node, format_integer(share->buckets).text,
               format_integer(share->entries).text,
               report->entries > 0 ? 100.0 * (double)share->entries / (double)report->entries : 0,
               share->bytes >= 0 ? format_size(share->bytes).text : "");
    }
}

static void print_histogram(const packhash_check_report *report) {
    static const char bar[BAR_WIDTH + 1] = "########################################";
    const packhash_fill_range *end = report->fill + report->fill_count;
    int64_t max_bucket_count = 1;
    for (const packhash_fill_range *range = report->fill; range < end; range++)
        max_bucket_count = range->buckets > max_bucket_count ? range->buckets : max_bucket_count;
    printf("\n%17s %11s\n", "entries", "buckets");
    for (const packhash_fill_range *range = report->fill; range < end; range++) {
        char label[72];
        (void)snprintf(label, sizeof label, range->least == range->most ? "%.32s" : "%.32s-%.32s",
                       format_integer(range->least).text, format_integer(range->most).text);
        printf("%17s %11s %.*s\n", label, format_integer(range->buckets).text,
               (int)((range->buckets * BAR_WIDTH + max_bucket_count - 1) / max_bucket_count), bar);
    }
}

/* A remedy is printed once, after the run of findings that share it. */
static void print_findings(const packhash_check_report *report,
                           const packhash_finding_total *total) {
    printf("\n%s: %s\n", total->name, format_integer(total->count).text);
    const char *remedy = nullptr;
    int64_t printed_count = 0;
    for (size_t i = 0; i < report->finding_count && printed_count < MAX_PRINTED_FINDINGS; i++) {
        const packhash_finding *finding = &report->findings[i];
        if (finding->kind != total->kind)
            continue;
        if (remedy && strcmp(remedy, finding->remedy) != 0)
            printf("  remedy: %s\n", remedy);
        printf("  %s%s%s\n", finding->bucket ? finding->bucket : "", finding->bucket ? ": " : "",
               finding->cause);
        remedy = finding->remedy;
        printed_count++;
    }
    if (printed_count < total->count)
        printf("  and %s more; --json lists up to %s\n",
               format_integer(total->count - printed_count).text,
               format_integer(PACKHASH_MAX_LISTED_FINDINGS).text);
    if (remedy)
        printf("  remedy: %s\n", remedy);
}

static bool has_long_entries(const packhash_check_report *report) {
    for (size_t i = 0; i < report->total_count; i++)
        if (report->totals[i].kind == PACKHASH_FINDING_LONG_KEY ||
            report->totals[i].kind == PACKHASH_FINDING_LONG_VALUE)
            return true;
    return false;
}

static void print_text(const packhash_check_report *report, const struct arguments *arguments) {
    print_summary(report, arguments);
    print_node_table(report);
    print_histogram(report);
    for (size_t i = 0; i < report->total_count; i++)
        print_findings(report, &report->totals[i]);
    if (report->layout == PACKHASH_LAYOUT_COMPACT && report->format_version == 1 &&
        has_long_entries(report))
        printf("\nFormat 2 keeps long keys and values packed. To copy this store into it, run\n"
               "  packhash migrate NS NEW_NS --compress\n");
    printf("\n%s\n", report->problems > 0
                         ? format_count(report->problems, "problem", "problems").text
                         : "no problems");
}

/* ---- JSON ---- */

static void set_number(json_t *object, const char *name, int64_t number) {
    json_object_set_new(object, name, check_allocation(json_integer(number)));
}

static json_t *make_fill_json(const packhash_check_report *report) {
    json_t *list = check_allocation(json_array());
    for (size_t i = 0; i < report->fill_count; i++) {
        const packhash_fill_range *range = &report->fill[i];
        json_array_append_new(
            list, check_allocation(json_pack("{sI sI sI}", "least", (json_int_t)range->least,
                                             "most", (json_int_t)range->most, "buckets",
                                             (json_int_t)range->buckets)));
    }
    return list;
}

static json_t *make_nodes_json(const packhash_check_report *report) {
    json_t *list = check_allocation(json_array());
    for (size_t i = 0; i < report->node_count; i++) {
        const packhash_node_share *share = &report->nodes[i];
        json_array_append_new(
            list, check_allocation(json_pack(
                      "{ss sI sI so}", "node", share->node, "buckets", (json_int_t)share->buckets,
                      "entries", (json_int_t)share->entries, "bytes",
                      share->bytes >= 0 ? json_integer(share->bytes) : json_null())));
    }
    return list;
}

static json_t *make_findings_json(const packhash_check_report *report) {
    json_t *list = check_allocation(json_array());
    for (size_t i = 0; i < report->finding_count; i++) {
        const packhash_finding *finding = &report->findings[i];
        json_array_append_new(
            list,
            check_allocation(json_pack(
                "{ss sb so sI sI so so}", "kind", finding->name, "problem", finding->problem,
                "bucket", make_json_string(finding->bucket), "observed",
                (json_int_t)finding->observed, "limit", (json_int_t)finding->limit, "cause",
                make_json_string(finding->cause), "remedy", make_json_string(finding->remedy))));
    }
    return list;
}

static void print_json(const packhash_check_report *report, const char *ns) {
    json_t *totals = check_allocation(json_object());
    for (size_t i = 0; i < report->total_count; i++)
        set_number(totals, report->totals[i].name, report->totals[i].count);
    bool has_memory_usage = report->bytes >= 0;
    json_t *root = check_allocation(
        json_pack("{so ss so so sb}", "namespace", make_json_string(ns), "layout",
                  get_layout_name(report->layout), "bytes",
                  has_memory_usage ? json_integer(report->bytes) : json_null(), "bytes_per_entry",
                  has_memory_usage ? json_real(report->bytes_per_entry) : json_null(),
                  "limits_assumed", report->limits_assumed));
    set_number(root, "format_version", report->format_version);
    json_object_set_new(root, "created_for_compression",
                        json_boolean(report->created_for_compression));
    set_number(root, "server_max_entries", report->server_max_entries);
    set_number(root, "server_max_value", report->server_max_value);
    set_number(root, "entries", report->entries);
    set_number(root, "expired", report->expired);
    set_number(root, "misplaced", report->misplaced);
    set_number(root, "corrupt", report->corrupt);
    set_number(root, "buckets", report->buckets);
    set_number(root, "growing_to", report->growing_to);
    set_number(root, "initial_buckets", report->initial_buckets);
    set_number(root, "grows", report->grows);
    set_number(root, "codebooks", report->codebooks);
    set_number(root, "codebook_generation", report->codebook_generation);
    json_object_set_new(root, "is_being_maintained", json_boolean(report->is_being_maintained));
    set_number(root, "used_buckets", report->used_buckets);
    set_number(root, "promoted_buckets", report->promoted_buckets);
    set_number(root, "fullest_bucket", report->fullest_bucket);
    set_number(root, "problems", report->problems);
    json_object_set_new(root, "nodes", make_nodes_json(report));
    json_object_set_new(root, "fill", make_fill_json(report));
    json_object_set_new(root, "totals", totals);
    json_object_set_new(root, "findings", make_findings_json(report));
    write_json(root);
}

static void on_checked(const packhash_check_report *report, void *arg) {
    struct check *check = arg;
    set_result(&check->request_result, report->status, report->message);
    check->request_result.number = report->problems;
    erase_progress();
    if (report->status != PACKHASH_OK)
        log_message("the check stopped after %s",
                    format_count(report->entries, "entry", "entries").text);
    else if (check->arguments->json)
        print_json(report, check->arguments->operands[0]);
    else
        print_text(report, check->arguments);
}

enum exit_status run_check(struct session *session, const struct arguments *arguments) {
    struct store store = open_existing_store(session, ACCESS_READ);
    log_assumed_limits(store.slot);
    struct check check = {.arguments = arguments};
    packhash_job_options options = make_job_options(session);
    wait_or_exit(session, store.handle, packhash_check(store.handle, &options, on_checked, &check),
                 &check.request_result);
    return check.request_result.number > 0 ? STATUS_PROBLEM : STATUS_OK;
}
