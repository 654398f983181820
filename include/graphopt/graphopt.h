/* libgraphopt: read a PyTorch graph, run passes on it, and write it out.
 *
 *     graphopt_module *m = graphopt_new();
 *     graphopt_set_option(m, "max-peak", "8GiB");
 *     if (graphopt_read_file(m, "in.json") == GRAPHOPT_OK &&
 *         graphopt_run(m, "reinplace,partition") == GRAPHOPT_OK)
 *         graphopt_emit(m, "json", write_file, NULL);
 *     graphopt_diagnostics(m, write_stderr, NULL);
 *     graphopt_free(m);
 *
 * The library prints nothing, never exits and has no global state. A module belongs to one thread
 * at a time; separate modules may be used from separate threads.
 */
#ifndef GRAPHOPT_GRAPHOPT_H
#define GRAPHOPT_GRAPHOPT_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GRAPHOPT_API __attribute__((visibility("default")))

typedef struct graphopt_module graphopt_module;

/* The first four are the command's exit statuses. */
typedef enum graphopt_status {
    GRAPHOPT_OK = 0,
    GRAPHOPT_FINDING = 1,   /* invalid, not equivalent, or a limit out of reach */
    GRAPHOPT_BAD_INPUT = 2, /* bad usage or unreadable input */
    GRAPHOPT_UNDECIDED = 3, /* equivalence could be neither proved nor refuted */
    GRAPHOPT_NO_MEMORY = 4  /* the module can then only be freed */
} graphopt_status;

/* Receives one whole text. `name` is a file name such as "forward.py". `text` is NUL-terminated
 * and valid during the call. A nonzero result stops the output, with GRAPHOPT_BAD_INPUT. */
typedef int (*graphopt_sink)(void *user, const char *name, const char *text, size_t size);

GRAPHOPT_API const char *graphopt_version(void);

/* An empty module, or NULL if there is no memory. */
GRAPHOPT_API graphopt_module *graphopt_new(void);
GRAPHOPT_API void graphopt_free(graphopt_module *module);

/* Sets an option of the readers, the passes, the pass manager or the formats, named as on the
 * command line without the dashes. `value` is NULL for a flag. */
GRAPHOPT_API graphopt_status graphopt_set_option(graphopt_module *module, const char *name,
                                                 const char *value);

/* Reads a graph in any supported format, and frees the one held. The "graph" option chooses among
 * several. `name` is for diagnostics; the bytes are copied. */
GRAPHOPT_API graphopt_status graphopt_read_file(graphopt_module *module, const char *path);
GRAPHOPT_API graphopt_status graphopt_read_memory(graphopt_module *module, const char *name,
                                                  const void *bytes, size_t size);

/* Runs passes, as in --passes, and checks the result. On failure the graphs stay as they were. */
GRAPHOPT_API graphopt_status graphopt_run(graphopt_module *module, const char *passes);

/* Compare the graph that is held with another, given as for graphopt_read_memory. The first returns
 * the verdict, which the diagnostics explain. The second writes an empty text if nothing differs.
 */
GRAPHOPT_API graphopt_status graphopt_equiv(graphopt_module *module, const char *name,
                                            const void *bytes, size_t size);
GRAPHOPT_API graphopt_status graphopt_diff(graphopt_module *module, const char *name,
                                           const void *bytes, size_t size, graphopt_sink sink,
                                           void *user);

/* Writes "json", "fx" or "cuda", calling the sink once per file. */
GRAPHOPT_API graphopt_status graphopt_emit(graphopt_module *module, const char *format,
                                           graphopt_sink sink, void *user);
/* The JSON of --report, the summary for a person, and all diagnostics so far, one per line. */
GRAPHOPT_API graphopt_status graphopt_report(graphopt_module *module, graphopt_sink sink,
                                             void *user);
GRAPHOPT_API graphopt_status graphopt_summary(graphopt_module *module, graphopt_sink sink,
                                              void *user);
GRAPHOPT_API graphopt_status graphopt_diagnostics(graphopt_module *module, graphopt_sink sink,
                                                  void *user);
/* What the "print-after", "print-changed" and "time-passes" options have printed. */
GRAPHOPT_API graphopt_status graphopt_log(graphopt_module *module, graphopt_sink sink, void *user);

#ifdef __cplusplus
}
#endif

#endif
