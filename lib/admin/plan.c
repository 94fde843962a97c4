/* packhash_make_plan: sizes a store of each layout for the samples, estimates its memory, and
 * recommends one. */
#include "admin/memory_model.h"
#include "admin/stored_sizes.h"
#include "core/layout.h"
#include "core/options.h"
#include "core/value_codec.h"
#include "util/error.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

static constexpr int MAX_TRAINING_SAMPLES = 20000;
static constexpr int HOLDOUT_INTERVAL = 3;
static constexpr double MAX_KEYS = 4e10;
/* A smaller saving is within the model's error, and not worth a layout or a codebook. */
static constexpr double MIN_SAVING = 0.10;

struct planner {
    packhash_plan_options options;
    packhash_plan plan;
    struct server_model server;
};

/* ---- Options ---- */

static const char *find_option_error(const packhash_plan_options *options) {
    if (options->sample_count > 0 && !options->samples)
        return "samples must not be NULL when sample_count is given";
    if (!(options->keys >= 1 && options->keys <= MAX_KEYS))
        return "keys must be from 1 to 40,000,000,000";
    if (options->sample_count == 0 && options->key_size == 0)
        return "give key_size and value_size, or samples";
    if (options->prefix_size > PACKHASH_MAX_ENTRY_SIZE)
        return "prefix_size must be under 512 MiB";
    if (options->key_size > PACKHASH_MAX_ENTRY_SIZE ||
        options->value_size > PACKHASH_MAX_ENTRY_SIZE)
        return "key_size and value_size must be under 512 MiB";
    if (!(options->expiring >= 0 && options->expiring <= 1))
        return "expiring must be from 0 to 1";
    if (options->expected_keys > MAX_KEYS)
        return "expected_keys must not be above 40,000,000,000";
    if (options->min_buckets < 0)
        return "min_buckets must not be negative";
    if (options->allocator_quantum != 0 && options->allocator_quantum != 8 &&
        options->allocator_quantum != 16)
        return "allocator_quantum must be 8 or 16";
    for (size_t i = 0; i < options->sample_count; i++)
        if (!bytes_valid(options->samples[i].key) || !bytes_valid(options->samples[i].value))
            return "samples holds a NULL key or value that has a size";
    return nullptr;
}

static packhash_options make_store_options(const packhash_plan_options *options,
                                           packhash_layout layout) {
    packhash_options store = packhash_default_options();
    store.ns = options->ns;
    store.layout = layout;
    store.expected_keys = options->expected_keys;
    store.max_listpack_entries = options->max_listpack_entries;
    store.max_listpack_value = options->max_listpack_value;
    return store;
}

static packhash_status resolve_options(packhash_plan_options *options,
                                       const packhash_plan_options *given, packhash_error *error) {
    if (packhash__copy_options(options, sizeof *options, given, error) != PACKHASH_OK)
        return PACKHASH_INVALID;
    if (options->keys == 0)
        options->keys = (double)options->sample_count;
    if (!options->ns)
        options->ns = "ph";
    if (!options->server)
        options->server = "redis-7.0";
    if (options->max_listpack_entries == 0)
        options->max_listpack_entries = DEFAULT_MAX_ENTRIES;
    if (options->max_listpack_value == 0)
        options->max_listpack_value = DEFAULT_MAX_VALUE;
    const char *message = find_option_error(options);
    if (message)
        return packhash__set_error(error, PACKHASH_INVALID, "%s", message);
    packhash_options store = make_store_options(options, PACKHASH_LAYOUT_CLASSIC);
    return packhash_check_options(&store, error);
}

/* ---- Sizing ---- */

static enum storage_format get_format_for_flags(uint32_t open_flags) {
    return get_new_store_format(&(packhash_options){.flags = open_flags});
}

int64_t packhash_compute_compact_buckets(double expected_keys, uint32_t open_flags) {
    return packhash__compute_compact_bucket_count(get_format_for_flags(open_flags), expected_keys);
}

static double count_fields(const packhash_plan_options *options, const struct stored_sizes *sizes) {
    return fmin(ceil(options->keys * packhash__stored_sizes_get_mean_fields(sizes)), MAX_KEYS);
}

packhash_status packhash_estimate_fields(const packhash_plan_options *options, uint32_t open_flags,
                                         const packhash_codebook *codebook, double *field_count,
                                         packhash_error *error) {
    if (!field_count)
        return packhash__set_error(error, PACKHASH_INVALID, "field_count is NULL");
    packhash_plan_options resolved;
    if (resolve_options(&resolved, options, error) != PACKHASH_OK)
        return PACKHASH_INVALID;
    struct stored_sizes sizes;
    packhash_status status = packhash__stored_sizes_measure_compact(
        &sizes, &resolved, get_format_for_flags(open_flags), codebook);
    if (status == PACKHASH_OK)
        *field_count = count_fields(&resolved, &sizes);
    free(sizes.entries);
    return packhash__set_status(error, status);
}

/* ---- The estimates. Those that return a status fail only when out of memory. ---- */

static void set_bytes(struct planner *planner, packhash_plan_way way, double bytes) {
    packhash_estimate *ways = planner->plan.ways;
    ways[way].available = true;
    ways[way].bytes = bytes < (double)INT64_MAX ? (int64_t)bytes : INT64_MAX;
    ways[way].bytes_per_key = bytes / planner->options.keys;
    ways[way].saving = 1 - ways[way].bytes_per_key / ways[PACKHASH_PLAN_TOP_LEVEL].bytes_per_key;
}

static struct layout choose_layout(const packhash_plan_options *options, packhash_plan_way way,
                                   const struct stored_sizes *sizes) {
    bool is_classic = way == PACKHASH_PLAN_CLASSIC;
    packhash_options store =
        make_store_options(options, is_classic ? PACKHASH_LAYOUT_CLASSIC : PACKHASH_LAYOUT_COMPACT);
    store.flags = way == PACKHASH_PLAN_CODEBOOK ? PACKHASH_OPEN_COMPRESS : 0;
    if (store.expected_keys == 0)
        store.expected_keys = count_fields(options, sizes);
    struct layout layout = packhash__layout_from_options(&store);
    if (is_classic)
        layout.bucket_count = MAX(layout.bucket_count, options->min_buckets);
    return layout;
}

static size_t get_typical_name_size(const char *ns, const struct layout *layout) {
    char suffix[BUCKET_SUFFIX_SIZE];
    const char *end = packhash__bucket_format_suffix(
        layout_get_bucket(layout, (uint32_t)(layout_get_addressable_count(layout) * 2 / 3)),
        suffix);
    return strlen(ns) + (size_t)(end - suffix);
}

static void estimate_store(struct planner *planner, packhash_plan_way way,
                           const struct stored_sizes *sizes, size_t codebook_size) {
    const packhash_plan_options *options = &planner->options;
    struct layout layout = choose_layout(options, way, sizes);
    struct store_estimate memory = packhash__estimate_store_memory(
        &planner->server, sizes,
        &(struct store_shape){.key_count = options->keys,
                              .bucket_count = (double)layout.bucket_count,
                              .bucket_name_size = get_typical_name_size(options->ns, &layout),
                              .codebook_size = codebook_size,
                              .max_entries = options->max_listpack_entries,
                              .max_value = options->max_listpack_value});
    packhash_estimate *estimate = &planner->plan.ways[way];
    estimate->buckets = layout.bucket_count;
    estimate->promoted_buckets = llround(memory.promoted_buckets);
    if (estimate->promoted_buckets > 0)
        estimate->note =
            !memory.has_oversize_entries
                ? "buckets with more than hash-max-listpack-entries are promoted"
            : sizes->prefers_whole_values
                ? "the values are so long that they are stored whole, in promoted buckets"
                : "entries longer than hash-max-listpack-value promote their buckets";
    set_bytes(planner, way, memory.bytes);
}

/* Top-level keys and classic buckets hold the same bytes. */
static packhash_status estimate_unencoded(struct planner *planner) {
    const packhash_plan_options *options = &planner->options;
    struct stored_sizes sizes;
    if (packhash__stored_sizes_measure_unencoded(&sizes, options) != PACKHASH_OK)
        return PACKHASH_NO_MEMORY;
    set_bytes(planner, PACKHASH_PLAN_TOP_LEVEL,
              packhash__estimate_top_level_memory(&planner->server, &sizes, options->prefix_size,
                                                  options->keys));
    if (options->expiring > 0)
        planner->plan.ways[PACKHASH_PLAN_CLASSIC].note =
            "a classic store needs the field TTLs of Redis 7.4 or Valkey 9.0, which the model does "
            "not cover";
    else
        estimate_store(planner, PACKHASH_PLAN_CLASSIC, &sizes, 0);
    free(sizes.entries);
    return PACKHASH_OK;
}

/* options has the samples to evaluate, and codebook may be null. */
static packhash_status estimate_compact(struct planner *planner,
                                        const packhash_plan_options *options,
                                        const packhash_codebook *codebook) {
    struct stored_sizes sizes;
    packhash_status status = packhash__stored_sizes_measure_compact(
        &sizes, options, codebook ? FORMAT_2_COMPRESS : FORMAT_2, codebook);
    if (status == PACKHASH_OK)
        estimate_store(planner, codebook ? PACKHASH_PLAN_CODEBOOK : PACKHASH_PLAN_COMPACT, &sizes,
                       codebook ? CODEBOOK_GENERATION_SIZE + codebook->size : 0);
    free(sizes.entries);
    return status;
}

/* Fills samples with those to train on, and returns their count. If most keys will be new to the
 * codebook, the others follow at the end, and evaluated is pointed at them. */
static size_t split_samples(packhash_entry *samples, packhash_plan_options *evaluated) {
    const size_t total = evaluated->sample_count;
    bool has_holdout = evaluated->keys > 2.0 * (double)MIN(total, (size_t)MAX_TRAINING_SAMPLES);
    size_t count = 0;
    size_t holdout_count = 0;
    for (size_t i = 0; i < total; i++)
        samples[has_holdout && i % HOLDOUT_INTERVAL == 0 ? total - ++holdout_count : count++] =
            evaluated->samples[i];
    if (has_holdout) {
        evaluated->samples = samples + count;
        evaluated->sample_count = holdout_count;
    }
    size_t training_count = MIN(count, (size_t)MAX_TRAINING_SAMPLES);
    for (size_t i = 0; i < training_count; i++)
        samples[i] = samples[(uint64_t)i * count / training_count];
    return training_count;
}

static packhash_status estimate_with_codebook(struct planner *planner) {
    packhash_estimate *estimate = &planner->plan.ways[PACKHASH_PLAN_CODEBOOK];
    packhash_plan_options evaluated = planner->options;
    if (evaluated.sample_count == 0) {
        estimate->note = "only samples can show what a codebook would save";
        return PACKHASH_OK;
    }
    packhash_entry *samples = malloc(evaluated.sample_count * sizeof *samples);
    if (!samples)
        return PACKHASH_NO_MEMORY;
    packhash_error error;
    packhash_codebook *codebook =
        packhash_train_codebook_on_entries(samples, split_samples(samples, &evaluated), &error);
    packhash_status status = PACKHASH_OK;
    if (codebook)
        status = estimate_compact(planner, &evaluated, codebook);
    else if (error.status == PACKHASH_NO_MEMORY)
        status = PACKHASH_NO_MEMORY;
    else
        estimate->note = "the sample values are too few, or have too little in common";
    packhash_codebook_free(codebook);
    free(samples);
    return status;
}

/* ---- The advice ---- */

static bool is_clearly_smaller(const packhash_estimate *a, const packhash_estimate *b) {
    return a->available && a->bytes_per_key <= (1 - MIN_SAVING) * b->bytes_per_key;
}

/* Compact is the quickest to read, so another layout must be clearly smaller to be preferred. */
static packhash_plan_way choose_way(const packhash_estimate *ways) {
    static const packhash_plan_way candidates[] = {PACKHASH_PLAN_COMPACT, PACKHASH_PLAN_CLASSIC,
                                                   PACKHASH_PLAN_CODEBOOK};
    packhash_plan_way best = PACKHASH_PLAN_TOP_LEVEL;
    for (size_t i = 0; i < sizeof candidates / sizeof *candidates; i++)
        if (is_clearly_smaller(&ways[candidates[i]], &ways[best]))
            best = candidates[i];
    return best;
}

static void write_advice(packhash_plan *plan) {
    static const char *const reasons[PACKHASH_PLAN_WAYS] = {
        [PACKHASH_PLAN_CLASSIC] = "Its buckets are larger than compact ones, and slower to read.",
        [PACKHASH_PLAN_COMPACT] = "Choose classic only to share the store with redis-packhash.",
        [PACKHASH_PLAN_CODEBOOK] =
            "Create the store for compression, and train the codebook before loading."};
    plan->recommended = choose_way(plan->ways);
    const packhash_estimate *best = &plan->ways[plan->recommended];
    if (plan->recommended != PACKHASH_PLAN_TOP_LEVEL)
        (void)snprintf(plan->advice, sizeof plan->advice,
                       "Use %s: %.0f bytes a key instead of %.0f, which saves %.0f%%. %s",
                       best->name, best->bytes_per_key,
                       plan->ways[PACKHASH_PLAN_TOP_LEVEL].bytes_per_key, 100 * best->saving,
                       reasons[plan->recommended]);
    else
        (void)snprintf(plan->advice, sizeof plan->advice,
                       "No layout pays: none saves even %.0f%%, so keep top-level keys. %s",
                       100 * MIN_SAVING,
                       plan->ways[PACKHASH_PLAN_COMPACT].promoted_buckets > 0
                           ? "The buckets would not stay listpacks; shorter entries or higher "
                             "hash-max-listpack-* limits would change that."
                           : "The keys are too few, or the entries too large, for the overhead of "
                             "each key to matter.");
}

static packhash_status choose_server(struct planner *planner, packhash_error *error) {
    packhash_plan *plan = &planner->plan;
    if (!packhash__server_model_find(&planner->server, planner->options.server))
        return packhash__set_error(
            error, PACKHASH_INVALID,
            "server must be redis-VERSION or valkey-VERSION, such as redis-8.8");
    if (planner->options.allocator_quantum != 0)
        planner->server.allocator_quantum = (size_t)planner->options.allocator_quantum;
    (void)snprintf(plan->server, sizeof plan->server, "%s-%u.%u", planner->server.product,
                   planner->server.version / VERSION_BASE, planner->server.version % VERSION_BASE);
    plan->allocator_quantum = (int64_t)planner->server.allocator_quantum;
    plan->server_is_substitute = planner->server.is_substitute;
    return PACKHASH_OK;
}

packhash_status packhash_make_plan(const packhash_plan_options *options, packhash_plan *plan,
                                   packhash_error *error) {
    static const char *const names[PACKHASH_PLAN_WAYS] = {"top-level", "classic", "compact",
                                                          "compact+codebook"};
    if (!plan || plan->struct_size < sizeof(size_t))
        return packhash__set_error(
            error, PACKHASH_INVALID,
            "plan is NULL or has no struct_size: start from packhash_default_plan()");
    struct planner planner = {.plan.struct_size = plan->struct_size};
    if (resolve_options(&planner.options, options, error) != PACKHASH_OK ||
        choose_server(&planner, error) != PACKHASH_OK)
        return PACKHASH_INVALID;
    for (int way = 0; way < PACKHASH_PLAN_WAYS; way++)
        planner.plan.ways[way] = (packhash_estimate){.name = names[way], .note = ""};

    packhash_status status = estimate_unencoded(&planner);
    if (status == PACKHASH_OK)
        status = estimate_compact(&planner, &planner.options, nullptr);
    if (status == PACKHASH_OK)
        status = estimate_with_codebook(&planner);
    if (status == PACKHASH_OK) {
        write_advice(&planner.plan);
        memcpy(plan, &planner.plan, MIN(plan->struct_size, sizeof *plan));
    }
    return packhash__set_status(error, status);
}
