/* Metrics for a daemon to export. They are always collected. docs/metrics.md lists them. */
#ifndef PACKHASH_METRICS_H
#define PACKHASH_METRICS_H

#include <packhash/store.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Writes the metrics of stores and their clients as Prometheus text. Handles on one namespace, such
 * as one for each thread, are combined. It may be called on any thread while the loops run, as long
 * as none of the stores is closed meanwhile. It takes no lock and asks the server nothing.
 *
 * Returns the length needed, as snprintf does (out may be NULL when size is 0), or PACKHASH_INVALID
 * if a pointer is NULL. The length grows with the figures, so leave some spare capacity. */
int64_t packhash_format_metrics(packhash_store *const *stores, size_t count, char *out,
                                size_t size);

#ifdef __cplusplus
}
#endif
#endif
