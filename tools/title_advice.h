/* Finds the options that skip a title, by parsing the start of the input again with each. */
#ifndef PACKHASH_TOOLS_TITLE_ADVICE_H
#define PACKHASH_TOOLS_TITLE_ADVICE_H

#include "csv_columns.h"

/* Appends advice to error->cause: the options that skip a title if there is one, else any separator
 * advice. preview is the start of the input, and columns is the state of the parser that failed. */
void append_title_advice(struct input_error *error, const struct columns *columns, const char *path,
                         packhash_bytes preview);

#endif
