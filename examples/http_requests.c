#include "http_requests.h"

#include <ctype.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum { MAX_KEY_SIZE = 250, MAX_METRICS_SIZE = 32 * 1024, URI_TOO_LONG = 414, BAD_GATEWAY = 502 };

/* Lasts from a request's arrival until its reply is written or its connection is gone. */
struct exchange {
    struct cache *cache;
    struct evhttp_request *request; /* null once there is nobody to answer */
    packhash_request pending;
    struct event *hang_up;
};

bool parse_number(const char *text, int64_t least, int64_t most, int64_t *number) {
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && !errno && *number >= least && *number <= most;
}

/* ---- Replies ---- */

static void add_header(const struct exchange *exchange, const char *name, const char *value) {
    evhttp_add_header(evhttp_request_get_output_headers(exchange->request), name, value);
}

static struct evbuffer *reply_body(const struct exchange *exchange) {
    return evhttp_request_get_output_buffer(exchange->request);
}

static void reply(const struct exchange *exchange, int code) {
    event_del(exchange->hang_up);
    if (!exchange->cache->listener)
        add_header(exchange, "Connection", "close");
    evhttp_send_reply(exchange->request, code, nullptr, nullptr);
}

static void reply_text(const struct exchange *exchange, int code, const char *text) {
    if (evhttp_request_get_command(exchange->request) != EVHTTP_REQ_HEAD)
        evbuffer_add_printf(reply_body(exchange), "%s\n", text);
    reply(exchange, code);
}

static bool is_transient(packhash_status status) {
    return status == PACKHASH_QUEUE_FULL || status == PACKHASH_DISCONNECTED ||
           status == PACKHASH_TIMEOUT || status == PACKHASH_CANCELLED ||
           status == PACKHASH_CLOSED || status == PACKHASH_SERVER_FULL ||
           status == PACKHASH_NO_MEMORY;
}

static void reply_failure(const struct exchange *exchange, packhash_status status,
                          const char *message) {
    if (is_transient(status))
        add_header(exchange, "Retry-After", "1");
    int code = status == PACKHASH_LOAD_FAILED ? BAD_GATEWAY : HTTP_INTERNAL;
    reply_text(exchange, is_transient(status) ? HTTP_SERVUNAVAIL : code, message);
}

static void on_result(const packhash_result *result, void *arg) {
    struct exchange *exchange = arg;
    exchange->pending = 0;
    if (!exchange->request)
        return;
    enum evhttp_cmd_type method = evhttp_request_get_command(exchange->request);
    if (result->status != PACKHASH_OK) {
        if (result->maybe_applied)
            add_header(exchange, "Maybe-Applied", "true");
        reply_failure(exchange, result->status, result->message);
    } else if (method != EVHTTP_REQ_PUT && !result->found) {
        reply_text(exchange, HTTP_NOTFOUND, "no such key");
    } else if (method != EVHTTP_REQ_GET) {
        reply(exchange, HTTP_NOCONTENT);
    } else if (evbuffer_add(reply_body(exchange), result->value.data, result->value.size) != 0) {
        reply_failure(exchange, PACKHASH_NO_MEMORY, packhash_strerror(PACKHASH_NO_MEMORY));
    } else {
        add_header(exchange, "Content-Type", "application/octet-stream");
        reply(exchange, HTTP_OK);
    }
}

/* ---- An exchange's life ---- */

void stop_if_drained(const struct cache *cache) {
    if (!cache->listener && cache->exchanges == 0)
        event_base_loopbreak(cache->base);
}

static void end_exchange(struct evhttp_connection *connection, void *arg) {
    struct exchange *exchange = arg;
    struct cache *cache = exchange->cache;
    evhttp_connection_set_closecb(connection, nullptr, nullptr);
    exchange->request = nullptr;
    /* on_result has run by the time this returns, so nothing refers to the exchange any more. */
    if (exchange->pending > 0)
        packhash_cancel(cache->store, exchange->pending);
    event_free(exchange->hang_up);
    free(exchange);
    cache->exchanges--;
    stop_if_drained(cache);
}

static void on_reply_written(struct evhttp_request *request, void *exchange) {
    end_exchange(evhttp_request_get_connection(request), exchange);
}

/* evhttp stops reading while a request waits for its reply, so its close callback would come only
 * after that reply. We watch the socket ourselves. EV_CLOSED would not do: it misses a reset.
 * Bytes are a pipelined request, behind which a hang-up shows only when we reply. */
static void on_readable(evutil_socket_t fd, short, void *arg) {
    const struct exchange *exchange = arg;
    char byte;
    ssize_t size = recv(fd, &byte, 1, MSG_PEEK);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        event_add(exchange->hang_up, nullptr);
    else if (size <= 0)
        evhttp_connection_free(evhttp_request_get_connection(exchange->request));
}

static struct exchange *begin_exchange(struct cache *cache, struct evhttp_request *request) {
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    evutil_socket_t fd = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
    struct exchange *exchange = malloc(sizeof *exchange);
    struct event *hang_up =
        exchange ? event_new(cache->base, fd, EV_READ, on_readable, exchange) : nullptr;
    if (!hang_up) {
        free(exchange);
        return nullptr;
    }
    *exchange = (struct exchange){.cache = cache, .request = request, .hang_up = hang_up};
    cache->exchanges++;
    evhttp_connection_set_closecb(connection, end_exchange, exchange);
    evhttp_request_set_on_complete_cb(request, on_reply_written, exchange);
    return exchange;
}

/* ---- Requests ---- */

static packhash_request put(struct exchange *exchange, packhash_bytes key, int64_t ttl_ms) {
    struct evbuffer *body = evhttp_request_get_input_buffer(exchange->request);
    packhash_bytes value = {evbuffer_pullup(body, -1), evbuffer_get_length(body)};
    packhash_set_options options = packhash_default_set_options();
    options.ttl_ms = ttl_ms;
    return packhash_set_with(exchange->cache->store, key, value, &options, on_result, exchange);
}

/* This is the whole caching policy: one fetch for each miss, remembered 404s, and refreshes. */
static packhash_request read_through(struct exchange *exchange, packhash_bytes key) {
    struct cache *cache = exchange->cache;
    packhash_load_options options = packhash_default_load_options();
    options.loader = origin_fetch;
    options.loader_arg = &cache->origin;
    options.ttl_ms = 60000;
    options.ttl_jitter = 0.1;
    options.refresh_ahead_ms = 10000;
    options.missing_ttl_ms = 30000;
    return packhash_get_or_load(cache->store, key, &options, on_result, exchange);
}

static void submit(struct exchange *exchange, packhash_bytes key, int64_t ttl_ms) {
    const struct cache *cache = exchange->cache;
    enum evhttp_cmd_type method = evhttp_request_get_command(exchange->request);
    bool uses_origin = method == EVHTTP_REQ_GET && settings.origin_url;
    /* The client would hold any other request until its deadline. */
    if (cache->outage.status != PACKHASH_OK && !uses_origin) {
        reply_failure(exchange, PACKHASH_DISCONNECTED, cache->outage.message);
        return;
    }
    if (uses_origin)
        exchange->pending = read_through(exchange, key);
    else if (method == EVHTTP_REQ_PUT)
        exchange->pending = put(exchange, key, ttl_ms);
    else if (method == EVHTTP_REQ_GET)
        exchange->pending = packhash_get(cache->store, key, on_result, exchange);
    else
        exchange->pending = packhash_del(cache->store, key, on_result, exchange);

    if (exchange->pending < 0)
        reply_failure(exchange, (packhash_status)exchange->pending,
                      packhash_strerror(exchange->pending));
    else
        event_add(exchange->hang_up, nullptr);
}

static const char *after_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : nullptr;
}

/* evhttp_uridecode would let a bad escape through, and give one key two spellings. */
static bool is_well_escaped(const char *text) {
    while ((text = strchr(text, '%'))) {
        if (!isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
            return false;
        text++;
    }
    return true;
}

static void serve_key(struct exchange *exchange, const char *escaped, int64_t ttl_ms) {
    size_t size = 0;
    char *key = evhttp_uridecode(escaped, 0, &size);
    if (!key)
        reply_failure(exchange, PACKHASH_NO_MEMORY, packhash_strerror(PACKHASH_NO_MEMORY));
    else if (size == 0 || !is_well_escaped(escaped))
        reply_text(exchange, HTTP_BADREQUEST, "the key is empty, or has a bad %-escape");
    else if (size <= 2 && strspn(key, ".") == size)
        reply_text(exchange, HTTP_BADREQUEST, "the key is a dot segment");
    else if (size > MAX_KEY_SIZE)
        reply_text(exchange, URI_TOO_LONG, "the key is longer than 250 bytes");
    else
        submit(exchange, (packhash_bytes){key, size}, ttl_ms);
    free(key);
}

static void refuse_method(const struct exchange *exchange, const char *allowed) {
    add_header(exchange, "Allow", allowed);
    reply_text(exchange, HTTP_BADMETHOD, "this method is not allowed here");
}

static void serve_entry(struct exchange *exchange, const char *escaped_key, const char *query) {
    enum evhttp_cmd_type method = evhttp_request_get_command(exchange->request);
    const char *ttl = query && method == EVHTTP_REQ_PUT ? after_prefix(query, "ttl_ms=") : nullptr;
    int64_t ttl_ms = 0;
    if (!(method & (EVHTTP_REQ_GET | EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE)))
        refuse_method(exchange, "GET, PUT, DELETE");
    else if (query && !ttl)
        reply_text(exchange, HTTP_BADREQUEST, "the only parameter is PUT's ttl_ms");
    else if (ttl && !parse_number(ttl, 1, MAX_TTL_MS, &ttl_ms))
        reply_text(exchange, HTTP_BADREQUEST, "ttl_ms must be a number from 1 to 86400000");
    else
        serve_key(exchange, escaped_key, ttl_ms);
}

static void serve_metrics(const struct exchange *exchange) {
    if (evhttp_request_get_command(exchange->request) != EVHTTP_REQ_GET) {
        refuse_method(exchange, "GET");
        return;
    }
    char text[MAX_METRICS_SIZE];
    packhash_format_metrics(stores, (size_t)settings.thread_count, text, sizeof text);
    evbuffer_add(reply_body(exchange), text, strlen(text));
    add_header(exchange, "Content-Type", "text/plain; version=0.0.4");
    reply(exchange, HTTP_OK);
}

void on_request(struct evhttp_request *request, void *cache) {
    struct exchange *exchange = begin_exchange(cache, request);
    if (!exchange) {
        evhttp_send_error(request, HTTP_SERVUNAVAIL, nullptr);
        return;
    }
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *path = evhttp_uri_get_path(uri) ? evhttp_uri_get_path(uri) : "";
    const char *escaped_key = after_prefix(path, "/cache/");
    if (escaped_key)
        serve_entry(exchange, escaped_key, evhttp_uri_get_query(uri));
    else if (strcmp(path, "/metrics") == 0)
        serve_metrics(exchange);
    else
        reply_text(exchange, HTTP_NOTFOUND, "the paths are /cache/KEY and /metrics");
}
