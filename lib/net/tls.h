/* TLS on OpenSSL. A build has either tls.c or, if configured --without-tls, tls_stub.c. */
#ifndef PACKHASH_NET_TLS_H
#define PACKHASH_NET_TLS_H

#include <packhash/client.h>

/* The largest plaintext of one TLS record. */
enum { TLS_RECORD_SIZE = 16384 };

/* The settings that a client's connections share. */
struct tls;

/* Of one socket. */
struct tls_session {
    struct ssl_st *ssl;      /* null on a plain connection */
    const char *server_name; /* the name or address that the certificate must bear */
    /* Why the session has ended: TLS_FAILED if either side refused the other, else DISCONNECTED. */
    packhash_error error;
};

enum tls_result { TLS_DONE, TLS_NEEDS_READABLE, TLS_NEEDS_WRITABLE, TLS_ENDED };

/* Reads the certificate files now, so that a bad one fails packhash_connect. */
struct tls *packhash__tls_new(const packhash_client_options *options, packhash_error *error);
void packhash__tls_free(struct tls *tls);

/* Does no I/O: the first reads and writes run the handshake. host must outlast the session. Returns
 * false when out of memory. */
bool packhash__tls_open(const struct tls *tls, struct tls_session *session, const char *host,
                        int fd);
/* Sends nothing, and keeps session->error. */
void packhash__tls_close(struct tls_session *session);

/* The caller blocks SIGPIPE around these two, since both can write to the socket.
 *
 * A read takes at most one record from the socket, so no data waits in OpenSSL unseen by the loop.
 */
enum tls_result packhash__tls_read(struct tls_session *session, char buffer[TLS_RECORD_SIZE],
                                   size_t *read_size);
/* Writes until the socket is full. The next call must start with the bytes after written_size,
 * which may have moved. */
enum tls_result packhash__tls_write(struct tls_session *session, packhash_bytes bytes,
                                    size_t *written_size);

#endif
