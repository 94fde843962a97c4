/* train: adds a codebook that is trained on the store's entries. */
#include "cmd_train.h"

#include "commands.h"
#include "store_sample.h"

packhash_codebook *train_on_entries(const packhash_entry *entries, size_t count) {
    packhash_error error;
    packhash_codebook *codebook = packhash_train_codebook_on_entries(entries, count, &error);
    if (!codebook && error.status != PACKHASH_INVALID)
        exit_with_error("%s", error.message);
    if (!codebook)
        log_message("%s", error.message);
    return codebook;
}

void install_codebook(struct session *session, const struct store *store,
                      packhash_codebook *codebook) {
    struct request_result request_result;
    packhash_request request =
        packhash_add_codebook(store->handle, codebook, on_result, &request_result);
    packhash_codebook_free(codebook);
    wait_or_exit(session, store->handle, request, &request_result);
}

enum exit_status run_train(struct session *session, const struct arguments *arguments) {
    struct store store = open_existing_store(session, ACCESS_WRITE);
    require_compact(&store, "train");
    struct store_sample sample = sample_store(session, &store, 0);
    packhash_codebook *codebook = train_on_entries(sample.entries, sample.count);
    free(sample.entries);
    if (!codebook)
        return STATUS_ERROR;
    confirm_writes(session, store.handle);
    install_codebook(session, &store, codebook);
    confirm_writes(session, store.handle);
    log_message(
        "added a codebook to %s; new writes use it, and repack applies it to the stored values",
        format_quoted(arguments->operands[0]).text);
    return STATUS_OK;
}
