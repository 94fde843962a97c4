# The man pages. Sourced by run.sh.

manual=$prefix/share/man

# Follows a .so link, as man does.
text_of() {
    (cd "$manual" && mandoc -T ascii -O width=200 "$1" 2>&1) | sed 's/.\x08//g'
}

own_pages() {
    (cd "$manual" && grep -L '^\.so ' man?/*packhash*)
}

every_function_has_a_page() {
    for name in $(exported_symbols | sed 's/@.*//' | sort -u); do
        text_of "man3/$name.3" | sed -n '/^SYNOPSIS/,/^DESCRIPTION/p' | grep -q "[ *]$name(" ||
            fail "no man page declares $name"
    done
}

pages_render_cleanly() {
    for page in $(own_pages); do
        mandoc -T lint -W warning "$manual/$page" || fail "mandoc warns of $page"
        ! groff -man -T utf8 -ww -z "$manual/$page" 2>&1 | grep . || fail "groff warns of $page"
    done
}

references_lead_to_pages() {
    for page in $(own_pages); do
        text_of "$page"
    done | grep -oE '\b(lib)?packhash[-_a-z0-9]*\([137]\)' | sort -u >references
    [ -s references ] || fail "no page refers to another"
    while IFS='()' read -r name section; do
        [ -e "$manual/man$section/$name.$section" ] || fail "there is no page $name($section)"
    done <references
}

the_commands_page_covers_its_help() {
    text_of man1/packhash.1 >page
    "$prefix/bin/packhash" --help | awk '/^  [-a-z]/ { print $1 }' >words
    [ -s words ] || fail "the help lists nothing"
    while read -r word; do
        grep -qE "^ +(packhash \[-u URL\] )?$word( |$)" page || fail "packhash(1) lacks $word"
    done <words
}
