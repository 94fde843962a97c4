#include "support/main.h"

#include <stdlib.h>

static SRunner *runner;

void register_suite(const char *name, void (*fill)(Suite *suite)) {
    Suite *suite = suite_create(name);
    fill(suite);
    if (runner)
        srunner_add_suite(runner, suite);
    else
        runner = srunner_create(suite);
}

int main() {
    srunner_run_all(runner, CK_ENV);
    int passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
