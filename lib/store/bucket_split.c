#include "store/bucket_split.h"

#include "store/scripts.h"

#include <stdlib.h>

struct field_target {
    uint32_t child_index, field_index;
    bool is_fragment;
    struct fragment_field fragment_field; /* its own, or the one that its fragments have */
};

/* A head comes before its fragments. */
static int compare_fragment_ids(const void *a, const void *b) {
    const struct field_target *left = a;
    const struct field_target *right = b;
    int order = memcmp(left->fragment_field.id, right->fragment_field.id, FRAGMENT_ID_SIZE);
    return order != 0 ? order : left->is_fragment - right->is_fragment;
}

static void assign_fragments_to_heads(struct field_target *targets, const redisReply *fields) {
    for (size_t i = 0; i < fields->elements; i++) {
        packhash_bytes field = reply_get_bytes(fields->element[i]);
        if (targets[i].is_fragment)
            memcpy(&targets[i].fragment_field, field.data, FRAGMENT_FIELD_SIZE);
        else
            targets[i].fragment_field = packhash__fragment_field_derive(field);
    }
    qsort(targets, fields->elements, sizeof *targets, compare_fragment_ids);
    for (size_t i = 1; i < fields->elements; i++)
        if (targets[i].is_fragment &&
            memcmp(targets[i].fragment_field.id, targets[i - 1].fragment_field.id,
                   FRAGMENT_ID_SIZE) == 0)
            targets[i].child_index = targets[i - 1].child_index;
}

/* A damaged field and a fragment with no head go to the first child, where a check or a sweep
 * still finds them. */
static void assign_children(struct field_target *targets, enum storage_format format,
                            bucket_id bucket, uint32_t target_count, const redisReply *fields) {
    bool has_fragments = false;
    for (uint32_t i = 0; i < fields->elements; i++) {
        uint32_t hash;
        enum field_kind kind =
            packhash__field_hash(format, reply_get_bytes(fields->element[i]), &hash);
        targets[i] = (struct field_target){.field_index = i, .is_fragment = kind == FIELD_FRAGMENT};
        if (kind == FIELD_KEY || kind == FIELD_DIGEST)
            targets[i].child_index = hash % target_count / bucket_get_count(bucket);
        has_fragments |= targets[i].is_fragment;
    }
    if (has_fragments)
        assign_fragments_to_heads(targets, fields);
}

static int compare_targets(const void *a, const void *b) {
    return (int)((const struct field_target *)a)->child_index -
           (int)((const struct field_target *)b)->child_index;
}

void packhash__split_bucket(struct command_group *commands, const struct namespace *ns,
                            bucket_id bucket, uint32_t target_count, const redisReply *fields,
                            command_cb callback) {
    struct field_target *targets = malloc((fields->elements + 1) * sizeof *targets);
    if (!targets) {
        commands->out_of_memory = true;
        return;
    }
    assign_children(targets, ns->layout.format, bucket, target_count, fields);
    qsort(targets, fields->elements, sizeof *targets, compare_targets);

    uint32_t count = bucket_get_count(bucket);
    uint32_t child_count = target_count / count;
    struct resp_writer *resp = packhash__command_group_begin_script(
        commands, &packhash__script_move_bucket, 1 + child_count);
    packhash__write_bucket_name(resp, ns, bucket);
    for (uint32_t child = 0; child < child_count; child++)
        packhash__write_bucket_name(
            resp, ns, make_compact_bucket(target_count, bucket_get_index(bucket) + child * count));
    char marker[MARKER_SIZE];
    packhash__marker_format(target_count, ns->layout.format, marker);
    resp_write_text(resp, marker);
    for (size_t child = 0, end = 0; child < child_count; child++) {
        size_t first = end;
        while (end < fields->elements && targets[end].child_index == child)
            end++;
        packhash__resp_write_unsigned(resp, end - first);
    }
    for (size_t i = 0; i < fields->elements; i++)
        resp_write_bytes(resp, reply_get_bytes(fields->element[targets[i].field_index]));
    packhash__resp_write_unsigned(resp, ns->layout.format != FORMAT_1);
    packhash__command_group_send(commands, COMMAND_NO_RETRY, callback, bucket);
    free(targets);
}

void packhash__write_descendant_names(struct resp_writer *resp, const struct namespace *ns,
                                      bucket_id bucket, uint32_t counts, uint32_t hash) {
    uint32_t count = bucket_get_count(bucket);
    for (; counts != 0; counts -= get_lowest_count(counts)) {
        uint32_t later_count = get_lowest_count(counts);
        packhash__write_bucket_name(
            resp, ns,
            make_compact_bucket(later_count,
                                bucket_get_index(bucket) + hash % later_count / count * count));
    }
}

void packhash__merge_bucket(struct command_group *commands, const struct namespace *ns,
                            bucket_id bucket, const redisReply *fields, command_cb callback) {
    enum storage_format format = ns->layout.format;
    uint32_t later_counts = layout_get_later_counts(&ns->layout, bucket_get_count(bucket));
    size_t entry_count = 0;
    for (size_t i = 0; i < fields->elements; i++)
        entry_count += !is_fragment_field(format, reply_get_bytes(fields->element[i]));
    struct resp_writer *resp = packhash__command_group_begin_script(
        commands, &packhash__script_merge_bucket,
        1 + entry_count * (size_t)__builtin_popcount(later_counts));
    packhash__write_bucket_name(resp, ns, bucket);
    for (size_t i = 0; i < fields->elements; i++) {
        uint32_t hash;
        enum field_kind kind =
            packhash__field_hash(format, reply_get_bytes(fields->element[i]), &hash);
        if (kind != FIELD_FRAGMENT)
            packhash__write_descendant_names(resp, ns, bucket, later_counts,
                                             kind == FIELD_DAMAGED ? 0 : hash);
    }
    char marker[MARKER_SIZE];
    packhash__marker_format(get_lowest_count(later_counts), format, marker);
    resp_write_text(resp, marker);
    packhash__resp_write_unsigned(resp, format != FORMAT_1);
    for (size_t i = 0; i < fields->elements; i++)
        if (!is_fragment_field(format, reply_get_bytes(fields->element[i])))
            resp_write_bytes(resp, reply_get_bytes(fields->element[i]));
    packhash__command_group_send(commands, COMMAND_NO_RETRY, callback, bucket);
}
