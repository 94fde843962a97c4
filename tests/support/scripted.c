#include "support/scripted.h"

#include "store/store.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { MAX_RULES = 16, LINE_SIZE = 96, READ_SIZE = 16384, THROTTLE_PERIOD_MS = 4 };

struct scripted scripted;
struct notices notices;

/* A reply on its way to the client. */
struct reply_buffer {
    struct reply_buffer *next;
    struct rule rule;
    bool counts_as_in_flight;
    char *bytes;
    size_t size, sent;
};

struct peer {
    struct peer *next;
    int fd;
    void *watch, *timer, *read_timer;
    void *upstream_watch; /* once it has subscribed */
    redisReader *commands;
    redisContext *upstream;
    struct reply_buffer *reply_buffers, **last_reply_buffer;
    int in_flight;
    bool delaying, is_closing;
};

static struct {
    int fd;
    void *watch;
    struct peer *peers;
    struct rule rules[MAX_RULES];
    size_t rule_count, log_size;
    size_t command_bytes_per_ms, reply_bytes_per_ms;
} proxy;

/* ---- Replies ---- */

static void free_first_reply(struct peer *peer) {
    struct reply_buffer *reply_buffer = peer->reply_buffers;
    peer->reply_buffers = reply_buffer->next;
    if (!peer->reply_buffers)
        peer->last_reply_buffer = &peer->reply_buffers;
    peer->in_flight -= reply_buffer->counts_as_in_flight;
    free(reply_buffer->bytes);
    free(reply_buffer);
}

static void close_peer(struct peer *peer, bool reset) {
    struct peer **cursor = &proxy.peers;
    while (*cursor != peer)
        cursor = &(*cursor)->next;
    *cursor = peer->next;
    while (peer->reply_buffers)
        free_first_reply(peer);
    setsockopt(peer->fd, SOL_SOCKET, SO_LINGER, &(struct linger){reset, 0}, sizeof(struct linger));
    loop.ops->watch_free(peer->watch);
    if (peer->upstream_watch)
        loop.ops->watch_free(peer->upstream_watch);
    loop.ops->timer_free(peer->timer);
    loop.ops->timer_free(peer->read_timer);
    close(peer->fd);
    redisReaderFree(peer->commands);
    redisFree(peer->upstream);
    free(peer);
}

static void schedule_send(struct peer *peer) {
    if (!peer->delaying)
        loop.ops->timer_start(peer->timer, 0);
}

/* Returns whether all of it has gone. */
static bool send_reply(const struct peer *peer, struct reply_buffer *reply_buffer) {
    size_t left = reply_buffer->size - reply_buffer->sent;
    if (proxy.reply_bytes_per_ms > 0 && left > proxy.reply_bytes_per_ms * THROTTLE_PERIOD_MS)
        left = proxy.reply_bytes_per_ms * THROTTLE_PERIOD_MS;
    ssize_t sent = left == 0 ? 0
                             : send(peer->fd, reply_buffer->bytes + reply_buffer->sent,
                                    reply_buffer->rule.split ? 1 : left, MSG_NOSIGNAL);
    reply_buffer->sent += sent > 0 ? (size_t)sent : 0;
    return reply_buffer->sent == reply_buffer->size;
}

static void send_replies(void *arg) {
    struct peer *peer = arg;
    peer->delaying = false;
    for (struct reply_buffer *reply_buffer;
         (reply_buffer = peer->reply_buffers) && !reply_buffer->rule.hold; free_first_reply(peer)) {
        if (reply_buffer->rule.delay_ms > 0 || !send_reply(peer, reply_buffer)) {
            loop.ops->timer_start(peer->timer,
                                  reply_buffer->rule.delay_ms > 0 || proxy.reply_bytes_per_ms == 0
                                      ? reply_buffer->rule.delay_ms
                                      : THROTTLE_PERIOD_MS);
            peer->delaying = true;
            reply_buffer->rule.delay_ms = 0;
            return;
        }
        if (reply_buffer->rule.cut != CUT_NEVER) {
            close_peer(peer, reply_buffer->rule.reset);
            return;
        }
    }
}

static struct reply_buffer *add_reply(struct peer *peer, struct rule rule,
                                      bool counts_as_in_flight) {
    struct reply_buffer *reply_buffer = calloc(1, sizeof *reply_buffer);
    if (!reply_buffer)
        die("out of memory");
    *reply_buffer = (struct reply_buffer){.rule = rule, .counts_as_in_flight = counts_as_in_flight};
    *peer->last_reply_buffer = reply_buffer;
    peer->last_reply_buffer = &reply_buffer->next;
    peer->in_flight += counts_as_in_flight;
    schedule_send(peer);
    return reply_buffer;
}

static void append(struct reply_buffer *reply_buffer, const char *bytes, size_t size) {
    char *grown = realloc(reply_buffer->bytes, reply_buffer->size + size + 1);
    if (!grown)
        die("out of memory");
    memcpy(grown + reply_buffer->size, bytes, size);
    reply_buffer->bytes = grown;
    reply_buffer->size += size;
}

/* ---- Commands ---- */

static void forward(redisContext *upstream, const redisReply *command) {
    char header[32];
    int size = snprintf(header, sizeof header, "*%zu\r\n", command->elements);
    redisAppendFormattedCommand(upstream, header, (size_t)size);
    for (size_t i = 0; i < command->elements; i++) {
        const redisReply *word = command->element[i];
        size = snprintf(header, sizeof header, "$%zu\r\n", word->len);
        redisAppendFormattedCommand(upstream, header, (size_t)size);
        redisAppendFormattedCommand(upstream, word->str, word->len);
        redisAppendFormattedCommand(upstream, "\r\n", 2);
    }
    for (int done = 0; !done;)
        if (redisBufferWrite(upstream, &done) != REDIS_OK)
            die("the proxy cannot write to its server");
}

/* The reader only tells where the reply ends: the client gets the server's own bytes. */
static void run(redisContext *upstream, const redisReply *command,
                struct reply_buffer *reply_buffer) {
    forward(upstream, command);
    void *reply = nullptr;
    while (!reply) {
        char bytes[READ_SIZE];
        ssize_t size = read(upstream->fd, bytes, sizeof bytes);
        if (size <= 0 || redisReaderFeed(upstream->reader, bytes, (size_t)size) != REDIS_OK ||
            redisReaderGetReply(upstream->reader, &reply) != REDIS_OK)
            die("the proxy cannot read from its server");
        append(reply_buffer, bytes, (size_t)size);
    }
    freeReplyObject(reply);
}

static void log_command(const redisReply *command, char line[LINE_SIZE]) {
    int size = 0;
    for (size_t i = 0; i < command->elements && size < LINE_SIZE; i++)
        size += snprintf(line + size, (size_t)(LINE_SIZE - size), "%s%.*s", i ? " " : "",
                         (int)strcspn(command->element[i]->str, "\n"), command->element[i]->str);
    if (proxy.log_size + LINE_SIZE < sizeof scripted.log)
        proxy.log_size += (size_t)sprintf(scripted.log + proxy.log_size, "%s\n", line);
}

static bool starts_with(const char *line, const char *start) {
    return strncmp(line, start, strlen(start)) == 0;
}

static bool is_data_command(const char *line) {
    return !strstr(line, ":layout") && (starts_with(line, "EVAL") || starts_with(line, "UNLINK") ||
                                        (*line == 'H' && !starts_with(line, "HELLO")));
}

static struct rule find_rule(const char *line) {
    for (struct rule *rule = proxy.rules; rule < proxy.rules + proxy.rule_count; rule++) {
        bool matches = rule->command ? starts_with(line, rule->command) : is_data_command(line);
        /* A rule for scripts is about data, not the probe that each connection starts with. */
        matches &= !starts_with(line, "EVAL") || is_data_command(line);
        if (matches && rule->times != 0 && rule->skip-- <= 0) {
            rule->times -= rule->times != ALWAYS;
            return *rule;
        }
    }
    return (struct rule){};
}

static void *watch_readable(int fd, packhash_watch_cb callback, void *arg) {
    void *watch = loop.ops->watch_new(loop.native, fd, callback, arg);
    if (!watch || !loop.ops->watch_set(watch, PACKHASH_READABLE))
        die("the proxy cannot watch a socket");
    return watch;
}

static void relay_messages(unsigned, void *arg) {
    struct peer *peer = arg;
    char bytes[READ_SIZE];
    ssize_t size = read(peer->upstream->fd, bytes, sizeof bytes);
    if (size <= 0)
        close_peer(peer, false);
    else
        append(add_reply(peer, find_rule(SUBSCRIBER_INPUT), false), bytes, (size_t)size);
}

static void handle_command(struct peer *peer, const redisReply *command) {
    char line[LINE_SIZE] = "";
    log_command(command, line);
    scripted.data_commands += is_data_command(line);
    if (peer->is_closing)
        return;
    if (peer->upstream_watch) {
        forward(peer->upstream, command);
        return;
    }
    struct rule rule = find_rule(line);
    /* A timer sends the sweep script, at any point of a test. */
    bool counts_as_in_flight = is_data_command(line) && !starts_with(line, "EVAL");
    struct reply_buffer *reply_buffer = add_reply(peer, rule, counts_as_in_flight);
    if (peer->in_flight > scripted.max_in_flight)
        scripted.max_in_flight = peer->in_flight;
    peer->is_closing = rule.cut != CUT_NEVER;
    if (rule.answer)
        append(reply_buffer, rule.answer, strlen(rule.answer));
    else if (rule.cut != CUT_BEFORE_RUNNING)
        run(peer->upstream, command, reply_buffer);
    if (!rule.answer && starts_with(line, "SUBSCRIBE"))
        peer->upstream_watch = watch_readable(peer->upstream->fd, relay_messages, peer);
    if (rule.cut == CUT_BEFORE_REPLY)
        reply_buffer->size = 0;
    else if (rule.cut == CUT_IN_REPLY)
        reply_buffer->size /= 2;
}

static void resume_reading(void *arg) {
    loop.ops->watch_set(((struct peer *)arg)->watch, PACKHASH_READABLE);
}

static void on_readable(unsigned, void *arg) {
    struct peer *peer = arg;
    char bytes[READ_SIZE];
    ssize_t size = read(peer->fd, bytes, sizeof bytes);
    if (size < 0 && errno == EAGAIN)
        return;
    if (size <= 0) {
        close_peer(peer, false);
        return;
    }
    if (proxy.command_bytes_per_ms > 0) {
        loop.ops->watch_set(peer->watch, 0);
        loop.ops->timer_start(peer->read_timer, size / (ssize_t)proxy.command_bytes_per_ms);
    }
    redisReaderFeed(peer->commands, bytes, (size_t)size);
    for (void *command; redisReaderGetReply(peer->commands, &command) == REDIS_OK && command;) {
        handle_command(peer, command);
        freeReplyObject(command);
    }
}

/* ---- The listener ---- */

static void on_connection(unsigned, void *) {
    int fd = accept4(proxy.fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct peer *peer = malloc(sizeof *peer);
    if (!peer)
        die("out of memory");
    *peer = (struct peer){.next = proxy.peers,
                          .fd = fd,
                          .watch = watch_readable(fd, on_readable, peer),
                          .timer = loop.ops->timer_new(loop.native, send_replies, peer),
                          .read_timer = loop.ops->timer_new(loop.native, resume_reading, peer),
                          .commands = redisReaderCreate(),
                          .upstream = redisConnectUnix(server.socket_path),
                          .last_reply_buffer = &peer->reply_buffers};
    proxy.peers = peer;
    scripted.connections++;
}

static void start_proxy() {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    proxy.fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* A fixed size: an autotuned buffer would hide megabytes of a throttled command from the
     * client. */
    setsockopt(proxy.fd, SOL_SOCKET, SO_RCVBUF, &(int){2 * READ_SIZE}, sizeof(int));
    if (proxy.fd < 0 || bind(proxy.fd, (struct sockaddr *)&address, size) != 0 ||
        listen(proxy.fd, SOMAXCONN) != 0 ||
        getsockname(proxy.fd, (struct sockaddr *)&address, &size) != 0)
        die("the proxy cannot listen");
    proxy.watch = watch_readable(proxy.fd, on_connection, nullptr);
    scripted.port = ntohs(address.sin_port);
    (void)snprintf(scripted.url, sizeof scripted.url, "redis://127.0.0.1:%d", scripted.port);
}

static void stop_proxy() {
    while (proxy.peers)
        close_peer(proxy.peers, false);
    loop.ops->watch_free(proxy.watch);
    close(proxy.fd);
}

TCase *add_scripted_case(Suite *suite, const char *name) {
    TCase *test_case = add_server_case(suite, name);
    tcase_add_checked_fixture(test_case, start_proxy, stop_proxy);
    return test_case;
}

/* ---- Cues ---- */

void scripted_add_rule(struct rule rule) {
    if (proxy.rule_count == MAX_RULES)
        die("too many rules");
    rule.times += rule.times == 0;
    proxy.rules[proxy.rule_count++] = rule;
}

void scripted_throttle(size_t command_bytes_per_ms, size_t reply_bytes_per_ms) {
    proxy.command_bytes_per_ms = command_bytes_per_ms;
    proxy.reply_bytes_per_ms = reply_bytes_per_ms;
}

void scripted_reset() {
    proxy.rule_count = proxy.log_size = 0;
    scripted.data_commands = scripted.max_in_flight = 0;
    scripted.log[0] = '\0';
}

void scripted_release() {
    for (struct peer *peer = proxy.peers; peer; peer = peer->next) {
        for (struct reply_buffer *reply_buffer = peer->reply_buffers; reply_buffer;
             reply_buffer = reply_buffer->next)
            reply_buffer->rule.hold = false;
        schedule_send(peer);
    }
}

void scripted_send_unsolicited(const char *bytes) {
    for (struct peer *peer = proxy.peers; peer; peer = peer->next)
        append(add_reply(peer, (struct rule){}, false), bytes, strlen(bytes));
}

/* ---- The client's side ---- */

int64_t get_monotonic_ms() {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void record_state(packhash_state state, const packhash_error *reason, void *) {
    if (state == PACKHASH_STATE_CONNECTED) {
        notices.ups++;
    } else {
        notices.downs++;
        notices.reason = *reason;
    }
}

packhash_status record_context(redisAsyncContext *context, void *) {
    notices.contexts++;
    notices.fd = context->c.fd;
    return PACKHASH_OK;
}

packhash_store *open_populated_store(packhash_client *on, packhash_layout layout) {
    packhash_store *direct = OPEN(client, .layout = layout);
    must_set(direct, "a", "1");
    must_set(direct, "b", "2");
    packhash_store *store = OPEN(on, .layout = layout);
    /* A busy machine can outlast the short timeout that some tests set. */
    while (AWAIT(packhash_ready, store).status == PACKHASH_TIMEOUT)
        continue;
    assert_status(awaited_reply.status, PACKHASH_OK);
    suspend_maintenance(store);
    scripted_reset();
    return store;
}

bool await_requests_with_timeout(packhash_store *store, int64_t timeout_ms) {
    int64_t previous_timeout_ms = store->client->options.timeout_ms;
    uint64_t failure_count = get_counters(store).failures;
    bool has_stalled = false;
    set_request_timeout(store->client, timeout_ms);
    for (int64_t start_ms = get_monotonic_ms(); get_counters(store).pending > 0;) {
        run_loop_once();
        int64_t duration_ms = get_monotonic_ms() - start_ms;
        start_ms += duration_ms;
        has_stalled |= duration_ms > timeout_ms / 4;
    }
    set_request_timeout(store->client, previous_timeout_ms);
    failure_count = get_counters(store).failures - failure_count;
    ck_assert_msg(failure_count == 0 || has_stalled, "%llu keys failed with timeout_ms=%lld",
                  (unsigned long long)failure_count, (long long)timeout_ms);
    /* This read follows the replies to the failed requests, which would delay the next attempt. */
    if (failure_count > 0)
        assert_status(AWAIT(packhash_has, store, packhash_str("absent")).status, PACKHASH_OK);
    return failure_count == 0;
}

static void kill_server_and_write(const packhash_result *result, void *store) {
    assert_status(result->status, PACKHASH_OK);
    server_kill(&server);
    while (send(notices.fd, "\n", 1, MSG_NOSIGNAL) > 0 || errno != EPIPE)
        usleep(100);
    packhash_set(store, packhash_str("a"), packhash_str("late"), nullptr, nullptr);
}

void write_to_dead_server(packhash_store *store) {
    int downs = notices.downs;
    packhash_get(store, packhash_str("a"), kill_server_and_write, store);
    RUN_UNTIL(notices.downs > downs);
}
