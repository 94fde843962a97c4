/* export: writes a store's entries as top-level strings. */
#include "commands.h"
#include "store_open.h"
#include "transfer_options.h"

#include <string.h>

struct export {
    struct request_result request_result;
    packhash_export_report report;
};

static void on_exported(const packhash_export_report *report, void *arg) {
    struct export *export = arg;
    set_result(&export->request_result, report->status, report->message);
    export->report = *report;
}

static void log_report(const packhash_export_report *report, const struct store *store) {
    log_key_count(report->unchanged, "already had the same value");
    log_key_count(report->replaced, "had another value or TTL, which was replaced");
    log_key_count(report->removed, "removed, for not being in the store");
    log_key_count(report->collisions,
                  "skipped for having other values, TTLs or types; --overwrite replaces strings");
    log_key_count(report->extra, "left that the store does not have; --prune removes them");
    log_message("exported %s from %s; the store is still there",
                format_count(report->exported, "key", "keys").text,
                format_quoted(store->options.ns).text);
}

enum exit_status run_export(struct session *session, const struct arguments *arguments) {
    packhash_bytes prefix = packhash_str(arguments->prefix ? arguments->prefix : "");
    if (arguments->prune &&
        (arguments->match ? strcmp(arguments->match, "*") == 0 : prefix.size == 0))
        exit_with_error(
            "--prune needs a --prefix or a --match that excludes the server's other keys");
    struct store store = open_existing_store(session, ACCESS_READ);
    packhash_job_options options = make_transfer_options(session);
    if (arguments->match)
        options.match = require_pattern(arguments);
    struct export export = {};
    bool has_succeeded =
        wait_for_request(session, store.handle,
                         packhash_export(store.handle, prefix, &options, on_exported, &export),
                         &export.request_result);
    const packhash_export_report *report = &export.report;
    log_report(report, &store);
    if (!has_succeeded)
        exit_with_error("%s; the export is incomplete, and can be repeated",
                        export.request_result.message);
    if (report->collisions + report->extra > 0)
        return STATUS_ERROR;
    if (!arguments->match || report->exported + report->unchanged > 0)
        return STATUS_OK;
    log_message("no entry's name matches %s", format_quoted(arguments->match).text);
    return STATUS_PROBLEM;
}
