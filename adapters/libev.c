#include <packhash/libev.h>

#include <ev.h>
#include <stdlib.h>

struct timer {
    ev_timer watcher;
    struct ev_loop *loop;
    packhash_timer_cb callback;
};

struct watch {
    ev_io watcher;
    struct ev_loop *loop;
    packhash_watch_cb callback;
};

static void on_timer(struct ev_loop *, ev_timer *watcher, int) {
    ((struct timer *)watcher)->callback(watcher->data);
}

static void *timer_new(void *native, packhash_timer_cb callback, void *arg) {
    struct timer *timer = malloc(sizeof *timer);
    if (timer) {
        *timer = (struct timer){.watcher.data = arg, .loop = native, .callback = callback};
        ev_init(&timer->watcher, on_timer);
    }
    return timer;
}

static void timer_stop(void *handle) {
    struct timer *timer = handle;
    ev_timer_stop(timer->loop, &timer->watcher);
}

static void timer_start(void *handle, int64_t delay_ms) {
    struct timer *timer = handle;
    timer_stop(timer);
    ev_timer_set(&timer->watcher, (double)delay_ms / 1000, 0);
    ev_timer_start(timer->loop, &timer->watcher);
}

static void timer_free(void *handle) {
    timer_stop(handle);
    free(handle);
}

static void on_ready(struct ev_loop *, ev_io *watcher, int events) {
    ((struct watch *)watcher)
        ->callback((events & EV_READ ? PACKHASH_READABLE : 0U) |
                       (events & EV_WRITE ? PACKHASH_WRITABLE : 0U),
                   watcher->data);
}

static void *watch_new(void *native, int fd, packhash_watch_cb callback, void *arg) {
    struct watch *watch = malloc(sizeof *watch);
    if (watch) {
        *watch = (struct watch){.watcher.data = arg, .loop = native, .callback = callback};
        ev_io_init(&watch->watcher, on_ready, fd, 0);
    }
    return watch;
}

static bool watch_set(void *handle, unsigned events) {
    struct watch *watch = handle;
    ev_io_stop(watch->loop, &watch->watcher);
    ev_io_set(&watch->watcher, watch->watcher.fd,
              (events & PACKHASH_READABLE ? EV_READ : 0) |
                  (events & PACKHASH_WRITABLE ? EV_WRITE : 0));
    if (events)
        ev_io_start(watch->loop, &watch->watcher);
    return true;
}

static void watch_free(void *handle) {
    watch_set(handle, 0);
    free(handle);
}

static void after_fork(void *native) {
    ev_loop_fork(native);
}

packhash_loop packhash_libev(struct ev_loop *loop) {
    static const packhash_loop_ops ops = {sizeof ops, timer_new,  timer_start,
                                          timer_stop, timer_free, watch_new,
                                          watch_set,  watch_free, after_fork};
    return (packhash_loop){loop ? &ops : nullptr, loop};
}
