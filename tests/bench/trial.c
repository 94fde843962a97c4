#include "bench/trial.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { ENCODING_SAMPLES = 2000 };

double get_clock_seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double server_seconds(const struct test_server *nodes, int count) {
    double seconds = 0;
    for (int i = 0; i < count; i++) {
        clockid_t clock;
        if (clock_getcpuclockid(nodes[i].pid, &clock) != 0)
            die("cannot read the server's clock");
        seconds += get_clock_seconds(clock);
    }
    return seconds;
}

void trial_check_presence(struct trial *trial, size_t index, bool found) {
    if (found == trial->contender->missing)
        die("%s: %s is %s", trial->contender->label,
            (const char *)trial->data->entries[index].key.data, found ? "there" : "missing");
    trial->answered++;
}

void trial_check_value(struct trial *trial, size_t index, const void *data, size_t size) {
    const packhash_entry *entry = &trial->data->entries[index];
    trial_check_presence(trial, index, data != nullptr);
    if (data && (size != entry->value.size || memcmp(data, entry->value.data, size) != 0))
        die("%s: a wrong value for %s", trial->contender->label, (const char *)entry->key.data);
}

static void on_prepared(const packhash_result *result, void *done) {
    if (result->status != PACKHASH_OK)
        die("%s", result->message);
    *(bool *)done = true;
}

static void open_store(struct trial *trial) {
    const struct contender *contender = trial->contender;
    packhash_error error;
    trial->client = contender->borrowed
                        ? packhash_borrow(trial->loop, trial->context, nullptr, &error)
                        : packhash_connect(trial->loop, trial->server->url, nullptr, &error);
    packhash_options options = packhash_default_options();
    options.ns = BENCH_NAMESPACE;
    options.local_cache_bytes = contender->local_cache_bytes;
    options.max_ttl_ms = contender->max_ttl_ms;
    options.flags = contender->codebook || contender->has_only_flag ? PACKHASH_OPEN_COMPRESS : 0;
    if (!contender->has_only_flag) {
        options.layout = contender->layout;
        options.flags |= PACKHASH_OPEN_FIXED_SIZE;
        options.expected_keys = contender->expected_keys > 0
                                    ? contender->expected_keys
                                    : (double)trial->workload->written.count;
    }
    if (!trial->client || !(trial->store = packhash_open(trial->client, &options, &error)))
        die("%s", error.message);
    bool done = false;
    packhash_request request =
        contender->codebook && trial->workload->codebook
            ? packhash_add_codebook(trial->store, trial->workload->codebook, on_prepared, &done)
            : packhash_ready(trial->store, on_prepared, &done);
    if (request < 0)
        die("%s", packhash_strerror(request));
    while (!done)
        test_loop_run_once(trial->loop);
}

static void connect_contender(struct trial *trial) {
    const struct contender *contender = trial->contender;
    if (contender->layout == PACKHASH_LAYOUT_DEFAULT || contender->borrowed) {
        trial->context = redisAsyncConnect("127.0.0.1", trial->server->port);
        trial->context->data = trial;
        test_loop_attach(trial->loop, trial->context);
    }
    if (contender->layout != PACKHASH_LAYOUT_DEFAULT)
        open_store(trial);
}

static long long get_used_memory(struct test_server *server) {
    long long bytes = server_info(server, "used_memory");
    for (const char *rest = server_text(server, "CLIENT LIST"); (rest = strstr(rest, "tot-mem="));)
        bytes -= strtoll(rest += strlen("tot-mem="), nullptr, 10);
    return bytes;
}

long long trial_memory(const struct trial *trial) {
    long long bytes = -trial->empty_memory;
    for (int i = 0; i < trial->nodes; i++)
        bytes += get_used_memory(&trial->server[i]);
    return bytes;
}

double trial_bytes_per_key(const struct trial *trial) {
    return (double)trial_memory(trial) / (double)trial->workload->written.count;
}

/* Left alone, the kernel sometimes runs both on one processor, and every figure jumps. */
void give_each_a_processor(const struct test_server *server) {
    static cpu_set_t allowed; /* as it was before the first call */
    if (CPU_COUNT(&allowed) == 0)
        sched_getaffinity(0, sizeof allowed, &allowed);
    if (CPU_COUNT(&allowed) < 2)
        return;
    const pid_t processes[] = {0, server->pid};
    for (int processor = CPU_SETSIZE - 1, placed = 0; placed < 2; processor--) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(processor, &one);
        if (CPU_ISSET(processor, &allowed))
            sched_setaffinity(processes[placed++], sizeof one, &one);
    }
}

void trial_begin_on(struct trial *trial, const struct contender *contender,
                    const struct workload *workload, struct test_server *nodes, int count) {
    for (int i = 0; i < count; i++)
        server_run(&nodes[i], "FLUSHALL SYNC");
    *trial = (struct trial){
        .contender = contender, .workload = workload, .server = nodes, .nodes = count};
    trial->empty_memory = trial_memory(trial);
    trial->loop = test_loop_new();
    trial->classic_buckets = packhash_compute_buckets((double)workload->written.count, 512);
    connect_contender(trial);
}

void trial_begin(struct trial *trial, const struct contender *contender,
                 const struct workload *workload, struct test_server *server) {
    trial_begin_on(trial, contender, workload, server, 1);
}

void trial_join(struct trial *trial, const struct trial *first) {
    *trial = (struct trial){.contender = first->contender,
                            .workload = first->workload,
                            .server = first->server,
                            .nodes = first->nodes,
                            .loop = test_loop_new(),
                            .empty_memory = first->empty_memory};
    connect_contender(trial);
}

static void run_timed_iteration(struct trial *trial) {
    trial->excluded_ms = 0;
    double start = get_clock_seconds(CLOCK_THREAD_CPUTIME_ID);
    test_loop_run_once(trial->loop);
    double iteration_ms =
        (get_clock_seconds(CLOCK_THREAD_CPUTIME_ID) - start) * 1000 - trial->excluded_ms;
    if (iteration_ms > trial->max_iteration_ms)
        trial->max_iteration_ms = iteration_ms;
}

void trial_drive(struct trial *trial, driver drive, const struct data *data) {
    if (data->count > trial->ticket_count) {
        free(trial->tickets);
        trial->tickets = calloc(data->count, sizeof(void *));
        trial->ticket_count = data->count;
        if (!trial->tickets)
            die("out of memory");
    }
    trial->drive = drive;
    trial->data = data;
    trial->sent = trial->answered = 0;
    drive(trial);
    while (trial->answered < data->count) {
        if (trial->times_turns)
            run_timed_iteration(trial);
        else
            test_loop_run_once(trial->loop);
    }
}

/* Some virtual machines hand free memory back to their host after a few seconds, and its next use
 * is then up to fifty times slower. That would fall on whichever client or server happened to come
 * after a pause. So enough for either is used and freed first. */
static void prefault_free_memory(size_t keys) {
    enum { BYTES_FOR_EACH_KEY = 400, MIN_KEYS = 200000 };
    if (keys < MIN_KEYS)
        return;
    size_t size = keys * BYTES_FOR_EACH_KEY;
    void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        die("out of memory");
    madvise(memory, size, MADV_HUGEPAGE);
    memset(memory, 1, size);
    munmap(memory, size);
}

struct speed trial_time(struct trial *trial, driver drive, const struct data *data) {
    prefault_free_memory(data->count);
    return trial_time_without_prefault(trial, drive, data);
}

struct speed trial_time_without_prefault(struct trial *trial, driver drive,
                                         const struct data *data) {
    double server_start = server_seconds(trial->server, trial->nodes);
    double client_start = get_clock_seconds(CLOCK_PROCESS_CPUTIME_ID);
    double start = get_clock_seconds(CLOCK_MONOTONIC);
    trial_drive(trial, drive, data);
    double count = (double)data->count;
    struct speed speed = {.rate = count / (get_clock_seconds(CLOCK_MONOTONIC) - start)};
    speed.client_us = (get_clock_seconds(CLOCK_PROCESS_CPUTIME_ID) - client_start) * 1e6 / count;
    speed.server_us = (server_seconds(trial->server, trial->nodes) - server_start) * 1e6 / count;
    return speed;
}

void trial_run(struct trial *trial, enum phase phase, struct figures *figures) {
    driver drive = trial->contender->phases[phase];
    if (!drive)
        return;
    struct speed speed = trial_time(
        trial, drive, phase == WRITE ? &trial->workload->written : &trial->workload->shuffled);
    figures->rate[phase] = speed.rate;
    figures->cpu_us[phase] = speed.client_us;
}

void trial_end(struct trial *trial) {
    packhash_close(trial->store);
    packhash_client_free(trial->client);
    if (trial->context)
        redisAsyncFree(trial->context);
    test_loop_free(trial->loop);
    free(trial->tickets);
}

/* Of the keys that a SCAN gives first, which come in no order. */
static void sample_encodings(struct test_server *server, struct figures *figures) {
    redisReply *reply = server_command(server, "SCAN 0 COUNT %d", ENCODING_SAMPLES);
    const redisReply *keys = reply->element[1];
    double sampled = 0;
    double packed = 0;
    for (size_t i = 0; i < keys->elements; i++) {
        if (strcmp(keys->element[i]->str, BENCH_NAMESPACE ":layout") == 0)
            continue;
        const char *encoding = server_text(server, "OBJECT ENCODING %s", keys->element[i]->str);
        (void)snprintf(figures->encoding, sizeof figures->encoding, "%s", encoding);
        packed += strstr(encoding, "list") != nullptr;
        sampled++;
    }
    figures->packed_share = sampled > 0 ? packed / sampled : 0;
    freeReplyObject(reply);
}

struct figures run_trial(const struct contender *contender, const struct workload *workload,
                         struct test_server *server) {
    struct trial trial;
    struct figures figures = {.keys = workload->written.count};
    trial_begin(&trial, contender, workload, server);
    trial_run(&trial, WRITE, &figures);
    trial_run(&trial, READ, &figures);
    figures.bytes_per_key = trial_bytes_per_key(&trial);
    sample_encodings(server, &figures);
    trial_run(&trial, AFTERWARDS, &figures);
    trial_end(&trial);
    return figures;
}
