#include <err.h>
#include <ev.h>
#include <packhash/libev.h>
#include <stdio.h>

static void on_set(const packhash_result *result, void *) {
    if (result->status != PACKHASH_OK)
        errx(1, "set: %s", result->message);
}

static void on_get(const packhash_result *result, void *loop) {
    if (result->status != PACKHASH_OK)
        errx(1, "get: %s", result->message);
    puts(result->found ? (const char *)result->value.data : "(missing)");
    ev_break((struct ev_loop *)loop, EVBREAK_ALL);
}

int main(int argc, char **argv) {
    const char *url = argc > 1 ? argv[1] : "redis://127.0.0.1";
    struct ev_loop *loop = ev_loop_new(EVFLAG_AUTO);
    packhash_error error;
    packhash_client *client = packhash_connect(packhash_libev(loop), url, nullptr, &error);
    packhash_store *store = client ? packhash_open(client, nullptr, &error) : nullptr;
    if (!store)
        errx(1, "%s", error.message);

    packhash_bytes key = packhash_str("order-1042");
    packhash_request request = packhash_set(store, key, packhash_str("shipped"), on_set, nullptr);
    if (request > 0)
        request = packhash_get(store, key, on_get, loop); /* runs after the set */
    if (request < 0)
        errx(1, "%s", packhash_strerror(request));
    ev_run(loop, 0);

    packhash_close(store);
    packhash_client_free(client);
    ev_loop_destroy(loop);
}
