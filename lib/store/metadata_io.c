/* The commands that read and write <ns>:layout. */
#include "core/metadata_codec.h"
#include "store/drop_flag.h"
#include "store/namespace.h"
#include "store/scripts.h"
#include "util/error.h"

static struct namespace *get_namespace(struct command_group *commands) {
    return CONTAINER_OF(commands, struct namespace, metadata.fetch.commands);
}

static void set_first_error(const struct namespace *ns, packhash_error *error, const char *verb,
                            packhash_status status, const char *cause) {
    if (error->status == PACKHASH_OK)
        packhash__set_error(error, status, "cannot %s %.64s" METADATA_SUFFIX ": %s", verb,
                            ns->name_storage, *cause ? cause : packhash_strerror(status));
}

static void set_read_error(struct namespace *ns, const struct command_result *result) {
    set_first_error(ns, &ns->metadata.fetch.error, "read",
                    result->reply ? PACKHASH_PROTOCOL_ERROR : result->status, result->message);
}

/* Returns whether the reply is a string. Nil is not an error. */
static bool expect_string(struct namespace *ns, const struct command_result *result) {
    if (!result->reply || !reply_is_value(result->reply))
        set_read_error(ns, result);
    return result->reply && reply_is_string(result->reply);
}

/* ---- Reading ---- */

static void on_layout(struct command_group *commands, uint64_t,
                      const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    struct metadata_fetch *fetch = &ns->metadata.fetch;
    packhash_error error;
    fetch->found = expect_string(ns, result);
    if (fetch->found && packhash__metadata_parse(&fetch->layout, reply_get_bytes(result->reply),
                                                 &error) != PACKHASH_OK)
        set_first_error(ns, &fetch->error, "use", error.status, error.message);
}

/* Returns false if the codec does not have that codebook. */
static bool mark_listed(struct namespace *ns, uint16_t id) {
    struct codebook *codebook = packhash__codec_find(&ns->codec, id);
    if (codebook)
        codebook->usage.is_listed = true;
    return codebook != nullptr;
}

/* A damaged codebook is skipped: only the values that name it are lost. */
static void on_codebook(struct command_group *commands, uint64_t id,
                        const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    if (!expect_string(ns, result) ||
        packhash__codebook_compute_id(reply_get_bytes(result->reply)) != id)
        return;
    if (packhash__metadata_add_codebook(ns, reply_get_bytes(result->reply)) == PACKHASH_NO_MEMORY)
        commands->out_of_memory = true;
    mark_listed(ns, (uint16_t)id);
}

static void on_fields(struct command_group *commands, uint64_t,
                      const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    ns->server.refuses_time |= result->server_time_ms < 0;
    if (!result->reply || !packhash__reply_is_strings(result->reply, 1)) {
        set_read_error(ns, result);
        return;
    }
    struct metadata_fetch *fetch = &ns->metadata.fetch;
    fetch->retired_id_count = 0;
    packhash__maintenance_find_leases(ns, result->reply);
    for (size_t i = 0; i < result->reply->elements; i++) {
        packhash_bytes field = reply_get_bytes(result->reply->element[i]);
        uint16_t id;
        if (packhash__metadata_parse_retired_field(field, &id) &&
            fetch->retired_id_count < sizeof fetch->retired_ids / sizeof id)
            fetch->retired_ids[fetch->retired_id_count++] = id;
        if (bytes_equal(field, packhash_str(METADATA_DROP_FIELD)))
            packhash__drop_flag_check_expiry(ns);
        if (packhash__metadata_parse_codebook_field(field, &id) && !mark_listed(ns, id)) {
            resp_write_bytes(packhash__begin_metadata_command(commands, ns, "HGET"), field);
            packhash__command_group_send(commands, 0, on_codebook, id);
        }
    }
}

static void on_features(struct command_group *commands, uint64_t,
                        const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    packhash__server_info_parse_features(&ns->server, result);
    /* The other nodes may be of an older version. */
    if (namespace_get_router(ns)->cluster && ns->server.delete_method == DELETE_BY_HGETDEL)
        ns->server.delete_method = DELETE_BY_SCRIPT;
}

/* Redis 6.2 cannot run the features script, and would block it while writes are paused. */
static void on_limits(struct command_group *commands, uint64_t,
                      const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    packhash__server_info_parse_limits(&ns->server, result);
    if (ns->server.has_only_ziplists)
        return;
    packhash__write_metadata_name(
        packhash__command_group_begin_script(commands, &packhash__script_features, 1), ns);
    packhash__command_group_send(commands, 0, on_features, 0);
}

static void on_memory_info(struct command_group *commands, uint64_t,
                           const struct command_result *result) {
    struct server_info *server = &get_namespace(commands)->server;
    if (result->reply && result->reply->str)
        server->evicts_any_key = info_evicts_any_key(result->reply->str);
}

void packhash__metadata_fetch(struct namespace *ns, bool with_fields) {
    struct metadata_fetch *fetch = &ns->metadata.fetch;
    struct command_group *commands = &fetch->commands;
    fetch->started_ms = clock_now_ms();
    fetch->error.status = PACKHASH_OK;
    fetch->found = fetch->has_drop_flag = false;
    fetch->has_fields = with_fields;
    for (size_t i = 0; i < ns->codec.count; i++)
        ns->codec.codebooks[i]->usage.is_listed = false;
    if (!with_fields)
        packhash__drop_flag_check_presence(ns);
    resp_write_text(packhash__begin_metadata_command(commands, ns, "HGET"), METADATA_LAYOUT_FIELD);
    packhash__command_group_send(commands, 0, on_layout, 0);
    if (!ns->server.has_queried_limits) {
        struct resp_writer *resp = packhash__command_group_begin(commands, "CONFIG");
        resp_write_text(resp, "GET");
        resp_write_text(resp, "hash-max-*");
        /* In a cluster, all clients thus use one node's limits. */
        packhash__command_group_send_to_slot(commands, ns->metadata_slot, 0, on_limits, 0);
    }
    if (ns->server.is_policy_query_due && ns->layout.format == FORMAT_2_COMPRESS) {
        resp_write_text(packhash__command_group_begin(commands, "INFO"), "memory");
        packhash__command_group_send_to_slot(commands, ns->metadata_slot, 0, on_memory_info, 0);
    }
    ns->server.is_policy_query_due = false;
    if (with_fields) {
        packhash__begin_metadata_command(commands, ns, "HKEYS");
        /* To learn whether TIME is allowed before a request sends it. */
        packhash__command_group_send(
            commands, ns->server.has_queried_limits ? 0 : COMMAND_TIME_FOR_REPLY, on_fields, 0);
    }
}

static bool is_lost(const struct codebook *codebook) {
    return codebook && !codebook->usage.is_listed && !codebook->usage.is_retired;
}

bool packhash__metadata_lacks_codebook(const struct namespace *ns, uint16_t id) {
    return is_lost(packhash__codec_find(&ns->codec, id));
}

bool packhash__metadata_lacks_codebooks(const struct namespace *ns) {
    for (size_t i = 0; i < ns->codec.count; i++)
        if (is_lost(ns->codec.codebooks[i]))
            return true;
    return false;
}

/* ---- Writing. Each command is idempotent, and so may be resent. ---- */

static void on_field_written(struct command_group *commands, uint64_t,
                             const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    if (!result->reply)
        set_first_error(ns, &ns->metadata.fetch.write_error, "write", result->status,
                        result->message);
}

static void add_field(struct namespace *ns, struct command_group *commands, const char *field,
                      packhash_bytes value) {
    struct resp_writer *resp = packhash__begin_metadata_command(commands, ns, "HSETNX");
    resp_write_text(resp, field);
    resp_write_bytes(resp, value);
    if (commands == &ns->metadata.fetch.commands)
        packhash__command_group_send(commands, 0, on_field_written, 0);
    else
        packhash__command_group_send(commands, COMMAND_NO_RETRY, nullptr, 0);
}

void packhash__metadata_write_missing_fields(struct namespace *ns, const struct layout *layout,
                                             struct command_group *commands) {
    if (!ns->metadata.fetch.found) {
        char text[METADATA_TEXT_SIZE];
        packhash__metadata_format(layout, text);
        add_field(ns, commands, METADATA_LAYOUT_FIELD, packhash_str(text));
    }
    for (size_t i = 0; i < ns->codec.count; i++) {
        if (is_lost(ns->codec.codebooks[i])) {
            char field[METADATA_FIELD_SIZE];
            packhash__metadata_format_codebook_field(ns->codec.codebooks[i]->id, field);
            add_field(ns, commands, field, ns->codec.codebooks[i]->stored);
        }
    }
}

void packhash__metadata_replace_layout(struct namespace *ns, const struct layout *expected,
                                       const struct layout *layout, struct command_group *commands,
                                       unsigned flags, command_cb callback) {
    struct resp_writer *resp =
        packhash__command_group_begin_script(commands, &packhash__script_replace_field, 1);
    packhash__write_metadata_name(resp, ns);
    resp_write_text(resp, METADATA_LAYOUT_FIELD);
    char text[METADATA_TEXT_SIZE];
    packhash__metadata_format(expected, text);
    resp_write_text(resp, text);
    packhash__metadata_format(layout, text);
    resp_write_text(resp, text);
    packhash__command_group_send(commands, flags, callback, 0);
}
