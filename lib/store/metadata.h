/* Keeps a namespace's layout and codebooks equal to those in <ns>:layout, and admits a request only
 * while they are known to be.
 *
 * A refresh reads the metadata, probes for buckets if there is none, writes what is missing, and
 * checks the markers of a store that has grown. Each has a generation number, so that a request can
 * wait for one that started after it was submitted. */
#ifndef PACKHASH_STORE_METADATA_H
#define PACKHASH_STORE_METADATA_H

#include "core/value_codec.h"
#include "store/codebook_search.h"
#include "store/grow_recovery.h"
#include "store/layout_probe.h"
#include "store/request.h"
#include "store/server_info.h"

enum {
    METADATA_REFRESH_INTERVAL_MS = 1000,
    METADATA_MAX_AGE_MS = 2000, /* with older metadata, requests wait */
    /* In format 2, a write succeeds only once the metadata has been read at most this long before
     * its reply: see write_guard.c. */
    WRITE_METADATA_MAX_AGE_MS = 200,
    /* A write may name a codebook for this long after it was last seen to be the newest. */
    CODEBOOK_GRACE_MS = 5000,
};

/* One read of <ns>:layout: see metadata_io.c. */
struct metadata_fetch {
    struct command_group commands;
    int64_t started_ms;
    packhash_error error, write_error;
    bool found;
    struct layout layout;
    bool has_fields;    /* the list of fields was read too, with any new codebooks */
    bool has_drop_flag; /* and it has not expired */
    uint16_t retired_ids[2 * MAX_CODEBOOKS]; /* of the codebooks that were removed on purpose */
    size_t retired_id_count;
};

struct metadata {
    struct metadata_fetch fetch;
    struct layout_probe probe;
    struct grow_recovery recovery;
    struct codebook_search codebook_search;
    struct command_group restore_commands; /* that no request waits for */
    struct task start_task;
    struct timer shard_check_timer; /* in a cluster, for the failure of the metadata's shard */

    uint64_t started_generation, finished_generation, requested_generation;
    int64_t finished_ms;
    int64_t read_ms;    /* the layout was read no earlier than this */
    bool is_current;    /* the last refresh was on this connection */
    bool pauses_router; /* for the commands that were queued before the connection changed */
    bool has_probed, has_searched, has_written, has_recovered, has_pinned; /* in this refresh */

    bool is_stored, was_stored;
    /* The metadata of a cache is lost, and max_ttl_ms is only inferred from the buckets' TTLs. It
     * is not stored, so that the first handle that knows the true value can store that. */
    bool is_provisional;
    bool is_being_dropped;
    unsigned own_drop_count; /* this client's drops, whose flag the server may have refused */
    int64_t drop_flag_read_ms;
    int64_t codebooks_verified_ms; /* until then, no drop of their store can have gone unnoticed */
    int64_t codebook_added_ms;     /* when the codec last gained one */
    bool has_obsolete_codebooks;   /* they belong to a store that was dropped or replaced */
    struct codebook *suspended_codebook; /* the codec's active one, while no value may name it */
    struct retired_codec *retired_codecs;
    packhash_error write_error; /* why the last refresh could not store it */

    /* Not 0 while another client may have a former bucket count, which it would restore after a
     * flush. The first refresh that finishes after this time resets it. */
    int64_t stale_clients_until_ms;

    struct list unconfirmed_requests;
    struct list waiting_ops; /* for a codebook */
    int64_t next_confirmation_ms;
    uint64_t unconfirmed_generation; /* would confirm all writes that finished unconfirmed */
    uint64_t last_write_generation;  /* that a handle's last pending write waits for */
};

enum admission {
    ADMISSION_GRANTED,
    ADMISSION_WAIT,
    ADMISSION_DEFERRED, /* it waits, and later requests need not */
    ADMISSION_FAILED,
};

static inline uint64_t metadata_get_next_generation(const struct metadata *metadata) {
    return metadata->started_generation + 1;
}

static inline bool metadata_is_refreshing(const struct metadata *metadata) {
    return metadata->started_generation > metadata->finished_generation;
}

void packhash__metadata_init(struct namespace *ns);
void packhash__metadata_stop(struct namespace *ns);

bool packhash__metadata_is_shard_down(const struct namespace *ns);
void packhash__metadata_validate_store(packhash_store *store);

/* Makes sure that a refresh of that generation will run. */
void packhash__metadata_request_refresh(struct namespace *ns, uint64_t generation);
void packhash__metadata_refresh_if_due(struct namespace *ns, int64_t now_ms);
/* The server may be another one now: no command of a request is sent before the next refresh. */
void packhash__metadata_invalidate(struct namespace *ns);
/* Discards what a refresh that is under way has read. */
void packhash__metadata_restart_pending_refresh(struct namespace *ns);
/* The store was dropped, so its metadata is not to be restored. */
void packhash__metadata_forget(struct namespace *ns);

/* ---- metadata_codebooks.c ---- */

/* No value is encoded with them any more, and the next refresh retires the codec. */
void packhash__metadata_forget_codebooks(struct namespace *ns);
/* Replaces the codec with an empty one. Returns false when out of memory. */
bool packhash__metadata_retire_codec(struct namespace *ns);
void packhash__metadata_free_retired_codecs(struct namespace *ns);

/* While codebooks are suspended, values are decoded with them and encoded without them. They stay
 * so for as long as the store is being dropped. */
void packhash__metadata_suspend_codebooks(struct namespace *ns);
void packhash__metadata_resume_codebooks(struct namespace *ns);
/* Adds a stored codebook to the codec, also while they are suspended. */
packhash_status packhash__metadata_add_codebook(struct namespace *ns, packhash_bytes stored);

int64_t packhash__metadata_count_codebooks(const struct namespace *ns);

/* Whether the last fetch showed that a codebook with that id has been removed on purpose. */
bool packhash__metadata_is_retired_id(const struct namespace *ns, uint16_t id);
/* After a fetch, updates each codebook's usage. Returns true if it has added a command to the
 * fetch, which must then be repeated. */
bool packhash__metadata_update_codebook_usage(struct namespace *ns);
/* Frees the retired codebooks that no request can refer to. */
void packhash__metadata_free_retired_codebooks(struct namespace *ns);

/* A write that may name the codebook may have been executed at any time until now. codebook may be
 * null. */
static inline void codebook_add_unconfirmed_write(struct codebook *codebook) {
    if (codebook)
        codebook->usage.unconfirmed_ms = clock_now_ms();
}

/* ---- admission.c ---- */

/* After ADMISSION_WAIT the namespace is woken. After ADMISSION_FAILED the request has failed. */
enum admission packhash__metadata_admit(struct request *request, int64_t now_ms);

/* For a write that has its results. Returns true if it is finished later, once a refresh has shown
 * that the metadata, without which its entries may be unreadable, is still stored. */
bool packhash__metadata_await_confirmation(struct request *request);

/* The same for a write whose callback is next. Returns true if it is its handle's last pending
 * write, and must first confirm those before it. */
bool packhash__metadata_await_last_confirmation(struct request *request);

/* When a probe, a search or a recovery, which requests wait for, last completed a round. */
int64_t packhash__metadata_get_progress_ms(const struct namespace *ns);

/* Finishes the writes that wait for a refresh of that generation or an earlier one. */
void packhash__finish_confirmed_requests(struct metadata *metadata, uint64_t generation);

/* ---- metadata_io.c ---- */

/* fetch.commands completes when it is done. */
void packhash__metadata_fetch(struct namespace *ns, bool with_fields);

/* Whether the codec has a codebook that the metadata has lost: that one, or any. */
bool packhash__metadata_lacks_codebook(const struct namespace *ns, uint16_t id);
bool packhash__metadata_lacks_codebooks(const struct namespace *ns);

/* Adds what the last fetch lacked, and changes nothing that is there. With the fetch's own
 * commands, an error goes to its write_error. */
void packhash__metadata_write_missing_fields(struct namespace *ns, const struct layout *layout,
                                             struct command_group *commands);

/* Replaces the stored layout if it is still the expected one. */
void packhash__metadata_replace_layout(struct namespace *ns, const struct layout *expected,
                                       const struct layout *layout, struct command_group *commands,
                                       unsigned flags, command_cb callback);

#endif
