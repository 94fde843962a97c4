/* grow: increases a compact store's bucket count while it is in use. */
#include "commands.h"
#include "store_open.h"

static void on_grown(const packhash_grow_report *report, void *request_result) {
    set_result(request_result, report->status, report->message);
    if (report->status == PACKHASH_OK && report->buckets == report->from_buckets)
        log_message("the store has %s already",
                    format_count(report->buckets, "bucket", "buckets").text);
    else if (report->status == PACKHASH_OK)
        log_message("grew from %s to %s buckets, and moved %s",
                    format_integer(report->from_buckets).text, format_integer(report->buckets).text,
                    format_count(report->moved, "entry", "entries").text);
    else if (report->moved > 0)
        log_message("moved %s; the store remains available, and the same command finishes the grow",
                    format_count(report->moved, "entry", "entries").text);
}

enum exit_status run_grow(struct session *session, const struct arguments *arguments) {
    if (arguments->expected_keys == 0)
        exit_with_error("grow needs --expected-keys, the number of keys to size the store for");
    packhash_store *store = open_with_stored_options(session, ACCESS_WRITE).handle;
    packhash_job_options options = make_job_options(session);
    options.entries_per_second = (double)arguments->pace;
    options.flags |= arguments->trust_policy ? PACKHASH_JOB_TRUST_POLICY : 0;
    struct request_result request_result;
    packhash_request request =
        packhash_grow(store, (double)arguments->expected_keys, &options, on_grown, &request_result);
    if (request == PACKHASH_INVALID)
        exit_with_error("--expected-keys is more than a compact store can be sized for");
    wait_or_exit(session, store, request, &request_result);
    return STATUS_OK;
}
