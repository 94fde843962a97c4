/* AUTH: its arguments, its errors, and the replacement of the credentials on live connections. */
#ifndef PACKHASH_NET_CREDENTIALS_H
#define PACKHASH_NET_CREDENTIALS_H

#include "net/command.h"
#include "net/url.h"

struct connection;

/* ---- AUTH ---- */

/* Its user_data is credentials->generation. */
void packhash__send_auth(struct connection *connection, struct command_group *commands,
                         command_cb callback);

/* Quotes the server's message without the password. */
void packhash__set_auth_error(packhash_error *error, packhash_status status,
                              const struct credentials *credentials, const char *message);

/* ---- Rotation ---- */

/* Shared by the connections that use the client's credentials, which a sentinel's does not. */
struct credential_rotation {
    struct credentials *credentials;
    char *text; /* holds the user and the password, once they have been replaced */
    size_t text_size;
    struct list connections;
    struct task on_error_change; /* the result of packhash__rotation_get_error may have changed */
};

void packhash__rotation_init(struct credential_rotation *rotation, struct credentials *credentials,
                             void (*on_error_change)(struct task *));
void packhash__rotation_destroy(struct credential_rotation *rotation);

/* Copies the credentials, and sends them on each open connection ahead of its queued commands.
 * user.data is null for the default user. Returns false, and changes nothing, when out of memory.
 */
bool packhash__rotation_replace(struct credential_rotation *rotation, packhash_bytes user,
                                packhash_bytes password);

/* Returns why an open connection still has the former credentials, or null. */
const packhash_error *packhash__rotation_get_error(const struct credential_rotation *rotation);

/* One connection's part in a rotation. A refused AUTH is repeated, since a new password can reach
 * the client before the server. */
struct reauthentication {
    struct list node;
    struct command_group commands;
    struct timer retry;
    packhash_error error; /* of the last AUTH since the handshake */
};

void packhash__reauthentication_init(struct connection *connection);
/* For an open connection. */
void packhash__reauthentication_start(struct connection *connection);
/* Precedes the connection's disconnect. */
void packhash__reauthentication_cancel(struct connection *connection);

#endif
