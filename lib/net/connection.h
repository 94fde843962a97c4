/* A reconnecting connection for one pipeline: connects, runs the handshake, and retries with
 * backoff after any failure. */
#ifndef PACKHASH_NET_CONNECTION_H
#define PACKHASH_NET_CONNECTION_H

#include "net/connector.h"
#include "net/credentials.h"
#include "net/hiredis_io.h"
#include "net/pipeline.h"
#include "net/tls.h"
#include "net/url.h"

/* The required role of the server. */
enum role {
    ROLE_ANY, /* except a sentinel */
    ROLE_CLUSTER_NODE,
    ROLE_PRIMARY,
    ROLE_SENTINEL,
};

/* A connection as its server sees it. Ids restart with the server, so CLIENT KILL takes the address
 * too. All clients of a Unix socket have one address, so there the server's run_id must match. */
struct client_identity {
    int64_t id; /* 0 if unknown */
    char address[128];
    char run_id[41]; /* empty if the address is unique */
};

/* A proxy such as twemproxy closes the connection on HELLO, but so does a load balancer whose
 * server is down. Only the proxy answers a PING first. */
enum handshake_mode {
    HANDSHAKE_DIRECT, /* all commands at once */
    HANDSHAKE_PROBE,  /* PING, then HELLO, and then the same */
    HANDSHAKE_PROXY,  /* with PING instead of HELLO */
};

struct handshake {
    struct command_group commands;
    const struct connection_settings *settings;
    enum handshake_mode mode, next_mode; /* of this attempt and of the next */
    bool is_awaiting_hello;
    packhash_error error;           /* DISCONNECTED if a retry may succeed */
    bool in_cluster;                /* according to HELLO */
    bool encoding_shows_field_ttls; /* likewise: no hash of the encoding "listpack" has any */

    const struct address *server_address;
    int fd;
    struct client_identity identity;
    unsigned unanswered_info_count; /* consecutive connections that ended on CLIENT INFO */
};

/* See handshake.c. commands completes when the handshake is over. */
void packhash__handshake_start(struct handshake *handshake, int fd);
/* For a connection that the server closed during the handshake, with no error. Returns true if that
 * is a step in detecting a proxy, and the next attempt should follow at once. */
bool packhash__handshake_handle_close(struct handshake *handshake);
void packhash__handshake_mark_abandoned(struct handshake *handshake);
void packhash__abandoned_connections_free(struct list *connections);

/* error->status is OK when the connection opens, DISCONNECTED for an outage, and otherwise a
 * rejection that a retry will probably not fix. */
typedef void (*connection_state_cb)(void *owner, const packhash_error *error);

/* All borrowed. */
struct connection_settings {
    const packhash_client_options *options;
    const struct credentials *credentials;
    const struct tls *tls; /* null for none */
    enum role role;
    struct list *abandoned_connections;   /* shared by all of a client's connections */
    struct credential_rotation *rotation; /* null if it never sends AUTH again */
};

struct connection {
    struct pipeline *pipeline;
    struct connection_settings settings;
    connection_state_cb on_state;
    /* Optional. Sees each reply first, and returns true if it is not for the pipeline. */
    bool (*intercept_reply)(void *owner, const redisReply *reply);
    void *owner;
    struct address address;
    bool has_address;

    struct connector connector;
    struct task connect_done;
    struct hiredis_io io;
    struct handshake handshake;
    struct timer handshake_timeout;
    struct reauthentication reauthentication;
    unsigned credentials_generation; /* of the last that were sent */

    struct task fork_handler;
    struct timer retry;
    int64_t backoff_ms;
    int64_t up_since_ms; /* 0 while down */
    unsigned seed;
    bool stopped;
};

void packhash__connection_init(struct connection *connection, struct pipeline *pipeline,
                               struct connection_settings settings, connection_state_cb on_state,
                               void *owner);

/* Cancels any attempt in progress, and starts one in the next loop iteration. */
void packhash__connection_start(struct connection *connection, const struct address *address);

/* Sets the address of the next attempt. Call it only during the backoff, such as from on_state. */
void packhash__connection_set_address(struct connection *connection, const struct address *address);

/* Disconnects, calls on_state with reason, and schedules the next attempt. */
void packhash__connection_fail_and_reconnect(struct connection *connection, packhash_error reason);

/* For after settings.credentials have changed. A handshake in progress applies them as it ends. */
void packhash__connection_apply_credentials(struct connection *connection);

void packhash__connection_stop(struct connection *connection, const packhash_error *reason);

static inline bool connection_has_stale_credentials(const struct connection *connection) {
    return connection->credentials_generation != connection->settings.credentials->generation;
}

#endif
