#include <err.h>
#include <event2/event.h>
#include <packhash/libevent.h>
#include <stdio.h>

static void on_set(const packhash_result *result, void *) {
    if (result->status != PACKHASH_OK)
        errx(1, "set: %s", result->message);
}

static void on_get(const packhash_result *result, void *base) {
    if (result->status != PACKHASH_OK)
        errx(1, "get: %s", result->message);
    puts(result->found ? (const char *)result->value.data : "(missing)");
    event_base_loopbreak((struct event_base *)base);
}

int main(int argc, char **argv) {
    const char *url = argc > 1 ? argv[1] : "redis://127.0.0.1";
    struct event_base *base = event_base_new();
    packhash_error error;
    packhash_client *client = packhash_connect(packhash_libevent(base), url, nullptr, &error);
    packhash_options options = packhash_default_options();
    options.ns = "orders";
    options.flags = PACKHASH_OPEN_COMPRESS; /* the store sizes and compresses itself */
    packhash_store *store = client ? packhash_open(client, &options, &error) : nullptr;
    if (!store)
        errx(1, "%s", error.message);

    packhash_bytes key = packhash_str("order-1042");
    packhash_request request = packhash_set(store, key, packhash_str("shipped"), on_set, nullptr);
    if (request > 0)
        request = packhash_get(store, key, on_get, base); /* runs after the set */
    if (request < 0)
        errx(1, "%s", packhash_strerror(request));
    event_base_dispatch(base);

    packhash_close(store);
    packhash_client_free(client);
    event_base_free(base);
}
