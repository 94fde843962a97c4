/* Answers the HTTP cache's requests from one thread's store. */
#ifndef PACKHASH_EXAMPLES_HTTP_REQUESTS_H
#define PACKHASH_EXAMPLES_HTTP_REQUESTS_H

#include "http_origin.h"

#include <packhash/packhash.h>
#include <pthread.h>

enum { MAX_TTL_MS = 24 * 60 * 60 * 1000, MAX_THREADS = 64 };

struct settings {
    const char *url, *origin_url;
    int64_t thread_count, port, queued_requests, timeout_ms;
};

/* http_cache.c sets these before it starts the threads. */
extern struct settings settings;
extern packhash_store *stores[MAX_THREADS];

/* One thread's. */
struct cache {
    pthread_t thread;
    struct event *signal_event;
    struct origin origin;
    struct event_base *base;
    struct evhttp *http;
    struct evhttp_bound_socket *listener; /* null once draining */
    packhash_client *client;
    packhash_store *store;
    int signal_fd;
    packhash_error outage; /* OK unless Redis is known to be away */
    size_t exchanges;
};

/* For evhttp_set_gencb, with the thread's cache as its argument. */
void on_request(struct evhttp_request *request, void *cache);
/* Ends the thread's loop if it is draining and has no request in progress. */
void stop_if_drained(const struct cache *cache);

bool parse_number(const char *text, int64_t least, int64_t most, int64_t *number);

#endif
