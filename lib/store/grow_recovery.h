/* Recovering from a grow that the server has partly or wholly lost.
 *
 * Every name of a former bucket count should hold a redirect marker. After a flush, or the
 * promotion of a replica that missed the grow, some do not, and entries under those names would be
 * invisible. Recovery moves them, and requests wait for it. */
#ifndef PACKHASH_STORE_GROW_RECOVERY_H
#define PACKHASH_STORE_GROW_RECOVERY_H

#include "core/layout.h"
#include "net/router.h"

struct namespace;

/* Gives the index of each shard's last bucket among count, in descending order, and returns how
 * many there are. A grow splits these after all others, and a replica has a prefix of its primary's
 * writes, so a marker there shows that the shard has all its markers. */
size_t packhash__get_last_buckets(const struct namespace *ns, uint32_t count,
                                  uint32_t indexes[MAX_SHARDS]);

struct grow_recovery {
    struct command_group commands;
    struct task on_complete;
    bool is_check_due;
    bool redoes_grow; /* the stored layout is outdated, and is replaced at the end */
    struct layout stored_layout;
    packhash_error error;
    int64_t progress_ms;

    bool is_moving, can_write, must_repeat_round;
    uint64_t affected_shards[MAX_SHARDS / 64];
    uint32_t remaining_counts;       /* a mask; the lowest is being recovered */
    uint32_t round_start, round_end; /* bucket indexes */
};

void packhash__recovery_init(struct namespace *ns, void (*on_complete)(struct task *));
void packhash__recovery_stop(struct namespace *ns);

/* If a check is due, reads the last marker of each former count on each shard, recovers the shards
 * that lack it, and returns true. on_complete then follows. */
bool packhash__recovery_check_markers(struct namespace *ns);

/* Adds a read of the marker that a recovery writes last to the metadata's fetch. If it is missing,
 * as while another client recovers, a check becomes due. The layout has a former count. */
void packhash__recovery_read_final_marker(struct namespace *ns);

/* Moves all entries to the namespace's layout, and stores that in place of the outdated one. */
void packhash__recovery_redo_grow(struct namespace *ns, const struct layout *stored_layout);

#endif
