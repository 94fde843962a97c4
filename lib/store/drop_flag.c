#include "store/drop_flag.h"

#include "store/store.h"

#include <stdlib.h>
#include <time.h>

/* Of the refreshes that confirm writes, only one in this interval reads the flag. */
enum { MIN_READ_INTERVAL_MS = 100 };

static struct namespace *get_namespace(struct command_group *commands) {
    return CONTAINER_OF(commands, struct namespace, metadata.fetch.commands);
}

struct resp_writer *packhash__begin_drop_flag_command(struct command_group *commands,
                                                      const struct namespace *ns,
                                                      const char *name) {
    struct resp_writer *resp = packhash__begin_metadata_command(commands, ns, name);
    resp_write_text(resp, METADATA_DROP_FIELD);
    return resp;
}

int64_t packhash__get_drop_flag_time_ms(const struct command_result *result) {
    return result->server_time_ms > 0 ? result->server_time_ms : time(nullptr) * INT64_C(1000);
}

void packhash__drop_flag_remove(struct namespace *ns) {
    struct command_group *commands = &ns->metadata.restore_commands;
    packhash__begin_drop_flag_command(commands, ns, "HDEL");
    packhash__command_group_send(commands, COMMAND_WRITES | COMMAND_NO_RETRY, nullptr, 0);
}

/* If the flag is gone by now, the next refresh learns how the drop has ended. */
static void on_flag_time(struct command_group *commands, uint64_t,
                         const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    if (!result->reply || !reply_is_string(result->reply))
        return;
    int64_t renewed_ms;
    if (packhash__parse_integer(reply_get_bytes(result->reply), &renewed_ms) && renewed_ms > 0 &&
        llabs(packhash__get_drop_flag_time_ms(result) - renewed_ms) <= DROP_FLAG_LIFETIME_MS)
        return;
    ns->metadata.fetch.has_drop_flag = false;
    if (namespace_has_writable_store(ns))
        packhash__drop_flag_remove(ns);
}

void packhash__drop_flag_check_expiry(struct namespace *ns) {
    struct metadata_fetch *fetch = &ns->metadata.fetch;
    fetch->has_drop_flag = true;
    packhash__begin_drop_flag_command(&fetch->commands, ns, "HGET");
    packhash__command_group_send(&fetch->commands, COMMAND_TIME_FOR_REPLY, on_flag_time, 0);
}

static void on_flag(struct command_group *commands, uint64_t, const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    ns->metadata.drop_flag_read_ms = ns->metadata.fetch.started_ms;
    if (result->reply && reply_is_string(result->reply))
        packhash__drop_flag_check_expiry(ns);
}

void packhash__drop_flag_check_presence(struct namespace *ns) {
    struct metadata *metadata = &ns->metadata;
    if (metadata->is_stored && !metadata->is_being_dropped &&
        metadata->fetch.started_ms - metadata->drop_flag_read_ms < MIN_READ_INTERVAL_MS)
        return;
    packhash__begin_drop_flag_command(&metadata->fetch.commands, ns, "HGET");
    packhash__command_group_send(&metadata->fetch.commands, 0, on_flag, 0);
}
