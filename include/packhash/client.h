/* The client: the connections to a server or a cluster, for any number of stores on one thread. */
#ifndef PACKHASH_CLIENT_H
#define PACKHASH_CLIENT_H

#include <packhash/loop.h>
#include <packhash/result.h>

#ifdef __cplusplus
extern "C" {
#endif

struct redisAsyncContext;
typedef struct packhash_client packhash_client;

typedef enum {
    PACKHASH_STATE_DISCONNECTED, /* a connection was lost, or an attempt at one failed */
    PACKHASH_STATE_CONNECTED,    /* the handshake succeeded, or a context was attached */
    /* Some of a cluster's primaries are connected, and some are not; or an open connection was
     * refused the credentials of packhash_set_credentials. */
    PACKHASH_STATE_DEGRADED
} packhash_state;

/* reason is never NULL. Unless CONNECTED, it holds the server's or the system's message. */
typedef void (*packhash_state_cb)(packhash_state state, const packhash_error *reason, void *arg);
typedef void (*packhash_drain_cb)(void *arg);
/* Sees each context of packhash_connect once its socket is connected, before any command. It may
 * set socket options or start TLS; it must not send on the context, attach it to a loop, keep it or
 * free it. Returning anything but PACKHASH_OK abandons the attempt, and another follows. */
typedef packhash_status (*packhash_context_cb)(struct redisAsyncContext *context, void *arg);

/* packhash_client_options.flags */
enum { PACKHASH_TLS_NO_VERIFY = 1 /* accept any certificate for any name */ };

/* Start from packhash_default_client_options(). Zero means "omitted". Strings are copied. */
typedef struct packhash_client_options {
    size_t struct_size;
    int64_t timeout_ms;         /* the longest that a request may make no progress; 5,000 */
    size_t max_queued_requests; /* 1,000,000 */
    size_t max_queued_bytes;    /* inputs and bookkeeping of pending requests; 256 MiB */
    packhash_state_cb on_state;
    packhash_drain_cb on_drain; /* follows a PACKHASH_QUEUE_FULL, once the queue has capacity */
    packhash_context_cb on_context;
    void *arg; /* passed to those three */

    /* The rest is for packhash_connect alone. */
    int64_t connect_timeout_ms; /* for DNS, each connect attempt and the handshake; 2,000 */
    int64_t min_backoff_ms;     /* between attempts, doubling, with jitter; 50 */
    int64_t max_backoff_ms;     /* 1,000 */
    const char *user;           /* these two replace the URL's */
    const char *password;
    const char *name;            /* for CLIENT SETNAME; none */
    const char *tls_ca_file;     /* PEM; the system's trust store */
    const char *tls_cert_file;   /* PEM client certificate, with its chain */
    const char *tls_key_file;    /* its unencrypted key; tls_cert_file */
    const char *tls_server_name; /* the name that the certificate must bear; each host's own */
    uint64_t flags;
    const char *sentinel_user; /* these two replace those in a redis+sentinel:// URL */
    const char *sentinel_password;
} packhash_client_options;

static inline packhash_client_options packhash_default_client_options(void) {
    packhash_client_options options = {sizeof(packhash_client_options),
                                       0,
                                       0,
                                       0,
                                       NULL,
                                       NULL,
                                       NULL,
                                       NULL,
                                       0,
                                       0,
                                       0,
                                       NULL,
                                       NULL,
                                       NULL,
                                       NULL,
                                       NULL,
                                       NULL,
                                       NULL,
                                       0,
                                       NULL,
                                       NULL};
    return options;
}

/* Makes a client that connects in the background, and again whenever it must. Requests may be
 * submitted at once, and wait within their deadlines. After a fork, the child reconnects, and its
 * copies of the pending requests fail as PACKHASH_DISCONNECTED. The URL is one of
 *
 *     redis://[[user:]password@]host[:port][,host[:port]...][/database]
 *     redis+sentinel://[[user:]password@]host[:port][,host[:port]...]/service[/database]
 *                      [?sentinel_user=user&sentinel_password=password]
 *     unix://[[user:]password@]/path[?db=database]
 *
 * with rediss for redis to use TLS; valkey and valkeys mean the same. A cluster or a proxy is
 * recognised, and several hosts are a cluster's seeds.
 * Returns NULL on a bad argument or an unreadable TLS file. options and error may be NULL. */
packhash_client *packhash_connect(packhash_loop loop, const char *url,
                                  const packhash_client_options *options, packhash_error *error);

/* Replaces the credentials, for open connections and later ones. user may be NULL, for the default
 * user. The strings are copied, and each open connection sends AUTH ahead of its unsent commands.
 * If the server refuses that, the connection goes on with the former credentials and repeats it
 * every max_backoff_ms, and on_state gets PACKHASH_STATE_DEGRADED until it succeeds. The sentinels'
 * credentials do not change. Returns PACKHASH_INVALID if password is NULL or client came from
 * packhash_borrow. */
packhash_status packhash_set_credentials(packhash_client *client, const char *user,
                                         const char *password);

/* Makes a client on the caller's context, which is already attached to the same loop and stays the
 * caller's. Detach or free the client before redisAsyncFree, and in the context's disconnect and
 * failed-connect callbacks. While attached, do not SELECT, SUBSCRIBE or leave a MULTI open across
 * loop turns. Returns NULL on a bad argument, or a context that has failed, is closing, subscribed
 * or monitoring. It cannot serve a cluster: requests fail as PACKHASH_UNSUPPORTED. options and
 * error may be NULL. */
packhash_client *packhash_borrow(packhash_loop loop, struct redisAsyncContext *context,
                                 const packhash_client_options *options, packhash_error *error);

/* Detaches the borrowed context, if there is one. Writes in flight fail asynchronously, with
 * maybe_applied; other requests wait for packhash_attach within their deadlines. */
void packhash_detach(packhash_client *client);

/* Gives a detached client its next context. PACKHASH_INVALID if the client is attached, came from
 * packhash_connect, or packhash_borrow would refuse the context. */
packhash_status packhash_attach(packhash_client *client, struct redisAsyncContext *context);

/* Refuses new requests, lets pending ones finish, cancels those left deadline_ms from now, and
 * disconnects or detaches. The callback then gets PACKHASH_OK, or PACKHASH_TIMEOUT with the number
 * cancelled. The client must still be freed. Returns PACKHASH_CLOSED the second time. */
packhash_status packhash_shutdown(packhash_client *client, int64_t deadline_ms,
                                  packhash_cb callback, void *arg);

/* Frees a client. It runs every pending callback as PACKHASH_CANCELLED, and leaves nothing on the
 * loop. Stores still open refuse everything until they are closed. It may be called from any
 * callback, a cancelled one too. Does nothing with NULL. */
void packhash_client_free(packhash_client *client);

/* Explains the last call that the client or one of its stores refused. After PACKHASH_INVALID, the
 * message names the argument. Like errno, it is meaningful only directly after a refusal, and not
 * after PACKHASH_WRONG_THREAD. Never returns NULL; the result lasts until the next call. */
const packhash_error *packhash_client_get_last_error(const packhash_client *client);

/* Returns a static description of the library's build, such as "hiredis 0.14, TLS with
 * OpenSSL 3.0". It ends in "no TLS" if the library was configured without it. */
const char *packhash_get_build_info(void);

#ifdef __cplusplus
}
#endif
#endif
