#include "net/hiredis_io.h"

#include "util/sigpipe.h"

#include <hiredis/sds.h>
#include <linux/sockios.h>
#include <openssl/err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* ---- The reply arena ---- */

/* hiredis allocates twice for each string of a reply, which is most of what a large batch costs the
 * client. On an owned context, a reply and its elements share a few chunks instead. */

/* For each element of an array: a redisReply, and a short string. */
enum { ELEMENT_SIZE_ESTIMATE = sizeof(redisReply) + 40, MAX_CHUNK_SIZE = 96 * 1024 };

struct chunk {
    struct chunk *next;
};

/* The outermost reply, which owns the memory of those inside it. */
struct root_reply {
    redisReply reply;
    struct chunk *chunks;
    char *free_start;
    size_t free_size, chunk_size;
    unsigned reference_count;
};

static size_t align_size(size_t size) {
    return (size + alignof(redisReply) - 1) & ~(alignof(redisReply) - 1);
}

static void *allocate_in_arena(struct root_reply *root, size_t size) {
    if (size > root->free_size) {
        size_t free_size = size > root->chunk_size / 2 ? size : root->chunk_size;
        struct chunk *chunk = malloc(align_size(sizeof *chunk) + free_size);
        if (!chunk)
            return nullptr;
        chunk->next = root->chunks;
        root->chunks = chunk;
        char *start = (char *)chunk + align_size(sizeof *chunk);
        if (free_size == size)
            return start;
        root->free_start = start;
        root->free_size = free_size;
    }
    root->free_start += size;
    root->free_size -= size;
    return root->free_start - size;
}

static struct root_reply *get_root(const redisReadTask *task) {
    while (task->parent)
        task = task->parent;
    return task->obj;
}

/* Allocates a reply with payload_size extra bytes, and links it to its parent. */
static inline redisReply *create_reply(const redisReadTask *task, size_t payload_size,
                                       void **payload) {
    size_t prefix_size = task->parent ? sizeof(redisReply) : sizeof(struct root_reply);
    size_t size = align_size(prefix_size + payload_size);
    redisReply *reply;
    if (task->parent) {
        reply = allocate_in_arena(get_root(task), size);
        ((redisReply *)task->parent->obj)->element[task->idx] = reply;
    } else if ((reply = malloc(size))) {
        *(struct root_reply *)reply = (struct root_reply){.reference_count = 1};
    }
    if (reply) {
        *reply = (redisReply){.type = task->type};
        *payload = (char *)reply + prefix_size;
    }
    return reply;
}

static void *create_string(const redisReadTask *task, char *text, size_t size) {
    void *copy;
    redisReply *reply = create_reply(task, size + 1, &copy);
    if (reply) {
        reply->str = memcpy(copy, text, size);
        reply->str[size] = '\0';
        reply->len = size;
    }
    return reply;
}

#if HIREDIS_MAJOR >= 1
typedef size_t element_count;
#else
typedef int element_count;
#endif

static void *create_array(const redisReadTask *task, element_count elements) {
    size_t count = (size_t)elements;
    void *pointers;
    redisReply *reply = count < SIZE_MAX / ELEMENT_SIZE_ESTIMATE
                            ? create_reply(task, count * sizeof(void *), &pointers)
                            : nullptr;
    if (!reply)
        return nullptr;
    reply->element = pointers;
    reply->elements = count;
    struct root_reply *root = task->parent ? get_root(task) : (struct root_reply *)reply;
    root->chunk_size += count * ELEMENT_SIZE_ESTIMATE;
    if (root->chunk_size > MAX_CHUNK_SIZE)
        root->chunk_size = MAX_CHUNK_SIZE;
    return reply;
}

static void *create_integer(const redisReadTask *task, long long number) {
    void *unused;
    redisReply *reply = create_reply(task, 0, &unused);
    if (reply)
        reply->integer = number;
    return reply;
}

static void *create_nil(const redisReadTask *task) {
    redisReply *reply = create_integer(task, 0);
    if (reply)
        reply->type = REDIS_REPLY_NIL;
    return reply;
}

/* We never ask for RESP3, but a server could send it all the same. */
#if HIREDIS_MAJOR >= 1
static void *create_double(const redisReadTask *task, double, char *text, size_t size) {
    return create_string(task, text, size);
}

static void *create_bool(const redisReadTask *task, int value) {
    return create_integer(task, value);
}
#endif

redisReply *packhash__reply_retain(const redisReply *reply) {
    struct root_reply *root = (struct root_reply *)reply;
    root->reference_count++;
    return &root->reply;
}

void packhash__reply_release(void *reply) {
    struct root_reply *root = reply;
    if (root && --root->reference_count > 0)
        return;
    while (root && root->chunks) {
        struct chunk *chunk = root->chunks;
        root->chunks = chunk->next;
        free(chunk);
    }
    free(root);
}

static void install_reply_arena(redisContext *context) {
    static const redisReplyObjectFunctions functions = {.createString = create_string,
                                                        .createArray = create_array,
                                                        .createInteger = create_integer,
                                                        .createNil = create_nil,
#if HIREDIS_MAJOR >= 1
                                                        .createDouble = create_double,
                                                        .createBool = create_bool,
#endif
                                                        .freeObject = packhash__reply_release};
    context->reader->fn = (redisReplyObjectFunctions *)&functions;
}

/* ---- Reading and writing ---- */

enum { MAX_IDLE_OUTPUT_CAPACITY = 1 << 20 };

static void detach_context(struct hiredis_io *io) {
    /* hiredis may go on to call these, by which time they could serve another context. */
    memset(&io->context->ev, 0, sizeof io->context->ev);
    io->context = nullptr;
    if (io->watch)
        io->scheduler->loop.ops->watch_free(io->watch);
    io->watch = nullptr;
    task_cancel(&io->write);
    packhash__tls_close(&io->tls);
}

static void on_cleanup(void *arg) {
    struct hiredis_io *io = arg;
    const redisContext *context = &io->context->c;
    detach_context(io);
    io->on_closed(io, context);
}

static void on_add_write(void *arg) {
    struct hiredis_io *io = arg;
    io->has_output = true;
    if (!io->is_writing && !io->is_watching_writable)
        packhash__task_post(io->scheduler, &io->write);
}

static void on_del_write(void *arg) {
    ((struct hiredis_io *)arg)->has_output = false;
}

static void update_watch(struct hiredis_io *io) {
    if (!io->context || io->has_output == io->is_watching_writable)
        return;
    unsigned events = PACKHASH_READABLE | (io->has_output ? PACKHASH_WRITABLE : 0U);
    if (io->scheduler->loop.ops->watch_set(io->watch, events))
        io->is_watching_writable = io->has_output;
    else
        shutdown(io->context->c.fd, SHUT_RDWR);
}

/* Whether on_context has started TLS of its own, as with hiredis_ssl. hiredis then does the I/O. */
static bool has_custom_transport([[maybe_unused]] const redisAsyncContext *context) {
#if HIREDIS_MAJOR >= 1
    return context->c.privctx != nullptr;
#else
    return false;
#endif
}

static void set_tls_error(const struct hiredis_io *io) {
    redisContext *context = &io->context->c;
    context->err = REDIS_ERR_IO;
    (void)snprintf(context->errstr, sizeof context->errstr, "%.100s", io->tls.error.message);
}

static enum tls_result write_tls(struct hiredis_io *io) {
    sds output = io->context->c.obuf;
    size_t size = sdslen(output);
    size_t written_size = 0;
    struct sigpipe_state sigpipe;
    packhash__sigpipe_block(&sigpipe);
    enum tls_result result =
        packhash__tls_write(&io->tls, (packhash_bytes){output, size}, &written_size);
    packhash__sigpipe_restore(&sigpipe, result == TLS_ENDED);
    if (written_size > 0)
        sdsrange(output, (int)written_size, -1);
    return result;
}

static void flush_tls(struct hiredis_io *io) {
    redisContext *context = &io->context->c;
    enum tls_result result = write_tls(io);
    io->has_output = result == TLS_NEEDS_WRITABLE || io->tls_read_needs_writable;
    if (result == TLS_ENDED) {
        set_tls_error(io);
        redisAsyncFree(io->context);
    } else if (result == TLS_DONE && sdsavail(context->obuf) > MAX_IDLE_OUTPUT_CAPACITY) {
        sds empty = sdsempty();
        if (empty) {
            sdsfree(context->obuf);
            context->obuf = empty;
        }
    }
}

static void flush_through_hiredis(struct hiredis_io *io) {
    bool is_custom = has_custom_transport(io->context);
    if (is_custom)
        ERR_clear_error();
    struct sigpipe_state sigpipe;
    packhash__sigpipe_block(&sigpipe);
    io->is_writing = true;
    redisAsyncHandleWrite(io->context);
    io->is_writing = false;
    packhash__sigpipe_restore(&sigpipe, !io->context);
    /* Without its own read handler, hiredis_ssl takes every partial write for one that waits for
     * the TLS handshake. */
    if (is_custom && io->context && io->has_received_reply)
        io->has_output = sdslen(io->context->c.obuf) > 0;
}

static void write_output(struct task *task) {
    struct hiredis_io *io = CONTAINER_OF(task, struct hiredis_io, write);
    if (io->tls.ssl)
        flush_tls(io);
    else
        flush_through_hiredis(io);
    update_watch(io);
}

static bool read_tls(struct hiredis_io *io) {
    char buffer[TLS_RECORD_SIZE];
    size_t size = 0;
    enum tls_result result = packhash__tls_read(&io->tls, buffer, &size);
    io->tls_read_needs_writable = result == TLS_NEEDS_WRITABLE;
    if (result == TLS_ENDED)
        set_tls_error(io);
    /* After a failure here, the reader returns its error instead of a reply. */
    else if (result == TLS_DONE)
        redisReaderFeed(io->context->c.reader, buffer, size);
    return result != TLS_ENDED;
}

/* hiredis's own read handler is not used. Its queue of callbacks would repeat the pipeline's, at a
 * fifth of our cost for each command, and it aborts on a reply that no callback waits for. */
static bool fill_reader(struct hiredis_io *io) {
    redisContext *context = &io->context->c;
    bool is_custom = has_custom_transport(io->context);
    if (!io->tls.ssl && !is_custom)
        return redisBufferRead(context) == REDIS_OK;
    if (is_custom)
        ERR_clear_error();
    /* A TLS read can write, and can be what an earlier write was waiting for. */
    struct sigpipe_state sigpipe;
    packhash__sigpipe_block(&sigpipe);
    bool is_healthy = io->tls.ssl ? read_tls(io) : redisBufferRead(context) == REDIS_OK;
    packhash__sigpipe_restore(&sigpipe, !is_healthy);
    io->has_output = sdslen(context->obuf) > 0 || io->tls_read_needs_writable;
    return is_healthy;
}

static void read_replies(struct hiredis_io *io) {
    redisAsyncContext *context = io->context;
    bool healthy = fill_reader(io);
    void *reply = nullptr;
    /* Any reply's callbacks may close the connection. */
    while (healthy && io->context &&
           (healthy = redisGetReplyFromReader(&context->c, &reply) == REDIS_OK) && reply) {
        io->has_received_reply = true;
        io->on_reply(io, reply);
        packhash__reply_release(reply);
    }
    if (!healthy)
        redisAsyncFree(context);
}

bool packhash__hiredis_io_read(struct hiredis_io *io) {
    read_replies(io);
    const redisReader *reader = io->context ? io->context->c.reader : nullptr;
    return reader && (reader->ridx > 0 || reader->pos < reader->len);
}

static void on_ready(unsigned events, void *arg) {
    struct hiredis_io *io = arg;
    struct scheduler *scheduler = io->scheduler;
    packhash__scheduler_enter(scheduler);
    /* A server that rejects a long command sends its error and closes. A failed write would discard
     * that reply. */
    if (io->context && (events & PACKHASH_READABLE || io->is_watching_writable))
        read_replies(io);
    if (io->context && io->has_output &&
        (!io->is_watching_writable || (events & PACKHASH_WRITABLE)))
        packhash__task_post(scheduler, &io->write);
    else
        update_watch(io);
    packhash__scheduler_leave(scheduler);
}

void packhash__hiredis_io_init(struct hiredis_io *io, struct scheduler *scheduler,
                               void (*on_reply)(struct hiredis_io *, const redisReply *),
                               void (*on_closed)(struct hiredis_io *, const redisContext *)) {
    *io = (struct hiredis_io){.scheduler = scheduler, .on_reply = on_reply, .on_closed = on_closed};
    task_init(&io->write, write_output);
}

bool packhash__hiredis_io_open(struct hiredis_io *io, redisAsyncContext *context,
                               const struct tls *tls, const char *host) {
    packhash_loop loop = io->scheduler->loop;
    io->context = context;
    io->has_output = io->is_watching_writable = false;
    io->has_received_reply = io->tls_read_needs_writable = false;
    install_reply_arena(&context->c);
    context->ev.data = io;
    context->ev.addWrite = on_add_write;
    context->ev.delWrite = on_del_write;
    context->ev.cleanup = on_cleanup;
    if (tls && !packhash__tls_open(tls, &io->tls, host, context->c.fd))
        return false;
    io->watch = loop.ops->watch_new(loop.native, context->c.fd, on_ready, io);
    return io->watch && loop.ops->watch_set(io->watch, PACKHASH_READABLE);
}

void packhash__hiredis_io_close(struct hiredis_io *io) {
    redisAsyncContext *context = io->context;
    if (!context)
        return;
    const struct linger reset = {.l_onoff = 1, .l_linger = 0};
    /* An inherited socket is still the parent's connection. */
    if (!io->scheduler->is_handling_fork)
        setsockopt(context->c.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    detach_context(io);
    redisAsyncFree(context);
}

bool packhash__hiredis_append(redisAsyncContext *context, packhash_bytes text) {
    context->ev.addWrite(context->ev.data);
    return redisAppendFormattedCommand(&context->c, text.data, text.size) == REDIS_OK;
}

void packhash__hiredis_write_early(redisAsyncContext *context) {
    struct hiredis_io *io = context->ev.data;
    if (io->is_watching_writable || has_custom_transport(context))
        return;
    if (io->tls.ssl) {
        write_tls(io);
        return;
    }
    sds output = context->c.obuf;
    ssize_t sent_size = send(context->c.fd, output, sdslen(output), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent_size > 0)
        sdsrange(output, (int)sent_size, -1);
}

/* ---- For borrowed contexts too ---- */

/* Hashes the count of unparsed bytes, and the element index at each depth of the reply. */
static uint64_t get_reader_state(const redisReader *reader) {
    uint64_t state = reader->len - reader->pos;
    for (int depth = 1; depth <= reader->ridx; depth++) {
#if HIREDIS_MAJOR >= 1
        int index = reader->task[depth]->idx;
#else
        int index = reader->rstack[depth].idx;
#endif
        state = state * UINT64_C(0x100000001B3) + (uint64_t)index + 1;
    }
    return state;
}

struct io_sample packhash__hiredis_sample(const redisAsyncContext *context,
                                          redisCallbackFn *callback) {
    int kernel_size;
    if (ioctl(context->c.fd, SIOCOUTQ, &kernel_size) != 0)
        kernel_size = 0;
    return (struct io_sample){sdslen(context->c.obuf) + (size_t)kernel_size,
                              get_reader_state(context->c.reader),
                              context->replies.head && context->replies.head->fn != callback};
}

bool packhash__hiredis_is_closed_by_peer(const redisContext *context) {
    return context->err == REDIS_ERR_EOF || context->err == REDIS_ERR_IO;
}

void packhash__hiredis_release_borrowed_reply([[maybe_unused]] const redisAsyncContext *context,
                                              [[maybe_unused]] void *reply) {
#ifdef REDIS_NO_AUTO_FREE_REPLIES
    if (context->c.flags & REDIS_NO_AUTO_FREE_REPLIES)
        freeReplyObject(reply);
#endif
}

const char *packhash__hiredis_check_borrowable(const redisAsyncContext *context) {
    if (!context)
        return "is NULL";
    if (context->c.err)
        return "has failed";
    if (context->c.flags & (REDIS_DISCONNECTING | REDIS_FREEING))
        return "is closing";
    if (context->c.flags & (REDIS_SUBSCRIBED | REDIS_MONITORING))
        return "is subscribed or monitoring";
    /* Commands queued before an adapter is attached are not sent. */
    if (!context->ev.addWrite)
        return "is not attached to an event loop";
    return nullptr;
}
