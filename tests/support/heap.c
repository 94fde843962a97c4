#include "support/heap.h"

#include "support/server.h"

#include <execinfo.h>
#include <string.h>

enum { PATH_DEPTH = 7, MOST_PATHS = 1024, ON_NEW_PATH = -1 };

static struct {
    long countdown; /* allocations to go, the failing one included; 0 when none is to fail */
    bool failed;
    void *paths[MOST_PATHS][PATH_DEPTH];
    size_t path_count;
} heap;

void heap_fail_at(long allocation) {
    heap.countdown = allocation;
    heap.failed = false;
}

void heap_fail_on_new_path() {
    heap_fail_at(ON_NEW_PATH);
}

bool heap_has_failed() {
    return heap.failed;
}

bool heap_disarm() {
    heap.countdown = 0;
    return heap.failed;
}

static bool is_on_new_path() {
    void *path[PATH_DEPTH] = {};
    backtrace(path, PATH_DEPTH);
    for (size_t i = 0; i < heap.path_count; i++)
        if (memcmp(heap.paths[i], path, sizeof path) == 0)
            return false;
    if (heap.path_count == MOST_PATHS)
        die("too many paths to an allocation");
    memcpy(heap.paths[heap.path_count++], path, sizeof path);
    return true;
}

static bool should_fail() {
    if (heap.countdown == 0)
        return false;
    if (heap.countdown == ON_NEW_PATH ? !is_on_new_path() : --heap.countdown > 0)
        return false;
    heap.countdown = 0;
    return heap.failed = true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
/* NOLINTBEGIN(misc-use-internal-linkage) */
#define WRAP(name, parameters, ...)                                                                \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters {                                                               \
        return should_fail() ? nullptr : __real_##name(__VA_ARGS__);                               \
    }

WRAP(malloc, (size_t size), size)
WRAP(calloc, (size_t count, size_t size), count, size)
WRAP(realloc, (void *memory, size_t size), memory, size)
/* NOLINTEND(misc-use-internal-linkage) */
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
