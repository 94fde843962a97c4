/* The baselines: redisAsyncCommand on hiredis's own adapter. */
#include "bench/trial.h"

#include <string.h>

static struct trial *get_trial(const redisAsyncContext *context, const redisReply *reply) {
    if (!reply || reply->type == REDIS_REPLY_ERROR)
        die("hiredis: %s", reply ? reply->str : context->c.errstr);
    return context->data;
}

static void on_written(redisAsyncContext *context, void *reply, void *) {
    struct trial *trial = get_trial(context, reply);
    trial->answered++;
    trial->drive(trial);
}

static void on_value(redisAsyncContext *context, void *reply, void *) {
    struct trial *trial = get_trial(context, reply);
    trial_check_value(trial, trial->answered, ((redisReply *)reply)->str,
                      ((redisReply *)reply)->len);
    trial->drive(trial);
}

static void on_presence(redisAsyncContext *context, void *reply, void *) {
    struct trial *trial = get_trial(context, reply);
    const redisReply *answer = reply;
    if (trial->drive == top_level_set_if_absent)
        trial_check_presence(trial, trial->answered, answer->type == REDIS_REPLY_NIL);
    else
        trial_check_presence(trial, trial->answered,
                             answer->integer > (trial->drive == top_level_increment));
    trial->drive(trial);
}

static unsigned get_bucket_for_key(const struct trial *trial, packhash_bytes key) {
    return packhash_fnv1a(key) % (unsigned)trial->classic_buckets;
}

void hand_hset(struct trial *trial) {
    while (trial_has_capacity(trial)) {
        packhash_entry entry = trial->data->entries[trial->sent++];
        redisAsyncCommand(trial->context, on_written, nullptr, "HSET " BENCH_NAMESPACE ":%u %b %b",
                          get_bucket_for_key(trial, entry.key), entry.key.data, entry.key.size,
                          entry.value.data, entry.value.size);
    }
}

static void on_each_field(struct trial *trial, const char *format, redisCallbackFn *callback) {
    while (trial_has_capacity(trial)) {
        packhash_bytes key = trial->data->keys[trial->sent++];
        redisAsyncCommand(trial->context, callback, nullptr, format, get_bucket_for_key(trial, key),
                          key.data, key.size);
    }
}

void hand_hget(struct trial *trial) {
    on_each_field(trial, "HGET " BENCH_NAMESPACE ":%u %b", on_value);
}

void hand_hdel(struct trial *trial) {
    on_each_field(trial, "HDEL " BENCH_NAMESPACE ":%u %b", on_presence);
}

static void on_hot_key_value(redisAsyncContext *context, void *reply, void *) {
    struct trial *trial = get_trial(context, reply);
    trial_check_value(trial, 0, ((redisReply *)reply)->str, ((redisReply *)reply)->len);
    trial->drive(trial);
}

void top_level_hot_key(struct trial *trial) {
    packhash_entry entry = trial->data->entries[0];
    while (trial_has_capacity(trial)) {
        if (is_hot_key_write(trial->sent++))
            redisAsyncCommand(trial->context, on_written, nullptr, "SET %b %b", entry.key.data,
                              entry.key.size, entry.value.data, entry.value.size);
        else
            redisAsyncCommand(trial->context, on_hot_key_value, nullptr, "GET %b", entry.key.data,
                              entry.key.size);
    }
}

static int ttl_seconds(const struct trial *trial) {
    return (int)(trial->contender->ttl_ms / 1000);
}

/* The format may end by taking the TTL. */
static void on_each_entry(struct trial *trial, const char *format, redisCallbackFn *callback) {
    while (trial_has_capacity(trial)) {
        packhash_entry entry = trial->data->entries[trial->sent++];
        redisAsyncCommand(trial->context, callback, nullptr, format, entry.key.data, entry.key.size,
                          entry.value.data, entry.value.size, ttl_seconds(trial));
    }
}

void top_level_set(struct trial *trial) {
    on_each_entry(trial, ttl_seconds(trial) ? "SET %b %b EX %d" : "SET %b %b", on_written);
}

void top_level_set_if_absent(struct trial *trial) {
    on_each_entry(trial, "SET %b %b NX", on_presence);
}

static void on_each_key(struct trial *trial, const char *format, redisCallbackFn *callback) {
    while (trial_has_capacity(trial)) {
        packhash_bytes key = trial->data->keys[trial->sent++];
        redisAsyncCommand(trial->context, callback, nullptr, format, key.data, key.size,
                          ttl_seconds(trial));
    }
}

void top_level_get(struct trial *trial) {
    on_each_key(trial, "GET %b", on_value);
}

void top_level_exists(struct trial *trial) {
    on_each_key(trial, "EXISTS %b", on_presence);
}

void top_level_del(struct trial *trial) {
    on_each_key(trial, "DEL %b", on_presence);
}

void top_level_ttl(struct trial *trial) {
    on_each_key(trial, "PTTL %b", on_presence);
}

void top_level_expire(struct trial *trial) {
    on_each_key(trial, "EXPIRE %b %d", on_presence);
}

void top_level_persist(struct trial *trial) {
    on_each_key(trial, "PERSIST %b", on_presence);
}

static void on_incremented(redisAsyncContext *context, void *reply, void *) {
    const struct trial *trial = get_trial(context, reply);
    if ((((redisReply *)reply)->integer == 1) != trial->contender->missing)
        die("%s: INCR returned %lld", trial->contender->label, ((redisReply *)reply)->integer);
}

/* PEXPIRE has NX from Redis 7.0. */
void top_level_increment(struct trial *trial) {
    long long ttl_ms = trial->contender->ttl_ms;
    if (ttl_ms == 0)
        on_each_key(trial, "INCR %b", on_presence);
    while (trial_has_capacity(trial)) {
        packhash_bytes key = trial->data->keys[trial->sent++];
        redisAsyncCommand(trial->context, on_incremented, nullptr, "INCR %b", key.data, key.size);
        redisAsyncCommand(trial->context, on_written, nullptr, "PEXPIRE %b %lld NX", key.data,
                          key.size, ttl_ms);
    }
}

/* ---- Up to TOP_LEVEL_BATCH keys to a command ---- */

struct words {
    int count;
    const char *data[1 + 2 * TOP_LEVEL_BATCH];
    size_t sizes[1 + 2 * TOP_LEVEL_BATCH];
};

static void add_word(struct words *words, packhash_bytes word) {
    words->data[words->count] = word.data;
    words->sizes[words->count++] = word.size;
}

static size_t keys_in_command(const struct trial *trial, size_t first) {
    size_t batch = trial->contender->batch;
    size_t maximum = batch > 0 && batch < TOP_LEVEL_BATCH ? batch : TOP_LEVEL_BATCH;
    return min_size(maximum, trial->data->count - first);
}

static void on_mset(redisAsyncContext *context, void *reply, void *) {
    struct trial *trial = get_trial(context, reply);
    trial->answered += keys_in_command(trial, trial->answered);
    trial->drive(trial);
}

static void on_del_many(redisAsyncContext *context, void *reply, void *) {
    struct trial *trial = get_trial(context, reply);
    size_t count = keys_in_command(trial, trial->answered);
    for (size_t i = 0; i < count; i++)
        trial_check_presence(trial, trial->answered, (long long)i < ((redisReply *)reply)->integer);
    trial->drive(trial);
}

static void on_mget(redisAsyncContext *context, void *arg, void *) {
    const redisReply *reply = arg;
    struct trial *trial = get_trial(context, reply);
    for (size_t i = 0; i < reply->elements; i++)
        trial_check_value(trial, trial->answered, reply->element[i]->str, reply->element[i]->len);
    trial->drive(trial);
}

static void send_in_batches(struct trial *trial, const char *command, redisCallbackFn *callback) {
    while (trial_has_capacity(trial)) {
        struct words words;
        words.count = 0;
        add_word(&words, packhash_str(command));
        for (size_t left = keys_in_command(trial, trial->sent); left > 0; left--) {
            packhash_entry entry = trial->data->entries[trial->sent++];
            add_word(&words, entry.key);
            if (callback == on_mset)
                add_word(&words, entry.value);
        }
        redisAsyncCommandArgv(trial->context, callback, nullptr, words.count, words.data,
                              words.sizes);
    }
}

void top_level_mset(struct trial *trial) {
    send_in_batches(trial, "MSET", on_mset);
}

void top_level_mget(struct trial *trial) {
    send_in_batches(trial, "MGET", on_mget);
}

void top_level_del_many(struct trial *trial) {
    send_in_batches(trial, "DEL", on_del_many);
}

/* ---- SCAN, with each page's commands in flight beside the next SCAN ---- */

static void on_page_command(redisAsyncContext *context, void *reply, void *) {
    get_trial(context, reply);
}

static void send_for_page(redisAsyncContext *context, const char *command, const redisReply *keys) {
    for (size_t i = 0; i < keys->elements;) {
        struct words words;
        words.count = 0;
        add_word(&words, packhash_str(command));
        for (; i < keys->elements && words.count <= TOP_LEVEL_BATCH; i++)
            add_word(&words, (packhash_bytes){keys->element[i]->str, keys->element[i]->len});
        redisAsyncCommandArgv(context, on_page_command, nullptr, words.count, words.data,
                              words.sizes);
    }
}

/* SCAN may give a key twice. */
static void on_scanned(redisAsyncContext *context, void *reply, void *) {
    struct trial *trial = get_trial(context, reply);
    if ((trial->answered = trial->sent) < trial->data->count)
        die("%s: SCAN gave %zu keys", trial->contender->label, trial->sent);
}

static void on_scan(redisAsyncContext *context, void *arg, void *command) {
    const redisReply *reply = arg;
    get_trial(context, reply)->sent += reply->element[1]->elements;
    if (command)
        send_for_page(context, command, reply->element[1]);
    if (strcmp(reply->element[0]->str, "0") != 0)
        redisAsyncCommand(context, on_scan, command, "SCAN %s COUNT 1000", reply->element[0]->str);
    else
        redisAsyncCommand(context, on_scanned, nullptr, "PING");
}

static void scan_keys(struct trial *trial, char *command) {
    redisAsyncCommand(trial->context, on_scan, command, "SCAN 0 COUNT 1000");
}

void top_level_scan(struct trial *trial) {
    scan_keys(trial, "MGET");
}

/* DBSIZE and FLUSHDB would serve only where the keys have a database to themselves. */
void top_level_count(struct trial *trial) {
    scan_keys(trial, nullptr);
}

void top_level_clear(struct trial *trial) {
    scan_keys(trial, "UNLINK");
}
