/* Makes one of the library's allocations fail. The program links the library statically, with
 * --wrap for malloc, calloc and realloc. Nothing else may allocate while the heap is armed: no
 * ck_assert, and no run_loop_once(). */
#ifndef PACKHASH_SUPPORT_HEAP_H
#define PACKHASH_SUPPORT_HEAP_H

/* Arms it to fail that allocation, counted from 1. */
void heap_fail_at(long allocation);
/* Arms it to fail the first allocation that is reached by a chain of calls not yet failed in this
 * test. That tries every path in a scenario whose allocations are too many to fail each. */
void heap_fail_on_new_path();

/* Whether one has failed since it was armed. The second also disarms it. */
bool heap_has_failed();
bool heap_disarm();

#endif
