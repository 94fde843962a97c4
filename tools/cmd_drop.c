/* drop: deletes one store. */
#include "commands.h"
#include "store_open.h"

static void on_dropped(const packhash_drop_report *report, void *request_result) {
    set_result(request_result, report->status, report->message);
    log_message("removed %s in %s%s", format_count(report->entries, "entry", "entries").text,
                format_count(report->buckets, "bucket", "buckets").text,
                report->status == PACKHASH_OK ? "" : "; drop again to remove the rest");
    if (report->spared > 0)
        log_message("kept %s a bucket's name, but not the store's data",
                    format_count(report->spared, "key that has", "keys that have").text);
}

enum exit_status run_drop(struct session *session, const struct arguments *arguments) {
    if (!arguments->yes)
        exit_with_error("drop removes %s and all its entries permanently; give --yes to confirm",
                        format_quoted(arguments->operands[0]).text);
    packhash_store *store = open_existing_store(session, ACCESS_WRITE).handle;
    packhash_job_options options = make_job_options(session);
    struct request_result request_result;
    wait_or_exit(session, store, packhash_drop(store, &options, on_dropped, &request_result),
                 &request_result);
    return STATUS_OK;
}
