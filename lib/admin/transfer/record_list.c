#include "admin/transfer/record_list.h"

struct record *packhash__record_list_add(struct record_list *list, packhash_bytes key) {
    struct record *records =
        array_reserve(list->records, &list->capacity, list->count, sizeof *records);
    if (records)
        list->records = records;
    /* One more byte, so that even an empty key points into an allocation. */
    if (!records || !buffer_reserve(&list->bytes, key.size + 1)) {
        list->bytes.failed = true;
        return nullptr;
    }
    struct record *record = &records[list->count++];
    *record = (struct record){.key_offset = list->bytes.size, .key_size = (uint32_t)key.size};
    buffer_append(&list->bytes, key);
    return record;
}

void packhash__record_set_value(struct record_list *list, struct record *record,
                                packhash_bytes value) {
    size_t offset = list->bytes.size;
    if (!buffer_append(&list->bytes, value))
        return;
    record->value_offset = offset;
    record->value_size = (uint32_t)value.size;
    record->state = RECORD_PRESENT;
}

void packhash__record_list_add_copy(struct record_list *list, const struct record_list *from,
                                    const struct record *record) {
    struct record *copy = packhash__record_list_add(list, record_get_key(from, record));
    if (!copy)
        return;
    packhash__record_set_value(list, copy, record_get_value(from, record));
    copy->expires_at_ms = record->expires_at_ms;
    copy->state = record->state;
}

void packhash__record_list_copy_keys(struct record_list *list, const struct record_list *from) {
    record_list_clear(list);
    for (size_t i = 0; i < from->count; i++)
        packhash__record_list_add(list, record_get_key(from, &from->records[i]));
}

void packhash__record_list_free(struct record_list *list) {
    free(list->records);
    buffer_free(&list->bytes);
    *list = (struct record_list){};
}
