#include "plan_server.h"

#include "store_open.h"

#include <packhash/plan.h>

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

struct identification {
    struct request_result request_result;
    struct plan_server *server;
};

static void set_name(struct plan_server *server, const char *name) {
    (void)snprintf(server->name.text, sizeof server->name.text, "%s", name);
}

static void on_identified(const packhash_server_report *report, void *arg) {
    struct identification *identification = arg;
    set_result(&identification->request_result, report->status, report->message);
    if (report->status != PACKHASH_OK)
        return;
    struct plan_server *server = identification->server;
    set_name(server, report->server);
    if (server->allocator_quantum != 0)
        return;
    if (report->allocator_quantum == 8 || report->allocator_quantum == 16)
        server->allocator_quantum = report->allocator_quantum;
    else if (*report->allocator && !strstr(report->allocator, "jemalloc"))
        log_message("the server's allocator is %s, but the model is of jemalloc",
                    format_quoted(report->allocator).text);
    else
        log_message("jemalloc's quantum is assumed, since MEMORY MALLOC-STATS does not give it; "
                    "--quantum states it");
}

static bool query_server(struct session *session, struct identification *identification) {
    struct request_result *result = &identification->request_result;
    if (!session->client && !session_connect(session, result))
        return false;
    struct store store = open_for_server_queries(session, result);
    if (result->status != PACKHASH_OK ||
        !wait_for_request(session, store.handle,
                          packhash_identify_server(store.handle, on_identified, identification),
                          result))
        return false;
    struct plan_server *server = identification->server;
    /* A limit of 0 would select the default, and one of 1 packs next to nothing too. */
    if (!store.stats.limits_assumed && server->max_entries == 0)
        server->max_entries = MAX(store.stats.server_max_entries, 1);
    if (!store.stats.limits_assumed && server->max_value == 0)
        server->max_value = MAX(store.stats.server_max_value, 1);
    return true;
}

struct plan_server find_plan_server(struct session *session) {
    static const int64_t quanta[] = {[QUANTUM_8] = 8, [QUANTUM_16] = 16};
    const struct arguments *arguments = session->arguments;
    struct plan_server server = {.allocator_quantum = quanta[arguments->quantum],
                                 .max_entries = arguments->max_entries,
                                 .max_value = arguments->max_value};
    struct identification identification = {.server = &server};
    const char *cause = identification.request_result.message;
    if (arguments->server) {
        if (!*arguments->server)
            exit_with_error("--server needs a name, such as redis-8.8");
        set_name(&server, arguments->server);
    } else if (!arguments->url && !arguments->match) {
        log_message(
            "the server is assumed to be Redis 7.0; --server names another, and -u asks one");
    } else if (!query_server(session, &identification)) {
        if (arguments->url_follows_command || is_interrupted())
            exit_with_error("%s; --server names the version without a server", cause);
        log_message("%s; the server is assumed to be Redis 7.0, and --server names another", cause);
    }
    return server;
}
