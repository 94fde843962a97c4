/* The HTTP cache's origin, as one thread reaches it. */
#ifndef PACKHASH_EXAMPLES_HTTP_ORIGIN_H
#define PACKHASH_EXAMPLES_HTTP_ORIGIN_H

#include <event2/http.h>
#include <packhash/loader.h>

enum { ORIGIN_CONNECTION_COUNT = 8 };

struct origin {
    struct evhttp_uri *uri; /* null if there is none */
    struct evhttp_connection *connections[ORIGIN_CONNECTION_COUNT];
    struct fetch *fetches; /* in progress */
    unsigned next_index;
};

/* A key is appended to url. Exits on an error. */
void origin_open(struct origin *origin, struct event_base *base, const char *url,
                 int64_t timeout_ms, ev_ssize_t max_body_size);
/* Fails the loads in progress. Does nothing to an origin that is all zero. */
void origin_close(struct origin *origin);

/* A packhash_loader_cb, whose argument is the origin. 200 is a value, and 404 is no such key. */
void origin_fetch(packhash_load *load, packhash_bytes key, void *arg);

#endif
