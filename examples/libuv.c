/* On libuv. The last callback frees the client, so the loop ends once its handles have closed. */
#include <err.h>
#include <packhash/libuv.h>
#include <stdio.h>
#include <uv.h>

struct program {
    packhash_client *client;
    packhash_store *store;
};

static void check_request(packhash_request request) {
    if (request < 0)
        errx(1, "%s", packhash_strerror(request));
}

static void on_get(const packhash_result *result, void *arg) {
    struct program *program = arg;
    if (result->status != PACKHASH_OK)
        errx(1, "get: %s", result->message);
    puts(result->found ? (const char *)result->value.data : "(missing)");
    packhash_close(program->store);
    packhash_client_free(program->client);
}

static void on_set(const packhash_result *result, void *arg) {
    struct program *program = arg;
    if (result->status != PACKHASH_OK)
        errx(1, "set: %s", result->message);
    check_request(packhash_get(program->store, result->key, on_get, program));
}

int main(int argc, char **argv) {
    const char *url = argc > 1 ? argv[1] : "redis://127.0.0.1";
    uv_loop_t *loop = uv_default_loop();
    packhash_error error;
    struct program program = {packhash_connect(packhash_libuv(loop), url, nullptr, &error),
                              nullptr};
    if (program.client)
        program.store = packhash_open(program.client, nullptr, &error);
    if (!program.store)
        errx(1, "%s", error.message);

    check_request(packhash_set(program.store, packhash_str("order-1042"), packhash_str("shipped"),
                               on_set, &program));
    uv_run(loop, UV_RUN_DEFAULT);
    return uv_loop_close(loop) != 0;
}
