/* Export: a transfer from a store to top-level strings. */
#include "admin/transfer/transfer.h"

static void report_export(struct admin_job *job, const packhash_result *result) {
    struct transfer *transfer = get_transfer(job);
    const struct transfer_counts *counts = &transfer->counts;
    const packhash_export_report report = {
        .status = result->status,
        .message = result->message,
        .found = transfer->found,
        .exported = transfer->target->written_count,
        .unchanged = counts->unchanged,
        .replaced = counts->replaced,
        .removed = counts->removed,
        .collisions = counts->differences[PACKHASH_DIFFERENCE_VALUE] +
                      counts->differences[PACKHASH_DIFFERENCE_EXPIRY],
        .extra = counts->differences[PACKHASH_DIFFERENCE_EXTRA],
        .unsettled = counts->differences[PACKHASH_DIFFERENCE_UNSETTLED],
        .unreadable = counts->source_unreadable};
    packhash__transfer_destroy(transfer);
    if (transfer->callback)
        ((packhash_export_cb)transfer->callback)(&report, job_get_arg(job));
}

packhash_request packhash_export(packhash_store *store, packhash_bytes prefix,
                                 const packhash_job_options *options, packhash_export_cb callback,
                                 void *arg) {
    static const struct admin_job_ops ops = {sizeof(struct transfer), false,
                                             packhash__transfer_resume, report_export};
    if (!bytes_valid(prefix))
        return packhash__refuse(store, PACKHASH_INVALID,
                                "prefix has NULL data and a size that is not 0");
    return packhash__transfer_submit(&(struct transfer_args){.kind = TRANSFER_EXPORT,
                                                             .ops = &ops,
                                                             .store = store,
                                                             .export_prefix = prefix,
                                                             .options = options,
                                                             .callback = (void (*)())callback,
                                                             .arg = arg});
}
