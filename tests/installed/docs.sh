# The C in README.md and docs/. Sourced by run.sh.

# pkg-config's output is a list of words.
# shellcheck disable=SC2046
code_in_the_docs_compiles() {
    awk -f "$root/tests/installed/extract.awk" "$root/README.md" "$root"/docs/*.md
    for program in program-*.c; do
        strictly cc -std=c23 "$program" $(pkg-config --cflags --libs packhash-libevent) -o program
    done
    strictly cc -std=c23 -c -include "$root/tests/installed/context.h" fragment-*.c \
        -Wno-unused-function -Wno-unused-parameter -Wno-unused-variable -Wno-unused-but-set-variable \
        $(pkg-config --cflags packhash-libevent)
}
