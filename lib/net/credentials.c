#include "net/credentials.h"

#include "net/connection.h"
#include "util/error.h"

#include <stdlib.h>

/* ---- AUTH ---- */

void packhash__send_auth(struct connection *connection, struct command_group *commands,
                         command_cb callback) {
    const struct credentials *credentials = connection->settings.credentials;
    /* A proxy takes only a password, which is the default user's. */
    bool omits_user = connection->pipeline->server_kind == SERVER_PROXY &&
                      bytes_equal(credentials->user, packhash_str("default"));
    struct resp_writer *writer = packhash__command_group_begin(commands, "AUTH");
    if (credentials->user.data && !omits_user)
        resp_write_bytes(writer, credentials->user);
    resp_write_bytes(writer, credentials->password);
    packhash__command_group_send(commands, COMMAND_NO_RETRY, callback, credentials->generation);
}

/* A server that does not know AUTH quotes its arguments back, perhaps cut short or reworded. Every
 * such text has a quotation mark before the password. */
static int get_redacted_length(const char *message, packhash_bytes password) {
    size_t length = strcspn(message, "'`\"");
    const char *quoted =
        password.size > 0 ? memmem(message, length, password.data, password.size) : nullptr;
    return (int)(quoted ? (size_t)(quoted - message) : length);
}

void packhash__set_auth_error(packhash_error *error, packhash_status status,
                              const struct credentials *credentials, const char *message) {
    const char *hint =
        !credentials->lacks_colon || status != PACKHASH_AUTH_FAILED ? ""
        : credentials->user.data
            ? " (the URL has no colon before its @ and a password was given separately, so that "
              "part was sent as the user)"
            : " (the URL has no colon before its @, so that part was sent as the password; a user "
              "needs user:password@)";
    packhash__set_error(error, status, "AUTH failed: %.*s%s",
                        get_redacted_length(message, credentials->password), message, hint);
}

/* ---- One connection ---- */

static void set_reauthentication_error(struct connection *connection, const packhash_error *error) {
    packhash_error *previous = &connection->reauthentication.error;
    if (previous->status != error->status)
        packhash__task_post(connection->pipeline->sink.scheduler,
                            &connection->settings.rotation->on_error_change);
    *previous = *error;
}

static void on_auth_reply(struct command_group *commands, uint64_t generation,
                          const struct command_result *result) {
    struct connection *connection =
        CONTAINER_OF(commands, struct connection, reauthentication.commands);
    const struct credentials *credentials = connection->settings.credentials;
    /* A later AUTH is pending. */
    if (generation != credentials->generation)
        return;
    packhash_error error = {PACKHASH_OK, ""};
    if (!result->reply)
        packhash__set_auth_error(&error, PACKHASH_AUTH_FAILED, credentials, result->message);
    set_reauthentication_error(connection, &error);
}

static void on_auth_complete(struct task *task) {
    struct connection *connection =
        CONTAINER_OF(task, struct connection, reauthentication.commands.on_complete);
    struct reauthentication *reauthentication = &connection->reauthentication;
    if (reauthentication->commands.out_of_memory || reauthentication->error.status != PACKHASH_OK)
        packhash__timer_start(connection->pipeline->sink.scheduler, &reauthentication->retry,
                              clock_now_ms() + connection->settings.options->max_backoff_ms);
    packhash__command_group_cancel(&reauthentication->commands);
}

static void retry_auth(struct task *task) {
    packhash__reauthentication_start(
        CONTAINER_OF(task, struct connection, reauthentication.retry.task));
}

void packhash__reauthentication_init(struct connection *connection) {
    struct reauthentication *reauthentication = &connection->reauthentication;
    packhash__command_group_init(&reauthentication->commands, &connection->pipeline->sink,
                                 PRIORITY_HANDSHAKE, on_auth_complete);
    task_init(&reauthentication->retry.task, retry_auth);
    list_init(&reauthentication->node);
    if (connection->settings.rotation)
        list_move_before(&connection->settings.rotation->connections, &reauthentication->node);
}

void packhash__reauthentication_start(struct connection *connection) {
    task_cancel(&connection->reauthentication.retry.task);
    connection->credentials_generation = connection->settings.credentials->generation;
    packhash__send_auth(connection, &connection->reauthentication.commands, on_auth_reply);
}

void packhash__reauthentication_cancel(struct connection *connection) {
    packhash__command_group_cancel(&connection->reauthentication.commands);
    task_cancel(&connection->reauthentication.retry.task);
    set_reauthentication_error(connection, &(packhash_error){PACKHASH_OK, ""});
}

/* ---- All of a client's connections ---- */

void packhash__rotation_init(struct credential_rotation *rotation, struct credentials *credentials,
                             void (*on_error_change)(struct task *)) {
    *rotation = (struct credential_rotation){.credentials = credentials};
    list_init(&rotation->connections);
    task_init(&rotation->on_error_change, on_error_change);
}

void packhash__rotation_destroy(struct credential_rotation *rotation) {
    if (rotation->text)
        explicit_bzero(rotation->text, rotation->text_size);
    free(rotation->text);
}

static struct connection *get_connection(struct list *node) {
    return CONTAINER_OF(node, struct connection, reauthentication.node);
}

bool packhash__rotation_replace(struct credential_rotation *rotation, packhash_bytes user,
                                packhash_bytes password) {
    size_t size = user.size + password.size + 2;
    char *text = malloc(size);
    if (!text)
        return false;
    char *cursor = text;
    struct credentials *credentials = rotation->credentials;
    credentials->user = user.data ? bytes_copy(&cursor, user) : user;
    credentials->password = bytes_copy(&cursor, password);
    credentials->lacks_colon = false;
    credentials->generation++;
    packhash__rotation_destroy(rotation);
    rotation->text = text;
    rotation->text_size = size;
    LIST_EACH (node, &rotation->connections)
        packhash__connection_apply_credentials(get_connection(node));
    return true;
}

const packhash_error *packhash__rotation_get_error(const struct credential_rotation *rotation) {
    LIST_EACH (node, &rotation->connections) {
        const packhash_error *error = &get_connection(node)->reauthentication.error;
        if (error->status != PACKHASH_OK)
            return error;
    }
    return nullptr;
}
