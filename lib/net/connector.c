#include "net/connector.h"

#include "util/error.h"
#include "util/thread.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* ---- DNS, on a thread of its own, since getaddrinfo blocks ---- */

struct dns_query {
    atomic_int references;
    atomic_bool done;
    int sockets[2]; /* the loop's end, which becomes readable when done is set, and the thread's */
    int status;
    struct addrinfo *addresses;
    char host[];
};

/* Does not wait for the thread. is_inherited says that this process is a forked child, which has no
 * such thread. */
static void release_dns_query(struct dns_query *query, bool is_inherited) {
    if (atomic_fetch_sub(&query->references, 1) > 1 && !is_inherited)
        return;
    close(query->sockets[0]);
    close(query->sockets[1]);
    if (atomic_load(&query->done) && query->addresses)
        freeaddrinfo(query->addresses);
    free(query);
}

static void *resolve_host(void *arg) {
    struct dns_query *query = arg;
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    query->status = getaddrinfo(query->host, nullptr, &hints, &query->addresses);
    atomic_store(&query->done, true);
    /* Unlike a write it cannot raise SIGPIPE, and unlike a close it works after a fork. */
    shutdown(query->sockets[1], SHUT_WR);
    release_dns_query(query, false);
    return nullptr;
}

/* Returns null, with errno set, if the thread cannot be started. */
static struct dns_query *start_dns_query(const char *host) {
    size_t size = strlen(host) + 1;
    struct dns_query *query = calloc(1, sizeof *query + size);
    if (!query)
        return nullptr;
    memcpy(query->host, host, size);
    atomic_init(&query->references, 2);
    atomic_init(&query->done, false);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, query->sockets) == 0) {
        int error = packhash__start_thread(resolve_host, query);
        if (!error)
            return query;
        close(query->sockets[0]);
        close(query->sockets[1]);
        errno = error;
    }
    free(query);
    return nullptr;
}

/* ---- Connecting ---- */

static void on_ready(unsigned events, void *arg);

static void stop_watching(struct connector *connector) {
    if (connector->watch)
        connector->scheduler->loop.ops->watch_free(connector->watch);
    connector->watch = nullptr;
    task_cancel(&connector->timeout.task);
}

static bool watch_descriptor(struct connector *connector, int fd, unsigned events) {
    packhash_loop loop = connector->scheduler->loop;
    connector->watch = loop.ops->watch_new(loop.native, fd, on_ready, connector);
    if (!connector->watch || !loop.ops->watch_set(connector->watch, events)) {
        stop_watching(connector);
        return false;
    }
    packhash__timer_start(connector->scheduler, &connector->timeout,
                          clock_now_ms() + connector->timeout_ms);
    return true;
}

static void free_context(struct connector *connector) {
    if (connector->context)
        redisAsyncFree(connector->context);
    connector->context = nullptr;
}

static void free_query(struct connector *connector) {
    if (connector->query)
        release_dns_query(connector->query, connector->scheduler->is_handling_fork);
    connector->query = nullptr;
    connector->next_address = nullptr;
}

static void record_error(struct connector *connector, const char *cause) {
    const struct address *address = connector->address;
    if (address->port != 0)
        packhash__set_error(&connector->error, PACKHASH_DISCONNECTED,
                            "cannot %s %.100s port %d: %s",
                            connector->is_resolving ? "resolve" : "connect to", address->host,
                            address->port, cause);
    else
        packhash__set_error(&connector->error, PACKHASH_DISCONNECTED, "cannot connect to %s: %s",
                            address->host, cause);
    free_context(connector);
}

static void finish_attempt(struct connector *connector) {
    free_query(connector);
    packhash__task_post(connector->scheduler, connector->done);
}

/* Returns whether the connection is under way. */
static bool begin_connecting(struct connector *connector, redisAsyncContext *context) {
    connector->context = context;
    const char *error = nullptr;
    if (context && context->c.err)
        error = context->c.errstr;
    else if (!context || fcntl(context->c.fd, F_SETFD, FD_CLOEXEC) != 0 ||
             !watch_descriptor(connector, context->c.fd, PACKHASH_WRITABLE))
        error = packhash_strerror(PACKHASH_NO_MEMORY);
    if (error)
        record_error(connector, error);
    return !error;
}

static void try_next_address(struct connector *connector) {
    while (connector->next_address) {
        const struct addrinfo *address = connector->next_address;
        connector->next_address = address->ai_next;
        /* hiredis takes only text, and does not block on a numeric address. */
        char numeric[NI_MAXHOST];
        int error = getnameinfo(address->ai_addr, address->ai_addrlen, numeric, sizeof numeric,
                                nullptr, 0, NI_NUMERICHOST);
        if (error)
            record_error(connector, gai_strerror(error));
        else if (begin_connecting(connector, redisAsyncConnect(numeric, connector->address->port)))
            return;
    }
    finish_attempt(connector);
}

static void check_query(struct connector *connector) {
    const struct dns_query *query = connector->query;
    if (!atomic_load(&query->done))
        return;
    connector->next_address = query->status == 0 ? query->addresses : nullptr;
    stop_watching(connector);
    if (!connector->next_address)
        record_error(connector, gai_strerror(query->status));
    connector->is_resolving = false;
    try_next_address(connector);
}

static void check_socket(struct connector *connector) {
    stop_watching(connector);
    int error = 0;
    socklen_t size = sizeof error;
    if (getsockopt(connector->context->c.fd, SOL_SOCKET, SO_ERROR, &error, &size) != 0)
        error = errno;
    if (error) {
        record_error(connector, strerror(error));
        try_next_address(connector);
    } else {
        finish_attempt(connector);
    }
}

static void on_ready(unsigned, void *arg) {
    struct connector *connector = arg;
    struct scheduler *scheduler = connector->scheduler;
    packhash__scheduler_enter(scheduler);
    if (connector->watch && connector->is_resolving)
        check_query(connector);
    else if (connector->watch)
        check_socket(connector);
    packhash__scheduler_leave(scheduler);
}

static void on_timeout(struct task *task) {
    struct connector *connector = CONTAINER_OF(task, struct connector, timeout.task);
    stop_watching(connector);
    record_error(connector, "timed out");
    /* A slow lookup is kept for the next attempt, so that threads do not pile up. */
    if (connector->is_resolving)
        packhash__task_post(connector->scheduler, connector->done);
    else
        try_next_address(connector);
}

static bool is_numeric_host(const char *host) {
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

void packhash__connector_start(struct connector *connector) {
    const struct address *address = connector->address;
    connector->is_resolving = address->port != 0 && !is_numeric_host(address->host);
    if (!connector->is_resolving) {
        if (!begin_connecting(connector, address->port != 0
                                             ? redisAsyncConnect(address->host, address->port)
                                             : redisAsyncConnectUnix(address->host)))
            finish_attempt(connector);
        return;
    }
    if (!connector->query)
        connector->query = start_dns_query(address->host);
    if (!connector->query ||
        !watch_descriptor(connector, connector->query->sockets[0], PACKHASH_READABLE)) {
        record_error(connector, strerror(errno));
        finish_attempt(connector);
    }
}

void packhash__connector_init(struct connector *connector, struct scheduler *scheduler,
                              const struct address *address, int64_t timeout_ms,
                              struct task *done) {
    *connector = (struct connector){
        .scheduler = scheduler, .address = address, .timeout_ms = timeout_ms, .done = done};
    task_init(&connector->timeout.task, on_timeout);
}

void packhash__connector_stop(struct connector *connector) {
    stop_watching(connector);
    free_context(connector);
    free_query(connector);
    task_cancel(connector->done);
}
