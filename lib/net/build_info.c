#include <packhash/client.h>

#include <hiredis/hiredis.h>
#include <openssl/opensslv.h>

#define STRINGIFY(token) #token
#define FORMAT_VERSION(major, minor) STRINGIFY(major) "." STRINGIFY(minor)

#ifdef WITH_TLS
#define TLS_INFO "TLS with OpenSSL " FORMAT_VERSION(OPENSSL_VERSION_MAJOR, OPENSSL_VERSION_MINOR)
#else
#define TLS_INFO "no TLS"
#endif

const char *packhash_get_build_info() {
    return "hiredis " FORMAT_VERSION(HIREDIS_MAJOR, HIREDIS_MINOR) ", " TLS_INFO;
}
