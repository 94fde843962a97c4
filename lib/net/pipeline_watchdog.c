/* Measures the progress of a pipeline's commands, and reconnects when the server makes none. */
#include "net/hiredis_io.h"
#include "net/pipeline_internal.h"
#include "util/error.h"

#include <inttypes.h>

enum { WATCHDOG_TICKS = 8 };

static void stamp_queue_progress(struct pipeline *pipeline, int64_t now_ms) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++)
        if (pipeline->progress[priority].time_ms == PROGRESS_UNSTAMPED)
            pipeline->progress[priority].time_ms = now_ms;
}

/* Only the oldest command's bytes show that the server is alive: the kernel of one that hangs still
 * accepts later commands. */
static void record_oldest_bytes(struct pipeline *pipeline) {
    pipeline->silent_ticks = 0;
    pipeline->activity_count++;
    record_queue_progress(pipeline, get_oldest_entry(pipeline));
}

/* The bytes from offset previous to offset current have left since the last sample. They count for
 * a command that contains either offset. One that left whole is only waiting for its reply. */
static void record_sent_bytes(struct pipeline *pipeline, int64_t previous, int64_t current,
                              int64_t now_ms) {
    int64_t start = pipeline->sent_size - (int64_t)pipeline->bytes_in_flight;
    for (uint32_t i = pipeline->reply_count; i != pipeline->send_count && start < current; i++) {
        const struct inflight_entry *entry = &pipeline->inflight[i % WINDOW_COMMANDS];
        int64_t end = start + entry->size;
        if (current < end || (start < previous && previous < end)) {
            if (entry->command)
                entry->command->progress_ms = now_ms;
            if (i == pipeline->reply_count)
                record_oldest_bytes(pipeline);
        }
        start = end;
    }
}

void packhash__pipeline_sample_progress(struct pipeline *pipeline) {
    int64_t now_ms = clock_now_ms();
    if (get_inflight_count(pipeline) > 0) {
        struct io_sample sample =
            packhash__hiredis_sample(pipeline->context_ref->context, packhash__pipeline_on_reply);
        int64_t delivered_size = pipeline->sent_size - (int64_t)sample.unsent_size;
        if (delivered_size > pipeline->last_sample.delivered_size)
            record_sent_bytes(pipeline, pipeline->last_sample.delivered_size, delivered_size,
                              now_ms);
        if (sample.reader_state != 0 &&
            (sample.reader_state != pipeline->last_sample.reader_state ||
             pipeline->reply_count != pipeline->last_sample.reply_count)) {
            struct command *command = get_oldest_entry(pipeline)->command;
            if (command && !sample.is_foreign_reply)
                command->progress_ms = now_ms;
            record_oldest_bytes(pipeline);
        }
        pipeline->last_sample.delivered_size = delivered_size;
        pipeline->last_sample.reader_state = sample.reader_state;
        pipeline->last_sample.reply_count = pipeline->reply_count;
    }
    stamp_queue_progress(pipeline, now_ms);
}

int64_t packhash__command_get_progress_ms(const struct command *command, bool includes_queue) {
    struct pipeline *pipeline = command->pipeline;
    int64_t latest_ms = command->progress_ms;
    if (!includes_queue || !pipeline || command->was_retried)
        return latest_ms;
    for (int priority = PRIORITY_CONTROL; priority < PRIORITY_COUNT; priority++) {
        struct queue_progress *progress = &pipeline->progress[priority];
        if (progress->time_ms == PROGRESS_UNSTAMPED)
            progress->time_ms = clock_now_ms();
        /* Commands of another priority can keep passing one that is queued. */
        bool is_ahead = command->sent || priority == command->priority ||
                        is_before(progress->push_index, command->push_index);
        if (is_ahead && is_before(command->push_index, progress->next_push_index) &&
            progress->time_ms > latest_ms)
            latest_ms = progress->time_ms;
    }
    return latest_ms;
}

void packhash__pipeline_start_watchdog(struct pipeline *pipeline) {
    packhash__timer_start(pipeline->sink.scheduler, &pipeline->watchdog,
                          clock_now_ms() + 1 + pipeline->read_timeout_ms / WATCHDOG_TICKS);
}

/* Counts ticks and not time, so that a stall of the local loop does not count as the server's. */
void packhash__pipeline_on_watchdog_tick(struct task *task) {
    struct pipeline *pipeline = CONTAINER_OF(task, struct pipeline, watchdog.task);
    packhash__pipeline_sample_progress(pipeline);
    if (get_inflight_count(pipeline) == 0)
        return;
    if (!owns_context(pipeline) || ++pipeline->silent_ticks <= WATCHDOG_TICKS) {
        packhash__pipeline_start_watchdog(pipeline);
        return;
    }
    packhash__set_error(&pipeline->last_error, PACKHASH_DISCONNECTED,
                        "the server sent nothing for %" PRId64 " ms", pipeline->read_timeout_ms);
    pipeline->reconnect(pipeline->owner);
}
