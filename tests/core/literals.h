/* For tables of bytes. Needs only the public headers. */
#ifndef PACKHASH_TESTS_CORE_LITERALS_H
#define PACKHASH_TESTS_CORE_LITERALS_H

#include <packhash/status.h>

/* A string literal that may hold NULs, as an initializer and as an expression. */
#define LITERAL(text) {text, sizeof(text) - 1}
#define BYTES(text) ((packhash_bytes)LITERAL(text))

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

/* RFC 4122's variant, in each form. */
#define UUID "f47ac10b-58cc-4372-a567-0e02b2c3d479"
#define UUID_UPPER "F47AC10B-58CC-4372-A567-0E02B2C3D479"
#define UUID_MIXED "F47ac10b-58cc-4372-a567-0e02b2c3d479"
#define UUID_DIGITS "f47ac10b58cc4372a5670e02b2c3d479"
#define UUID_DIGITS_UPPER "F47AC10B58CC4372A5670E02B2C3D479"
#define UUID_BYTES "\xF4\x7A\xC1\x0B\x58\xCC\x43\x72\xA5\x67\x0E\x02\xB2\xC3\xD4\x79"

/* A key that is long in format 2, and 50 bytes from which long values are made. */
#define LONG_KEY "https://downloads.example.org/releases/stable/packages/zstd/linux.tar.gz"
#define TEXT_50 "The quick brown fox jumps over the lazy dog......."

#endif
