/* The headline figures as bars, in SVG. It brings its own background, so any page can show it. */
#include "bench/sections.h"

#include <stdio.h>
#include <stdlib.h>

/* In pixels. */
enum { WIDTH = 760, MARGIN = 20, LINE = 20, BAR_HEIGHT = 14, BAR_LEFT = 205, LONGEST_BAR = 300 };
enum { TOP_LEVEL_RIGHT = 650, BY_HAND_RIGHT = WIDTH - MARGIN, HEADER_LINES = 3 };

static const struct {
    const char *label, *colour;
} bars[BARS] = {{"Top-level keys", "#8c959f"},
                {"Buckets by hand", "#8c959f"},
                {"Classic", "#54aeff"},
                {"Compact", "#218bff"},
                {"Compact with a codebook", "#0550ae"}};

static const struct panel {
    const char *title;
    bool memory, in_batches;
    enum phase phase;
} panels[] = {{"Bytes for each key (less is better)", .memory = true},
              {"Thousands of sets a second", .phase = WRITE},
              {"Thousands of gets a second", .phase = READ},
              {"Thousands written a second, in one batch", .in_batches = true, .phase = WRITE},
              {"Thousands read a second, in one batch", .in_batches = true, .phase = READ}};

enum { PANELS = sizeof panels / sizeof *panels };

static double get_figure(const struct panel *panel, const struct headline *headline) {
    const struct figures *figures = panel->in_batches ? &headline->in_batches : &headline->singly;
    return panel->memory ? figures->bytes_per_key : figures->rate[panel->phase] / 1000;
}

static void draw_ratio(FILE *out, int x, int y, double ratio) {
    (void)fprintf(out, "<text x='%d' y='%d' text-anchor='end'>%.2fx</text>\n", x, y, ratio);
}

/* Starts on the line at y, and returns the next free one. */
static int draw_panel(FILE *out, const struct headline *headlines, const struct panel *panel,
                      int y) {
    double figures[BARS];
    double largest = 0;
    for (int bar = 0; bar < BARS; bar++) {
        figures[bar] = get_figure(panel, &headlines[bar]);
        largest = figures[bar] > largest ? figures[bar] : largest;
    }
    (void)fprintf(out,
                  "<text x='%d' y='%d' font-weight='bold'>%s</text>\n"
                  "<g fill='#57606a' text-anchor='end'><text x='%d' y='%d'>vs top-level</text>"
                  "<text x='%d' y='%d'>vs by hand</text></g>\n",
                  MARGIN, y, panel->title, TOP_LEVEL_RIGHT, y, BY_HAND_RIGHT, y);
    for (int bar = 0; bar < BARS; bar++) {
        y += LINE;
        double length = LONGEST_BAR * figures[bar] / largest;
        (void)fprintf(out,
                      "<text x='%d' y='%d'>%s</text>\n"
                      "<rect x='%d' y='%d' width='%.1f' height='%d' fill='%s'/>\n"
                      "<text x='%.1f' y='%d'>%.*f</text>\n",
                      MARGIN, y, bars[bar].label, BAR_LEFT, y + 2 - BAR_HEIGHT, length, BAR_HEIGHT,
                      bars[bar].colour, BAR_LEFT + length + 6, y, figures[bar] < 100, figures[bar]);
        if (bar > BAR_BY_HAND) {
            draw_ratio(out, TOP_LEVEL_RIGHT, y, figures[bar] / figures[BAR_TOP_LEVEL]);
            draw_ratio(out, BY_HAND_RIGHT, y, figures[bar] / figures[BAR_BY_HAND]);
        }
    }
    return y + 2 * LINE;
}

static void draw(FILE *out, const struct bench *bench, const struct headline *headlines) {
    int height = LINE * (HEADER_LINES + PANELS * (BARS + 2)) + MARGIN / 2;
    (void)fprintf(out,
                  "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' width='%d' "
                  "font-family='Helvetica, Arial, sans-serif' font-size='13' fill='#1f2328'>\n"
                  "<title>libpackhash beside top-level keys and hand-written hiredis</title>\n"
                  "<rect width='100%%' height='100%%' rx='8' fill='#f6f8fa'/>\n"
                  "<text x='%d' y='%d' font-size='15' font-weight='bold'>%zu %s; %s</text>\n"
                  "<text x='%d' y='%d' fill='#57606a'>By hand is a pipelined HSET or HGET for each "
                  "key. Top-level batches are pipelined MSETs and MGETs of %d.</text>\n",
                  WIDTH, height, WIDTH, MARGIN, LINE + MARGIN / 2, headlines->singly.keys,
                  bench->data, bench->versions, MARGIN, 2 * LINE + MARGIN / 2, TOP_LEVEL_BATCH);
    for (int i = 0, y = (HEADER_LINES + 1) * LINE; i < PANELS; i++)
        y = draw_panel(out, headlines, &panels[i], y);
    (void)fputs("</svg>\n", out);
}

void draw_chart(const struct bench *bench, const struct headline headlines[BARS]) {
    FILE *out = fopen(bench->chart_path, "w");
    if (out)
        draw(out, bench, headlines);
    if (!out || ferror(out) || fclose(out) != 0)
        die("cannot write %s", bench->chart_path);
    char *path = realpath(bench->chart_path, nullptr);
    printf("  The chart is in %s\n\n", path ? path : bench->chart_path);
    free(path);
}
