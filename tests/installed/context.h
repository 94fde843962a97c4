/* What the fragments of C in the docs take as given. Declare here a name that a new one uses. */
#ifndef PACKHASH_TESTS_INSTALLED_CONTEXT_H
#define PACKHASH_TESTS_INSTALLED_CONTEXT_H

#include <packhash/libevent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern struct event_base *base;
extern packhash_client *client;
extern packhash_store *store, *old, *new;
extern packhash_error error;
extern packhash_bytes key, value, address;
extern const packhash_bytes *keys, *samples;
extern const packhash_entry *entries;
extern size_t count;
extern void *request, *service, *session;

void on_added(const packhash_result *result, void *arg);
void on_counted(const packhash_result *result, void *arg);
void on_get(const packhash_result *result, void *arg);
void on_stored(const packhash_result *result, void *arg);

void log_error(const char *message);
void report(const char *message);
void show_bar(const char *phase, int64_t done, int64_t total);
void submit_query(void *pool, packhash_bytes key, packhash_load *load);
void switch_over(void *service);
packhash_bytes apply_change(packhash_bytes value);
void use(packhash_bytes key, packhash_bytes value);

struct my_loop;
void *timer_new(void *native, packhash_timer_cb callback, void *arg);
void timer_start(void *timer, int64_t delay_ms);
void timer_stop(void *timer);
void timer_free(void *timer);
void *watch_new(void *native, int fd, packhash_watch_cb callback, void *arg);
bool watch_set(void *watch, unsigned events);
void watch_free(void *watch);

#endif
