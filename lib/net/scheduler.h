/* Deferred work for one client, on one timer of the loop.
 *
 * Nothing in the library calls the user from the middle of its own logic. It posts a task, and
 * tasks run at the end of a frame: a stretch of our code that the loop or hiredis has called into.
 * There the user may do anything, freeing the client included, because the frame holds a reference.
 */
#ifndef PACKHASH_NET_SCHEDULER_H
#define PACKHASH_NET_SCHEDULER_H

#include "util/clock.h"
#include "util/list.h"

#include <packhash/loop.h>

#include <pthread.h>
#include <stdatomic.h>

struct task {
    struct list node;
    void (*run)(struct task *task);
};

/* A task that is posted when its time comes. */
struct timer {
    struct task task;
    int64_t due_ms;
};

struct scheduler {
    packhash_loop loop;
    void *timer; /* null once stopped */
    struct list ready, timers;
    /* What an inner frame's tasks posted, left for the outer frame. So the hundreds of replies in
     * one read share one flush and one write. */
    struct list postponed;
    int64_t armed_ms;
    unsigned dispatch_depth, references;
    void (*destroy)(struct scheduler *scheduler);

    /* Points to true in the process that owns the client's descriptors. It is alone on a page that
     * the kernel zeroes in a forked child. */
    volatile bool *is_owner_process;
    pid_t owner_pid; /* 0 unless the kernel lacks MADV_WIPEONFORK */
    /* Tasks that run, in order, when a forked child first uses the client. They stay in the list.
     */
    struct list fork_handlers;
    bool is_handling_fork;

    _Atomic(pthread_t) loop_thread; /* the last to dispatch or to call */
    atomic_uint dispatch_phase;     /* rises at each end of an outermost frame: odd inside one */
    int wakeup_fd; /* an eventfd, by which another thread tests whether the loop runs */
    void *wakeup_watch;
    bool is_watching_wakeups;

    _Atomic uint64_t retry_count; /* of the commands of all its pipelines, for the metrics */
};

/* How long one task may work before it yields to the loop. */
enum { SLICE_US = 1000 };

static inline void task_init(struct task *task, void (*run)(struct task *)) {
    list_init(&task->node);
    task->run = run;
}

static inline bool task_is_pending(const struct task *task) {
    return !list_is_empty(&task->node);
}

static inline void task_cancel(struct task *task) {
    list_remove(&task->node);
}

/* Starts with one reference. destroy runs when the last is released. Returns false when out of
 * memory; the caller still stops the scheduler. */
bool packhash__scheduler_init(struct scheduler *scheduler, packhash_loop loop,
                              void (*destroy)(struct scheduler *));
/* Takes the timer off the loop. No task runs afterwards. */
void packhash__scheduler_stop(struct scheduler *scheduler);
void packhash__scheduler_release(struct scheduler *scheduler);

static inline void scheduler_retain(struct scheduler *scheduler) {
    scheduler->references++;
}

void packhash__scheduler_handle_fork(struct scheduler *scheduler);

/* Precedes any use of a descriptor. In a forked child, the first call runs the fork handlers. */
static inline void scheduler_check_fork(struct scheduler *scheduler) {
    if (scheduler->timer && !*scheduler->is_owner_process)
        packhash__scheduler_handle_fork(scheduler);
}

/* Returns false if another thread is running the loop. On a thread other than loop_thread, it
 * blocks until the loop responds or a short timeout passes. */
bool packhash__scheduler_check_thread(struct scheduler *scheduler);

/* The watch on wakeup_fd keeps the loop running, so it is off while a client has no connection to
 * maintain. If descriptors or memory are short, the next call tries again. */
void packhash__scheduler_watch_wakeups(struct scheduler *scheduler, bool is_enabled);

/* Begins a frame, on the loop's thread. It can run the fork handlers, which close descriptors. */
void packhash__scheduler_enter(struct scheduler *scheduler);

/* Runs every task posted so far, so one may point into a reply that dies with the frame. */
void packhash__scheduler_leave(struct scheduler *scheduler);

/* Runs task at the end of this frame, or in the next loop iteration. A pending task keeps its
 * position. */
void packhash__task_post(struct scheduler *scheduler, struct task *task);

/* Replaces any earlier due_ms. A time in the past means the next loop iteration. */
void packhash__timer_start(struct scheduler *scheduler, struct timer *timer, int64_t due_ms);

/* Updates the loop's timer, after tasks were cancelled outside a frame. */
void packhash__scheduler_rearm(struct scheduler *scheduler);

#endif
