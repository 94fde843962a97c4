#!/bin/sh
# Usage: run.sh PREFIX. Checks an installation as its users will meet it; make installcheck runs it.
set -eu
prefix=$1
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill $server; wait; rm -rf "$scratch"' EXIT
cd "$scratch"
export PKG_CONFIG_PATH="$prefix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"

fail() {
    echo "$1" >&2
    exit 1
}

command -v c++ >/dev/null || fail "no C++ compiler was found; install GCC's"
command -v cmake >/dev/null || fail "cmake was not found; install CMake 4.4 or later"
for tool in mandoc groff "${PACKHASH_SERVER:-redis-server}"; do
    command -v "$tool" >/dev/null ||
        fail "$tool was not found; on Debian, install mandoc groff-base redis-server"
done

# strictly COMPILER ARGUMENT...
strictly() {
    "$@" -Wall -Wextra -Wpedantic -Werror
}

# shellcheck source=tests/installed/libraries.sh
. "$root/tests/installed/libraries.sh"
# shellcheck source=tests/installed/docs.sh
. "$root/tests/installed/docs.sh"
# shellcheck source=tests/installed/programs.sh
. "$root/tests/installed/programs.sh"
# shellcheck source=tests/installed/cmake.sh
. "$root/tests/installed/cmake.sh"
# shellcheck source=tests/installed/man_pages.sh
. "$root/tests/installed/man_pages.sh"

for check in libraries_export_only_the_api libraries_have_sonames headers_stand_alone \
    code_in_the_docs_compiles programs_run cmake_builds_programs cmake_names_what_is_missing \
    every_function_has_a_page pages_render_cleanly \
    references_lead_to_pages the_commands_page_covers_its_help; do
    $check
    echo "PASS: $check"
done
