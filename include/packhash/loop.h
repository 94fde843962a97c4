/* What libpackhash needs of an event loop. Fill in the table to add one. */
#ifndef PACKHASH_LOOP_H
#define PACKHASH_LOOP_H

#include <packhash/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The events of a packhash_watch_cb. */
enum { PACKHASH_READABLE = 1, PACKHASH_WRITABLE = 2 };

typedef void (*packhash_timer_cb)(void *arg);
typedef void (*packhash_watch_cb)(unsigned events, void *arg);

/* Every function but after_fork is required. All are called on the loop's thread, or while the loop
 * is not running. None may run a callback before it returns. A timer or a watch may be changed or
 * freed inside any callback, its own included; once stopped or freed it must not fire. */
typedef struct packhash_loop_ops {
    size_t struct_size;

    /* A stopped one-shot timer, or NULL when out of memory. */
    void *(*timer_new)(void *native, packhash_timer_cb callback, void *arg);
    /* Replaces any earlier start. With a delay of 0 it fires on the loop's next turn, and the loop
     * must get to poll its descriptors between two such firings. Firing early is harmless. */
    void (*timer_start)(void *timer, int64_t delay_ms);
    void (*timer_stop)(void *timer);
    void (*timer_free)(void *timer);

    /* A level-triggered watch on fd that waits for nothing yet, or NULL on failure. An error or a
     * hang-up on fd is reported as the events being waited for. */
    void *(*watch_new)(void *native, int fd, packhash_watch_cb callback, void *arg);
    /* Replaces the events waited for, which may be none. Returns false on failure. */
    bool (*watch_set)(void *watch, unsigned events);
    /* The descriptor is closed right afterwards. */
    void (*watch_free)(void *watch);

    /* Optional. Called in a forked child before a client frees its inherited watches. It stops the
     * loop from sharing kernel state, such as an epoll set, with the parent. The program or another
     * client may have done so already. */
    void (*after_fork)(void *native);
} packhash_loop_ops;

/* An adapter such as packhash_libevent returns one; docs/loops.md says how to write another. The
 * table and the native loop must outlive every client made with them. */
typedef struct {
    const struct packhash_loop_ops *ops;
    void *native;
} packhash_loop;

#ifdef __cplusplus
}
#endif
#endif
