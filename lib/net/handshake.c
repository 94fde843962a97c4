/* The handshake of a connection, which must succeed before any request is sent. */
#include "net/connection.h"
#include "util/error.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

enum stage { STAGE_AUTH, STAGE_SELECT, STAGE_NAME, STAGE_HELLO, STAGE_PING };

static const char *const stage_names[] = {"AUTH", "SELECT", "CLIENT SETNAME", "HELLO", "PING"};

static struct connection *get_connection(struct handshake *handshake) {
    return CONTAINER_OF(handshake, struct connection, handshake);
}

static packhash_status classify_reply(enum stage stage, const struct command_result *result) {
    enum retry_action retry_action;
    packhash__classify_error(result->message, &retry_action);
    if (result->status == PACKHASH_NO_MEMORY)
        return PACKHASH_DISCONNECTED;
    if (result->status == PACKHASH_OK || result->status == PACKHASH_DISCONNECTED ||
        result->status == PACKHASH_AUTH_FAILED)
        return result->status;
    /* These only show that the server responds and accepts the user. A proxy may lack either. */
    if (stage == STAGE_HELLO || stage == STAGE_PING)
        return strncmp(result->message, "DENIED ", 7) == 0 ? PACKHASH_NO_PERMISSION : PACKHASH_OK;
    if (retry_action != RETRY_NONE)
        return PACKHASH_DISCONNECTED;
    return stage == STAGE_AUTH ? PACKHASH_AUTH_FAILED : result->status;
}

static const redisReply *find_hello_field(const redisReply *hello, const char *name) {
    for (size_t i = 0; hello && hello->type == REDIS_REPLY_ARRAY && i + 1 < hello->elements; i += 2)
        if (bytes_equal(reply_get_bytes(hello->element[i]), packhash_str(name)))
            return hello->element[i + 1];
    return nullptr;
}

static bool hello_field_equals(const redisReply *hello, const char *name, const char *value) {
    const redisReply *field = find_hello_field(hello, name);
    return field && bytes_equal(reply_get_bytes(field), packhash_str(value));
}

/* Redis calls a packed hash with field TTLs "listpackex", but Valkey from 9.2 calls it "listpack".
 * With extended-redis-compatibility, any Valkey claims to be Redis 7.2.4. */
static bool does_encoding_show_field_ttls(const redisReply *hello) {
    const redisReply *version = find_hello_field(hello, "version");
    if (!version || !reply_is_string(version))
        return false;
    if (hello_field_equals(hello, "server", "valkey"))
        return strverscmp(version->str, "9.2") < 0;
    return hello_field_equals(hello, "server", "redis") && strcmp(version->str, "7.2.4") != 0;
}

/* HELLO tells the role to any user, which ROLE and INFO do not. hello is null if it failed. */
static void check_role(struct handshake *handshake, const redisReply *hello) {
    packhash_error *error = &handshake->error;
    enum role role = handshake->settings->role;
    handshake->in_cluster = hello_field_equals(hello, "mode", "cluster");
    if (hello_field_equals(hello, "mode", "sentinel") != (role == ROLE_SENTINEL))
        packhash__set_error(error, PACKHASH_UNSUPPORTED,
                            role == ROLE_SENTINEL
                                ? "the server is not a sentinel, so it needs a redis:// URL"
                                : "the server is a sentinel, so it needs a redis+sentinel:// URL");
    else if (role == ROLE_CLUSTER_NODE && !handshake->in_cluster)
        packhash__set_error(error, PACKHASH_UNSUPPORTED,
                            "the URL has several hosts, but the server is not a node of a cluster");
    else if (role == ROLE_PRIMARY && !hello_field_equals(hello, "role", "master"))
        packhash__set_error(error, PACKHASH_DISCONNECTED,
                            "the server that the sentinel names is not a primary");
}

/* ---- Closing abandoned connections: CLIENT INFO, INFO and CLIENT KILL, all optional ---- */

/* A proxy may close the connection on a command that it does not know. */
enum { MAX_UNANSWERED_INFO_COUNT = 2 };

struct abandoned_connection {
    struct list node;
    struct address server_address;
    struct client_identity identity;
};

static struct abandoned_connection *find_abandoned(const struct handshake *handshake) {
    LIST_EACH (node, handshake->settings->abandoned_connections) {
        struct abandoned_connection *abandoned =
            CONTAINER_OF(node, struct abandoned_connection, node);
        if (packhash__address_equal(&abandoned->server_address, handshake->server_address))
            return abandoned;
    }
    return nullptr;
}

static void free_abandoned(struct abandoned_connection *abandoned) {
    list_remove(&abandoned->node);
    free(abandoned);
}

void packhash__abandoned_connections_free(struct list *connections) {
    LIST_EACH (node, connections)
        free(CONTAINER_OF(node, struct abandoned_connection, node));
    list_init(connections);
}

static bool has_shared_address(const struct client_identity *identity) {
    const char *port = strrchr(identity->address, ':');
    return !port || strcmp(port, ":0") == 0;
}

/* The connection ends with writes in flight, which could still run after newer ones. The next
 * handshake with its address closes it on the server. */
void packhash__handshake_mark_abandoned(struct handshake *handshake) {
    const struct client_identity *identity = &handshake->identity;
    if (identity->id == 0 || (has_shared_address(identity) && !*identity->run_id))
        return;
    struct abandoned_connection *abandoned = malloc(sizeof *abandoned);
    if (!abandoned)
        return;
    *abandoned = (struct abandoned_connection){{}, *handshake->server_address, *identity};
    list_init(&abandoned->node);
    list_move_before(handshake->settings->abandoned_connections, &abandoned->node);
    /* cppcheck-suppress memleak ; the list holds it */
}

/* Returns false, and fails the handshake, if a later attempt may succeed where this command did
 * not. */
static bool check_final_result(struct handshake *handshake, const char *name,
                               const struct command_result *result) {
    enum retry_action retry_action;
    packhash__classify_error(result->message, &retry_action);
    if (retry_action == RETRY_NONE && result->status != PACKHASH_NO_MEMORY)
        return true;
    packhash__set_error(&handshake->error, PACKHASH_DISCONNECTED, "%s failed: %s", name,
                        result->message);
    return false;
}

static void on_kill_reply(struct command_group *group, uint64_t id,
                          const struct command_result *result) {
    struct handshake *handshake = CONTAINER_OF(group, struct handshake, commands);
    if (!check_final_result(handshake, "CLIENT KILL", result))
        return;
    /* Another connection to this address may have been quicker. */
    struct abandoned_connection *abandoned = find_abandoned(handshake);
    if (abandoned && abandoned->identity.id == (int64_t)id)
        free_abandoned(abandoned);
}

static void kill_abandoned(struct handshake *handshake) {
    struct abandoned_connection *abandoned = find_abandoned(handshake);
    if (!abandoned)
        return;
    const struct client_identity *identity = &abandoned->identity;
    if (*identity->run_id && strcmp(identity->run_id, handshake->identity.run_id) != 0) {
        free_abandoned(abandoned);
        return;
    }
    struct resp_writer *writer = packhash__command_group_begin(&handshake->commands, "CLIENT");
    resp_write_text(writer, "KILL");
    resp_write_text(writer, "ID");
    packhash__resp_write_integer(writer, identity->id);
    resp_write_text(writer, "ADDR");
    resp_write_text(writer, identity->address);
    packhash__command_group_send(&handshake->commands, COMMAND_NO_RETRY, on_kill_reply,
                                 (uint64_t)identity->id);
}

/* Copies the word after prefix in a string reply. Returns false if it is absent or does not fit. */
static bool copy_field(char *out, size_t capacity, const redisReply *reply, const char *prefix) {
    const char *start = reply && reply_is_string(reply) ? strstr(reply->str, prefix) : nullptr;
    if (!start)
        return false;
    start += strlen(prefix);
    size_t size = strcspn(start, " \r\n");
    if (size >= capacity)
        return false;
    *bytes_put(out, (packhash_bytes){start, size}) = '\0';
    return true;
}

static void on_server_info(struct command_group *group, uint64_t,
                           const struct command_result *result) {
    struct handshake *handshake = CONTAINER_OF(group, struct handshake, commands);
    copy_field(handshake->identity.run_id, sizeof handshake->identity.run_id, result->reply,
               "run_id:");
    if (find_abandoned(handshake) && check_final_result(handshake, "INFO", result))
        kill_abandoned(handshake);
}

static void identify_server(struct handshake *handshake) {
    const struct abandoned_connection *abandoned = find_abandoned(handshake);
    if ((handshake->identity.id != 0 && has_shared_address(&handshake->identity)) ||
        (abandoned && *abandoned->identity.run_id)) {
        resp_write_text(packhash__command_group_begin(&handshake->commands, "INFO"), "server");
        packhash__command_group_send(&handshake->commands, COMMAND_NO_RETRY, on_server_info, 0);
    } else {
        kill_abandoned(handshake);
    }
}

/* The server sees this address unless there is a proxy or NAT, in which case no client matches. */
static void format_local_address(const struct handshake *handshake, char *out, size_t capacity) {
    struct sockaddr_storage address = {};
    socklen_t size = sizeof address;
    char host[INET6_ADDRSTRLEN];
    char port[sizeof "65535"];
    if (handshake->server_address->port == 0)
        (void)snprintf(out, capacity, "%.120s:0", handshake->server_address->host);
    else if (getsockname(handshake->fd, (struct sockaddr *)&address, &size) == 0 &&
             getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                         NI_NUMERICHOST | NI_NUMERICSERV) == 0)
        (void)snprintf(out, capacity, address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
                       port);
}

static void on_client_info(struct command_group *group, uint64_t id,
                           const struct command_result *result) {
    struct handshake *handshake = CONTAINER_OF(group, struct handshake, commands);
    struct client_identity *identity = &handshake->identity;
    handshake->unanswered_info_count = 0;
    identity->id = (int64_t)id;
    if (!copy_field(identity->address, sizeof identity->address, result->reply, " addr="))
        format_local_address(handshake, identity->address, sizeof identity->address);
    identify_server(handshake);
}

static void identify_client(struct handshake *handshake, const redisReply *hello) {
    const redisReply *id = find_hello_field(hello, "id");
    if (!id || !reply_is_integer(id) || handshake->settings->role == ROLE_SENTINEL)
        return;
    if (handshake->unanswered_info_count++ == MAX_UNANSWERED_INFO_COUNT) {
        handshake->unanswered_info_count = 0;
        identify_server(handshake);
        return;
    }
    resp_write_text(packhash__command_group_begin(&handshake->commands, "CLIENT"), "INFO");
    packhash__command_group_send(&handshake->commands, COMMAND_NO_RETRY, on_client_info,
                                 (uint64_t)id->integer);
}

/* ---- AUTH, SELECT, CLIENT SETNAME and HELLO ---- */

static void set_refusal(struct handshake *handshake, enum stage stage, packhash_status status,
                        const char *message) {
    const struct credentials *credentials = handshake->settings->credentials;
    /* The password that the message may quote is no longer known. */
    if (stage == STAGE_AUTH && connection_has_stale_credentials(get_connection(handshake)))
        packhash__set_error(&handshake->error, status, "AUTH failed");
    else if (status == PACKHASH_AUTH_FAILED && !credentials->password.data &&
             (packhash__error_is(message, "NOAUTH") || packhash__error_is(message, "WRONGPASS")))
        packhash__set_error(&handshake->error, status,
                            "the server requires a password, and none was given (%.*s): put it "
                            "in the URL, or set the option %s",
                            (int)strcspn(message, " "), message,
                            handshake->settings->role == ROLE_SENTINEL ? "sentinel_password"
                                                                       : "password");
    else if (stage == STAGE_AUTH)
        packhash__set_auth_error(&handshake->error, status, credentials, message);
    else
        packhash__set_error(&handshake->error, status, "%s failed: %s", stage_names[stage],
                            message);
}

static void on_handshake_reply(struct command_group *commands, uint64_t stage,
                               const struct command_result *result) {
    struct handshake *handshake = CONTAINER_OF(commands, struct handshake, commands);
    if (handshake->error.status != PACKHASH_OK)
        return;
    packhash_status status = classify_reply((enum stage)stage, result);
    if (status != PACKHASH_OK) {
        set_refusal(handshake, (enum stage)stage, status, result->message);
    } else if (stage == STAGE_HELLO) {
        handshake->is_awaiting_hello = false;
        if (result->reply)
            get_connection(handshake)->pipeline->server_kind = SERVER_IDENTIFIED;
        handshake->encoding_shows_field_ttls = does_encoding_show_field_ttls(result->reply);
        check_role(handshake, result->reply);
        if (handshake->error.status == PACKHASH_OK)
            identify_client(handshake, result->reply);
    }
}

static void on_auth_reply(struct command_group *commands, uint64_t,
                          const struct command_result *result) {
    on_handshake_reply(commands, STAGE_AUTH, result);
}

static void send_hello(struct handshake *handshake, command_cb callback) {
    resp_write_text(packhash__command_group_begin(&handshake->commands, "HELLO"), "2");
    packhash__command_group_send(&handshake->commands, COMMAND_NO_RETRY, callback, STAGE_HELLO);
}

static void send_ping(struct handshake *handshake, command_cb callback) {
    packhash__command_group_begin(&handshake->commands, "PING");
    packhash__command_group_send(&handshake->commands, COMMAND_NO_RETRY, callback, STAGE_PING);
}

/* On a proxy, the pipeline fails those of these commands that cannot be forwarded. */
static void send_greeting(struct handshake *handshake) {
    struct connection *connection = get_connection(handshake);
    const struct credentials *credentials = handshake->settings->credentials;
    const char *name = handshake->settings->options->name;
    struct command_group *commands = &handshake->commands;
    connection->credentials_generation = credentials->generation;
    if (credentials->user.data || credentials->password.data)
        packhash__send_auth(connection, commands, on_auth_reply);
    if (credentials->database != 0) {
        packhash__resp_write_integer(packhash__command_group_begin(commands, "SELECT"),
                                     credentials->database);
        packhash__command_group_send(commands, COMMAND_NO_RETRY, on_handshake_reply, STAGE_SELECT);
    }
    if (name) {
        struct resp_writer *writer = packhash__command_group_begin(commands, "CLIENT");
        resp_write_text(writer, "SETNAME");
        resp_write_text(writer, name);
        packhash__command_group_send(commands, COMMAND_NO_RETRY, on_handshake_reply, STAGE_NAME);
    }
    (handshake->mode == HANDSHAKE_PROXY ? send_ping : send_hello)(handshake, on_handshake_reply);
}

/* ---- Detecting a proxy ---- */

static void on_probe_hello(struct command_group *commands, uint64_t,
                           const struct command_result *) {
    struct handshake *handshake = CONTAINER_OF(commands, struct handshake, commands);
    handshake->is_awaiting_hello = false;
    handshake->next_mode = HANDSHAKE_DIRECT;
    send_greeting(handshake);
}

/* A server that rejects a connection, as in protected mode, sends another error and closes it. */
static void on_probe_ping(struct command_group *commands, uint64_t,
                          const struct command_result *result) {
    struct handshake *handshake = CONTAINER_OF(commands, struct handshake, commands);
    handshake->is_awaiting_hello = result->reply || result->status == PACKHASH_AUTH_FAILED ||
                                   result->status == PACKHASH_NO_PERMISSION;
    if (handshake->is_awaiting_hello) {
        send_hello(handshake, on_probe_hello);
        return;
    }
    on_handshake_reply(commands, STAGE_PING, result);
    on_probe_hello(commands, STAGE_HELLO, result);
}

bool packhash__handshake_handle_close(struct handshake *handshake) {
    if (!handshake->is_awaiting_hello || handshake->settings->role != ROLE_ANY)
        return false;
    handshake->next_mode = handshake->mode == HANDSHAKE_PROBE ? HANDSHAKE_PROXY : HANDSHAKE_PROBE;
    return true;
}

void packhash__handshake_start(struct handshake *handshake, int fd) {
    handshake->fd = fd;
    handshake->identity = (struct client_identity){};
    handshake->in_cluster = false;
    packhash__set_status(&handshake->error, PACKHASH_OK);
    handshake->mode = handshake->next_mode;
    handshake->is_awaiting_hello = handshake->mode == HANDSHAKE_DIRECT;
    get_connection(handshake)->pipeline->server_kind =
        handshake->mode == HANDSHAKE_PROXY ? SERVER_PROXY : SERVER_UNIDENTIFIED;
    /* The address may lead to a server by the next attempt. */
    if (handshake->mode == HANDSHAKE_PROXY)
        handshake->next_mode = HANDSHAKE_PROBE;
    if (handshake->mode == HANDSHAKE_PROBE)
        send_ping(handshake, on_probe_ping);
    else
        send_greeting(handshake);
}
