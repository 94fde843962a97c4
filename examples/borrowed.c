/* A store on the program's own hiredis context, beside the program's own commands.
 *
 *     borrowed [host [port]]
 */
#include <err.h>
#include <hiredis/adapters/libevent.h>
#include <hiredis/async.h>
#include <packhash/libevent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

struct program {
    struct event_base *base;
    redisAsyncContext *context; /* null once hiredis has freed it */
    packhash_client *client;
    packhash_store *store;
    bool failed;
};

static void fail(struct program *program, const char *message) {
    if (!program->failed)
        warnx("%s", message);
    program->failed = true;
    event_base_loopbreak(program->base);
}

/* hiredis frees the context when this returns, and tells only its owner. A daemon would now make
 * a new one and hand it over with packhash_attach. */
static void on_disconnect(const redisAsyncContext *context, int status) {
    struct program *program = context->data;
    packhash_detach(program->client);
    program->context = nullptr;
    if (status != REDIS_OK)
        fail(program, context->c.errstr);
}

/* A context that fails to connect is freed too, without a call to on_disconnect. */
static void on_connect(const redisAsyncContext *context, int status) {
    if (status != REDIS_OK)
        on_disconnect(context, status);
}

static void on_incr(redisAsyncContext *context, void *answer, void *arg) {
    const redisReply *reply = answer;
    struct program *program = arg;
    if (!reply || reply->type != REDIS_REPLY_INTEGER) {
        fail(program, reply ? reply->str : context->c.errstr);
        return;
    }
    printf("orders-shipped: %lld\n", reply->integer);
    event_base_loopbreak(program->base);
}

/* The store sends its commands on a later turn of the loop, so a command of ours that must follow
 * one of them is sent from its callback. */
static void on_set(const packhash_result *result, void *arg) {
    struct program *program = arg;
    if (result->status != PACKHASH_OK) {
        fail(program, result->message);
        return;
    }
    printf("%s: stored\n", (const char *)result->key.data);
    if (!program->context ||
        redisAsyncCommand(program->context, on_incr, program, "INCR orders-shipped") != REDIS_OK)
        fail(program, "the connection is closing");
}

static void connect_context(struct program *program, const char *host, int port) {
    redisAsyncContext *context = redisAsyncConnect(host, port);
    if (!context || context->err)
        errx(EXIT_FAILURE, "%s", context ? context->errstr : "out of memory");
    context->data = program;
    program->context = context;
    if (redisLibeventAttach(context, program->base) != REDIS_OK)
        errx(EXIT_FAILURE, "cannot attach the context to the loop");
    redisAsyncSetConnectCallback(context, on_connect);
    redisAsyncSetDisconnectCallback(context, on_disconnect);
}

static void open_store(struct program *program) {
    packhash_error error;
    program->client =
        packhash_borrow(packhash_libevent(program->base), program->context, nullptr, &error);
    program->store = program->client ? packhash_open(program->client, nullptr, &error) : nullptr;
    if (!program->store)
        errx(EXIT_FAILURE, "%s", error.message);
}

int main(int argc, char **argv) {
    /* hiredis writes without MSG_NOSIGNAL, and this socket is ours. */
    (void)signal(SIGPIPE, SIG_IGN);
    struct program program = {.base = event_base_new()};
    connect_context(&program, argc > 1 ? argv[1] : "127.0.0.1",
                    argc > 2 ? (int)strtol(argv[2], nullptr, 10) : 6379);
    open_store(&program);

    packhash_request request = packhash_set(program.store, packhash_str("order-1042"),
                                            packhash_str("shipped"), on_set, &program);
    if (request < 0)
        errx(EXIT_FAILURE, "%s", packhash_strerror(request));
    event_base_dispatch(program.base);

    /* The client goes before the context that it borrows. */
    packhash_close(program.store);
    packhash_client_free(program.client);
    program.client = nullptr;
    if (program.context)
        redisAsyncFree(program.context);
    event_base_free(program.base);
    return program.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
