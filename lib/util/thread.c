#include "util/thread.h"

#include <pthread.h>
#include <signal.h>

int packhash__start_thread(void *(*run)(void *), void *arg) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    /* The thread inherits the mask. */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, nullptr, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (!error)
        pthread_detach(thread);
    return error;
}
