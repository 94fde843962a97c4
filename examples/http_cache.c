/* A read-through HTTP cache in front of a slow origin, with one loop, client and store for each
 * thread. It listens on loopback only.
 *
 *     http_cache [-o origin URL] [-n threads] [-p port] [-q queued requests] [-t timeout in ms]
 *                [redis URL]
 *
 *     GET /cache/KEY              200 or 404. A miss fetches the origin's URL followed by KEY, once
 *                                 for all threads and processes; 502 if that fails
 *     PUT /cache/KEY[?ttl_ms=N]   204; the TTL is at most a day, and a day if omitted
 *     DELETE /cache/KEY           204 or 404
 *     GET /metrics                Prometheus text, for all threads
 *
 * While Redis is down, a GET is served from the origin and any other request gets 503, as it does
 * when the queue is full. The request of a client that disconnects is cancelled. SIGTERM or SIGINT
 * makes it finish the requests that it has read; a second one stops it. */
#include "http_requests.h"

#include <err.h>
#include <event2/event.h>
#include <event2/http.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <packhash/libevent.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_BODY_SIZE = 64 * 1024,
    MAX_HEADERS_SIZE = 8 * 1024,
    IDLE_SECONDS = 30,
    /* How long a drain waits for slow readers, once Redis has had its time. */
    FLUSH_SECONDS = 5,
};

struct settings settings = {"redis://127.0.0.1", nullptr, 4, 8080, 1024, 5000};
static struct cache caches[MAX_THREADS];
packhash_store *stores[MAX_THREADS];

/* ---- The library's notifications ---- */

static void on_state(packhash_state state, const packhash_error *reason, void *arg) {
    struct cache *cache = arg;
    /* Every failed attempt is reported, mostly in the same words. */
    if (state == PACKHASH_STATE_CONNECTED)
        warnx("Redis is up");
    else if (strcmp(reason->message, cache->outage.message) != 0)
        warnx("Redis is %s: %s", state == PACKHASH_STATE_DEGRADED ? "partly down" : "down",
              reason->message);
    cache->outage = *reason;
    /* The other shards of a cluster still serve their keys. */
    if (state == PACKHASH_STATE_DEGRADED)
        cache->outage.status = PACKHASH_OK;
}

static void on_notice(const packhash_notice *notice, void *) {
    warnx("notice: %s", notice->message);
}

static void on_ready(const packhash_result *result, void *) {
    if (result->status == PACKHASH_LAYOUT_MISMATCH)
        warnx("%s", result->message);
}

/* ---- Starting and stopping ---- */

/* A write that succeeds leaves errno alone. */
static void on_signal(int) {
    for (int i = 0; i < settings.thread_count; i++)
        if (write(caches[i].signal_fd, &(eventfd_t){1}, sizeof(eventfd_t)) < 0)
            _exit(EXIT_FAILURE);
}

/* The drain ends with the last exchange and not with the shutdown's callback, which comes while
 * the last replies are still in evhttp's buffers. */
static void on_stop_request(evutil_socket_t fd, short, void *arg) {
    struct cache *cache = arg;
    eventfd_t count;
    eventfd_read(fd, &count);
    if (!cache->listener) {
        event_base_loopbreak(cache->base);
        return;
    }
    evhttp_del_accept_socket(cache->http, cache->listener);
    cache->listener = nullptr;
    warnx("draining; requests in progress: %zu", cache->exchanges);
    packhash_shutdown(cache->client, settings.timeout_ms, nullptr, nullptr);
    const struct timeval limit = {.tv_sec = settings.timeout_ms / 1000 + FLUSH_SECONDS};
    event_base_loopexit(cache->base, &limit);
    stop_if_drained(cache);
}

static void open_store(struct cache *cache) {
    packhash_client_options client_options = packhash_default_client_options();
    client_options.timeout_ms = settings.timeout_ms;
    client_options.max_queued_requests = (size_t)settings.queued_requests;
    client_options.on_state = on_state;
    client_options.arg = cache;

    packhash_options options = packhash_default_options();
    options.ns = "http";
    options.flags = PACKHASH_OPEN_COMPRESS;
    options.max_ttl_ms = MAX_TTL_MS;
    options.on_notice = on_notice;

    packhash_error error;
    cache->client =
        packhash_connect(packhash_libevent(cache->base), settings.url, &client_options, &error);
    cache->store = cache->client ? packhash_open(cache->client, &options, &error) : nullptr;
    if (!cache->store)
        errx(EXIT_FAILURE, "%s", error.message);
    packhash_ready(cache->store, on_ready, nullptr);
}

static void serve_http(struct cache *cache, int listener_fd) {
    cache->http = evhttp_new(cache->base);
    if (!cache->http)
        errx(EXIT_FAILURE, "out of memory");
    evhttp_set_gencb(cache->http, on_request, cache);
    /* All of them, or evhttp would answer 501 where we answer 405. */
    evhttp_set_allowed_methods(cache->http, UINT16_MAX);
    evhttp_set_default_content_type(cache->http, "text/plain");
    evhttp_set_max_headers_size(cache->http, MAX_HEADERS_SIZE);
    evhttp_set_max_body_size(cache->http, MAX_BODY_SIZE);
    /* Or a client that is still sending too large a body would get a reset, and not the 413. */
    evhttp_set_flags(cache->http, EVHTTP_SERVER_LINGERING_CLOSE);
    evhttp_set_timeout(cache->http, IDLE_SECONDS);
    cache->listener = evhttp_accept_socket_with_handle(cache->http, dup(listener_fd));
    if (!cache->listener)
        err(EXIT_FAILURE, "cannot accept connections");
}

static void open_cache(struct cache *cache, int listener_fd) {
    cache->base = event_base_new();
    cache->signal_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
    if (!cache->base || cache->signal_fd < 0 ||
        !(cache->signal_event = event_new(cache->base, cache->signal_fd, EV_READ | EV_PERSIST,
                                          on_stop_request, cache)) ||
        event_add(cache->signal_event, nullptr) != 0)
        errx(EXIT_FAILURE, "cannot make an event loop");
    if (settings.origin_url)
        origin_open(&cache->origin, cache->base, settings.origin_url, settings.timeout_ms,
                    MAX_BODY_SIZE);
    open_store(cache);
    serve_http(cache, listener_fd);
}

static void close_cache(struct cache *cache) {
    evhttp_free(cache->http);
    packhash_close(cache->store);
    packhash_client_free(cache->client);
    origin_close(&cache->origin);
    event_free(cache->signal_event);
    event_base_free(cache->base);
}

static void *run_loop(void *base) {
    event_base_dispatch(base);
    return nullptr;
}

/* Replaces a port of 0 with the one that the kernel chose. */
static int listen_on_loopback() {
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)settings.port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (fd < 0 || evutil_make_listen_socket_reuseable(fd) != 0 ||
        bind(fd, (struct sockaddr *)&address, size) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) != 0)
        err(EXIT_FAILURE, "cannot listen on port %" PRId64, settings.port);
    settings.port = ntohs(address.sin_port);
    return fd;
}

static void parse_arguments(int argc, char **argv) {
    bool is_valid = true;
    for (int option; is_valid && (option = getopt(argc, argv, "n:o:p:q:t:")) != -1;)
        is_valid =
            (option == 'n' && parse_number(optarg, 1, MAX_THREADS, &settings.thread_count)) ||
            (option == 'o' && (settings.origin_url = optarg)) ||
            (option == 'p' && parse_number(optarg, 0, UINT16_MAX, &settings.port)) ||
            (option == 'q' && parse_number(optarg, 1, INT32_MAX, &settings.queued_requests)) ||
            (option == 't' && parse_number(optarg, 1, INT32_MAX, &settings.timeout_ms));
    if (!is_valid || argc - optind > 1)
        errx(2, "usage: http_cache [-o origin URL] [-n threads] [-p port] [-q queued requests] "
                "[-t timeout in ms] [redis URL]");
    if (optind < argc)
        settings.url = argv[optind];
}

int main(int argc, char **argv) {
    parse_arguments(argc, argv);
    int listener_fd = listen_on_loopback();
    for (int i = 0; i < settings.thread_count; i++) {
        open_cache(&caches[i], listener_fd);
        stores[i] = caches[i].store;
    }
    close(listener_fd);
    /* For evhttp's sockets. The library's own raise no SIGPIPE. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGTERM, on_signal);
    (void)signal(SIGINT, on_signal);
    printf("listening on http://127.0.0.1:%" PRId64 "\n", settings.port);
    (void)fflush(stdout);

    for (int i = 0; i < settings.thread_count; i++)
        if (pthread_create(&caches[i].thread, nullptr, run_loop, caches[i].base) != 0)
            errx(EXIT_FAILURE, "cannot start a thread");
    size_t unanswered_count = 0;
    for (int i = 0; i < settings.thread_count; i++) {
        pthread_join(caches[i].thread, nullptr);
        unanswered_count += caches[i].exchanges;
    }
    warnx("stopped; requests unanswered: %zu", unanswered_count);
    /* Only now, since any thread may read the metrics of every store. */
    for (int i = 0; i < settings.thread_count; i++)
        close_cache(&caches[i]);
    return unanswered_count == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
