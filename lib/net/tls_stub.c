#include "net/tls.h"

#include "util/error.h"

struct tls *packhash__tls_new(const packhash_client_options *, packhash_error *error) {
    packhash__set_error(error, PACKHASH_UNSUPPORTED,
                        "the URL needs TLS, and this libpackhash was configured --without-tls");
    return nullptr;
}

void packhash__tls_free(struct tls *) {
}

bool packhash__tls_open(const struct tls *, struct tls_session *, const char *, int) {
    return false;
}

void packhash__tls_close(struct tls_session *) {
}

enum tls_result packhash__tls_read(struct tls_session *, char[TLS_RECORD_SIZE], size_t *) {
    return TLS_ENDED;
}

enum tls_result packhash__tls_write(struct tls_session *, packhash_bytes, size_t *) {
    return TLS_ENDED;
}
