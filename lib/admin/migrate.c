/* Migrate: a transfer from one store to another. */
#include "admin/transfer/transfer.h"

static void report_migration(struct admin_job *job, const packhash_result *result) {
    struct transfer *transfer = get_transfer(job);
    const struct transfer_counts *counts = &transfer->counts;
    const packhash_migrate_report report = {.status = result->status,
                                            .message = result->message,
                                            .found = transfer->found,
                                            .copied = transfer->target->written_count,
                                            .verified = counts->verified,
                                            .discarded = counts->replaced + counts->removed,
                                            .shortened = transfer->target->shortened_count,
                                            .oversize = transfer->target->oversize_count,
                                            .unreadable = counts->source_unreadable,
                                            .unsettled =
                                                counts->differences[PACKHASH_DIFFERENCE_UNSETTLED]};
    packhash__transfer_destroy(transfer);
    if (transfer->callback)
        ((packhash_migrate_cb)transfer->callback)(&report, job_get_arg(job));
}

packhash_request packhash_migrate(packhash_store *source, packhash_store *destination,
                                  const packhash_job_options *options, packhash_migrate_cb callback,
                                  void *arg) {
    static const struct admin_job_ops ops = {sizeof(struct transfer), false,
                                             packhash__transfer_resume, report_migration};
    packhash_status status = packhash__validate_store_pair(source, destination);
    if (status != PACKHASH_OK)
        return status;
    if (destination->options.flags & PACKHASH_OPEN_READ_ONLY)
        return packhash__refuse(source, PACKHASH_READ_ONLY,
                                "destination was opened with PACKHASH_OPEN_READ_ONLY");
    return packhash__transfer_submit(&(struct transfer_args){.kind = TRANSFER_MIGRATE,
                                                             .ops = &ops,
                                                             .store = source,
                                                             .second_store = destination,
                                                             .options = options,
                                                             .callback = (void (*)())callback,
                                                             .arg = arg});
}
