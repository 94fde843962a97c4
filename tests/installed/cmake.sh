# find_package(packhash), from a project outside the tree. Sourced by run.sh, after programs.sh has
# started a server.

# configure_project DIRECTORY PREFIX ARGUMENT...
configure_project() {
    directory=$1 search_path=$2
    shift 2
    cmake -Werror=dev -S project -B "$directory" -DCMAKE_PREFIX_PATH="$search_path" "$@" >cmake.log 2>&1
}

# The programs must find a shared library by their own run path.
build_and_run_project() {
    { configure_project "$@" && cmake --build "$1" >cmake.log 2>&1; } || fail "$(cat cmake.log)"
    "$1/core" || fail "$1/core failed"
    for loop in libevent libev libuv; do
        [ ! -e "$prefix/lib/pkgconfig/packhash-$loop.pc" ] || [ "$("$1/$loop" "$url")" = shipped ] ||
            fail "$1/$loop failed"
    done
}

cmake_builds_programs() {
    cp -R "$root/tests/installed/cmake" project
    chmod u+w project
    cp "$root"/examples/lib*.c project
    build_and_run_project shared-build "$prefix"
    objdump -p shared-build/libevent | grep -q 'NEEDED.*libpackhash' || fail "CMake linked statically"

    mkdir moved
    cp -R "$prefix/include" "$prefix/lib" moved
    build_and_run_project static-build "$scratch/moved" -Dpackhash_USE_STATIC_LIBS=ON
    ! objdump -p static-build/libevent | grep 'NEEDED.*libpackhash' || fail "CMake linked dynamically"
    ! grep -rF "$prefix" static-build --include=flags.make --include=link.txt ||
        fail "a copy of the installation refers to the original"
}

cmake_names_what_is_missing() {
    ! configure_project shared-build "$prefix" -DREQUIRED_COMPONENT=glib ||
        fail "CMake found an unknown component"
    grep -q 'component glib is missing' cmake.log || fail "$(cat cmake.log)"
    ! configure_project shared-build "$prefix" -DREQUIRED_COMPONENT= -DREQUIRED_VERSION=99 ||
        fail "CMake found version 99"
    grep -q 'requested version "99"' cmake.log || fail "$(cat cmake.log)"
}
