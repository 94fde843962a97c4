/* Statuses, errors and byte strings: the vocabulary of every other header. */
#ifndef PACKHASH_STATUS_H
#define PACKHASH_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* X(name, value, text) for each status. A missing key is OK, with found == false. */
#define PACKHASH_STATUS_MAP(X)                                                                     \
    X(OK, 0, "success")                                                                            \
    X(INVALID, -1, "invalid argument")                                                             \
    X(NO_MEMORY, -2, "this process is out of memory")                                              \
    X(QUEUE_FULL, -3, "the client's queue is full")                                                \
    X(DISCONNECTED, -4, "the connection was lost")                                                 \
    X(TIMEOUT, -5, "the deadline passed")                                                          \
    X(CANCELLED, -6, "the request was cancelled")                                                  \
    X(LAYOUT_MISMATCH, -7, "the namespace holds another layout")                                   \
    X(OVERSIZE, -8, "the key or value is too long")                                                \
    X(UNSUPPORTED, -9, "not supported by this server, layout or build")                            \
    X(SERVER_ERROR, -10, "the server returned an error")                                           \
    X(SKIPPED, -11, "the chain stopped before this entry")                                         \
    X(NOT_PENDING, -12, "no such request is pending")                                              \
    X(AUTH_FAILED, -13, "the server refused the credentials")                                      \
    X(NO_PERMISSION, -14, "the user lacks a permission")                                           \
    X(SERVER_FULL, -15, "the server is out of memory")                                             \
    X(READ_ONLY, -16, "the store or the server is read-only")                                      \
    X(CLOSED, -17, "the store or its client is closed or closing")                                 \
    X(PROTOCOL_ERROR, -18, "the server's reply has the wrong shape")                               \
    X(TLS_FAILED, -19, "TLS could not be set up")                                                  \
    X(CORRUPT, -20, "the stored bytes cannot be decoded")                                          \
    X(NOT_A_COUNTER, -21, "the value is not a 64-bit integer, or the sum would not be")            \
    X(CHANGED, -22, "a store was written while it was being copied")                               \
    X(NOT_EMPTY, -23, "the destination holds other entries")                                       \
    X(WRONG_THREAD, -24, "another thread is running the client's event loop")                      \
    X(COMPARE_FAILED, -25, "the key does not hold the expected value")                             \
    X(LOAD_FAILED, -26, "the loader failed")

typedef enum {
#define PACKHASH_STATUS_ENUMERATOR(name, value, text) PACKHASH_##name = (value),
    PACKHASH_STATUS_MAP(PACKHASH_STATUS_ENUMERATOR)
#undef PACKHASH_STATUS_ENUMERATOR
} packhash_status;

/* Why a call that returns an object failed. The message names the cause. */
typedef struct {
    packhash_status status;
    char message[256];
} packhash_error;

/* Any bytes. data may be NULL when size is 0. */
typedef struct {
    const void *data;
    size_t size;
} packhash_bytes;

/* The bytes of a C string, without its NUL and without copying. NULL gives bytes that every call
 * refuses as PACKHASH_INVALID, so that a missing string never stands for the empty key. */
packhash_bytes packhash_str(const char *text);

/* A static description of a status, or of a packhash_request (which is success when positive). */
const char *packhash_strerror(int64_t status);

/* The status's static name without its prefix, such as "TIMEOUT". */
const char *packhash_status_name(int64_t status);

#ifdef __cplusplus
}
#endif
#endif
