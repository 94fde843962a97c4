/* repack: packs promoted buckets again, and removes expired entries. */
#include "commands.h"
#include "store_log.h"

static void on_repacked(const packhash_repack_report *report, void *request_result) {
    set_result(request_result, report->status, report->message);
    log_message("repacked %s, reclaimed %s and recoded %s",
                format_count(report->repacked, "bucket", "buckets").text,
                format_count(report->reclaimed, "expired entry", "expired entries").text,
                format_count(report->recoded, "value", "values").text);
    if (report->still_promoted > 0)
        log_message("warning: %s still promoted; check reports the cause",
                    format_count(report->still_promoted, "bucket is", "buckets are").text);
}

enum exit_status run_repack(struct session *session, const struct arguments *) {
    struct store store = open_existing_store(session, ACCESS_WRITE);
    log_assumed_limits(store.slot);
    confirm_writes(session, store.handle);
    packhash_job_options options = make_job_options(session);
    struct request_result request_result;
    wait_or_exit(session, store.handle,
                 packhash_repack(store.handle, &options, on_repacked, &request_result),
                 &request_result);
    confirm_writes(session, store.handle);
    return STATUS_OK;
}
