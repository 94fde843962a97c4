#include "net/tls.h"

#include "util/error.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

struct tls {
    SSL_CTX *settings;
    char server[]; /* tls_server_name, or "" for each connection's own host */
};

/* OpenSSL would otherwise ask for the passphrase on the terminal, and block. */
static int refuse_passphrase(char *out, int size, int, void *) {
    memset(out, 0, (size_t)size);
    return 0;
}

static const char *get_openssl_reason(unsigned long code) {
    const char *reason = ERR_GET_LIB(code) == ERR_LIB_SYS ? strerror(ERR_GET_REASON(code))
                                                          : ERR_reason_error_string(code);
    return reason ? reason : "unknown error";
}

/* Returns the name of the invalid option, or null. */
static const char *configure_context(struct tls *tls, const packhash_client_options *options) {
    SSL_CTX *settings = tls->settings;
    SSL_CTX_set_min_proto_version(settings, TLS1_2_VERSION);
    SSL_CTX_set_mode(settings, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    /* A connection that merely ends is an outage. RESP itself shows a truncated reply. */
    SSL_CTX_set_options(settings, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_default_passwd_cb(settings, refuse_passphrase);
    SSL_CTX_set_verify(settings,
                       options->flags & PACKHASH_TLS_NO_VERIFY ? SSL_VERIFY_NONE : SSL_VERIFY_PEER,
                       nullptr);

    if (options->tls_server_name && !*options->tls_server_name)
        return "tls_server_name";
    if (options->tls_ca_file
            ? !SSL_CTX_load_verify_locations(settings, options->tls_ca_file, nullptr)
            : !SSL_CTX_set_default_verify_paths(settings))
        return "tls_ca_file";
    if (!options->tls_cert_file)
        return nullptr;
    if (!SSL_CTX_use_certificate_chain_file(settings, options->tls_cert_file))
        return "tls_cert_file";
    const char *key_file = options->tls_key_file ? options->tls_key_file : options->tls_cert_file;
    bool usable = SSL_CTX_use_PrivateKey_file(settings, key_file, SSL_FILETYPE_PEM) &&
                  SSL_CTX_check_private_key(settings);
    return usable ? nullptr : "tls_key_file";
}

struct tls *packhash__tls_new(const packhash_client_options *options, packhash_error *error) {
    const char *server = options->tls_server_name ? options->tls_server_name : "";
    size_t size = strlen(server) + 1;
    struct tls *tls = calloc(1, sizeof *tls + size);
    if (!tls || !(tls->settings = SSL_CTX_new(TLS_client_method()))) {
        free(tls);
        packhash__set_status(error, PACKHASH_NO_MEMORY);
        return nullptr;
    }
    memcpy(tls->server, server, size);
    ERR_clear_error();
    const char *option = configure_context(tls, options);
    if (!option)
        return tls;
    packhash__set_error(error, PACKHASH_TLS_FAILED, "%s cannot be used: %s", option,
                        get_openssl_reason(ERR_peek_error()));
    ERR_clear_error();
    packhash__tls_free(tls);
    return nullptr;
}

void packhash__tls_free(struct tls *tls) {
    if (tls)
        SSL_CTX_free(tls->settings);
    free(tls);
}

/* ---- Sessions ---- */

static bool set_expected_server(const struct tls_session *session) {
    X509_VERIFY_PARAM *checks = SSL_get0_param(session->ssl);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return X509_VERIFY_PARAM_set1_ip_asc(checks, session->server_name) ||
           (X509_VERIFY_PARAM_set1_host(checks, session->server_name, 0) &&
            SSL_set_tlsext_host_name(session->ssl, session->server_name));
}

bool packhash__tls_open(const struct tls *tls, struct tls_session *session, const char *host,
                        int fd) {
    *session = (struct tls_session){.ssl = SSL_new(tls->settings),
                                    .server_name = *tls->server ? tls->server : host};
    bool is_open = session->ssl && set_expected_server(session) && SSL_set_fd(session->ssl, fd);
    if (is_open)
        SSL_set_connect_state(session->ssl);
    ERR_clear_error();
    return is_open;
}

void packhash__tls_close(struct tls_session *session) {
    SSL_free(session->ssl);
    session->ssl = nullptr;
}

/* system_error is the errno of the failed call, or 0 at the end of the stream. */
static void set_session_error(struct tls_session *session, int system_error) {
    long verify_result = SSL_get_verify_result(session->ssl);
    unsigned long code = ERR_peek_error();
    if (verify_result != X509_V_OK && SSL_get_verify_mode(session->ssl) != SSL_VERIFY_NONE)
        packhash__set_error(&session->error, PACKHASH_TLS_FAILED,
                            "the certificate of %.100s was refused: %s", session->server_name,
                            X509_verify_cert_error_string(verify_result));
    else if (code != 0 && !ERR_SYSTEM_ERROR(code))
        packhash__set_error(
            &session->error, PACKHASH_TLS_FAILED, "TLS failed: %s%s", get_openssl_reason(code),
            ERR_GET_REASON(code) == SSL_R_WRONG_VERSION_NUMBER ? " (a plain port needs redis://)"
                                                               : "");
    else
        packhash__set_error(&session->error, PACKHASH_DISCONNECTED, "%s",
                            system_error ? strerror(system_error) : "Server closed the connection");
    ERR_clear_error();
}

/* SSL_get_error takes any entry of the thread's error queue for a failure, so the queue must have
 * been cleared before the call that failed. */
static enum tls_result classify_failure(struct tls_session *session) {
    int system_error = errno;
    int code = SSL_get_error(session->ssl, 0);
    if (code == SSL_ERROR_WANT_READ)
        return TLS_NEEDS_READABLE;
    if (code == SSL_ERROR_WANT_WRITE)
        return TLS_NEEDS_WRITABLE;
    /* A server that refuses the client's certificate sends an alert and resets the connection,
     * which can fail a write before the alert has been read. */
    if (code == SSL_ERROR_SYSCALL && SSL_want_write(session->ssl))
        (void)SSL_peek(session->ssl, &(char){}, 1);
    set_session_error(session, code == SSL_ERROR_SYSCALL ? system_error : 0);
    return TLS_ENDED;
}

enum tls_result packhash__tls_read(struct tls_session *session, char buffer[TLS_RECORD_SIZE],
                                   size_t *read_size) {
    if (session->error.status != PACKHASH_OK)
        return TLS_ENDED;
    ERR_clear_error();
    return SSL_read_ex(session->ssl, buffer, TLS_RECORD_SIZE, read_size)
               ? TLS_DONE
               : classify_failure(session);
}

enum tls_result packhash__tls_write(struct tls_session *session, packhash_bytes bytes,
                                    size_t *written_size) {
    *written_size = 0;
    if (session->error.status != PACKHASH_OK)
        return TLS_ENDED;
    ERR_clear_error();
    for (size_t size; *written_size < bytes.size; *written_size += size)
        if (!SSL_write_ex(session->ssl, (const char *)bytes.data + *written_size,
                          bytes.size - *written_size, &size))
            return classify_failure(session);
    return TLS_DONE;
}
