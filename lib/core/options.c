#include "core/options.h"

#include "core/classic_hash.h"
#include "util/error.h"

#include <math.h>

enum { MIN_LOCAL_CACHE_BYTES = 4096, DEFAULT_LOCAL_CACHE_TTL_MS = 10000 };

int64_t packhash__compute_compact_bucket_count(enum storage_format format, double field_count) {
    for (int exponent = COMPACT_MIN_EXPONENT; exponent <= COMPACT_MAX_EXPONENT; exponent++)
        if (field_count <= ldexp(get_max_fill(format), exponent))
            return INT64_C(1) << exponent;
    return PACKHASH_INVALID;
}

static const char *check_namespace(const packhash_options *options) {
    if (options->ns[0] == '\0')
        return "ns (the namespace) must not be empty";
    if (strlen(options->ns) > PACKHASH_MAX_NAMESPACE_SIZE)
        return "ns (the namespace) must not be longer than 1,024 bytes";
    if (options->layout == PACKHASH_LAYOUT_COMPACT && strpbrk(options->ns, "{}"))
        return "ns (the namespace) of a compact store must hold no braces";
    return nullptr;
}

static const char *check_sizes(const packhash_options *options) {
    if (!isfinite(options->expected_keys) || options->expected_keys < 0)
        return "expected_keys must be finite and not negative";
    if (options->max_listpack_entries < 0)
        return "max_listpack_entries must not be negative";
    if (options->max_listpack_value < 0)
        return "max_listpack_value must not be negative";
    if (options->local_cache_bytes > 0 && options->local_cache_bytes < MIN_LOCAL_CACHE_BYTES)
        return "local_cache_bytes must be 0, or at least 4,096";
    if (options->local_cache_ttl_ms < 0)
        return "local_cache_ttl_ms must not be negative";
    int64_t limit = options->max_listpack_entries;
    int64_t buckets =
        options->layout == PACKHASH_LAYOUT_COMPACT
            ? packhash__compute_compact_bucket_count(get_new_store_format(options),
                                                     options->expected_keys)
            : packhash_compute_buckets(options->expected_keys, limit ? limit : DEFAULT_MAX_ENTRIES);
    return buckets < 0 ? "expected_keys gives a bucket count too large to represent" : nullptr;
}

static const char *check_mode(const packhash_options *options) {
    if ((unsigned)options->layout > PACKHASH_LAYOUT_COMPACT)
        return "layout is not a packhash_layout";
    if (options->flags & ~(uint32_t)(PACKHASH_OPEN_READ_ONLY | PACKHASH_OPEN_REFUSE_OVERSIZE |
                                     PACKHASH_OPEN_COMPRESS | PACKHASH_OPEN_FIXED_SIZE |
                                     PACKHASH_OPEN_REFUSE_FOREIGN_KEYS))
        return "flags holds an unknown flag";
    if (options->max_ttl_ms < 0 || options->max_ttl_ms > PACKHASH_MAX_TTL_MS)
        return "max_ttl_ms must be from 0 to PACKHASH_MAX_TTL_MS";
    if (options->max_ttl_ms > 0 && options->layout == PACKHASH_LAYOUT_CLASSIC)
        return "max_ttl_ms needs the compact layout";
    if ((options->flags & PACKHASH_OPEN_COMPRESS) && options->layout == PACKHASH_LAYOUT_CLASSIC)
        return "PACKHASH_OPEN_COMPRESS needs the compact layout";
    return nullptr;
}

packhash_status packhash__resolve_options(packhash_options *resolved, const packhash_options *given,
                                          packhash_error *error) {
    if (packhash__copy_options(resolved, sizeof *resolved, given, error) != PACKHASH_OK)
        return PACKHASH_INVALID;
    if (!resolved->ns)
        resolved->ns = "ph";
    if (resolved->local_cache_ttl_ms == 0)
        resolved->local_cache_ttl_ms = DEFAULT_LOCAL_CACHE_TTL_MS;
    if ((resolved->max_ttl_ms > 0 || (resolved->flags & PACKHASH_OPEN_COMPRESS)) &&
        resolved->layout == PACKHASH_LAYOUT_DEFAULT)
        resolved->layout = PACKHASH_LAYOUT_COMPACT;
    const char *problem = check_mode(resolved);
    if (!problem)
        problem = check_namespace(resolved);
    if (!problem)
        problem = check_sizes(resolved);
    if (problem)
        return packhash__set_error(error, PACKHASH_INVALID, "%s", problem);
    return packhash__set_status(error, PACKHASH_OK);
}

packhash_status packhash_check_options(const packhash_options *options, packhash_error *error) {
    packhash_options resolved;
    return packhash__resolve_options(&resolved, options, error);
}
