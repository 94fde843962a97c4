/* A killed import or migration may leave stale entries in its target. A field of the metadata tells
 * the next run whether the target held data of its own before. docs/format.md lists the fields. */
#include "admin/transfer/transfer.h"

#include <inttypes.h>
#include <stdio.h>

#define COPY_WORD "copy"
#define MERGED_WORD "merged"

enum { TEXT_SIZE = 32 };

static bool keeps_history(const struct transfer *transfer) {
    return transfer->kind == TRANSFER_IMPORT || transfer->kind == TRANSFER_MIGRATE;
}

static struct resp_writer *begin_command(struct transfer *transfer, const char *name) {
    struct resp_writer *resp = packhash__begin_metadata_command(&transfer->base.base.commands,
                                                                transfer->target->store->ns, name);
    resp_write_text(resp, transfer->kind == TRANSFER_IMPORT ? "imported_from" : "migrating_from");
    return resp;
}

/* The source's namespace; or the word, and a hash of the pattern and the prefix. */
static packhash_bytes format_value(const struct transfer *transfer, const char *word,
                                   char text[TEXT_SIZE]) {
    if (transfer->kind == TRANSFER_MIGRATE)
        return transfer->source->store->ns->name;
    packhash_bytes pattern = transfer->scope.pattern;
    (void)snprintf(
        text, TEXT_SIZE, "%s %016" PRIx64, word,
        XXH3_64bits_withSeed(pattern.data, pattern.size, hash_bytes(transfer->scope.prefix)));
    return packhash_str(text);
}

static void on_history(struct command_group *commands, uint64_t user_data,
                       const struct command_result *result) {
    struct transfer *transfer = get_transfer(get_group_job(commands));
    packhash__whole_store_request_on_reply(commands, user_data, result);
    char text[TEXT_SIZE];
    transfer->has_earlier_run =
        result->reply && reply_is_string(result->reply) &&
        bytes_equal(reply_get_bytes(result->reply), format_value(transfer, COPY_WORD, text));
}

void packhash__history_read(struct transfer *transfer) {
    if (!keeps_history(transfer))
        return;
    begin_command(transfer, "HGET");
    packhash__command_group_send(&transfer->base.base.commands, 0, on_history, 0);
}

static bool may_have_extras(const struct transfer *transfer) {
    return transfer->counts.differences[PACKHASH_DIFFERENCE_EXTRA] > 0 ||
           transfer->stores->refuses_scan;
}

void packhash__history_write(struct transfer *transfer, bool is_finished) {
    if (!keeps_history(transfer))
        return;
    if (transfer->kind == TRANSFER_MIGRATE && is_finished) {
        begin_command(transfer, "HDEL");
    } else {
        char text[TEXT_SIZE];
        bool is_copy = transfer->has_earlier_run || !may_have_extras(transfer);
        resp_write_bytes(begin_command(transfer, "HSET"),
                         format_value(transfer, is_copy ? COPY_WORD : MERGED_WORD, text));
    }
    packhash__command_group_send(&transfer->base.base.commands, COMMAND_WRITES,
                                 packhash__whole_store_request_on_reply, 0);
}
