/* Routes each command of a cluster to the node that serves its slot, also while that node
 * changes.
 *
 * A slot's commands normally go straight to its node's pipeline. When one is returned, or the owner
 * changes, the slot enters a redirect state: new commands wait until no pipeline holds a command of
 * the slot, and are then sent in batches. The state ends with the first batch that
 * needs no redirect.
 *
 * A slot has one route for PRIORITY_NORMAL and another for the other priorities, since normal
 * commands may be paused until the others complete. */
#ifndef PACKHASH_NET_CLUSTER_SLOT_QUEUE_H
#define PACKHASH_NET_CLUSTER_SLOT_QUEUE_H

#include "core/hash_slot.h"
#include "net/pipeline.h"

/* Nodes are numbered from 1. */
enum { NO_NODE = 0, MAX_NODES = 1023, ROUTE_COUNT = 2 * SLOT_COUNT };

struct route {
    uint16_t owner;        /* according to the latest slot map or MOVED */
    uint16_t node;         /* where its commands have been going */
    uint32_t pending : 31; /* commands that pipelines hold */
    uint32_t is_redirecting : 1;
};

struct redirect_state {
    struct list node; /* in one of the queue's lists, or in none while a batch is in flight */
    struct list returned, waiting; /* each in the order submitted; the returned are the older */
    bool no_redirects;             /* the last batch needed no redirect */
    bool needs_pause;              /* before the next batch */
};

/* Starts all zero, so that the pages of states are touched only when they are needed. */
struct slot_queue {
    struct scheduler *scheduler;
    struct pipeline *pipelines[MAX_NODES + 1]; /* null for a number that is not in use */
    uint32_t sequence;

    struct list ready, paused;
    struct list unassigned; /* their slots have no owner */
    struct task dispatch;
    struct timer pause;

    struct route table[ROUTE_COUNT]; /* by slot, those of PRIORITY_NORMAL first */
    struct redirect_state states[ROUTE_COUNT];
};

void packhash__slot_queue_init(struct slot_queue *queue, struct scheduler *scheduler);
void packhash__slot_queue_stop(struct slot_queue *queue);

void packhash__slot_queue_push(struct slot_queue *queue, struct command *command);

void packhash__slot_queue_assign(struct slot_queue *queue, uint16_t slot, uint16_t owner);
/* Retries the unassigned slots, after a new slot map. */
void packhash__slot_queue_resume(struct slot_queue *queue);

/* See struct routing_ops. */
void packhash__slot_queue_on_released(struct slot_queue *queue, const struct command *command);
/* Takes back a command that did not run. It goes to its ask_target, or else to the owner. */
void packhash__slot_queue_return(struct slot_queue *queue, struct command *command,
                                 bool needs_pause);

#endif
