/* Moves one bucket's fields to its children. */
#ifndef PACKHASH_STORE_BUCKET_SPLIT_H
#define PACKHASH_STORE_BUCKET_SPLIT_H

#include "store/namespace.h"

/* What the scripts return instead of the number of entries. */
enum {
    SPLIT_UNLISTED_FIELD = -1, /* the bucket has gained a field */
    MERGE_ONLY_MARKERS = -2,   /* a marker leads beyond the known bucket counts */
};

/* Each sends a script that moves a bucket's fields, as HKEYS listed them, and leaves a marker. It
 * is sent once, since a cluster refuses it for as long as its slot is migrating, and other commands
 * on that slot must not wait behind it. The callback's user_data is the bucket. */

/* The fields replace the bucket's children among target_count buckets. */
void packhash__split_bucket(struct command_group *commands, const struct namespace *ns,
                            bucket_id bucket, uint32_t target_count, const redisReply *fields,
                            command_cb callback);

/* Each entry goes to its first bucket of a later count that is no marker, unless that holds the key
 * already. */
void packhash__merge_bucket(struct command_group *commands, const struct namespace *ns,
                            bucket_id bucket, const redisReply *fields, command_cb callback);

/* Writes the name of the bucket that a key with that hash has in each of the counts. */
void packhash__write_descendant_names(struct resp_writer *resp, const struct namespace *ns,
                                      bucket_id bucket, uint32_t counts, uint32_t hash);

#endif
