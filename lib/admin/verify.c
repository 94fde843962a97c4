/* Verify: the verification of a transfer, with no copy before it and no repair. */
#include "admin/transfer/transfer.h"

static void report_verification(struct admin_job *job, const packhash_result *result) {
    struct transfer *transfer = get_transfer(job);
    const struct transfer_counts *counts = &transfer->counts;
    packhash_verify_report report = {
        .status = result->status,
        .message = result->message,
        .entries = counts->verified,
        .missing = counts->differences[PACKHASH_DIFFERENCE_MISSING],
        .extra = counts->differences[PACKHASH_DIFFERENCE_EXTRA],
        .different_values = counts->differences[PACKHASH_DIFFERENCE_VALUE],
        .different_expiry = counts->differences[PACKHASH_DIFFERENCE_EXPIRY],
        .unreadable = counts->source_unreadable + counts->target_unreadable,
        .unsettled = counts->differences[PACKHASH_DIFFERENCE_UNSETTLED]};
    report.differences = report.missing + report.extra + report.different_values +
                         report.different_expiry + report.unreadable;
    packhash__transfer_destroy(transfer);
    if (transfer->callback)
        ((packhash_verify_cb)transfer->callback)(&report, job_get_arg(job));
}

static packhash_request submit_verification(struct transfer_args args,
                                            packhash_verify_cb callback) {
    static const struct admin_job_ops ops = {sizeof(struct transfer), false,
                                             packhash__transfer_resume, report_verification};
    args.kind = TRANSFER_VERIFY;
    args.ops = &ops;
    args.callback = (void (*)())callback;
    return packhash__transfer_submit(&args);
}

packhash_request packhash_verify_keys(packhash_store *store, packhash_bytes pattern,
                                      const packhash_job_options *options,
                                      packhash_verify_cb callback, void *arg) {
    return submit_verification(
        (struct transfer_args){.store = store, .pattern = pattern, .options = options, .arg = arg},
        callback);
}

packhash_request packhash_verify_stores(packhash_store *source, packhash_store *destination,
                                        const packhash_job_options *options,
                                        packhash_verify_cb callback, void *arg) {
    packhash_status status = packhash__validate_store_pair(source, destination);
    if (status != PACKHASH_OK)
        return status;
    return submit_verification(
        (struct transfer_args){
            .store = source, .second_store = destination, .options = options, .arg = arg},
        callback);
}
