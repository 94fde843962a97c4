#include "net/scheduler.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

static constexpr int64_t NEVER = INT64_MAX;

/* Enough for a callback, its next request, the flush and the write. Later tasks wait for the next
 * loop iteration, so a callback that keeps retrying cannot starve the loop. */
enum { MAX_DISPATCH_ROUNDS = 6 };

/* A loop that does not respond to a wakeup in this time is not running, or runs on the caller. */
enum { WAKEUP_TIMEOUT_MS = 100, WAKEUP_POLL_US = 50 };

static int64_t get_due_ms(const struct list *node) {
    return CONTAINER_OF(node, struct timer, task.node)->due_ms;
}

void packhash__scheduler_rearm(struct scheduler *scheduler) {
    if (scheduler->dispatch_depth > 0 || !scheduler->timer)
        return;
    int64_t due_ms = list_is_empty(&scheduler->timers) ? NEVER : get_due_ms(scheduler->timers.next);
    if (!list_is_empty(&scheduler->ready))
        due_ms = 0;

    /* A timer that is set too early is left alone: one idle firing is cheaper than moving it for
     * each request. */
    if (due_ms < scheduler->armed_ms) {
        int64_t delay_ms = due_ms > 0 ? due_ms - clock_now_ms() : 0;
        scheduler->loop.ops->timer_start(scheduler->timer, delay_ms > 0 ? delay_ms : 0);
        scheduler->armed_ms = due_ms;
    } else if (due_ms == NEVER && scheduler->armed_ms != NEVER) {
        scheduler->loop.ops->timer_stop(scheduler->timer);
        scheduler->armed_ms = NEVER;
    }
}

static void on_timer(void *arg) {
    struct scheduler *scheduler = arg;
    packhash__scheduler_enter(scheduler);
    scheduler->armed_ms = NEVER;
    int64_t now = clock_now_ms();
    while (!list_is_empty(&scheduler->timers) && get_due_ms(scheduler->timers.next) <= now)
        list_move_before(&scheduler->ready, scheduler->timers.next);
    packhash__scheduler_leave(scheduler);
}

/* ---- Threads ---- */

static void on_wakeup(unsigned, void *arg) {
    struct scheduler *scheduler = arg;
    packhash__scheduler_enter(scheduler);
    eventfd_t count;
    eventfd_read(scheduler->wakeup_fd, &count);
    packhash__scheduler_leave(scheduler);
}

/* The descriptor starts readable, so that the loop's first iteration records its thread. */
static void open_wakeup_fd(struct scheduler *scheduler) {
    packhash_loop loop = scheduler->loop;
    if (scheduler->wakeup_fd < 0)
        scheduler->wakeup_fd = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    if (scheduler->wakeup_fd >= 0)
        scheduler->wakeup_watch =
            loop.ops->watch_new(loop.native, scheduler->wakeup_fd, on_wakeup, scheduler);
}

static void close_wakeup_fd(struct scheduler *scheduler) {
    if (scheduler->wakeup_watch)
        scheduler->loop.ops->watch_free(scheduler->wakeup_watch);
    if (scheduler->wakeup_fd >= 0)
        close(scheduler->wakeup_fd);
    scheduler->wakeup_watch = nullptr;
    scheduler->wakeup_fd = -1;
}

void packhash__scheduler_watch_wakeups(struct scheduler *scheduler, bool is_enabled) {
    scheduler->is_watching_wakeups = is_enabled;
    if (!scheduler->wakeup_watch && scheduler->timer)
        open_wakeup_fd(scheduler);
    if (scheduler->wakeup_watch)
        scheduler->loop.ops->watch_set(scheduler->wakeup_watch, is_enabled ? PACKHASH_READABLE : 0);
}

/* No loop library tells which thread runs a loop. But a loop that dispatches while the caller is
 * blocked here runs on another thread. If the loop is stopped, the wakeup stays pending and records
 * the thread that runs it next. */
bool packhash__scheduler_check_thread(struct scheduler *scheduler) {
    pthread_t self = pthread_self();
    if (pthread_equal(atomic_load_explicit(&scheduler->loop_thread, memory_order_relaxed), self))
        return true;
    unsigned phase = scheduler->dispatch_phase;
    if (phase % 2 == 1)
        return false;
    if (eventfd_write(scheduler->wakeup_fd, 1) == 0) {
        int64_t deadline_ms = clock_now_ms() + WAKEUP_TIMEOUT_MS;
        while (scheduler->dispatch_phase == phase && clock_now_ms() < deadline_ms)
            usleep(WAKEUP_POLL_US);
    }
    if (scheduler->dispatch_phase != phase)
        return false;
    scheduler->loop_thread = self;
    return true;
}

/* ---- Forks ---- */

static bool map_fork_marker(struct scheduler *scheduler) {
    void *page =
        mmap(nullptr, sizeof(bool), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return false;
    scheduler->is_owner_process = page;
    /* Some sandboxes lack the advice. The marker then stays false, and each check compares pids. */
    if (madvise(page, sizeof(bool), MADV_WIPEONFORK) == 0)
        *scheduler->is_owner_process = true;
    else
        scheduler->owner_pid = getpid();
    return true;
}

void packhash__scheduler_handle_fork(struct scheduler *scheduler) {
    pid_t pid = getpid();
    if (scheduler->owner_pid == pid)
        return;
    if (scheduler->owner_pid != 0)
        scheduler->owner_pid = pid;
    else
        *scheduler->is_owner_process = true;
    scheduler->loop_thread = pthread_self();

    const packhash_loop_ops *ops = scheduler->loop.ops;
    if (ops->struct_size > offsetof(packhash_loop_ops, after_fork) && ops->after_fork)
        ops->after_fork(scheduler->loop.native);
    close_wakeup_fd(scheduler);
    packhash__scheduler_watch_wakeups(scheduler, scheduler->is_watching_wakeups);
    scheduler->is_handling_fork = true;
    LIST_EACH (node, &scheduler->fork_handlers) {
        struct task *handler = CONTAINER_OF(node, struct task, node);
        handler->run(handler);
    }
    scheduler->is_handling_fork = false;
}

/* ---- Lifetime and dispatch ---- */

bool packhash__scheduler_init(struct scheduler *scheduler, packhash_loop loop,
                              void (*destroy)(struct scheduler *)) {
    *scheduler = (struct scheduler){.loop = loop,
                                    .armed_ms = NEVER,
                                    .references = 1,
                                    .destroy = destroy,
                                    .loop_thread = pthread_self(),
                                    .wakeup_fd = -1};
    list_init(&scheduler->ready);
    list_init(&scheduler->timers);
    list_init(&scheduler->postponed);
    list_init(&scheduler->fork_handlers);
    scheduler->timer = loop.ops->timer_new(loop.native, on_timer, scheduler);
    if (!scheduler->timer || !map_fork_marker(scheduler))
        return false;
    packhash__scheduler_watch_wakeups(scheduler, true);
    return true;
}

void packhash__scheduler_stop(struct scheduler *scheduler) {
    if (scheduler->timer)
        scheduler->loop.ops->timer_free(scheduler->timer);
    scheduler->timer = nullptr;
    close_wakeup_fd(scheduler);
    if (scheduler->is_owner_process)
        munmap((void *)scheduler->is_owner_process, sizeof(bool));
    scheduler->is_owner_process = nullptr;
}

void packhash__scheduler_release(struct scheduler *scheduler) {
    if (--scheduler->references == 0)
        scheduler->destroy(scheduler);
}

static void run_round(struct scheduler *scheduler) {
    struct list due;
    list_init(&due);
    list_splice_before(&due, &scheduler->ready);
    while (!list_is_empty(&due)) {
        struct task *task = CONTAINER_OF(due.next, struct task, node);
        task_cancel(task);
        if (scheduler->timer)
            task->run(task);
        /* The task may have called the user, who may have forked. */
        scheduler_check_fork(scheduler);
    }
}

static void advance_dispatch_phase(struct scheduler *scheduler) {
    unsigned phase = atomic_load_explicit(&scheduler->dispatch_phase, memory_order_relaxed);
    atomic_store_explicit(&scheduler->dispatch_phase, phase + 1, memory_order_relaxed);
}

void packhash__scheduler_enter(struct scheduler *scheduler) {
    scheduler_retain(scheduler);
    if (scheduler->dispatch_depth++ == 0) {
        atomic_store_explicit(&scheduler->loop_thread, pthread_self(), memory_order_relaxed);
        advance_dispatch_phase(scheduler);
    }
    scheduler_check_fork(scheduler);
}

void packhash__scheduler_leave(struct scheduler *scheduler) {
    if (scheduler->dispatch_depth > 1) {
        run_round(scheduler);
        list_splice_before(&scheduler->postponed, &scheduler->ready);
    } else {
        list_splice_before(scheduler->ready.next, &scheduler->postponed);
        for (int round = 0; round < MAX_DISPATCH_ROUNDS && !list_is_empty(&scheduler->ready);
             round++)
            run_round(scheduler);
    }
    if (--scheduler->dispatch_depth == 0)
        advance_dispatch_phase(scheduler);
    packhash__scheduler_rearm(scheduler);
    packhash__scheduler_release(scheduler);
}

void packhash__task_post(struct scheduler *scheduler, struct task *task) {
    if (task_is_pending(task))
        return;
    list_move_before(&scheduler->ready, &task->node);
    packhash__scheduler_rearm(scheduler);
}

void packhash__timer_start(struct scheduler *scheduler, struct timer *timer, int64_t due_ms) {
    task_cancel(&timer->task);
    timer->due_ms = due_ms;
    struct list *later = scheduler->timers.next;
    while (later != &scheduler->timers && get_due_ms(later) <= due_ms)
        later = later->next;
    list_move_before(later, &timer->task.node);
    packhash__scheduler_rearm(scheduler);
}
