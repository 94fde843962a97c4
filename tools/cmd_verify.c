/* verify: compares a store with top-level keys, or with another store. */
#include "commands.h"
#include "store_open.h"
#include "transfer_options.h"

#include <stdio.h>
#include <string.h>

struct verification {
    struct request_result request_result;
    packhash_verify_report report;
};

/* The whole key, in the quoting that redis-cli reads. */
static void print_quoted_key(packhash_bytes key) {
    putchar('"');
    for (size_t i = 0; i < key.size; i++) {
        unsigned char byte = ((const unsigned char *)key.data)[i];
        if (byte == '"' || byte == '\\')
            printf("\\%c", byte);
        else if (byte < ' ' || byte > '~')
            printf("\\x%02x", byte);
        else
            putchar(byte);
    }
    putchar('"');
}

static void print_difference(packhash_bytes key, packhash_difference difference, void *) {
    static const char *const names[] = {[PACKHASH_DIFFERENCE_MISSING] = "missing",
                                        [PACKHASH_DIFFERENCE_EXTRA] = "extra",
                                        [PACKHASH_DIFFERENCE_VALUE] = "value",
                                        [PACKHASH_DIFFERENCE_EXPIRY] = "expiry",
                                        [PACKHASH_DIFFERENCE_UNSETTLED] = "unsettled"};
    erase_progress();
    printf("%s ", names[difference]);
    print_quoted_key(key);
    putchar('\n');
}

static void on_verified(const packhash_verify_report *report, void *arg) {
    struct verification *verification = arg;
    set_result(&verification->request_result, report->status, report->message);
    verification->report = *report;
}

static void verify_keys(struct session *session, const packhash_job_options *options,
                        struct verification *verification) {
    if (!session->arguments->match)
        exit_with_error("verify needs --match GLOB for top-level keys, or a second namespace");
    packhash_bytes pattern = require_pattern(session->arguments);
    packhash_store *store = open_existing_store(session, ACCESS_READ).handle;
    wait_or_exit(session, store,
                 packhash_verify_keys(store, pattern, options, on_verified, verification),
                 &verification->request_result);
}

static void verify_stores(struct session *session, const packhash_job_options *options,
                          struct verification *verification) {
    const struct arguments *arguments = session->arguments;
    if (arguments->match || arguments->strip_prefix)
        exit_with_error("verify takes --match and --strip-prefix, or a second namespace, not both");
    if (strcmp(arguments->operands[0], arguments->operands[1]) == 0)
        exit_with_error("verify compares two stores, so the namespaces must differ");
    packhash_store *source = open_with_stored_options(session, ACCESS_READ).handle;
    packhash_store *destination = open_destination(session, ACCESS_READ).handle;
    wait_or_exit(session, source,
                 packhash_verify_stores(source, destination, options, on_verified, verification),
                 &verification->request_result);
}

enum exit_status run_verify(struct session *session, const struct arguments *arguments) {
    packhash_job_options options = make_transfer_options(session);
    options.on_difference = print_difference;
    struct verification verification = {};
    (arguments->operands[1] ? verify_stores : verify_keys)(session, &options, &verification);
    const packhash_verify_report *report = &verification.report;
    log_key_count(report->missing, "missing from the copy");
    log_key_count(report->extra, "only in the copy");
    log_key_count(report->different_values, "with another value");
    log_key_count(report->different_expiry, "with another expiry time");
    log_key_count(report->unreadable, "unreadable; run check for details");
    log_key_count(report->unsettled, "kept changing, and could not be compared");
    log_message("compared %s, and found %s", format_count(report->entries, "entry", "entries").text,
                format_count(report->differences, "difference", "differences").text);
    return report->unsettled > 0     ? STATUS_ERROR
           : report->differences > 0 ? STATUS_PROBLEM
                                     : STATUS_OK;
}
