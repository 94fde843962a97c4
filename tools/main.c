/* packhash: size, load, check and move a store. docs/command.md is its manual. */
#include "commands.h"
#include "output.h"
#include "session.h"

#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <unistd.h>

enum { OPTIONS_COMMON = OPTIONS_SERVER | OPTIONS_STORE };

const struct command commands[] = {
    {"plan", "[FILE] [--match GLOB]", "estimate the memory in each layout", 0, 1,
     OPTIONS_SERVER | OPTIONS_PLAN | OPTIONS_LIMITS | OPTIONS_FILE | OPTIONS_JSON | OPTIONS_MATCH |
         OPTIONS_STRIP_PREFIX,
     run_plan},
    {"get", "NS KEY", "print a value", 2, 2, OPTIONS_COMMON, run_get},
    {"set", "NS KEY VALUE [--ttl SECONDS]", "write a value", 3, 3,
     OPTIONS_COMMON | OPTIONS_LIMITS | OPTIONS_TTL, run_set},
    {"del", "NS KEY", "remove a key", 2, 2, OPTIONS_COMMON, run_del},
    {"bucket", "NS KEY", "print the Redis key of a key's bucket", 2, 2, OPTIONS_COMMON, run_bucket},
    {"load", "NS FILE [--compress]", "write the rows of a CSV or .tsv file; - is stdin", 2, 2,
     OPTIONS_COMMON | OPTIONS_LIMITS | OPTIONS_FILE | OPTIONS_COMPRESS, run_load},
    {"dump", "NS", "print every entry, as CSV that load reads back", 1, 1, OPTIONS_COMMON,
     run_dump},
    {"import", "NS --match GLOB", "copy top-level string keys, with their TTLs", 1, 1,
     OPTIONS_COMMON | OPTIONS_LIMITS | OPTIONS_MATCH | OPTIONS_STRIP_PREFIX | OPTIONS_OVERWRITE |
         OPTIONS_COMPRESS | OPTIONS_IMPORT | OPTIONS_TRANSFER,
     run_import},
    {"export", "NS [--prefix P]", "write the entries back as top-level keys", 1, 1,
     OPTIONS_COMMON | OPTIONS_MATCH | OPTIONS_OVERWRITE | OPTIONS_EXPORT | OPTIONS_TRANSFER,
     run_export},
    {"verify", "NS [NEW_NS] [--match GLOB]", "compare with top-level keys, or two stores", 1, 2,
     OPTIONS_COMMON | OPTIONS_MATCH | OPTIONS_STRIP_PREFIX | OPTIONS_TRANSFER, run_verify},
    {"check", "NS", "report a store's size, and any problems", 1, 1,
     OPTIONS_COMMON | OPTIONS_LIMITS | OPTIONS_JSON, run_check},
    {"repack", "NS", "pack promoted buckets again, and reclaim space", 1, 1,
     OPTIONS_COMMON | OPTIONS_LIMITS, run_repack},
    {"train", "NS", "add a codebook from the store's own values", 1, 1, OPTIONS_COMMON, run_train},
    {"grow", "NS --expected-keys N", "give a compact store more buckets, while it serves", 1, 1,
     OPTIONS_SERVER | OPTIONS_GROW, run_grow},
    {"maintain", "NS", "grow and compress a store now, as its clients would", 1, 1,
     OPTIONS_COMMON | OPTIONS_LIMITS, run_maintain},
    {"migrate", "NS NEW_NS [--compress]", "copy into another size or layout, and verify", 2, 2,
     OPTIONS_COMMON | OPTIONS_LIMITS | OPTIONS_COMPRESS | OPTIONS_OVERWRITE | OPTIONS_TRANSFER,
     run_migrate},
    {"drop", "NS --yes", "remove one store", 1, 1, OPTIONS_COMMON | OPTIONS_YES, run_drop},
    {}};

/* Otherwise a socket could reuse a closed standard descriptor, and receive the output as commands.
 * The access modes are reversed, so that I/O still fails with EBADF. */
static void reserve_standard_descriptors() {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
            exit_with_error("cannot open /dev/null");
}

int main(int argc, char **argv) {
    /* Static, so that its allocations are still reachable after exit_with_error. */
    static struct session session;
    static struct arguments arguments;
    reserve_standard_descriptors();
    (void)setlocale(LC_CTYPE, "");
    (void)setvbuf(stderr, nullptr, _IOLBF, 0);
    arguments = parse_options(argc, argv);
    session_init(&session, &arguments);
    enum exit_status status = arguments.command->run(&session, &arguments);
    erase_progress();
    session_destroy(&session);
    flush_output();
    return (int)status;
}
