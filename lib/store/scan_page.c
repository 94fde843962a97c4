#include "store/scan_page.h"

#include "net/hiredis_io.h"
#include "store/bucket_format.h"
#include "util/buffer.h"
#include "util/error.h"

#include <packhash/expiry.h>

enum { MAX_REORDER_BUFFER_SIZE = 4 << 20 };

/* ---- Entries ---- */

static enum entry_state inspect_entry(const struct scan_page *page,
                                      const struct bucket_chunk *chunk, size_t index,
                                      struct stored_entry *entry) {
    return inspect_scanned_entry(page->request->request.store->ns, &page->request->layout,
                                 chunk->entries[index].field, chunk->entries[index].stored,
                                 chunk->server_time_ms, entry);
}

bool packhash__page_needs_time(const struct scan_page *page, const struct bucket_chunk *chunk) {
    if (chunk->server_time_ms > 0 || !get_bucket_format(&page->request->layout)->has_expiry_headers)
        return false;
    struct stored_entry entry;
    for (size_t i = 0; i < chunk->entry_count; i++)
        if (!is_plain_value(chunk->entries[i].stored) &&
            inspect_entry(page, chunk, i, &entry) == ENTRY_NEEDS_TIME)
            return true;
    return false;
}

/* Returns false when out of memory. */
static bool append_entry(struct scan_page *page, const struct bucket_chunk *chunk,
                         packhash_bytes field, enum entry_state state,
                         const struct stored_entry *stored) {
    packhash_result *entries =
        array_reserve(page->entries, &page->capacity, page->count + 1, sizeof *entries);
    if (!entries)
        return false;
    page->entries = entries;
    struct request *request = &page->request->request;
    const struct layout *layout = &page->request->layout;
    char text[MAX_HEX_DIGITS];
    packhash_entry decoded = {};
    enum decoding decoding = get_bucket_format(layout)->decode_entry(
        &request->store->ns->codec, layout->format, &decoded, field, stored->body, text);
    packhash_bytes key = decoded.key;
    if (state != ENTRY_LIVE ||
        (page->is_strict && !packhash__layout_bucket_contains_key(layout, chunk->bucket, key)))
        decoding = DECODING_FAILED;
    packhash_result *entry = &entries[page->count++];
    *entry = (packhash_result){.found = true, .value = {"", 0}, .message = ""};
    if (page->has_ttls && stored->expires_at_ms <= 0)
        entry->number = PACKHASH_NO_EXPIRY;
    else if (page->has_ttls)
        entry->number = stored->expires_at_ms - (page->ttls_are_times ? 0 : chunk->server_time_ms);
    if (!arena_copy(&request->arena, &entry->key, key))
        return false;
    entry->status =
        packhash__keep_decoded_value(request, decoding, decoded.value, false, &entry->value);
    if (entry->status != PACKHASH_OK)
        entry->message = state == ENTRY_NEEDS_CODEBOOK ? LOST_CODEBOOK_MESSAGE
                                                       : packhash_strerror(entry->status);
    page->size += key.size + entry->value.size;
    return entry->status != PACKHASH_NO_MEMORY;
}

/* range is the first entry's index and, in its low half, their count. */
static void on_ttls(struct command_group *commands, uint64_t range,
                    const struct command_result *result) {
    struct whole_store_request *request = get_group_request(commands);
    const struct scan_page *page = commands->context;
    size_t count = (uint32_t)range;
    /* Not from the features script: a user who may run no script must still get every TTL. */
    if (result->status == PACKHASH_UNSUPPORTED) {
        request->request.store->ns->server.lacks_field_expiry = true;
    } else if (!result->reply || !packhash__reply_is_integers(result->reply, count)) {
        packhash__whole_store_request_set_error(request, result);
    } else {
        for (size_t i = 0; i < count; i++) {
            packhash_result *entry = &page->entries[(range >> 32) + i];
            entry->number = result->reply->element[i]->integer;
            entry->found = entry->number > 0 || entry->number == PACKHASH_NO_EXPIRY;
        }
    }
}

static void read_ttls(struct scan_page *page, bucket_id bucket, size_t first_index) {
    struct command_group *commands = &page->request->commands;
    struct resp_writer *resp =
        packhash__begin_bucket_command(commands, page->request->request.store->ns,
                                       page->ttls_are_times ? "HPEXPIRETIME" : "HPTTL", bucket);
    resp_write_text(resp, "FIELDS");
    packhash__resp_write_unsigned(resp, page->count - first_index);
    for (size_t i = first_index; i < page->count; i++)
        resp_write_bytes(resp, page->entries[i].key);
    commands->context = page;
    packhash__command_group_send(commands, 0, on_ttls,
                                 (uint64_t)first_index << 32 | (page->count - first_index));
}

void packhash__page_add_chunk(struct scan_page *page, const struct bucket_chunk *chunk) {
    struct whole_store_request *request = page->request;
    const struct layout *layout = &request->layout;
    size_t first_index = page->count;
    for (size_t i = 0; i < chunk->entry_count; i++) {
        packhash_bytes field = chunk->entries[i].field;
        struct stored_entry stored;
        enum entry_state state = inspect_entry(page, chunk, i, &stored);
        bool lacks_codebook = state == ENTRY_NEEDS_CODEBOOK;
        page->lacks_codebook |=
            lacks_codebook && (may_evict_codebooks(layout) || !page->counts_only);
        bool is_absent = state == ENTRY_EXPIRED ||
                         (lacks_codebook && evicts_codebooks(request->request.store->ns, layout));
        if (is_absent || page->counts_only) {
            page->count += !is_absent;
            page->size += field.size + stored.body.size;
        } else if (!append_entry(page, chunk, field, state, &stored)) {
            packhash__set_status(&request->error, PACKHASH_NO_MEMORY);
            return;
        }
    }
    if (page->has_ttls && page->count > first_index &&
        !get_bucket_format(&request->layout)->has_expiry_headers &&
        !request->request.store->ns->server.lacks_field_expiry)
        read_ttls(page, chunk->bucket, first_index);
}

void packhash__page_remove_missing(struct scan_page *page) {
    if (!page->has_ttls)
        return;
    size_t kept_count = 0;
    for (size_t i = 0; i < page->count; i++)
        if (page->entries[i].found)
            page->entries[kept_count++] = page->entries[i];
    page->count = kept_count;
}

/* ---- The reorder buffer ---- */

void packhash__reorder_buffer_add(struct reorder_buffer *buffer, size_t position, size_t count,
                                  const struct command_result *result) {
    if ((result->reply && !result->pooled) || buffer->size > MAX_REORDER_BUFFER_SIZE)
        return;
    if (!buffer->results && !(buffer->results = calloc(count, sizeof *buffer->results)))
        return;
    buffer->count = count;
    buffer->results[position] = result->reply ? *result : make_wrong_type_result();
    if (!result->reply)
        return;
    packhash__reply_retain(result->reply);
    uint64_t hscan_cursor;
    const redisReply *pairs = packhash__reply_parse_scan(result->reply, &hscan_cursor);
    for (size_t i = 0; pairs && i < pairs->elements; i++)
        buffer->size += sizeof(redisReply) + pairs->element[i]->len;
}

void packhash__reorder_buffer_clear(struct reorder_buffer *buffer) {
    for (size_t i = 0; i < buffer->count; i++)
        packhash__reply_release((redisReply *)buffer->results[i].reply);
    free(buffer->results);
    *buffer = (struct reorder_buffer){};
}
