/* Removes what the server cannot see to be dead in a compact store: expired entries, and the
 * fragments that an overwrite has left unused. Writes with a TTL and overwrites start sweeps in
 * proportion to their number. A read that finds an expired entry removes it. When the writes stop,
 * the client's maintenance timer sweeps. */
#ifndef PACKHASH_STORE_SWEEPER_H
#define PACKHASH_STORE_SWEEPER_H

#include "core/bucket_id.h"
#include "net/command.h"

struct namespace;

struct sweeper {
    struct command_group commands;
    uint32_t next_bucket_index;
    unsigned sample_count;
    int64_t disabled_until_ms; /* after the server refused the script to a read or to the timer */

    double budget;                  /* entries written with a TTL, since the last sweep */
    double mean_kept, mean_removed; /* moving averages for one sweep */
    bool has_recent_writes;         /* since the last tick of the timer */
    double overwrite_budget, overwrites_per_sweep;
    uint64_t long_write_count; /* since the last sweep that they started */

    /* A pass visits every bucket once, in rounds. */
    int64_t min_ttl_ms;  /* the shortest time left that was seen since the last tick; 0 for none */
    int64_t pass_due_ms; /* when an entry is known to expire; 0 for never */
    int64_t pass_start_ms, next_pass_ms;
    int64_t remaining_bucket_count;
    int64_t round_kept, round_removed;
    struct timer round_timer;
};

void packhash__sweeper_init(struct namespace *ns);
void packhash__sweeper_stop(struct namespace *ns);

/* That many entries are being given a TTL, of which ttl_ms is one. */
void packhash__sweeper_add_writes(struct namespace *ns, uint32_t entry_count, int64_t ttl_ms);

/* That many entries of the bucket were replaced or deleted, in a format with fragments. */
void packhash__sweeper_add_overwrites(struct namespace *ns, bucket_id bucket, uint32_t entry_count);

/* That many entries are being written by a client that prefers whole values. Sweeps tell whether
 * the store's other entries still need the buckets to stay packed. */
void packhash__sweeper_add_long_writes(struct namespace *ns, uint32_t entry_count);

/* Starts compact_remove_expired.lua. The caller adds its arguments, and calls send_removal. Returns
 * null if the namespace cannot remove entries. */
struct resp_writer *packhash__sweeper_begin_removal(struct namespace *ns, bucket_id bucket);
void packhash__sweeper_send_removal(struct namespace *ns);

/* For each tick of the maintenance timer. */
void packhash__sweeper_run_idle(struct namespace *ns, int64_t now_ms);
/* Sweeps a few buckets, to find the expired entries of other clients. */
void packhash__sweeper_sample(struct namespace *ns);

#endif
