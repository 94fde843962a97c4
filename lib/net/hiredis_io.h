/* Drives an owned hiredis context from the loop table. Every use of hiredis's internals is in this
 * module.
 *
 * Unlike hiredis's adapters it writes at once, and watches for writability only when the socket is
 * full. That saves four changes to the loop's interest list per round trip. */
#ifndef PACKHASH_NET_HIREDIS_IO_H
#define PACKHASH_NET_HIREDIS_IO_H

#include "net/scheduler.h"
#include "net/tls.h"

#include <hiredis/async.h>

struct hiredis_io {
    struct scheduler *scheduler;
    void (*on_reply)(struct hiredis_io *io, const redisReply *reply);
    /* hiredis is about to free the context, which still holds the error. */
    void (*on_closed)(struct hiredis_io *io, const redisContext *context);

    redisAsyncContext *context; /* null when closed */
    void *watch;
    bool has_output, is_watching_writable;
    bool is_writing;
    bool has_received_reply;
    struct tls_session tls; /* after on_closed too, its error is that of the last context */
    bool tls_read_needs_writable;
    struct task write;
};

void packhash__hiredis_io_init(struct hiredis_io *io, struct scheduler *scheduler,
                               void (*on_reply)(struct hiredis_io *, const redisReply *),
                               void (*on_closed)(struct hiredis_io *, const redisContext *));

/* Takes the context even when it fails, which is for lack of memory. tls is null for a plain
 * connection, and host must outlast the context. */
bool packhash__hiredis_io_open(struct hiredis_io *io, redisAsyncContext *context,
                               const struct tls *tls, const char *host);

/* Frees the context, if there is one, without calling on_closed. The socket is reset, which
 * discards the writes in its send buffer. */
void packhash__hiredis_io_close(struct hiredis_io *io);

/* Reads from the open context once, without waiting for the loop. Returns true if that leaves a
 * reply incomplete. */
bool packhash__hiredis_io_read(struct hiredis_io *io);

/* Queues a formatted command on the open context, without a hiredis callback. */
bool packhash__hiredis_append(redisAsyncContext *context, packhash_bytes text);

/* Writes what the socket takes of the queued commands, and calls nothing back. An error is left for
 * the write that packhash__hiredis_append has scheduled. */
void packhash__hiredis_write_early(redisAsyncContext *context);

/* Keeps an outermost reply of an owned context valid until a matching packhash__reply_release. */
redisReply *packhash__reply_retain(const redisReply *reply);
void packhash__reply_release(void *reply);

/* ---- For borrowed contexts too ---- */

struct io_sample {
    size_t unsent_size;    /* bytes in hiredis's and the kernel's output buffers */
    uint64_t reader_state; /* 0 between replies; else it changes as more of a reply arrives */
    bool is_foreign_reply; /* the next reply goes to a callback of the context's owner */
};

/* Makes one system call. callback is the one that our commands on a borrowed context use. */
struct io_sample packhash__hiredis_sample(const redisAsyncContext *context,
                                          redisCallbackFn *callback);

bool packhash__hiredis_is_closed_by_peer(const redisContext *context);

/* Frees a callback's reply if the context's owner has told hiredis not to. */
void packhash__hiredis_release_borrowed_reply(const redisAsyncContext *context, void *reply);

/* Returns why context cannot be borrowed, as a predicate such as "is closing", or null. */
const char *packhash__hiredis_check_borrowable(const redisAsyncContext *context);

#endif
