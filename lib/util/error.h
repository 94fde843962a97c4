/* Filling in a packhash_error, and reading an options struct. */
#ifndef PACKHASH_UTIL_ERROR_H
#define PACKHASH_UTIL_ERROR_H

#include <packhash/status.h>

/* Returns status. error may be null. */
[[gnu::format(printf, 3, 4)]] packhash_status
packhash__set_error(packhash_error *error, packhash_status status, const char *format, ...);

/* packhash__set_error with the status's own text. */
packhash_status packhash__set_status(packhash_error *error, packhash_status status);

/* Copies a caller's options struct, which may be null or from another release, into ours. */
packhash_status packhash__copy_options(void *ours, size_t size, const void *theirs,
                                       packhash_error *error);

#endif
