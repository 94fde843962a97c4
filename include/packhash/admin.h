/* Jobs on a whole store. docs/operating.md says what each guarantees, and docs/permissions.md
 * which commands it needs.
 *
 * A job is one request, under the rules of packhash_request: it ends in exactly one callback, and
 * packhash_cancel stops it. It times out only when it makes no progress, holds a bounded amount of
 * memory, and lets the store's other requests run meanwhile. Options may be NULL, and are copied.
 *
 * A report is borrowed until its callback returns, and fields may be appended to it. Its message is
 * never NULL. If its status is not OK, its numbers say how far the job got. */
#ifndef PACKHASH_ADMIN_H
#define PACKHASH_ADMIN_H

#include <packhash/codebook.h>
#include <packhash/store.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- What the jobs share ---- */

typedef struct {
    const char *phase;   /* a static word to show, such as "copying" or "verifying" */
    int64_t done, total; /* steps of this phase, usually buckets; total is 0 if it is not known */
    int64_t entries;     /* handled in this phase so far */
} packhash_progress;

/* Runs when a phase begins, and then about ten times a second. It may call anything, as the final
 * callback may. arg is the job's. */
typedef void (*packhash_progress_cb)(const packhash_progress *progress, void *arg);

/* Why packhash_import skipped a key. */
typedef enum {
    PACKHASH_SKIP_NOT_A_STRING, /* it holds another type */
    PACKHASH_SKIP_NO_PREFIX,    /* it does not start with strip_prefix */
    PACKHASH_SKIP_COLLISION,    /* the store has that key, with another value or expiry time */
    PACKHASH_SKIP_OVERSIZE      /* the store refuses an entry that long */
} packhash_skip_reason;

/* key is the top-level key, borrowed. It may call anything. arg is the job's. */
typedef void (*packhash_skip_cb)(packhash_bytes key, packhash_skip_reason reason, void *arg);

/* How a key of the target (the copy) differs from the source. */
typedef enum {
    PACKHASH_DIFFERENCE_MISSING,  /* only the source has it */
    PACKHASH_DIFFERENCE_EXTRA,    /* only the target has it */
    PACKHASH_DIFFERENCE_VALUE,    /* the target has another value, or a key of another type */
    PACKHASH_DIFFERENCE_EXPIRY,   /* the expiry times are more than max_lag_ms apart */
    PACKHASH_DIFFERENCE_UNSETTLED /* it kept changing, and the two were never found equal */
} packhash_difference;

/* Names a key that a job leaves different. key is borrowed, and is the top-level name unless both
 * sides are stores. It may call anything. arg is the job's. */
typedef void (*packhash_difference_cb)(packhash_bytes key, packhash_difference difference,
                                       void *arg);

/* packhash_job_options.flags */
enum {
    /* import, migrate, export: replace the target's other values. migrate also removes its extra
     * keys. */
    PACKHASH_JOB_OVERWRITE = 1,
    /* grow: if INFO is refused, assume that maxmemory-policy is not allkeys-*. */
    PACKHASH_JOB_TRUST_POLICY = 2,
    /* import, export: remove the keys of the target that the source lacks. */
    PACKHASH_JOB_PRUNE = 8,
    /* sample_keys: read every key that matches, so that the report's numbers are exact. */
    PACKHASH_JOB_READ_ALL = 16
};

/* Start from packhash_default_job_options(). A job ignores what is marked for another. */
typedef struct packhash_job_options {
    size_t struct_size;
    packhash_progress_cb on_progress;
    uint64_t flags;
    const packhash_codebook *codebook; /* import, migrate: added to the target before the copy */
    packhash_bytes strip_prefix; /* import, verify_keys, sample_keys: taken off each key's front */
    packhash_skip_cb on_skip;    /* import */
    size_t max_samples;          /* sample, sample_keys: 20,000, and at most 1,000,000 */
    /* grow, import, migrate, export, verify: the maximum rate, at least 1; 0 for no limit. */
    double entries_per_second;
    packhash_difference_cb on_difference; /* import, migrate, export, verify */
    /* The same jobs: the longest time between the application's writes of one key to the source and
     * to the target. Default: 1000. */
    int64_t max_lag_ms;
    packhash_bytes match; /* export: a SCAN pattern of the top-level names; the prefix and * */
} packhash_job_options;

static inline packhash_job_options packhash_default_job_options(void) {
    packhash_job_options options = {
        sizeof(packhash_job_options), NULL, 0, NULL, {NULL, 0}, NULL, 0, 0, NULL, 0, {NULL, 0}};
    return options;
}

/* ---- Check ---- */

typedef enum {
    /* A bucket is promoted: it is no longer a listpack, and takes several times the memory. */
    PACKHASH_FINDING_LONG_KEY,
    PACKHASH_FINDING_LONG_VALUE,
    PACKHASH_FINDING_TOO_MANY_ENTRIES,
    PACKHASH_FINDING_SERVER_LIMIT, /* the server packs fewer entries than the store is sized for */
    PACKHASH_FINDING_FIELD_EXPIRY, /* this server does not pack a hash that has field TTLs */
    PACKHASH_FINDING_REPACKABLE,   /* whatever promoted it has gone */
    /* Reads miss or fail. */
    PACKHASH_FINDING_MISPLACED,   /* entries in a bucket that their key does not hash to */
    PACKHASH_FINDING_CORRUPT,     /* entries that cannot be decoded */
    PACKHASH_FINDING_FOREIGN_KEY, /* a key of another type has a bucket's name */
    /* Entries may vanish. */
    PACKHASH_FINDING_BUCKET_TTL, /* a bucket has a TTL, though the store is no cache */
    PACKHASH_FINDING_EVICTION,   /* the server's maxmemory-policy does not suit the store */
    /* For information. */
    PACKHASH_FINDING_PINNED, /* a {tag} in the namespace keeps the store on one node of a cluster */
    PACKHASH_FINDING_GROWING,   /* a grow is under way, or was left unfinished */
    PACKHASH_FINDING_EXPIRED,   /* expired entries still take memory */
    PACKHASH_FINDING_UNCHECKED, /* the server refused a command, so a check was skipped */
    /* The store takes more memory or time than it should. */
    PACKHASH_FINDING_OUTGROWN, /* it holds far more entries than it was sized for */
    PACKHASH_FINDING_TEMPLATE, /* a bucket has a template encoding, which counts as promoted */
    /* No problem, in a compact store of format 2. */
    PACKHASH_FINDING_UNUSED_FRAGMENTS, /* overwritten values have left fragments */
    PACKHASH_FINDING_WHOLE_VALUES      /* long values that are not split promote buckets */
} packhash_finding_kind;

/* Callers index arrays of these, so the size never changes. */
typedef struct {
    packhash_finding_kind kind;
    bool problem;       /* false if it is only informational */
    const char *name;   /* the kind as a static word, such as "long_value" */
    const char *bucket; /* its Redis key; NULL if the finding is about the whole store */
    int64_t observed;   /* bytes for LONG_KEY and LONG_VALUE, ms for BUCKET_TTL, buckets moved for
                           GROWING, else entries */
    int64_t limit;      /* what observed should not exceed */
    const char *cause;  /* these two are ready to print, and never hold a key or value */
    const char *remedy;
} packhash_finding;

/* How many buckets hold from least to most entries, expired ones included. */
typedef struct {
    int64_t least, most;
    int64_t buckets;
} packhash_fill_range;

/* All the findings of one kind, listed or not. */
typedef struct {
    packhash_finding_kind kind;
    const char *name;
    int64_t count;
} packhash_finding_total;

/* What one primary of a cluster holds of the store. */
typedef struct {
    const char *node; /* "host:port" */
    int64_t buckets;  /* in use */
    int64_t entries;
    int64_t bytes; /* of those buckets; -1 if MEMORY USAGE is refused */
} packhash_node_share;

#define PACKHASH_MAX_LISTED_FINDINGS 1000 /* of each kind */

typedef struct {
    packhash_status status; /* OK if the check was completed, whatever it found */
    const char *message;
    bool found; /* the namespace holds a store */
    packhash_layout layout;
    int64_t buckets;
    int64_t used_buckets, promoted_buckets;
    int64_t entries; /* live ones, misplaced and corrupt ones among them */
    int64_t expired; /* in a compact store, expired and not yet removed */
    int64_t misplaced, corrupt;
    int64_t bytes; /* MEMORY USAGE of the buckets, markers and metadata; -1 if that is refused */
    double bytes_per_entry; /* 0 if there are no entries, or bytes is -1 */
    int64_t fullest_bucket;
    int64_t server_max_entries, server_max_value;
    bool limits_assumed; /* CONFIG did not give those two */

    const packhash_fill_range *fill; /* ascending, from the emptiest bucket to the fullest */
    size_t fill_count;
    const packhash_finding *findings; /* by kind */
    size_t finding_count;
    const packhash_finding_total *totals; /* of the kinds that were found */
    size_t total_count;
    int64_t problems; /* findings that are problems, listed or not; 0 for a healthy store */

    int64_t growing_to; /* the bucket count that an unfinished grow leads to; else 0 */
    const packhash_node_share *nodes; /* in a cluster, one for each primary */
    size_t node_count;

    uint32_t format_version;      /* as in packhash_counters; migrate turns 1 into 2 if compact */
    bool created_for_compression; /* with PACKHASH_OPEN_COMPRESS */

    int64_t initial_buckets, grows; /* the count that it was created with, and its grows since */
    int64_t codebooks;              /* that it has now */
    int64_t codebook_generation;    /* of the newest: about how many it has ever had */
    bool is_being_maintained;       /* a client is at work on it, or has left work unfinished */
} packhash_check_report;

typedef void (*packhash_check_cb)(const packhash_check_report *report, void *arg);

/* Reports a store's size and problems. It reads every entry, and changes nothing. */
packhash_request packhash_check(packhash_store *store, const packhash_job_options *options,
                                packhash_check_cb callback, void *arg);

/* ---- Repack ---- */

typedef struct {
    packhash_status status;
    const char *message;
    bool found;             /* the namespace holds a store */
    int64_t repacked;       /* promoted buckets that are listpacks again */
    int64_t still_promoted; /* those that cannot be; packhash_check says why */
    int64_t reclaimed;      /* expired entries removed */
    int64_t recoded;        /* values made shorter by the newest codebook */
} packhash_repack_report;

typedef void (*packhash_repack_cb)(const packhash_repack_report *report, void *arg);

/* Removes expired entries, applies the newest codebook, and makes promoted buckets listpacks again
 * where they fit. Each change is atomic and keeps every TTL, so others may write meanwhile. */
packhash_request packhash_repack(packhash_store *store, const packhash_job_options *options,
                                 packhash_repack_cb callback, void *arg);

/* ---- Sample ---- */

typedef struct {
    packhash_status status;
    const char *message;
    bool found;                   /* the namespace holds a store */
    const packhash_bytes *values; /* as packhash_train_codebook takes them */
    size_t count;
    const packhash_entry
        *entries; /* the same with their keys, for packhash_train_codebook_on_entries */
} packhash_sample_report;

typedef void (*packhash_sample_cb)(const packhash_sample_report *report, void *arg);

/* Draws values to train a codebook on. It collects up to max_samples live ones, and up to 16 MiB.
 * Keys are spread by a hash, so the sample is fair. Values too long for a codebook (over 64 KiB)
 * are left out. */
packhash_request packhash_sample(packhash_store *store, const packhash_job_options *options,
                                 packhash_sample_cb callback, void *arg);

/* ---- Migrate ---- */

typedef struct {
    /* OK only if the destination was read back and holds exactly the source's live entries.
     * PACKHASH_CHANGED: some keys are unsettled, or a failover may have lost writes.
     * PACKHASH_NOT_EMPTY: the destination holds other entries, and nothing was written.
     * PACKHASH_CORRUPT: the source has entries that cannot be read; the rest were copied. */
    packhash_status status;
    const char *message;
    bool found;         /* the source holds a store; if not, the status is PACKHASH_INVALID */
    int64_t copied;     /* writes; 0 if the destination was an exact copy already */
    int64_t verified;   /* entries read back from the destination */
    int64_t discarded;  /* entries of the destination that were replaced or removed */
    int64_t shortened;  /* entries whose TTL was cut to the destination's max_ttl_ms */
    int64_t oversize;   /* copied, but too long for their bucket to stay a listpack */
    int64_t unreadable; /* corrupt or misplaced in the source, and not copied */
    int64_t unsettled;  /* keys that still differed after each repair */
} packhash_migrate_report;

typedef void (*packhash_migrate_cb)(const packhash_migrate_report *report, void *arg);

/* Makes the destination equal to the source, expiry times included. An application may meanwhile
 * write each key first to the source and then to the destination: see docs/moving.md. The source is
 * only read, and may be read-only. The destination's size and layout are those that it was opened
 * with. Without PACKHASH_JOB_OVERWRITE it must hold only entries that the source has too, or be
 * left by an unfinished migration from the same source. The request is the source's, for
 * packhash_cancel; closing either store cancels it. Refused as PACKHASH_INVALID if the two have
 * different clients or the same namespace. */
packhash_request packhash_migrate(packhash_store *source, packhash_store *destination,
                                  const packhash_job_options *options, packhash_migrate_cb callback,
                                  void *arg);

/* ---- Grow ---- */

typedef struct {
    /* PACKHASH_UNSUPPORTED: the store is classic, or has format 1 and maxmemory-policy is
     * allkeys-*. PACKHASH_NO_PERMISSION: among other causes, it has format 1 and that policy cannot
     * be read. PACKHASH_INVALID: there is no store, or it was created with more buckets than
     * expected_keys needs. */
    packhash_status status;
    const char *message;
    bool found;                    /* the namespace holds a store */
    int64_t from_buckets, buckets; /* its count before and after */
    int64_t moved;                 /* entries, expired ones included, that this job moved */
} packhash_grow_report;

typedef void (*packhash_grow_cb)(const packhash_grow_report *report, void *arg);

/* Gives a compact store the bucket count of one created for expected_keys, while every client goes
 * on using it. A grow that fails or is cancelled leaves the store whole and serving, and the next
 * call finishes it. Several may run at once. A store that has that count already, or has grown past
 * it, is left as it is. Refused as PACKHASH_INVALID unless expected_keys is above 0, and within the
 * layout's limit. */
packhash_request packhash_grow(packhash_store *store, double expected_keys,
                               const packhash_job_options *options, packhash_grow_cb callback,
                               void *arg);

/* ---- Maintain ---- */

/* Does now, and at full speed, what an open handle does in the background: grows a store of format
 * 2 that is too full, and in one that was created with PACKHASH_OPEN_COMPRESS trains, applies and
 * removes codebooks. It is for a program that exits soon after its writes. If another process is
 * doing that work, it waits. packhash_stats counts what was done, and number is the bucket count.
 */
packhash_request packhash_maintain(packhash_store *store, const packhash_job_options *options,
                                   packhash_cb callback, void *arg);

/* ---- Import ---- */

typedef struct {
    /* OK even if keys were skipped or extra. PACKHASH_CHANGED: some are unsettled, a cluster's
     * slots moved, or a failover may have lost writes. */
    packhash_status status;
    const char *message;
    int64_t imported;  /* writes, repairs included */
    int64_t unchanged; /* the store had the key, with the same value and expiry time */
    int64_t shortened; /* imported, with their TTL cut to the store's max_ttl_ms */
    int64_t oversize;  /* imported, but too long for their bucket to stay a listpack */
    /* Skipped, for each packhash_skip_reason. */
    int64_t not_strings, without_prefix, collisions, refused_oversize;
    int64_t matched;           /* the top-level strings that the copy read */
    int64_t replaced, removed; /* entries of the store that differed */
    int64_t extra;             /* entries that have no top-level key, and were left */
    int64_t unsettled;         /* keys that still differed after each repair */
    bool was_copy; /* an earlier run found no extra entries, so any may be stale copies */
    /* HSCAN or HPEXPIRETIME is refused, so extra entries or expiry times were not compared. */
    bool is_partly_verified;
} packhash_import_report;

typedef void (*packhash_import_cb)(const packhash_import_report *report, void *arg);

/* Copies the top-level strings that match a SCAN pattern into a store, with their expiry times. It
 * leaves them in place, and then verifies and repairs the copy. An application may meanwhile write
 * each key first at the top level and then to the store: see docs/moving.md. The keys of stores are
 * ignored. An entry that the job did not write keeps its value and TTL, unless the flags say
 * otherwise. An empty pattern is PACKHASH_INVALID. */
packhash_request packhash_import(packhash_store *store, packhash_bytes pattern,
                                 const packhash_job_options *options, packhash_import_cb callback,
                                 void *arg);

/* Tells whether a SCAN pattern matches keys of a store in that namespace. Removing the old keys by
 * such a pattern, after an import, would damage the store. It tries the names of the metadata and
 * of the first buckets of each layout and size, and needs no server. */
bool packhash_pattern_matches_namespace(packhash_bytes pattern, const char *ns);

typedef struct {
    packhash_status status;
    const char *message;
    const packhash_entry *entries; /* without strip_prefix */
    size_t count;
    int64_t keys, expiring_keys; /* the strings that match, and those of them that have a TTL */
    bool is_exact;               /* every key was read; otherwise those two are estimates */
    int64_t longest_ttl_ms;      /* of the keys read; by the client's clock if TIME is refused */
    int64_t without_prefix;      /* of those too */
    bool is_policy_known;        /* false if INFO is refused */
    bool has_volatile_policy;    /* the maxmemory-policy of a primary is volatile-* */
    bool has_memory_limit;       /* and its maxmemory is not 0 */
} packhash_key_sample_report;

typedef void (*packhash_key_sample_cb)(const packhash_key_sample_report *report, void *arg);

/* Samples the top-level strings that match a SCAN pattern, and estimates their number. The sample
 * is what a plan, a codebook and the size of a new store need: up to max_samples entries, and about
 * 16 MiB. The store need not exist, and nothing is written. */
packhash_request packhash_sample_keys(packhash_store *store, packhash_bytes pattern,
                                      const packhash_job_options *options,
                                      packhash_key_sample_cb callback, void *arg);

/* ---- Export ---- */

typedef struct {
    /* OK even if there are collisions or extra keys. PACKHASH_CHANGED and PACKHASH_CORRUPT are as
     * for packhash_import and packhash_migrate. */
    packhash_status status;
    const char *message;
    bool found;        /* the namespace holds a store; if not, the status is PACKHASH_INVALID */
    int64_t exported;  /* writes, repairs included */
    int64_t unchanged; /* the top-level key had the same value and expiry time */
    int64_t replaced, removed; /* top-level keys that differed */
    int64_t collisions;        /* names that hold another value, TTL or type, and were left */
    int64_t extra;             /* top-level strings that the store lacks, and were left */
    int64_t unsettled;         /* keys that still differed after each repair */
    int64_t unreadable;        /* corrupt or misplaced in the store, and not exported */
} packhash_export_report;

typedef void (*packhash_export_cb)(const packhash_export_report *report, void *arg);

/* Writes each live entry as a top-level string, with its expiry time. Its name is prefix and then
 * the key. The job then verifies and repairs the copy. An application may meanwhile write each key
 * first to the store and then at the top level: see docs/moving.md. Only the names that
 * options.match matches are touched; if that pattern is *, no key that the store lacks counts as
 * extra. A key of another type, or of a store, is never replaced. The store may be read-only. */
packhash_request packhash_export(packhash_store *store, packhash_bytes prefix,
                                 const packhash_job_options *options, packhash_export_cb callback,
                                 void *arg);

/* ---- Verify ---- */

typedef struct {
    packhash_status status; /* OK if the comparison was completed, whatever it found */
    const char *message;
    int64_t entries;     /* of the target that were compared */
    int64_t differences; /* the sum of the next five */
    int64_t missing, extra, different_values, different_expiry;
    int64_t unreadable; /* corrupt or misplaced entries, on either side */
    int64_t unsettled;  /* keys that kept changing on both sides, and were never found equal */
} packhash_verify_report;

typedef void (*packhash_verify_cb)(const packhash_verify_report *report, void *arg);

/* Compares a store with the top-level strings that match a SCAN pattern. The store is the target,
 * and nothing is written. A key counts as different only once it has been so for max_lag_ms, so a
 * write in progress does not. PACKHASH_INVALID if the namespace holds no store. */
packhash_request packhash_verify_keys(packhash_store *store, packhash_bytes pattern,
                                      const packhash_job_options *options,
                                      packhash_verify_cb callback, void *arg);

/* Compares two stores, as packhash_verify_keys does. The request is the source's, and the two must
 * have the same client, as for packhash_migrate. */
packhash_request packhash_verify_stores(packhash_store *source, packhash_store *destination,
                                        const packhash_job_options *options,
                                        packhash_verify_cb callback, void *arg);

/* ---- Drop ---- */

typedef struct {
    packhash_status status;
    const char *message;
    bool found;      /* the namespace held a store */
    int64_t buckets; /* removed */
    int64_t entries; /* in those, expired ones included */
    int64_t spared;  /* keys that have a bucket's name but are not the store's, and were left */
} packhash_drop_report;

typedef void (*packhash_drop_cb)(const packhash_drop_report *report, void *arg);

/* Removes the store's buckets and then its metadata, so an interrupted run can be repeated. It
 * first waits up to 2.1 seconds for other clients to notice. All handles then see an empty
 * namespace, in which a write creates a new store. */
packhash_request packhash_drop(packhash_store *store, const packhash_job_options *options,
                               packhash_drop_cb callback, void *arg);

/* ---- Wait for replicas ---- */

/* Succeeds only if every write that this handle has had acknowledged, since it was opened or since
 * the last successful call, is on the primaries that remain and on their connected replicas.
 *
 * PACKHASH_CHANGED: a primary may have been replaced or restarted since the first of those writes.
 * Later calls on this handle fail too, so repeat the writes on a new one.
 * PACKHASH_TIMEOUT: a replica made no progress, or no sentinel confirmed the primary.
 * PACKHASH_UNSUPPORTED: the server is a proxy.
 *
 * Call it before the writes too: it then records the servers' run_id, without which any lost
 * connection counts as a restart. INFO, WAIT and SENTINEL MASTER are optional; docs/permissions.md
 * says what is not verified without them. Migrate, import, export and drop do all this themselves.
 */
packhash_request packhash_wait_for_replicas(packhash_store *store, packhash_cb callback, void *arg);

#ifdef __cplusplus
}
#endif
#endif
