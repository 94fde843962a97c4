# The libraries and their headers. Sourced by run.sh.

exported_symbols() {
    nm --dynamic --defined-only --format=just-symbols "$prefix"/lib/libpackhash*.so | grep -vx 'PACKHASH_[0-9]*'
}

libraries_export_only_the_api() {
    exported_symbols >shared
    nm --extern-only --defined-only --format=just-symbols "$prefix"/lib/libpackhash*.a >static
    ! grep -vx 'packhash_[a-z][a-z0-9_]*@@PACKHASH_[0-9]*' shared ||
        fail "a shared library exports those, which are internal or have no version"
    ! grep -v '^packhash_' static || fail "a static library exports those"
}

libraries_have_sonames() {
    for library in "$prefix"/lib/libpackhash*.so; do
        soname=$(objdump -p "$library" | sed -n 's/^ *SONAME *//p')
        [ "${soname%.[0-9]*}" = "${library##*/}" ] || fail "$library has the soname '$soname'"
        [ -e "$prefix/lib/$soname" ] || fail "$soname is not installed"
    done
}

headers_stand_alone() {
    for year in 11 23; do
        strictly cc -std=c$year -I"$prefix/include" -fsyntax-only -x c "$prefix"/include/packhash/*.h
        strictly c++ -std=c++$year -I"$prefix/include" -fsyntax-only -x c++ "$prefix"/include/packhash/*.h
    done
}
