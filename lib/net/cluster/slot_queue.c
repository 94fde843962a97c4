#include "net/cluster/slot_queue.h"

enum { MAX_BATCH_COMMANDS = 64, PAUSE_MS = 20 };

static bool is_older(uint32_t sequence, uint32_t other) {
    return (int32_t)(sequence - other) < 0;
}

static size_t get_route_index(uint16_t slot, enum priority priority) {
    return priority == PRIORITY_NORMAL ? slot : (size_t)SLOT_COUNT + slot;
}

static size_t get_command_route_index(const struct command *command) {
    return get_route_index(command->slot, command->priority);
}

/* ---- Redirect states ---- */

static void schedule_dispatch(struct slot_queue *queue, struct redirect_state *state) {
    if (!list_is_empty(&state->node))
        return;
    list_move_before(&queue->ready, &state->node);
    packhash__task_post(queue->scheduler, &queue->dispatch);
}

static struct redirect_state *begin_redirect(struct slot_queue *queue,
                                             const struct command *command) {
    struct route *route = &queue->table[get_command_route_index(command)];
    struct redirect_state *state = &queue->states[get_command_route_index(command)];
    if (!route->is_redirecting) {
        *state = (struct redirect_state){.no_redirects = false};
        list_init(&state->node);
        list_init(&state->returned);
        list_init(&state->waiting);
        route->is_redirecting = true;
    }
    if (route->pending == 0)
        schedule_dispatch(queue, state);
    return state;
}

static size_t select_batch(const struct redirect_state *state,
                           struct command *batch[MAX_BATCH_COMMANDS]) {
    size_t count = 0;
    for (struct list *node = state->waiting.next;
         node != &state->waiting && count < MAX_BATCH_COMMANDS; node = node->next)
        batch[count++] = command_at(node);
    return count;
}

/* To the front of the queues, since these commands have already been queued once. */
static void send_batch(struct slot_queue *queue, struct route *route,
                       struct redirect_state *state) {
    struct command *batch[MAX_BATCH_COMMANDS];
    route->node = route->owner;
    state->no_redirects = true;
    for (size_t remaining = select_batch(state, batch); remaining > 0; remaining--) {
        struct command *command = batch[remaining - 1];
        if (!queue->pipelines[command->ask_target])
            command->ask_target = NO_NODE;
        state->no_redirects &= command->ask_target == NO_NODE;
        route->pending++;
        packhash__pipeline_push_front(
            queue->pipelines[command->ask_target ? command->ask_target : route->owner], command);
    }
}

static void end_redirect(struct slot_queue *queue, struct route *route,
                         struct redirect_state *state) {
    route->is_redirecting = false;
    while (!list_is_empty(&state->waiting)) {
        struct command *command = command_at(state->waiting.next);
        command->ask_target = NO_NODE;
        route->pending++;
        packhash__pipeline_push(queue->pipelines[route->owner], command);
    }
}

static void dispatch_redirect(struct slot_queue *queue, struct redirect_state *state) {
    struct route *route = &queue->table[state - queue->states];
    list_remove(&state->node);
    if (route->pending > 0)
        return;
    list_splice_before(state->waiting.next, &state->returned);
    if (list_is_empty(&state->waiting) || (state->no_redirects && route->node == route->owner)) {
        end_redirect(queue, route, state);
    } else if (route->owner == NO_NODE) {
        list_move_before(&queue->unassigned, &state->node);
    } else if (state->needs_pause) {
        state->needs_pause = false;
        list_move_before(&queue->paused, &state->node);
        if (!task_is_pending(&queue->pause.task))
            packhash__timer_start(queue->scheduler, &queue->pause, clock_now_ms() + PAUSE_MS);
    } else {
        send_batch(queue, route, state);
    }
}

static void dispatch(struct task *task) {
    struct slot_queue *queue = CONTAINER_OF(task, struct slot_queue, dispatch);
    while (!list_is_empty(&queue->ready))
        dispatch_redirect(queue, CONTAINER_OF(queue->ready.next, struct redirect_state, node));
}

static void schedule_all(struct slot_queue *queue, struct list *states) {
    list_splice_before(&queue->ready, states);
    packhash__task_post(queue->scheduler, &queue->dispatch);
}

static void end_pause(struct task *task) {
    struct slot_queue *queue = CONTAINER_OF(task, struct slot_queue, pause.task);
    schedule_all(queue, &queue->paused);
}

void packhash__slot_queue_resume(struct slot_queue *queue) {
    schedule_all(queue, &queue->unassigned);
}

/* ---- Pushing and returning commands ---- */

void packhash__slot_queue_push(struct slot_queue *queue, struct command *command) {
    struct route *route = &queue->table[get_command_route_index(command)];
    command->routed = true;
    command->sequence = queue->sequence++;
    command->redirect_count = 0;
    command->ask_target = NO_NODE;
    if (!route->is_redirecting && route->node == route->owner && route->owner != NO_NODE) {
        route->pending++;
        packhash__pipeline_push(queue->pipelines[route->owner], command);
        return;
    }
    list_move_before(&begin_redirect(queue, command)->waiting, &command->node);
}

void packhash__slot_queue_on_released(struct slot_queue *queue, const struct command *command) {
    struct route *route = &queue->table[get_command_route_index(command)];
    route->pending--;
    if (route->pending == 0 && route->is_redirecting)
        schedule_dispatch(queue, &queue->states[get_command_route_index(command)]);
}

void packhash__slot_queue_return(struct slot_queue *queue, struct command *command,
                                 bool needs_pause) {
    struct redirect_state *state = begin_redirect(queue, command);
    state->no_redirects = false;
    state->needs_pause |= needs_pause;
    /* One that its pipeline has resent comes back after younger ones. */
    struct list *next = &state->returned;
    while (next->previous != &state->returned &&
           is_older(command->sequence, command_at(next->previous)->sequence))
        next = next->previous;
    list_move_before(next, &command->node);
}

void packhash__slot_queue_assign(struct slot_queue *queue, uint16_t slot, uint16_t owner) {
    for (size_t index = slot; index < ROUTE_COUNT; index += SLOT_COUNT) {
        struct route *route = &queue->table[index];
        if (route->node == NO_NODE && !route->is_redirecting)
            route->node = owner;
        route->owner = owner;
    }
}

void packhash__slot_queue_init(struct slot_queue *queue, struct scheduler *scheduler) {
    queue->scheduler = scheduler;
    list_init(&queue->ready);
    list_init(&queue->paused);
    list_init(&queue->unassigned);
    task_init(&queue->dispatch, dispatch);
    task_init(&queue->pause.task, end_pause);
}

void packhash__slot_queue_stop(struct slot_queue *queue) {
    task_cancel(&queue->dispatch);
    task_cancel(&queue->pause.task);
}
