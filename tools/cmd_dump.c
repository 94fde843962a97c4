/* dump: writes every live entry to stdout as CSV. */
#include "buffer.h"
#include "commands.h"
#include "csv_columns.h"
#include "output.h"
#include "store_open.h"

#include <csv.h>
#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

enum { MAX_NUMBER_SIZE = 24, MAX_LOGGED_KEYS = 10 };

struct dump {
    struct request_result request_result;
    packhash_cursor cursor;
    bool done;
    int64_t buckets_done, buckets;
    struct buffer text; /* of one page */
    int64_t entries, unreadable;
};

/* Spaces, tabs and semicolons are quoted too, for other CSV parsers. */
static bool needs_quotes(packhash_bytes field) {
    static const bool special[UCHAR_MAX + 1] = {[','] = true,  ['"'] = true, ['\r'] = true,
                                                ['\n'] = true, [' '] = true, ['\t'] = true,
                                                [';'] = true,  ['\0'] = true};
    const unsigned char *bytes = field.data;
    for (size_t i = 0; i < field.size; i++)
        if (special[bytes[i]])
            return true;
    return field.size == 0;
}

static void append_field(struct buffer *text, packhash_bytes field) {
    if (needs_quotes(field)) {
        size_t capacity = 2 * field.size + 2;
        char *end = buffer_reserve(text, capacity);
        text->size += csv_write(end, capacity, field.size > 0 ? field.data : "", field.size);
    } else {
        buffer_append(text, field.data, field.size);
    }
    buffer_append(text, ",", 1);
}

static void append_entry(struct dump *dump, const packhash_result *entry) {
    if (entry->status != PACKHASH_OK) {
        if (dump->unreadable++ < MAX_LOGGED_KEYS)
            log_message("cannot read %s: %s", format_quoted_bytes(entry->key).text, entry->message);
        return;
    }
    struct buffer *text = &dump->text;
    append_field(text, entry->key);
    append_field(text, entry->value);
    if (entry->number != PACKHASH_NO_EXPIRY) {
        char *end = buffer_reserve(text, MAX_NUMBER_SIZE);
        text->size += (size_t)snprintf(end, MAX_NUMBER_SIZE, "%" PRId64, entry->number);
    }
    buffer_append(text, "\n", 1);
    dump->entries++;
}

static void on_page(const packhash_page *page, void *arg) {
    struct dump *dump = arg;
    set_result(&dump->request_result, page->status, page->message);
    dump->cursor = page->next;
    dump->done = page->done;
    dump->buckets_done = page->buckets_done;
    dump->buckets = page->buckets;
    for (size_t i = 0; i < page->count; i++)
        append_entry(dump, &page->entries[i]);
}

enum exit_status run_dump(struct session *session, const struct arguments *) {
    static const char header[] = DUMP_HEADER "\n";
    struct store store = open_existing_store(session, ACCESS_READ);
    struct dump dump = {};
    bool shows_progress = !isatty(STDOUT_FILENO);
    buffer_append(&dump.text, header, sizeof header - 1);
    /* No request is pending while stdout blocks, so a slow consumer cannot cause a timeout. */
    while (!dump.done && wait_for_request(session, store.handle,
                                          packhash_scan(store.handle, &dump.cursor,
                                                        PACKHASH_SCAN_EXPIRY_TIME, on_page, &dump),
                                          &dump.request_result)) {
        write_output(dump.text.data, dump.text.size);
        dump.text.size = 0;
        if (shows_progress)
            show_progress("dumping", dump.entries, dump.buckets_done, dump.buckets);
    }
    free(dump.text.data);
    if (dump.request_result.status != PACKHASH_OK)
        exit_with_error("%s; the dump is incomplete, with %s", dump.request_result.message,
                        format_count(dump.entries, "entry", "entries").text);
    if (dump.unreadable > 0)
        exit_with_error("the dump lacks %s that cannot be read; run check for details",
                        format_count(dump.unreadable, "entry", "entries").text);
    return STATUS_OK;
}
