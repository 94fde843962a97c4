#include "session.h"

#include <event2/event.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TICK_US = 100000, DEFAULT_TIMEOUT_MS = 10000 };

static volatile sig_atomic_t has_signal;

/* ---- The loop ---- */

static void on_signal(int) {
    has_signal = 1;
}

bool is_interrupted() {
    return has_signal;
}

/* Without SA_RESTART, so that a blocked open or write ends too. A signal that the caller ignores,
 * as a shell does for a background job, stays ignored. */
static void catch_signal(int number) {
    struct sigaction action;
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN)
        sigaction(number,
                  &(struct sigaction){.sa_handler = on_signal, .sa_flags = (int)SA_RESETHAND},
                  nullptr);
}

static void on_wakeup(evutil_socket_t, short, void *) {
}

void session_init(struct session *session, const struct arguments *arguments) {
    *session = (struct session){.arguments = arguments, .base = check_allocation(event_base_new())};
    session->tick = check_allocation(event_new(session->base, -1, EV_PERSIST, on_wakeup, nullptr));
    event_add(session->tick, &(struct timeval){0, TICK_US});
    catch_signal(SIGINT);
    catch_signal(SIGTERM);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
}

void session_destroy(struct session *session) {
    for (int i = 0; i < MAX_STORES; i++)
        packhash_close(session->stores[i].handle);
    packhash_client_free(session->client);
    event_free(session->tick);
    event_base_free(session->base);
}

static void run_loop_once(struct session *session, int flags) {
    if (event_base_loop(session->base, flags) < 0)
        exit_with_error("the event loop failed");
}

void session_poll(struct session *session) {
    run_loop_once(session, EVLOOP_ONCE | EVLOOP_NONBLOCK);
}

void session_wait(struct session *session) {
    run_loop_once(session, EVLOOP_ONCE);
}

void session_wait_for_input(struct session *session, int fd) {
    struct event *readable =
        check_allocation(event_new(session->base, fd, EV_READ, on_wakeup, nullptr));
    event_add(readable, nullptr);
    session_wait(session);
    event_free(readable);
}

/* ---- The connection ---- */

static const char *get_environment_variable(const char *name, const char *default_value) {
    const char *value = getenv(name);
    return value && *value ? value : default_value;
}

/* name@host counts as having none: beside a separate password, the library takes name for a user.
 */
static bool has_password(const char *url) {
    const char *scheme_end = strstr(url, "://");
    const char *colon = scheme_end ? strchr(scheme_end + 1, ':') : nullptr;
    const char *at = colon ? strrchr(colon, '@') : nullptr;
    return at && at > colon + 1;
}

/* The library's message for a missing password ends with one of its options, which the command
 * takes from the environment. */
static void name_password_variable(packhash_error *error) {
    char *option = strstr(error->message, "set the option ");
    if (option)
        (void)snprintf(option, (size_t)(error->message + sizeof error->message - option), "set %s",
                       strstr(option, "sentinel_password") ? "PACKHASH_SENTINEL_PASSWORD"
                                                           : "PACKHASH_PASSWORD");
}

static void on_state(packhash_state state, const packhash_error *reason, void *arg) {
    struct session *session = arg;
    if (state != PACKHASH_STATE_CONNECTED && session->was_connected &&
        session->connection_error.status == PACKHASH_OK)
        log_message("lost the connection: %s", reason->message);
    session->connection_error = *reason;
    name_password_variable(&session->connection_error);
    /* With a shard down, the keys of the others can still be reached. */
    if (state == PACKHASH_STATE_DISCONNECTED)
        session->connect_failure_count++;
    else
        session->was_connected = true;
}

/* One attempt for each host in url. A comma elsewhere in it only adds an attempt. */
static unsigned count_connect_attempts(const char *url) {
    unsigned count = 1;
    for (; *url; url++)
        count += *url == ',';
    return count;
}

bool session_connect(struct session *session, struct request_result *failure) {
    const struct arguments *arguments = session->arguments;
    const char *url = arguments->url
                          ? arguments->url
                          : get_environment_variable("PACKHASH_URL", "redis://127.0.0.1:6379");
    packhash_client_options options = packhash_default_client_options();
    options.timeout_ms = arguments->timeout_ms ? arguments->timeout_ms : DEFAULT_TIMEOUT_MS;
    options.connect_timeout_ms = arguments->timeout_ms;
    /* Each subcommand limits the size of its own requests. */
    options.max_queued_bytes = SIZE_MAX / 2;
    options.password =
        has_password(url) ? nullptr : get_environment_variable("PACKHASH_PASSWORD", nullptr);
    if (strcasestr(url, "+sentinel://") && !strstr(url, "sentinel_password="))
        options.sentinel_password = get_environment_variable("PACKHASH_SENTINEL_PASSWORD", nullptr);
    options.tls_server_name = arguments->tls_name;
    options.tls_ca_file = arguments->tls_ca;
    options.tls_cert_file = arguments->tls_cert;
    options.tls_key_file = arguments->tls_key;
    options.on_state = on_state;
    options.arg = session;
    packhash_error error;
    session->client = packhash_connect(packhash_libevent(session->base), url, &options, &error);
    if (!session->client) {
        set_result(failure, error.status, error.message);
        return false;
    }
    while (!session->was_connected) {
        if (session->connect_failure_count >= count_connect_attempts(url) || is_interrupted()) {
            (void)snprintf(failure->message, sizeof failure->message, "cannot use %s: %s",
                           format_quoted(url).text,
                           is_interrupted() ? "interrupted" : session->connection_error.message);
            return false;
        }
        session_wait(session);
    }
    return true;
}

packhash_client *session_get_client(struct session *session) {
    struct request_result failure;
    if (!session->client && !session_connect(session, &failure))
        exit_with_error("%s", failure.message);
    return session->client;
}

/* ---- Requests ---- */

void set_result(struct request_result *request_result, packhash_status status,
                const char *message) {
    request_result->done = true;
    request_result->status = status;
    (void)snprintf(request_result->message, sizeof request_result->message, "%s",
                   status == PACKHASH_CANCELLED ? "interrupted" : message);
}

void on_result(const packhash_result *result, void *arg) {
    struct request_result *request_result = arg;
    set_result(request_result, result->status, result->message);
    request_result->found = result->found;
    request_result->number = result->number;
    if (result->maybe_applied)
        (void)snprintf(request_result->message, sizeof request_result->message,
                       "%s; the write may have been applied", result->message);
}

bool wait_for_request(struct session *session, packhash_store *store, packhash_request request,
                      struct request_result *request_result) {
    request_result->done = false;
    if (request < 0)
        set_result(request_result, (packhash_status)request, packhash_strerror(request));
    while (!request_result->done)
        if (!is_interrupted() || packhash_cancel(store, request) != PACKHASH_OK)
            session_wait(session);
    return request_result->status == PACKHASH_OK;
}

void wait_or_exit(struct session *session, packhash_store *store, packhash_request request,
                  struct request_result *request_result) {
    if (!wait_for_request(session, store, request, request_result))
        exit_with_error("%s", request_result->message);
    erase_progress();
}

void confirm_writes(struct session *session, packhash_store *store) {
    struct request_result result;
    /* A proxy hides its replicas. */
    if (!wait_for_request(session, store, packhash_wait_for_replicas(store, on_result, &result),
                          &result) &&
        result.status != PACKHASH_UNSUPPORTED)
        exit_with_error("%s", result.status == PACKHASH_CANCELLED
                                  ? "interrupted before the replicas confirmed any writes"
                                  : result.message);
}

static void on_progress(const packhash_progress *progress, void *) {
    show_progress(progress->phase, progress->entries, progress->done, progress->total);
}

packhash_job_options make_job_options(const struct session *session) {
    packhash_job_options options = packhash_default_job_options();
    options.on_progress = on_progress;
    options.flags = session->arguments->overwrite ? PACKHASH_JOB_OVERWRITE : 0;
    return options;
}
