/* Import: a transfer from top-level strings to a store. */
#include "admin/transfer/transfer.h"

static void report_import(struct admin_job *job, const packhash_result *result) {
    struct transfer *transfer = get_transfer(job);
    const struct transfer_counts *counts = &transfer->counts;
    const packhash_import_report report = {
        .status = result->status,
        .message = result->message,
        .imported = transfer->target->written_count,
        .unchanged = counts->unchanged,
        .shortened = transfer->target->shortened_count,
        .oversize = transfer->target->oversize_count,
        .not_strings = counts->skipped[PACKHASH_SKIP_NOT_A_STRING],
        .without_prefix = counts->skipped[PACKHASH_SKIP_NO_PREFIX],
        .collisions = counts->skipped[PACKHASH_SKIP_COLLISION],
        .refused_oversize = counts->skipped[PACKHASH_SKIP_OVERSIZE],
        .matched = counts->source_keys,
        .replaced = counts->replaced,
        .removed = counts->removed,
        .extra = counts->differences[PACKHASH_DIFFERENCE_EXTRA],
        .unsettled = counts->differences[PACKHASH_DIFFERENCE_UNSETTLED],
        .was_copy = transfer->has_earlier_run,
        .is_partly_verified = transfer->stores->refuses_scan || transfer->stores->scan.omits_ttls};
    packhash__transfer_destroy(transfer);
    if (transfer->callback)
        ((packhash_import_cb)transfer->callback)(&report, job_get_arg(job));
}

packhash_request packhash_import(packhash_store *store, packhash_bytes pattern,
                                 const packhash_job_options *options, packhash_import_cb callback,
                                 void *arg) {
    static const struct admin_job_ops ops = {sizeof(struct transfer), true,
                                             packhash__transfer_resume, report_import};
    return packhash__transfer_submit(&(struct transfer_args){.kind = TRANSFER_IMPORT,
                                                             .ops = &ops,
                                                             .store = store,
                                                             .pattern = pattern,
                                                             .options = options,
                                                             .callback = (void (*)())callback,
                                                             .arg = arg});
}
