#include "bench/real_data.h"

#include "support/server.h"

#include <glob.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

struct entry_printer {
    FILE *out;
    void *seen_keys;
    size_t count;
};

static int compare_keys(const void *a, const void *b) {
    return strcmp(a, b);
}

/* Of equal keys the first is kept. */
static void print_entry(struct entry_printer *printer, const char *key, const char *value) {
    if (key && value && !tfind(key, &printer->seen_keys, compare_keys) &&
        tsearch(strdup(key), &printer->seen_keys, compare_keys))
        printer->count += fprintf(printer->out, "%s%c%s%c", key, 0, value, 0) > 0;
}

/* ---- Files with two columns ---- */

static const struct column_source {
    const char *name, *pattern, *separators;
    bool is_swapped;
} column_sources[] = {{"files", "/var/lib/dpkg/info/*.md5sums", " \n", false},
                      {"paths", "/var/lib/dpkg/info/*.md5sums", " \n", true},
                      {"characters", "/usr/share/unicode/UnicodeData.txt", ";\n", false}};

static void print_columns(struct entry_printer *printer, const struct column_source *source) {
    glob_t paths;
    if (glob(source->pattern, 0, nullptr, &paths) != 0)
        die("no file matches %s", source->pattern);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        FILE *in = fopen(paths.gl_pathv[i], "r");
        for (char line[4096], *rest; in && fgets(line, sizeof line, in);) {
            const char *first = strtok_r(line, source->separators, &rest);
            const char *second = first ? strtok_r(nullptr, source->separators, &rest) : nullptr;
            print_entry(printer, source->is_swapped ? second : first,
                        source->is_swapped ? first : second);
        }
        if (!in || fclose(in) != 0)
            die("cannot read %s", paths.gl_pathv[i]);
    }
    globfree(&paths);
}

/* ---- The index of Debian's packages ---- */

enum field {
    FIELD_VERSION,
    FIELD_MAINTAINER,
    FIELD_SECTION,
    FIELD_HOMEPAGE,
    FIELD_DESCRIPTION,
    FIELD_SIZE,
    FIELD_FILENAME,
    FIELD_PACKAGE, /* the first that is not in a FIELD_RECORD */
    FIELD_DEPENDS,
    FIELD_SHA256,
    FIELD_URL,    /* of FIELD_FILENAME */
    FIELD_RECORD, /* in JSON */
    FIELD_COUNT
};

static const char *const field_names[FIELD_URL] = {
    "Version", "Maintainer", "Section", "Homepage", "Description",
    "Size",    "Filename",   "Package", "Depends",  "SHA256"};

static const struct index_source {
    const char *name;
    enum field key, value;
} index_sources[] = {{"depends", FIELD_PACKAGE, FIELD_DEPENDS},
                     {"descriptions", FIELD_PACKAGE, FIELD_DESCRIPTION},
                     {"maintainers", FIELD_PACKAGE, FIELD_MAINTAINER},
                     {"urls", FIELD_URL, FIELD_SIZE},
                     {"checksums", FIELD_SHA256, FIELD_FILENAME},
                     {"records", FIELD_PACKAGE, FIELD_RECORD}};

/* Quotes in a value stay as they are, since nothing parses the result. */
static char *format_record(char *const fields[FIELD_COUNT]) {
    char *record;
    size_t size;
    FILE *out = open_memstream(&record, &size);
    for (enum field i = FIELD_VERSION; i < FIELD_PACKAGE; i++)
        if (fields[i])
            (void)fprintf(out, "%c\"%s\":\"%s\"", i == FIELD_VERSION ? '{' : ',', field_names[i],
                          fields[i]);
    if (fputc('}', out) == EOF || fclose(out) != 0)
        die("out of memory");
    return record;
}

static void print_package(struct entry_printer *printer, const struct index_source *source,
                          char *fields[FIELD_COUNT]) {
    if (fields[FIELD_FILENAME]) {
        if (asprintf(&fields[FIELD_URL], "https://mirror.example/debian/%s",
                     fields[FIELD_FILENAME]) < 0)
            die("out of memory");
        fields[FIELD_RECORD] = format_record(fields);
        print_entry(printer, fields[source->key], fields[source->value]);
    }
    for (enum field i = FIELD_VERSION; i < FIELD_COUNT; i++) {
        free(fields[i]);
        fields[i] = nullptr;
    }
}

static void print_index(struct entry_printer *printer, const struct index_source *source) {
    /* NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor): the command is constant */
    FILE *in = popen("apt-cache dumpavail", "r");
    char *fields[FIELD_COUNT] = {};
    char *line = nullptr;
    for (size_t capacity = 0; in && getline(&line, &capacity, in) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        size_t name_size = strcspn(line, ":");
        if (*line == '\0')
            print_package(printer, source, fields);
        for (enum field i = FIELD_VERSION; i < FIELD_URL && line[name_size] == ':'; i++)
            if (!fields[i] && strlen(field_names[i]) == name_size &&
                memcmp(line, field_names[i], name_size) == 0 && line[name_size + 1] == ' ')
                fields[i] = strdup(line + name_size + 2);
    }
    print_package(printer, source, fields);
    free(line);
    if (!in || pclose(in) != 0 || printer->count == 0)
        die("apt-cache dumpavail gives no package index; run apt-get update");
}

size_t print_real_data(FILE *out, const char *name) {
    struct entry_printer printer = {.out = out};
    for (size_t i = 0; i < COUNT_OF(column_sources); i++)
        if (strcmp(name, column_sources[i].name) == 0)
            print_columns(&printer, &column_sources[i]);
    for (size_t i = 0; i < COUNT_OF(index_sources); i++)
        if (strcmp(name, index_sources[i].name) == 0)
            print_index(&printer, &index_sources[i]);
    tdestroy(printer.seen_keys, free);
    if (printer.count == 0)
        die("the data set %s is unknown or empty", name);
    return printer.count;
}
