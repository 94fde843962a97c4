#ifndef PACKHASH_UTIL_THREAD_H
#define PACKHASH_UTIL_THREAD_H

/* Starts a detached thread that takes none of the program's signals. Returns 0 or an errno value.
 */
int packhash__start_thread(void *(*run)(void *), void *arg);

#endif
