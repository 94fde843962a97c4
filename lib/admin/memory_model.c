#include "admin/memory_model.h"

#include "core/allocation_size.h"
#include "core/fragments.h"

#include <math.h>
#include <sys/param.h>

/* Sizes are in bytes. */
enum : size_t {
    POINTER_SIZE = 8,
    OBJECT_SIZE = 16,
    EXPIRY_TIME_SIZE = 8,
    CACHE_LINE_SIZE = 64,
    MAX_FINE_SIZE_CLASS = 64, /* up to here, the size classes are one quantum apart */

    CHAINED_NODE_SIZE = 24,
    KEY_ONLY_NODE_SIZE = 16,
    DICT_HEADER_SIZE = 56,
    BUCKETED_HEADER_SIZE = 80,
    SLOTS_PER_CACHE_LINE = 7,

    EMBEDDED_STRING_OVERHEAD = 4, /* always the header of three bytes, and a NUL */
    MAX_SMALL_EMBEDDED_STRING = 44,
    MAX_HASH_ENTRY_SIZE = 128,
    SHARED_INTEGER_COUNT = 10000,

    LISTPACK_FRAME_SIZE = 7,
    BASE_METADATA_SIZE = 160,
    MAX_LENGTH_STEPS = 2000,
};

/* ---- Allocations ---- */

static double get_block_size(const struct server_model *server, size_t size) {
    return (double)(size <= MAX_FINE_SIZE_CLASS && server->allocator_quantum == 8
                        ? roundup(size, (size_t)8)
                        : round_to_size_class(size));
}

static double get_string_block_size(const struct server_model *server, size_t size) {
    return get_block_size(server, get_server_string_size(size));
}

/* ---- Hash tables, without what their elements point to ---- */

/* Slots, or cache lines in a bucketed table. */
static double get_table_length(enum table_kind kind, double element_count) {
    double length = kind == TABLE_BUCKETED ? fmax(1, element_count / (double)SLOTS_PER_CACHE_LINE)
                                           : fmax(4, element_count);
    return exp2(ceil(log2(length)));
}

static double get_array_size(enum table_kind kind, double length) {
    return length * (double)(kind == TABLE_BUCKETED ? CACHE_LINE_SIZE : POINTER_SIZE);
}

/* The mean number of lines that are chained to one, whose elements follow a Poisson distribution. A
 * full line gives up one slot for the link. */
static double count_overflow_lines(double mean) {
    double probability = exp(-mean);
    double line_count = 0;
    for (size_t count = 1; count < 5 * SLOTS_PER_CACHE_LINE; count++) {
        probability *= mean / (double)count;
        size_t overflow_count = count > 1 ? (count - 2) / (SLOTS_PER_CACHE_LINE - 1) : 0;
        line_count += probability * (double)overflow_count;
    }
    return line_count;
}

/* A chained table's nodes are counted with its elements, since one may hold the key. */
static double estimate_table(enum table_kind kind, double element_count) {
    if (element_count <= 0)
        return 0;
    double length = get_table_length(kind, element_count);
    double load = element_count / length;
    double bytes = get_array_size(kind, length);
    if (kind == TABLE_KEY_ONLY)
        bytes += (double)KEY_ONLY_NODE_SIZE * (element_count + length * expm1(-load));
    if (kind == TABLE_BUCKETED)
        bytes += (double)CACHE_LINE_SIZE * length * count_overflow_lines(load);
    return bytes;
}

/* ---- Top-level keys ---- */

/* A key with its object, whose pointer holds an integer or leads to the value. */
static double estimate_key(const struct server_model *server, size_t key_size, bool expires) {
    size_t key = get_server_string_size(key_size);
    double node = get_block_size(server, CHAINED_NODE_SIZE);
    if (server->key_storage == KEY_IN_OBJECT)
        return get_block_size(server, OBJECT_SIZE + (expires ? EXPIRY_TIME_SIZE : 0) + 1 + key);
    return (double)OBJECT_SIZE + (expires ? node : 0) +
           (server->key_storage == KEY_IN_TABLE_NODE
                ? get_block_size(server, CHAINED_NODE_SIZE - POINTER_SIZE + 1 + key)
                : node + get_block_size(server, key));
}

/* The size of an object that holds the key and the value, or 0 if they do not fit one. */
static size_t get_combined_object_size(const struct server_model *server,
                                       const struct entry_size *entry) {
    size_t size = OBJECT_SIZE + 1 + get_server_string_size(entry->field.size) +
                  EMBEDDED_STRING_OVERHEAD + entry->value.size;
    size_t expiry_size = entry->expires ? EXPIRY_TIME_SIZE : 0;
    size_t max_size = CACHE_LINE_SIZE;
    if (server->has_large_embedded_strings) {
        size -= POINTER_SIZE;
        max_size *= 2;
    }
    /* Valkey counts the expiry time against the limit, and Redis does not. */
    if (server->keyspace_table == TABLE_BUCKETED)
        max_size -= expiry_size;
    return size <= max_size ? size + expiry_size : 0;
}

static double estimate_string_key(const struct server_model *server,
                                  const struct entry_size *entry) {
    struct string_size value = entry->value;
    double key = estimate_key(server, entry->field.size, entry->expires);
    bool is_key_in_object = server->key_storage == KEY_IN_OBJECT;
    if (value.is_integer) {
        bool is_shared = !is_key_in_object && (uint64_t)value.integer < SHARED_INTEGER_COUNT;
        return is_shared ? key - (double)OBJECT_SIZE : key;
    }
    if (is_key_in_object && get_combined_object_size(server, entry) > 0)
        return get_block_size(server, get_combined_object_size(server, entry));
    if (!is_key_in_object && value.size <= MAX_SMALL_EMBEDDED_STRING)
        return key - (double)OBJECT_SIZE +
               get_block_size(server, OBJECT_SIZE + EMBEDDED_STRING_OVERHEAD + value.size);
    return key + get_string_block_size(server, value.size);
}

double packhash__estimate_top_level_memory(const struct server_model *server,
                                           const struct stored_sizes *sizes, size_t prefix_size,
                                           double key_count) {
    double mean_size = 0;
    double expiring_share = 0;
    for (const struct entry_size *entry = sizes->entries; entry < sizes->entries + sizes->count;
         entry++) {
        struct entry_size prefixed = *entry;
        prefixed.field.size += prefix_size;
        mean_size += entry->weight * estimate_string_key(server, &prefixed);
        expiring_share += entry->expires ? entry->weight : 0;
    }
    return key_count * mean_size + estimate_table(server->keyspace_table, key_count) +
           estimate_table(server->keyspace_table, round(key_count * expiring_share));
}

/* ---- The entries of a hash ---- */

static size_t get_packed_integer_size(int64_t integer) {
    static const struct {
        int bits;
        size_t size;
    } encodings[] = {{13, 3}, {16, 4}, {24, 5}, {32, 6}};
    if (integer >= 0 && integer < 128)
        return 2;
    for (size_t i = 0; i < sizeof encodings / sizeof *encodings; i++)
        if (integer >= -(INT64_C(1) << (encodings[i].bits - 1)) &&
            integer < INT64_C(1) << (encodings[i].bits - 1))
            return encodings[i].size;
    return 10;
}

/* In a listpack. The ziplist of Redis 6.2 differs by at most a byte for an integer. */
static size_t get_packed_size(struct string_size string) {
    if (string.is_integer)
        return get_packed_integer_size(string.integer);
    size_t size = string.size + (string.size < 64 ? 1 : string.size < 4096 ? 2 : 5);
    return size + (size < 128 ? 1 : size < 16383 ? 2 : 3);
}

static double estimate_promoted_pair(const struct server_model *server, size_t field_size,
                                     size_t value_size) {
    double value = get_string_block_size(server, value_size);
    if (server->hash_table == TABLE_CHAINED)
        return get_block_size(server, CHAINED_NODE_SIZE) +
               get_string_block_size(server, field_size) + value;
    size_t combined = get_server_string_size(field_size) + EMBEDDED_STRING_OVERHEAD + value_size;
    if (combined <= MAX_HASH_ENTRY_SIZE)
        return get_block_size(server, combined);
    return get_block_size(server, POINTER_SIZE + EMBEDDED_STRING_OVERHEAD + field_size) + value;
}

/* What one entry takes, with its fragments. */
struct entry_cost {
    double field_count, packed_size, promoted_size;
    bool is_oversize;
};

static void add_pairs(struct entry_cost *cost, const struct server_model *server, double pair_count,
                      struct string_size field, struct string_size value) {
    cost->field_count += pair_count;
    cost->packed_size += pair_count * (double)(get_packed_size(field) + get_packed_size(value));
    cost->promoted_size += pair_count * estimate_promoted_pair(server, field.size, value.size);
}

static struct entry_cost compute_entry_cost(const struct server_model *server,
                                            const struct entry_size *entry, size_t fragment_size,
                                            size_t max_value) {
    unsigned fragment_count = packhash__count_fragments(entry->value.size, fragment_size);
    struct string_size head = entry->value;
    struct entry_cost cost = {};
    if (fragment_count > 0) {
        const struct string_size field = {.size = FRAGMENT_FIELD_SIZE};
        size_t last_size = entry->value.size + HEAD_HEADER_SIZE - fragment_count * fragment_size;
        head = (struct string_size){.size = fragment_size};
        add_pairs(&cost, server, fragment_count - 1, field, head);
        add_pairs(&cost, server, 1, field, (struct string_size){.size = last_size});
    }
    add_pairs(&cost, server, 1, entry->field, head);
    cost.is_oversize = MAX(entry->field.size, head.size) > max_value;
    return cost;
}

/* Weighted sums over entries. Starts all zero. */
struct cost_sums {
    double weight, fields, field_squares, packed, packed_squares, promoted;
};

struct cost_statistics {
    struct cost_sums all;
    struct cost_sums packable; /* the entries that are not oversize */
};

static void add_cost(struct cost_sums *sums, struct entry_cost cost, double weight) {
    sums->weight += weight;
    sums->fields += weight * cost.field_count;
    sums->field_squares += weight * cost.field_count * cost.field_count;
    sums->packed += weight * cost.packed_size;
    sums->packed_squares += weight * cost.packed_size * cost.packed_size;
    sums->promoted += weight * cost.promoted_size;
}

/* ---- Buckets ---- */

/* The sum of a quantity over the entries of a bucket, taken as normally distributed. */
struct distribution {
    double mean, deviation;
};

static struct distribution sum_over_entries(double sum, double squares, double weight,
                                            double entry_count) {
    double mean = sum / weight;
    double deviation = sqrt(entry_count * fmax(0, squares / weight - mean * mean));
    return (struct distribution){entry_count * mean, deviation};
}

/* Averaged over the spread of its size, since a class can be a quarter larger than the last. */
static double estimate_listpack(const struct server_model *server, const struct cost_sums *sums,
                                double entry_count) {
    static const double quantiles[] = {-1.47, -0.79, -0.37, 0, 0.37, 0.79, 1.47};
    enum { COUNT = sizeof quantiles / sizeof *quantiles };
    struct distribution size =
        sum_over_entries(sums->packed, sums->packed_squares, sums->weight, entry_count);
    double sum = 0;
    for (size_t i = 0; i < COUNT; i++)
        sum += get_block_size(
            server, LISTPACK_FRAME_SIZE +
                        (size_t)llround(fmax(0, size.mean + quantiles[i] * size.deviation)));
    return sum / (double)COUNT;
}

/* Only commands on a hash move its elements to its larger array, so the smaller one stays allocated
 * for a while after the table has grown. */
static double estimate_promoted_table(const struct server_model *server, double field_count) {
    enum table_kind kind = server->hash_table;
    double length = get_table_length(kind, field_count);
    bool is_bucketed = kind == TABLE_BUCKETED;
    bool is_rehashing = get_table_length(kind, field_count / (is_bucketed ? 1.1 : 1.3)) < length;
    return get_block_size(server, is_bucketed ? BUCKETED_HEADER_SIZE : DICT_HEADER_SIZE) +
           estimate_table(kind, field_count) +
           (is_rehashing ? get_array_size(kind, length / 2) : 0);
}

static double compute_packed_probability(const struct cost_statistics *statistics,
                                         double entry_count, int64_t max_entries) {
    const struct cost_sums *packable = &statistics->packable;
    if (packable->weight <= 0 || entry_count > (double)max_entries)
        return 0;
    struct distribution fields =
        sum_over_entries(packable->fields, packable->field_squares, packable->weight, entry_count);
    double excess = fields.mean - ((double)max_entries + 0.5);
    return pow(packable->weight / statistics->all.weight, entry_count) *
           erfc(excess / (M_SQRT2 * fmax(fields.deviation, 1e-6))) / 2;
}

static struct store_estimate estimate_bucket(const struct server_model *server,
                                             const struct cost_statistics *statistics,
                                             double entry_count, int64_t max_entries) {
    const struct cost_sums *all = &statistics->all;
    const struct cost_sums *packable = &statistics->packable;
    double packed_probability = compute_packed_probability(statistics, entry_count, max_entries);
    double bytes = entry_count * all->promoted / all->weight +
                   (1 - packed_probability) *
                       estimate_promoted_table(server, entry_count * all->fields / all->weight);
    if (packed_probability > 0)
        bytes += packed_probability * (estimate_listpack(server, packable, entry_count) -
                                       entry_count * packable->promoted / packable->weight);
    return (struct store_estimate){.bytes = bytes, .promoted_buckets = 1 - packed_probability};
}

/* The lengths of the buckets follow a Poisson distribution. */
static struct store_estimate estimate_buckets(const struct server_model *server,
                                              const struct cost_statistics *statistics,
                                              const struct store_shape *shape) {
    double mean = shape->key_count / shape->bucket_count;
    double half_range = shape->bucket_count > 1 ? 6 * sqrt(mean) + 6 : 0;
    double min_length = fmax(0, round(mean - half_range));
    double stride = fmax(1, ceil(2 * half_range / (double)MAX_LENGTH_STEPS));
    double key = estimate_key(server, shape->bucket_name_size, false);
    struct store_estimate sum = {};
    double total = 0;
    double used = 0;
    double log_probability = 0;
    for (int i = 0; i <= (int)ceil(2 * half_range / stride); i++) {
        double length = min_length + i * stride;
        double probability = exp(log_probability);
        log_probability += stride * log(mean / (length + (stride + 1) / 2));
        total += probability;
        if (length < 1)
            continue;
        struct store_estimate bucket =
            estimate_bucket(server, statistics, length, shape->max_entries);
        used += probability;
        sum.bytes += probability * (key + bucket.bytes);
        sum.promoted_buckets += probability * bucket.promoted_buckets;
    }
    double scale = shape->bucket_count / total;
    /* The metadata is one more key, which doubles the keyspace's table if every bucket is used. */
    double key_count = round(used * scale) + 1;
    return (struct store_estimate){.bytes = sum.bytes * scale +
                                            estimate_table(server->keyspace_table, key_count),
                                   .promoted_buckets = sum.promoted_buckets * scale};
}

struct store_estimate packhash__estimate_store_memory(const struct server_model *server,
                                                      const struct stored_sizes *sizes,
                                                      const struct store_shape *shape) {
    struct cost_statistics statistics = {};
    for (const struct entry_size *entry = sizes->entries; entry < sizes->entries + sizes->count;
         entry++) {
        struct entry_cost cost =
            compute_entry_cost(server, entry, sizes->fragment_size, (size_t)shape->max_value);
        add_cost(&statistics.all, cost, entry->weight);
        if (!cost.is_oversize)
            add_cost(&statistics.packable, cost, entry->weight);
    }
    struct store_estimate estimate = estimate_buckets(server, &statistics, shape);
    estimate.has_oversize_entries = statistics.packable.weight < statistics.all.weight;
    estimate.bytes += (double)BASE_METADATA_SIZE;
    if (shape->codebook_size > 0)
        estimate.bytes += get_string_block_size(server, shape->codebook_size);
    return estimate;
}
