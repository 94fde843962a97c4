#include "http_origin.h"

#include <err.h>
#include <event2/buffer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct fetch {
    struct origin *origin;
    packhash_load *load;
    struct fetch *next;
};

static packhash_load *end_fetch(struct fetch *fetch) {
    struct fetch **link = &fetch->origin->fetches;
    while (*link != fetch)
        link = &(*link)->next;
    *link = fetch->next;
    packhash_load *load = fetch->load;
    free(fetch);
    return load;
}

static void on_response(struct evhttp_request *response, void *fetch) {
    packhash_load *load = end_fetch(fetch);
    int code = response ? evhttp_request_get_response_code(response) : 0;
    if (code == HTTP_OK) {
        struct evbuffer *body = evhttp_request_get_input_buffer(response);
        packhash_complete_load(
            load, &(packhash_bytes){evbuffer_pullup(body, -1), evbuffer_get_length(body)});
    } else if (code == HTTP_NOTFOUND) {
        packhash_complete_load(load, nullptr);
    } else {
        packhash_fail_load(load, code == 0 ? "the origin sent no valid response"
                                           : "the origin's status is neither 200 nor 404");
    }
}

/* Null when out of memory. */
static char *format_target(const struct origin *origin, packhash_bytes key) {
    const char *path = evhttp_uri_get_path(origin->uri);
    char *escaped_key = evhttp_uriencode(key.data, (ev_ssize_t)key.size, 0);
    char *target = nullptr;
    if (escaped_key && asprintf(&target, "%s%s", *path ? path : "/", escaped_key) < 0)
        target = nullptr;
    free(escaped_key);
    return target;
}

void origin_fetch(packhash_load *load, packhash_bytes key, void *arg) {
    struct origin *origin = arg;
    char *target = format_target(origin, key);
    struct fetch *fetch = target ? malloc(sizeof *fetch) : nullptr;
    struct evhttp_request *request = fetch ? evhttp_request_new(on_response, fetch) : nullptr;
    if (request) {
        *fetch = (struct fetch){origin, load, origin->fetches};
        origin->fetches = fetch;
        evhttp_add_header(evhttp_request_get_output_headers(request), "Host",
                          evhttp_uri_get_host(origin->uri));
        if (evhttp_make_request(origin->connections[origin->next_index++ % ORIGIN_CONNECTION_COUNT],
                                request, EVHTTP_REQ_GET, target) != 0)
            packhash_fail_load(end_fetch(fetch), "cannot send a request to the origin");
    } else {
        free(fetch);
        packhash_fail_load(load, "out of memory");
    }
    free(target);
}

void origin_open(struct origin *origin, struct event_base *base, const char *url,
                 int64_t timeout_ms, ev_ssize_t max_body_size) {
    origin->uri = evhttp_uri_parse(url);
    if (!origin->uri || strncmp(url, "http://", strlen("http://")) != 0 ||
        !*evhttp_uri_get_host(origin->uri))
        errx(EXIT_FAILURE, "the origin must be http://host[:port][/path/]");
    int port = evhttp_uri_get_port(origin->uri);
    const struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    for (int i = 0; i < ORIGIN_CONNECTION_COUNT; i++) {
        origin->connections[i] = evhttp_connection_base_new(
            base, nullptr, evhttp_uri_get_host(origin->uri), (uint16_t)(port < 0 ? 80 : port));
        if (!origin->connections[i])
            errx(EXIT_FAILURE, "out of memory");
        evhttp_connection_set_timeout_tv(origin->connections[i], &timeout);
        evhttp_connection_set_max_body_size(origin->connections[i], max_body_size);
    }
}

void origin_close(struct origin *origin) {
    if (!origin->uri)
        return;
    for (int i = 0; i < ORIGIN_CONNECTION_COUNT; i++)
        evhttp_connection_free(origin->connections[i]);
    for (struct fetch *fetch = origin->fetches, *next; fetch; fetch = next) {
        next = fetch->next;
        packhash_fail_load(fetch->load, "the cache is stopping");
        free(fetch);
    }
    evhttp_uri_free(origin->uri);
}
