# Writes each ```c block of some Markdown files into a file of its own: program-N.c if it has a
# main, else fragment-N.c. A fragment's functions, types and directives stay at file scope, and its
# other lines become the body of a function. Errors are reported at their lines in the Markdown.

/^ *```c$/ {
    inside = 1
    margin = index($0, "`")
    whole = outer = body = ""
    next
}

inside && /^ *```$/ {
    inside = 0
    if (whole ~ /(^|\n)int main\(/)
        printf "%s", whole >("program-" ++programs ".c")
    else
        printf "%svoid fragment() {\n%s}\n", outer, body >("fragment-" ++fragments ".c")
    next
}

inside {
    $0 = substr($0, margin)
    whole = whole $0 "\n"
    placed = sprintf("#line %d \"%s\"\n%s\n", FNR, FILENAME, $0)
    # A function's head is a type and a name with no = between, and then its parameters.
    if (/^[a-z_][a-z_0-9 ]*[ *][a-z_0-9]+\(.*[{,]$/ && !/^(else|return) /)
        defining = 1
    if (/^(typedef )?(struct|enum)[^=]*[{]$/)
        defining = 1
    if (defining || /^#/)
        outer = outer placed
    else
        body = body placed
    if (/^}/)
        defining = 0
}
