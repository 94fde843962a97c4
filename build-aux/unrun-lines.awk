# Reads gcov's annotated sources. Prints each of the library's lines that never ran, and the total.
BEGIN { FS = ":" }
$3 == "Source" { file = $4; next }
file !~ /^(lib|adapters)\// || $1 !~ /[0-9#]/ { next }
# A function that is in several objects is listed with their sum, and then again for each.
seen[file, $2 + 0]++ { next }
{ lines++ }
$1 ~ /#/ { unrun++; sub(/^[^:]*: */, ""); print file ":" $0 }
END {
    if (!lines)
        exit 1
    printf "%d of %d lines ran (%.1f%%)\n", lines - unrun, lines, 100 * (lines - unrun) / lines
}
