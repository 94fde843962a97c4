/* A million orders go into a private Redis and come back, three ways: as top-level keys with plain
 * hiredis, and packed in each layout. */
#include "private_server.h"

#include <err.h>
#include <event2/event.h>
#include <packhash/admin.h>
#include <packhash/libevent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TOP_LEVEL, CLASSIC, COMPACT, COLUMN_COUNT };
enum { TEXT_SIZE = 37 };
enum { KEYS_PER_COMMAND = 100, COMMANDS_IN_FLIGHT = 80 };

#define NAMESPACE "orders"

static struct private_server server;
static struct event_base *base;

/* ---- The orders ---- */

static size_t order_count;
static packhash_entry *orders, *shuffled_orders;

static void *allocate_array(size_t count, size_t item_size) {
    void *items = calloc(count, item_size);
    if (!items)
        errx(1, "out of memory for %zu orders", order_count);
    return items;
}

/* A random UUID, and one of 30 JSON values. */
static packhash_entry make_order(char text[2 * TEXT_SIZE]) {
    static const char *const statuses[] = {"created", "pending", "packing",
                                           "shipped", "arrived", "refused"};
    static const char *const carriers[] = {"ups", "dhl", "dpd", "gls", "tnt"};
    (void)snprintf(text, TEXT_SIZE, "%08x-%04x-4%03x-%04x-%04x%08x", (uint32_t)mrand48(),
                   (uint16_t)lrand48(), (unsigned)lrand48() & 0xFFF,
                   0x8000 | ((unsigned)lrand48() & 0x3FFF), (uint16_t)lrand48(),
                   (uint32_t)mrand48());
    (void)snprintf(text + TEXT_SIZE, TEXT_SIZE, "{\"status\":\"%s\",\"carrier\":\"%s\"}",
                   statuses[lrand48() % 6], carriers[lrand48() % 5]);
    return (packhash_entry){packhash_str(text), packhash_str(text + TEXT_SIZE)};
}

/* Returns the memory that holds their text. */
static char *generate_orders() {
    char *text = allocate_array(order_count, (size_t)2 * TEXT_SIZE);
    srand48(time(nullptr));
    orders = allocate_array(order_count, sizeof *orders);
    shuffled_orders = allocate_array(order_count, sizeof *shuffled_orders);
    for (size_t i = 0; i < order_count; i++) {
        orders[i] = make_order(text + i * 2 * TEXT_SIZE);
        size_t other_index = (size_t)lrand48() % (i + 1);
        shuffled_orders[i] = shuffled_orders[other_index];
        shuffled_orders[other_index] = orders[i];
    }
    return text;
}

static void check_value(const packhash_entry *order, const void *value, size_t size) {
    if (!value || size != order->value.size || memcmp(value, order->value.data, size) != 0)
        errx(1, "wrong value for %s", (const char *)order->key.data);
}

/* ---- Measuring ---- */

struct measurement {
    double bytes_per_key, redis_key_count, write_rate, read_rate;
    char encoding[16];
};

static double get_seconds() {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static redisReply *check_reply(redisReply *reply) {
    if (!reply || reply->type == REDIS_REPLY_ERROR)
        errx(1, "the server failed: %s", reply ? reply->str : server.context->errstr);
    return reply;
}

#define RUN_COMMAND(...) check_reply(redisCommand(server.context, __VA_ARGS__))

/* Sums the numbers that follow label in the reply to command. */
static double sum_fields(const char *command, const char *label) {
    redisReply *reply = RUN_COMMAND(command);
    double sum = 0;
    for (char *rest = reply->str; (rest = strstr(rest, label));)
        sum += strtod(rest + strlen(label), &rest);
    freeReplyObject(reply);
    return sum;
}

/* Without the buffers of the connections. */
static double get_used_memory() {
    return sum_fields("INFO memory", "\nused_memory:") - sum_fields("CLIENT LIST", " tot-mem=");
}

/* Returns the memory that the empty server uses. */
static double flush_server() {
    freeReplyObject(RUN_COMMAND("FLUSHALL SYNC"));
    return get_used_memory();
}

static void inspect_server(struct measurement *measurement, double empty_memory,
                           const char *redis_key) {
    measurement->bytes_per_key = (get_used_memory() - empty_memory) / (double)order_count;
    measurement->redis_key_count = sum_fields("INFO keyspace", "keys=");
    redisReply *reply = RUN_COMMAND("OBJECT ENCODING %s", redis_key);
    (void)snprintf(measurement->encoding, sizeof measurement->encoding, "%s", reply->str);
    freeReplyObject(reply);
}

/* ---- Top-level keys, with pipelined MSET and MGET ---- */

static size_t count_command_keys(size_t first_index) {
    return order_count - first_index < KEYS_PER_COMMAND ? order_count - first_index
                                                        : KEYS_PER_COMMAND;
}

static void append_command(bool writes, size_t first_index) {
    const packhash_entry *entries = (writes ? orders : shuffled_orders) + first_index;
    const char *arguments[1 + 2 * KEYS_PER_COMMAND] = {writes ? "MSET" : "MGET"};
    char names[KEYS_PER_COMMAND][sizeof NAMESPACE + TEXT_SIZE];
    int argument_count = 1;
    for (size_t i = 0; i < count_command_keys(first_index); i++) {
        memcpy(stpcpy(names[i], NAMESPACE ":"), entries[i].key.data, TEXT_SIZE);
        arguments[argument_count++] = names[i];
        if (writes)
            arguments[argument_count++] = entries[i].value.data;
    }
    redisAppendCommandArgv(server.context, argument_count, arguments, nullptr);
}

/* Returns the keys per second. */
static double run_top_level_commands(bool writes) {
    double start = get_seconds();
    for (size_t sent_count = 0, index = 0; index < order_count; index += KEYS_PER_COMMAND) {
        for (; sent_count < order_count &&
               sent_count < index + (size_t)COMMANDS_IN_FLIGHT * KEYS_PER_COMMAND;
             sent_count += KEYS_PER_COMMAND)
            append_command(writes, sent_count);
        /* redisGetReply would write only once it has no reply left to return. */
        for (int is_done = 0; !is_done && redisBufferWrite(server.context, &is_done) == REDIS_OK;)
            continue;
        void *received = nullptr;
        redisGetReply(server.context, &received);
        redisReply *reply = check_reply(received);
        for (size_t i = 0; i < reply->elements; i++)
            check_value(&shuffled_orders[index + i], reply->element[i]->str,
                        reply->element[i]->len);
        freeReplyObject(reply);
    }
    return (double)order_count / (get_seconds() - start);
}

static struct measurement measure_top_level_keys() {
    double empty_memory = flush_server();
    struct measurement measurement = {.write_rate = run_top_level_commands(true)};
    measurement.read_rate = run_top_level_commands(false);
    char redis_key[sizeof NAMESPACE + TEXT_SIZE];
    (void)snprintf(redis_key, sizeof redis_key, NAMESPACE ":%s", (const char *)orders->key.data);
    inspect_server(&measurement, empty_memory, redis_key);
    return measurement;
}

/* ---- Packed, with one batch in each direction ---- */

static void on_result(const packhash_result *result, void *) {
    if (result->status != PACKHASH_OK)
        errx(1, "%s", result->message);
    event_base_loopbreak(base);
}

/* expected_orders is null for a write. */
static void on_batch(packhash_status, const packhash_result *results, size_t count,
                     void *expected_orders) {
    for (size_t i = 0; i < count; i++) {
        if (results[i].status != PACKHASH_OK)
            errx(1, "%s", results[i].message);
        if (expected_orders)
            check_value((const packhash_entry *)expected_orders + i,
                        results[i].found ? results[i].value.data : nullptr, results[i].value.size);
    }
    event_base_loopbreak(base);
}

static void wait_for_request(packhash_store *store, packhash_request request) {
    if (request < 0)
        errx(1, "%s", packhash_get_last_error(store)->message);
    event_base_dispatch(base);
}

static packhash_store *open_store(packhash_client *client, packhash_layout layout) {
    packhash_options options = packhash_default_options();
    options.ns = NAMESPACE;
    if (layout == PACKHASH_LAYOUT_COMPACT)
        options.flags = PACKHASH_OPEN_COMPRESS;
    else
        options.expected_keys = (double)order_count;
    packhash_error error;
    packhash_store *store = packhash_open(client, &options, &error);
    if (!store)
        errx(1, "%s", error.message);
    wait_for_request(store, packhash_ready(store, on_result, nullptr));
    return store;
}

static struct measurement measure_store(packhash_client *client, packhash_layout layout) {
    double empty_memory = flush_server();
    packhash_store *store = open_store(client, layout);
    packhash_bytes *keys = allocate_array(order_count, sizeof *keys);
    for (size_t i = 0; i < order_count; i++)
        keys[i] = shuffled_orders[i].key;

    double write_start = get_seconds();
    wait_for_request(store, packhash_set_many(store, orders, order_count, on_batch, nullptr));
    double write_seconds = get_seconds() - write_start;
    /* A daemon would not wait for what the store does in the background. */
    wait_for_request(store, packhash_maintain(store, nullptr, on_result, nullptr));
    double read_start = get_seconds();
    wait_for_request(store, packhash_get_many(store, keys, order_count, on_batch, shuffled_orders));
    struct measurement measurement = {.write_rate = (double)order_count / write_seconds,
                                      .read_rate =
                                          (double)order_count / (get_seconds() - read_start)};

    char redis_key[64];
    packhash_bucket_key_for(store, orders->key, redis_key, sizeof redis_key);
    inspect_server(&measurement, empty_memory, redis_key);
    packhash_close(store);
    free(keys);
    return measurement;
}

/* Returns once the connection is open. */
static packhash_client *connect_client() {
    packhash_error error;
    packhash_client *client =
        packhash_connect(packhash_libevent(base), server.url, nullptr, &error);
    if (!client)
        errx(1, "%s", error.message);
    packhash_close(open_store(client, PACKHASH_LAYOUT_DEFAULT));
    return client;
}

/* ---- The report ---- */

#define PRINT_ROW(label, format, field)                                                            \
    printf("%-20s " format " " format " " format "\n", label, columns[TOP_LEVEL].field,            \
           columns[CLASSIC].field, columns[COMPACT].field)

static void print_table(const struct measurement columns[COLUMN_COUNT]) {
    printf("\n%-20s %16s %16s %16s\n", "", "top-level keys", "classic", "OPEN_COMPRESS");
    PRINT_ROW("bytes per key", "%16.0f", bytes_per_key);
    PRINT_ROW("Redis keys", "%16.0f", redis_key_count);
    PRINT_ROW("encoding", "%16s", encoding);
    PRINT_ROW("written per second", "%16.0f", write_rate);
    PRINT_ROW("read per second", "%16.0f", read_rate);
}

static void announce_step(const char *label) {
    printf("%s: writing, reading back in another order, and checking every value\n", label);
}

int main(int argc, char **argv) {
    char *end = "";
    long count = argc > 1 ? strtol(argv[1], &end, 10) : 1000000;
    if (count < 1 || *end || argc > 2)
        errx(2, "usage: demo [ORDERS], where ORDERS is a positive integer");
    order_count = (size_t)count;
    (void)setvbuf(stdout, nullptr, _IOLBF, 0);
    char *text = generate_orders();
    printf("%zu orders such as %s -> %s\n\n", order_count, (const char *)orders->key.data,
           (const char *)orders->value.data);

    start_private_server(&server);
    base = event_base_new();
    packhash_client *client = connect_client();
    remove_server_socket(&server);

    struct measurement columns[COLUMN_COUNT];
    announce_step("top-level keys");
    columns[TOP_LEVEL] = measure_top_level_keys();
    announce_step("classic");
    columns[CLASSIC] = measure_store(client, PACKHASH_LAYOUT_CLASSIC);
    announce_step("compact");
    columns[COMPACT] = measure_store(client, PACKHASH_LAYOUT_COMPACT);
    print_table(columns);

    packhash_client_free(client);
    event_base_free(base);
    stop_private_server(&server);
    free(shuffled_orders);
    free(orders);
    free(text);
}
