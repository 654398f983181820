// The frontier as a table and as a plot.
#include "passes/partition/limits/frontier.h"

#include "target/cost.h"

#include <math.h>

enum {
    MOST_ROWS = 24,
    WIDTH = 720,
    HEIGHT = 420,
    LEFT = 76,
    RIGHT = 24,
    TOP = 48,
    BOTTOM = 52,
    TICKS = 6,
};

typedef struct Series {
    const char *list, *key, *option, *label, *colour;
} Series;

static const Series series[] = {
    {"peak", "peak_bytes", "--max-peak", "peak", "#1f6feb"},
    {"saved", "saved_bytes", "--max-saved", "saved", "#d9730d"},
};

static double number(const Value *dict, const char *key) {
    return value_number(dict_get(dict, key), 0);
}

static int64_t integer(const Value *dict, const char *key) {
    return value_int(dict_get(dict, key), 0);
}

static bool by_flops(const Value *frontier) {
    return text_is(value_text(dict_get(frontier, "objective")), "flops");
}

static double percent(double part, double whole) {
    return whole > 0 ? 100 * part / whole : 0;
}

// A point's recomputation in the frontier's objective, as a percentage of the forward.
static double share(const Value *frontier, const Value *point) {
    return by_flops(frontier)
               ? percent(number(point, "recomputed_flops"), number(frontier, "forward_flops"))
               : percent(number(point, "recomputed_seconds"), number(frontier, "forward_seconds"));
}

static bool is_default(const Value *frontier, const Series *s, const Value *point) {
    return integer(point, s->key) == integer(dict_get(frontier, "default"), s->key);
}

// With one decimal, whatever the locale.
static void put_tenths(Buf *out, int width, double value) {
    long long tenths = llround(fmin(fmax(value, 0), 1e15) * 10);
    buf_printf(out, "%*lld.%lld", width > 2 ? width - 2 : 0, tenths / 10, tenths % 10);
}

static void write_row(Buf *out, const Value *frontier, const Series *s, const Value *point) {
    buf_printf(out, "%12s %15lld", format_limit(integer(point, s->key)).text,
               (long long)integer(point, s->key));
    if (dict_get(point, "peak_bytes"))
        buf_printf(out, " %11s", format_limit(integer(point, "saved_bytes")).text);
    buf_printf(out, " %12s %9s ", format_flops(number(point, "recomputed_flops")).text,
               format_seconds(number(point, "recomputed_seconds")).text);
    put_tenths(out, 10, share(frontier, point));
    buf_putc(out, '%');
    if (integer(point, "offloaded_bytes"))
        buf_printf(out, "  (offloads %s)", format_bytes(integer(point, "offloaded_bytes")).text);
}

// The ends, and between them rows that are evenly spread in memory.
static void write_rows(Buf *out, const Value *frontier, const Series *s) {
    const Value *points = dict_get(frontier, s->list);
    if (!value_is_sequence(points) || !points->count)
        return;
    buf_printf(out, "\n%12s %15s", s->option, "bytes");
    if (dict_get(&points->items[0], "peak_bytes"))
        buf_printf(out, " %11s", "saved");
    buf_printf(out, " %12s %9s %11s\n", "recomputed", "time", "of forward");
    double next = number(&points->items[0], s->key);
    double gap = (next - number(&points->items[points->count - 1], s->key)) / MOST_ROWS;
    uint32_t shown = 0;
    for (uint32_t i = 0; i < points->count; i++) {
        double bytes = number(&points->items[i], s->key);
        if (bytes > next && i + 1 < points->count && points->count > MOST_ROWS)
            continue;
        next = bytes - gap;
        shown++;
        write_row(out, frontier, s, &points->items[i]);
        buf_puts(out, is_default(frontier, s, &points->items[i]) ? "  (default)\n"
                      : dict_get(&points->items[i], "chunked")   ? "  (chunked)\n"
                                                                 : "\n");
    }
    if (shown < points->count)
        buf_printf(out, "%u of %u points; --emit=json has them all\n", shown, points->count);
}

void frontier_write_table(Buf *out, const Value *frontier) {
    buf_printf(out, "objective %s, device %s, memory model %s; the forward takes %s and %s\n",
               value_text(dict_get(frontier, "objective")),
               value_text(dict_get(frontier, "device")),
               value_text(dict_get(frontier, "memory_model")),
               format_flops(number(frontier, "forward_flops")).text,
               format_seconds(number(frontier, "forward_seconds")).text);
    const Value *usual = dict_get(frontier, "default");
    buf_printf(out, "without a limit: peak %s, saved %s, recomputed %s in %s\n",
               format_bytes(integer(usual, "peak_bytes")).text,
               format_bytes(integer(usual, "saved_bytes")).text,
               format_flops(number(usual, "recomputed_flops")).text,
               format_seconds(number(usual, "recomputed_seconds")).text);
    for (size_t i = 0; i < COUNT_OF(series); i++)
        write_rows(out, frontier, &series[i]);
}

typedef struct Plot {
    Buf *out;
    const Value *frontier;
    double byte_step, share_step; // between ticks
    int x_ticks, y_ticks;
} Plot;

static int plot_x(const Plot *p, double bytes) {
    return LEFT + (int)lround(bytes / (p->byte_step * p->x_ticks) * (WIDTH - LEFT - RIGHT));
}

static int plot_y(const Plot *p, double percentage) {
    double fraction = percentage / (p->share_step * p->y_ticks);
    return HEIGHT - BOTTOM - (int)lround(fraction * (HEIGHT - TOP - BOTTOM));
}

// 1, 2 or 5 times a power of ten.
static double round_step(double least) {
    double power = pow(10, floor(log10(least)));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

static Plot plot_new(Buf *out, const Value *frontier) {
    const Value *usual = dict_get(frontier, "default");
    double bytes = fmax(TICKS, number(usual, "peak_bytes")), most = fmax(1, share(frontier, usual));
    for (size_t i = 0; i < COUNT_OF(series); i++) {
        const Value *points = dict_get(frontier, series[i].list), *point;
        for (uint32_t k = 0; (point = value_at(points, k)); k++) {
            bytes = fmax(bytes, number(point, series[i].key));
            most = fmax(most, share(frontier, point));
        }
    }
    Plot p = {out, frontier, exp2(ceil(log2(bytes / TICKS / 1.4))), round_step(most / TICKS)};
    p.x_ticks = (int)ceil(bytes / p.byte_step);
    p.y_ticks = (int)ceil(most / p.share_step);
    return p;
}

static void write_grid_line(const Plot *p, int x1, int y1, int x2, int y2) {
    buf_printf(p->out,
               "<line x1=\"%d\" y1=\"%d\" x2=\"%d\" y2=\"%d\" stroke=\"#888\" "
               "stroke-opacity=\".25\"/>\n",
               x1, y1, x2, y2);
}

static void write_axes(const Plot *p) {
    for (int i = 0; i <= p->x_ticks; i++) {
        double bytes = i * p->byte_step;
        int x = plot_x(p, bytes);
        write_grid_line(p, x, TOP, x, HEIGHT - BOTTOM);
        buf_printf(p->out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>\n", x,
                   HEIGHT - BOTTOM + 18, format_bytes((int64_t)fmin(bytes, 0x1p62)).text);
    }
    for (int i = 0; i <= p->y_ticks; i++) {
        int y = plot_y(p, i * p->share_step);
        write_grid_line(p, LEFT, y, WIDTH - RIGHT, y);
        buf_printf(p->out, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">", LEFT - 8, y + 4);
        put_tenths(p->out, 0, i * p->share_step);
        buf_puts(p->out, "%</text>\n");
    }
    buf_printf(p->out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">memory</text>\n",
               (LEFT + WIDTH - RIGHT) / 2, HEIGHT - 10);
    buf_printf(p->out,
               "<text x=\"%d\" y=\"24\" font-size=\"14\">Recomputed %s, against the "
               "forward's</text>\n",
               LEFT, by_flops(p->frontier) ? "FLOPs" : "time");
}

static void write_dot(const Plot *p, const Series *s, const Value *point, bool usual) {
    buf_printf(
        p->out, "<circle cx=\"%d\" cy=\"%d\" r=\"%d\"><title>%s%s %s: %s, %s</title></circle>\n",
        plot_x(p, number(point, s->key)), plot_y(p, share(p->frontier, point)), usual ? 5 : 2,
        usual ? "default, " : "", s->label, format_limit(integer(point, s->key)).text,
        format_flops(number(point, "recomputed_flops")).text,
        format_seconds(number(point, "recomputed_seconds")).text);
}

// A staircase, since a limit between two points gets the lower one.
static void write_series(const Plot *p, const Series *s, int legend_x) {
    const Value *points = dict_get(p->frontier, s->list), *point;
    buf_printf(p->out, "<g fill=\"%s\"><path fill=\"none\" stroke=\"%s\" stroke-width=\"1.5\" d=\"",
               s->colour, s->colour);
    for (uint32_t k = 0; (point = value_at(points, k)); k++) {
        int x = plot_x(p, number(point, s->key)), y = plot_y(p, share(p->frontier, point));
        if (k)
            buf_printf(p->out, "V%dH%d", y, x);
        else
            buf_printf(p->out, "M%d %d", x, y);
    }
    buf_puts(p->out, "\"/>\n");
    int last_x = 2 * WIDTH;
    for (uint32_t k = 0; (point = value_at(points, k)); k++) {
        int x = plot_x(p, number(point, s->key));
        if (last_x - x < 5 && k + 1 < points->count)
            continue;
        last_x = x;
        write_dot(p, s, point, false);
    }
    write_dot(p, s, dict_get(p->frontier, "default"), true);
    buf_printf(p->out,
               "<circle cx=\"%d\" cy=\"20\" r=\"4\"/><text x=\"%d\" y=\"24\">%s (%s)</text></g>\n",
               legend_x, legend_x + 9, s->label, s->option);
}

void frontier_write_svg(Buf *out, const Value *frontier) {
    Plot p = plot_new(out, frontier);
    buf_printf(out,
               "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
               "viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"12\" "
               "fill=\"currentColor\" role=\"img\" aria-label=\"Memory against recomputation\">\n",
               WIDTH, HEIGHT, WIDTH, HEIGHT);
    write_axes(&p);
    for (size_t i = 0; i < COUNT_OF(series); i++)
        if (dict_get(frontier, series[i].list))
            write_series(&p, &series[i], WIDTH - 300 + 145 * (int)i);
    buf_puts(out, "</svg>\n");
}
