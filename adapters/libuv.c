#include <packhash/libuv.h>

#include <stdlib.h>
#include <uv.h>

/* libuv runs a timer that is restarted with no delay again at once, without polling in between. An
 * idle handle stands in for that case. */
struct timer {
    uv_timer_t later;
    uv_idle_t next_turn;
    int open_handles;
    packhash_timer_cb callback;
    void *arg;
};

struct watch {
    uv_poll_t poll;
    unsigned events;
    packhash_watch_cb callback;
    void *arg;
};

static void timer_stop(void *handle) {
    struct timer *timer = handle;
    uv_timer_stop(&timer->later);
    uv_idle_stop(&timer->next_turn);
}

static void fire(struct timer *timer) {
    timer_stop(timer);
    timer->callback(timer->arg);
}

static void on_timer(uv_timer_t *handle) {
    fire(handle->data);
}

static void on_idle(uv_idle_t *handle) {
    fire(handle->data);
}

static void *timer_new(void *native, packhash_timer_cb callback, void *arg) {
    struct timer *timer = malloc(sizeof *timer);
    if (timer) {
        *timer = (struct timer){.open_handles = 2, .callback = callback, .arg = arg};
        uv_timer_init(native, &timer->later);
        uv_idle_init(native, &timer->next_turn);
        timer->later.data = timer->next_turn.data = timer;
    }
    return timer;
}

static void timer_start(void *handle, int64_t delay_ms) {
    struct timer *timer = handle;
    timer_stop(timer);
    if (delay_ms > 0)
        uv_timer_start(&timer->later, on_timer, (uint64_t)delay_ms, 0);
    else
        uv_idle_start(&timer->next_turn, on_idle);
}

static void on_timer_closed(uv_handle_t *handle) {
    struct timer *timer = handle->data;
    if (--timer->open_handles == 0)
        free(timer);
}

static void timer_free(void *handle) {
    struct timer *timer = handle;
    uv_close((uv_handle_t *)&timer->later, on_timer_closed);
    uv_close((uv_handle_t *)&timer->next_turn, on_timer_closed);
}

static bool watch_set(void *handle, unsigned events);

static void on_ready(uv_poll_t *poll, int status, int ready) {
    struct watch *watch = poll->data;
    unsigned events = (ready & UV_READABLE ? PACKHASH_READABLE : 0U) |
                      (ready & UV_WRITABLE ? PACKHASH_WRITABLE : 0U);
    /* On an error libuv stops the handle, but replies may still wait to be read. */
    if (status < 0) {
        events = watch->events;
        watch_set(watch, events);
    }
    watch->callback(events, watch->arg);
}

static bool watch_set(void *handle, unsigned events) {
    struct watch *watch = handle;
    watch->events = events;
    int uv_events = (events & PACKHASH_READABLE ? UV_READABLE : 0) |
                    (events & PACKHASH_WRITABLE ? UV_WRITABLE : 0);
    return uv_poll_start(&watch->poll, uv_events, on_ready) == 0;
}

static void *watch_new(void *native, int fd, packhash_watch_cb callback, void *arg) {
    struct watch *watch = malloc(sizeof *watch);
    if (!watch)
        return nullptr;
    *watch = (struct watch){.poll.data = watch, .callback = callback, .arg = arg};
    if (uv_poll_init(native, &watch->poll, fd) == 0)
        return watch;
    free(watch);
    return nullptr;
}

static void on_watch_closed(uv_handle_t *handle) {
    free(handle->data);
}

static void watch_free(void *handle) {
    uv_close((uv_handle_t *)&((struct watch *)handle)->poll, on_watch_closed);
}

static void after_fork(void *native) {
    uv_loop_fork(native);
}

packhash_loop packhash_libuv(struct uv_loop_s *loop) {
    static const packhash_loop_ops ops = {sizeof ops, timer_new,  timer_start,
                                          timer_stop, timer_free, watch_new,
                                          watch_set,  watch_free, after_fork};
    return (packhash_loop){loop ? &ops : nullptr, loop};
}
