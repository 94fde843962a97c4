/* The Lua scripts of scripts/, which the build embeds. */
#ifndef PACKHASH_STORE_SCRIPTS_H
#define PACKHASH_STORE_SCRIPTS_H

#include "net/resp_writer.h"

extern const struct script packhash__script_features;
extern const struct script packhash__script_remove;
extern const struct script packhash__script_remove_fragments;
extern const struct script packhash__script_empty_bucket;
extern const struct script packhash__script_classic_set;
extern const struct script packhash__script_classic_expire;
extern const struct script packhash__script_classic_increment;
extern const struct script packhash__script_compact_set;
extern const struct script packhash__script_compact_expire;
extern const struct script packhash__script_compact_increment;
extern const struct script packhash__script_remove_batch;
extern const struct script packhash__script_increment_batch;
extern const struct script packhash__script_classic_set_batch;
extern const struct script packhash__script_classic_increment_batch;
extern const struct script packhash__script_compact_set_batch;
extern const struct script packhash__script_compact_expire_batch;
extern const struct script packhash__script_compact_get_and_expire_batch;
extern const struct script packhash__script_compact_swap_batch;
extern const struct script packhash__script_compact_increment_batch;
extern const struct script packhash__script_prepare_buckets;
extern const struct script packhash__script_compact_sweep;
extern const struct script packhash__script_compact_remove_expired;
extern const struct script packhash__script_classic_compare_and_swap;
extern const struct script packhash__script_classic_get_and_expire;
extern const struct script packhash__script_compact_compare_and_swap;
extern const struct script packhash__script_compact_get_and_expire;
extern const struct script packhash__script_compact_acquire_lease;
extern const struct script packhash__script_repack_entries;
extern const struct script packhash__script_repack_bucket;
extern const struct script packhash__script_move_bucket;
extern const struct script packhash__script_merge_bucket;
extern const struct script packhash__script_invalidate;
extern const struct script packhash__script_hold_lease;
extern const struct script packhash__script_release_lease;
extern const struct script packhash__script_rewrite_marker;
extern const struct script packhash__script_replace_field;

#endif
