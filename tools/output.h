/* Output to stdout. A failed write exits with an error. */
#ifndef PACKHASH_TOOLS_OUTPUT_H
#define PACKHASH_TOOLS_OUTPUT_H

#include <jansson.h>
#include <packhash/options.h>

void write_output(const void *data, size_t size);
/* Also reports errors from earlier printf calls. */
void flush_output();

/* Writes value, and steals its reference. */
void write_json(json_t *value);
/* A JSON string, in which bytes that are not UTF-8 are written as \xNN. A null pointer gives
 * JSON's null. */
json_t *make_json_string(const char *text);

const char *get_layout_name(packhash_layout layout);

#endif
