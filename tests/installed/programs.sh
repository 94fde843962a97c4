# The README's program, the other loops' and the command, against a server. Sourced by run.sh, after
# docs.sh has extracted the README's program.

# pkg-config's output is a list of words.
# shellcheck disable=SC2046
build_programs() {
    cmp program-1.c "$root/examples/libevent.c"
    mkdir built
    for language in c c++; do
        compiler=$([ $language = c ] && echo cc || echo c++)
        strictly "$compiler" -x $language -std=${language}23 program-1.c -o "built/shared-$language" \
            $(pkg-config --cflags --libs packhash-libevent)
        # The linker warns of glibc's resolver, so it is heard only if it fails.
        "$compiler" -static -x $language -std=${language}23 program-1.c -o "built/static-$language" \
            $(pkg-config --static --cflags --libs packhash-libevent) 2>linker || fail "$(cat linker)"
    done
    for loop in libev libuv; do
        [ ! -e "$prefix/lib/pkgconfig/packhash-$loop.pc" ] ||
            strictly cc -std=gnu23 "$root/examples/$loop.c" \
                $(pkg-config --cflags --libs packhash-$loop) -o built/$loop
    done
}

programs_run() {
    build_programs
    "${PACKHASH_SERVER:-redis-server}" --port 0 --unixsocket "$scratch/socket" --save '' >/dev/null &
    server=$!
    url=unix://$scratch/socket
    for program in built/*; do
        [ "$(LD_LIBRARY_PATH="$prefix/lib" "$program" "$url")" = shipped ] || fail "$program failed"
    done
    # It finds its libraries by itself.
    [ "$("$prefix/bin/packhash" -u "$url" get orders order-1042)" = shipped ] || fail "the command failed"
}
