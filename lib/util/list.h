/* An intrusive circular list. A node that is in no list points to itself. */
#ifndef PACKHASH_UTIL_LIST_H
#define PACKHASH_UTIL_LIST_H

#include <stddef.h>

struct list {
    struct list *next, *previous;
};

#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

/* The body may remove the node that it is given, and no other. */
#define LIST_EACH(node, head)                                                                      \
    for (struct list * (node) = (head)->next, *node##_next = (node)->next; (node) != (head);       \
         (node) = node##_next, node##_next = (node)->next)

static inline void list_init(struct list *list) {
    list->next = list->previous = list;
}

static inline bool list_is_empty(const struct list *list) {
    return list->next == list;
}

/* Does nothing to a node that is in no list. */
static inline void list_remove(struct list *node) {
    node->previous->next = node->next;
    node->next->previous = node->previous;
    list_init(node);
}

/* Moves node to just before position: with a head as position, to the end of its list. */
static inline void list_move_before(struct list *position, struct list *node) {
    list_remove(node);
    node->next = position;
    node->previous = position->previous;
    position->previous->next = node;
    position->previous = node;
}

/* Moves every node of from, in order, to just before position. */
static inline void list_splice_before(struct list *position, struct list *from) {
    if (list_is_empty(from))
        return;
    from->next->previous = position->previous;
    position->previous->next = from->next;
    from->previous->next = position;
    position->previous = from->previous;
    list_init(from);
}

#endif
