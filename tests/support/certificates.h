/* Certificates from the openssl command, for servers on loopback. Any failure ends the process. */
#ifndef PACKHASH_SUPPORT_CERTIFICATES_H
#define PACKHASH_SUPPORT_CERTIFICATES_H

#include "support/server.h"

/* Makes NAME.pem, NAME.key and NAME.both, which holds the two, for these names: the authorities ca
 * and stranger; and, signed by ca, client and server. That is valid for STUB_HOST and 127.0.0.1. */
void certificates_create();
void certificates_remove();

/* Valid until certificates_remove. */
const char *get_certificate_path(const char *file_name);

/* The arguments of a server that also serves TLS on port, which is a string. */
#define TLS_SERVER_ARGUMENTS(port)                                                                 \
    "--tls-port", port, "--tls-cert-file", get_certificate_path("server.pem"), "--tls-key-file",   \
        get_certificate_path("server.key"), "--tls-ca-cert-file", get_certificate_path("ca.pem"),  \
        "--tls-auth-clients", "no"

/* Makes a running server serve TLS instead on its port, and updates its url. It asks for a client
 * certificate if requires_certificate is true. */
void server_switch_to_tls(struct test_server *server, bool requires_certificate);

#endif
