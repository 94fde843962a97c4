#include <packhash/libevent.h>

#include <event2/event.h>
#include <stdlib.h>

struct timer {
    struct event *event;
    packhash_timer_cb callback;
    void *arg;
};

/* One event for each direction, so that changing one leaves the other registered. */
struct watch {
    struct event *readable, *writable;
    packhash_watch_cb callback;
    void *arg;
};

static void on_timer(evutil_socket_t, short, void *arg) {
    const struct timer *timer = arg;
    timer->callback(timer->arg);
}

static void *timer_new(void *native, packhash_timer_cb callback, void *arg) {
    struct timer *timer = malloc(sizeof *timer);
    if (!timer)
        return nullptr;
    *timer = (struct timer){evtimer_new(native, on_timer, timer), callback, arg};
    if (timer->event)
        return timer;
    free(timer);
    return nullptr;
}

static void timer_start(void *handle, int64_t delay_ms) {
    const struct timeval delay = {(time_t)(delay_ms / 1000), (suseconds_t)(delay_ms % 1000 * 1000)};
    evtimer_add(((struct timer *)handle)->event, &delay);
}

static void timer_stop(void *handle) {
    evtimer_del(((struct timer *)handle)->event);
}

static void timer_free(void *handle) {
    event_free(((struct timer *)handle)->event);
    free(handle);
}

static void on_ready(evutil_socket_t, short events, void *arg) {
    const struct watch *watch = arg;
    watch->callback(events & EV_READ ? PACKHASH_READABLE : PACKHASH_WRITABLE, watch->arg);
}

static void watch_free(void *handle) {
    struct watch *watch = handle;
    if (watch->readable)
        event_free(watch->readable);
    if (watch->writable)
        event_free(watch->writable);
    free(watch);
}

static void *watch_new(void *native, int fd, packhash_watch_cb callback, void *arg) {
    struct watch *watch = malloc(sizeof *watch);
    if (!watch)
        return nullptr;
    *watch = (struct watch){event_new(native, fd, EV_READ | EV_PERSIST, on_ready, watch),
                            event_new(native, fd, EV_WRITE | EV_PERSIST, on_ready, watch), callback,
                            arg};
    if (watch->readable && watch->writable)
        return watch;
    watch_free(watch);
    return nullptr;
}

static bool enable(struct event *event, bool is_enabled) {
    return (is_enabled ? event_add(event, nullptr) : event_del(event)) == 0;
}

static bool watch_set(void *handle, unsigned events) {
    const struct watch *watch = handle;
    return enable(watch->readable, events & PACKHASH_READABLE) &&
           enable(watch->writable, events & PACKHASH_WRITABLE);
}

static void after_fork(void *native) {
    event_reinit(native);
}

packhash_loop packhash_libevent(struct event_base *base) {
    static const packhash_loop_ops ops = {sizeof ops, timer_new,  timer_start,
                                          timer_stop, timer_free, watch_new,
                                          watch_set,  watch_free, after_fork};
    return (packhash_loop){base ? &ops : nullptr, base};
}
