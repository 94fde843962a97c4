/* What import, migrate, export and verify share: making a target equal to a source while an
 * application writes first the source and then the target.
 *
 * A write of the job may replace a newer one of the application. That one had reached the source by
 * then, so it is enough that both sides are found equal after the job's last write of each key.
 *
 * transfer_job.c orders the passes, transfer_pass.c runs one, and reconciler.c decides about the
 * keys that a pass found to differ. */
#ifndef PACKHASH_ADMIN_TRANSFER_TRANSFER_H
#define PACKHASH_ADMIN_TRANSFER_TRANSFER_H

#include "admin/replica_wait.h"
#include "admin/transfer/fingerprint_set.h"
#include "admin/transfer/side.h"
#include "admin/transfer/write_detector.h"

#include <xxhash.h>

/* One side's state of a key at one time. */
struct observation {
    uint64_t value_hash;
    int64_t expires_at_ms;
    enum record_state state;
};

/* Besides those of packhash_difference. */
enum { DIFFERENCE_KIND_COUNT = PACKHASH_DIFFERENCE_UNSETTLED + 1, NO_DIFFERENCE = -1 };

/* ---- reconciler.c ---- */

struct reconciler {
    enum { RECONCILER_IDLE, RECONCILER_READ, RECONCILER_EVALUATE } state;
    struct record_list source_records, target_records; /* of the same keys */
    size_t value_size; /* of the values with which the keys were added */
    struct key_history *histories;
    unsigned attempt_count, round_count; /* the rounds of this attempt */
    int64_t attempt_start_ms, round_start_ms;
    struct record_list writes, removals;
};

/* ---- transfer_pass.c ---- */

enum pass_action {
    PASS_PROBE,   /* stops at the first key */
    PASS_DIGEST,  /* only adds to the digest */
    PASS_COMPARE, /* reads each key on the other side too */
    PASS_COPY,    /* writes the keys that the target lacks, and compares the others */
};

struct pass_plan {
    const char *phase;
    struct side *side; /* that is scanned */
    enum pass_action action;
    int digest_sign; /* 1 or -1; or 0 to visit only the keys whose digests have not cancelled */
};

enum { DIGEST_COUNT = 1 << 18, PARTITION_COUNT = 64 };

struct pass {
    struct pass_plan plan;
    bool is_scanning;
    struct record_list page;
    size_t page_index;
    /* A copy collects records by target bucket, so that one command serves many. */
    struct record_list partitions[PARTITION_COUNT];
    size_t partitioned_size;
    struct record_list batch, counterparts; /* on the scanned side, and on the other */
    struct record_list missing;
    int64_t key_count, unreadable_count;
};

/* ---- transfer_job.c ---- */

enum transfer_kind { TRANSFER_IMPORT, TRANSFER_MIGRATE, TRANSFER_EXPORT, TRANSFER_VERIFY };

enum transfer_state {
    TRANSFER_START,
    TRANSFER_START_INSPECTION,
    TRANSFER_INSPECT,
    TRANSFER_START_COPY,
    TRANSFER_CREATE_TARGET,
    TRANSFER_MARK_UNFINISHED,
    TRANSFER_COPY,
    TRANSFER_START_VERIFICATION,
    TRANSFER_VERIFY_SIDES,
    TRANSFER_MARK_FINISHED,
    TRANSFER_FINISH,
};

struct transfer_counts {
    int64_t source_keys, unchanged, verified, replaced, removed;
    int64_t source_unreadable, target_unreadable;
    int64_t skipped[PACKHASH_SKIP_OVERSIZE + 1];
    int64_t differences[DIFFERENCE_KIND_COUNT];
};

enum { MAX_VERIFICATION_PASSES = 4 };

struct transfer {
    struct admin_job base;
    enum transfer_kind kind;
    enum transfer_state state;
    void (*callback)(); /* of the type that the kind's report function expects */
    packhash_codebook *codebook;

    struct key_scope scope;
    struct top_level_side top_level;
    struct store_side stores[2]; /* the job's own, and the second */
    struct side *source, *target;

    /* A migration from the same source is unfinished; or the same import found no extra entries. */
    bool has_earlier_run;
    bool found;                   /* the job's store exists */
    bool may_replace, may_remove; /* entries of the target that this run did not write */
    bool ignores_extras;          /* the scope is the whole keyspace */
    bool is_target_empty, is_target_prepared, has_emptied_target;
    struct fingerprint_set written_entries; /* unless the job may change every entry */
    struct fingerprint_set reported_keys;

    /* By key hash: the sum of one side's hashes, less that of the other's. */
    uint64_t *digests;
    bool has_server_time;
    int64_t max_expiry_time_ms; /* that the target accepted when the job began */
    int64_t due_us;             /* of the next step */

    struct server_activity activities[2]; /* before the copy, and after it */
    struct pass pass;
    struct reconciler reconciler;
    struct pass_plan verification[MAX_VERIFICATION_PASSES];
    size_t verification_count, verification_index;
    bool waits_for_replicas; /* before state is resumed */
    struct replica_wait replica_wait;
    struct transfer_counts counts;
};

struct transfer_args {
    enum transfer_kind kind;
    const struct admin_job_ops *ops; /* with packhash__transfer_resume */
    packhash_store *store;           /* whose request it is; with second_store, the source */
    packhash_store *second_store;    /* null if the other side is top-level keys */
    packhash_bytes pattern;          /* of an import, or of a verification of top-level keys */
    packhash_bytes export_prefix;
    const packhash_job_options *options;
    void (*callback)();
    void *arg;
};

packhash_request packhash__transfer_submit(const struct transfer_args *args);
void packhash__transfer_resume(struct admin_job *job);
/* For the report function. The counts stay. */
void packhash__transfer_destroy(struct transfer *transfer);

/* Refuses two stores that cannot be the sides of one job. */
packhash_status packhash__validate_store_pair(packhash_store *source, packhash_store *destination);

static inline struct transfer *get_transfer(struct admin_job *job) {
    return CONTAINER_OF(job, struct transfer, base);
}

static inline const char *get_job_name(enum transfer_kind kind) {
    static const char *const names[] = {[TRANSFER_IMPORT] = "import",
                                        [TRANSFER_MIGRATE] = "migration",
                                        [TRANSFER_EXPORT] = "export",
                                        [TRANSFER_VERIFY] = "verification"};
    return names[kind];
}

static inline uint64_t hash_bytes(packhash_bytes bytes) {
    return XXH3_64bits(bytes.data, bytes.size);
}

/* An import or an export has seen one side's keys in its copy, so it scans only the store again and
 * looks its keys up. The others scan both sides, which is cheaper than a scan and a lookup. */
static inline bool has_entry_digests(const struct transfer *transfer) {
    return transfer->kind == TRANSFER_MIGRATE || transfer->kind == TRANSFER_VERIFY;
}

static inline void transfer_check_allocation(struct transfer *transfer, bool has_succeeded) {
    transfer->base.base.commands.out_of_memory |= !has_succeeded;
}

/* The resume functions below return true when their work is done. Otherwise the job may be finished
 * and freed, and its resume function must return. */

void packhash__pass_start(struct transfer *transfer, struct pass_plan plan);
bool packhash__pass_resume(struct transfer *transfer);
/* Whether the pass has a present record that it has not looked at yet. */
bool packhash__pass_has_pending_entry(const struct pass *pass);
bool packhash__pass_is_out_of_memory(const struct pass *pass);
void packhash__pass_destroy(struct pass *pass);

struct observation packhash__observe_record(const struct record_list *list,
                                            const struct record *record);
/* Returns a packhash_difference, or NO_DIFFERENCE. */
int packhash__find_difference(const struct transfer *transfer, struct observation source,
                              struct observation target);

void packhash__reconciler_add(struct transfer *transfer, packhash_bytes key, size_t value_size);
bool packhash__reconciler_is_full(const struct reconciler *reconciler);
bool packhash__reconciler_resume(struct transfer *transfer);
bool packhash__reconciler_is_out_of_memory(const struct reconciler *reconciler);
void packhash__reconciler_destroy(struct reconciler *reconciler);

/* Writes present records to the target. */
void packhash__transfer_write(struct transfer *transfer, const struct record_list *list,
                              bool if_absent);

/* These two count a key, name it to the user, and exclude it from repairs. They return false if the
 * job is finished, and perhaps freed. */
bool packhash__report_difference(struct transfer *transfer, packhash_bytes key,
                                 packhash_difference difference);
bool packhash__report_skip(struct transfer *transfer, packhash_bytes key,
                           packhash_skip_reason reason);

/* ---- transfer_history.c: the field of the metadata that tells a run about earlier ones ---- */

void packhash__history_read(struct transfer *transfer);
/* Before the copy, and after the verification. */
void packhash__history_write(struct transfer *transfer, bool is_finished);

#endif
