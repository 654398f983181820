#include "draw/layout.h"

#include "support/str.h"

#include <errno.h>
#include <fcntl.h>
#include <gvc.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CLOCK_FACTOR = 4, CLOCK_GRACE = 10, LONGEST = 86400 };

// The parent's handlers and buffers are none of the child's business, and nor is its terminal.
static void detach(double seconds) {
    static const int signals[] = {SIGPROF, SIGALRM, SIGPIPE, SIGSEGV,
                                  SIGABRT, SIGBUS,  SIGFPE,  SIGILL};
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        signal(signals[i], SIG_DFL);
    struct itimerval limit = {.it_value = {(time_t)seconds, (suseconds_t)(fmod(seconds, 1) * 1e6)}};
    limit.it_value.tv_usec += !limit.it_value.tv_usec; // 0 would mean never
    setitimer(ITIMER_PROF, &limit, NULL);
    alarm((unsigned)(CLOCK_FACTOR * seconds) + CLOCK_GRACE);
    int null = open("/dev/null", O_WRONLY);
    if (null >= 0) {
        dup2(null, STDOUT_FILENO);
        dup2(null, STDERR_FILENO);
    }
}

#ifdef GRAPHOPT_LINKED_PLUGINS
extern gvplugin_library_t gvplugin_core_LTX_library, gvplugin_dot_layout_LTX_library;

static GVC_t *graphviz_context(void) {
    static const lt_symlist_t plugins[] = {
        {"gvplugin_core_LTX_library", &gvplugin_core_LTX_library},
        {"gvplugin_dot_layout_LTX_library", &gvplugin_dot_layout_LTX_library},
        {0}};
    return gvContextPlugins(plugins, 0);
}
#else
#define graphviz_context gvContext
#endif

static bool render(FILE *out, const char *dot) {
    GVC_t *context = graphviz_context();
    Agraph_t *graph = context && out ? agmemread(dot) : NULL;
    return graph && gvLayout(context, graph, "dot") == 0 &&
           gvRender(context, graph, "svg", out) == 0 && fflush(out) == 0;
}

LayoutResult layout_svg(Buf *svg, const char *dot, double seconds) {
    if (seconds <= 0)
        return LAYOUT_TOO_SLOW;
    int file = memfd_create("svg", MFD_CLOEXEC), status = 0;
    pid_t child = file < 0 ? -1 : fork();
    if (child == 0) {
        FILE *out = fdopen(fcntl(file, F_DUPFD, STDERR_FILENO + 1), "w");
        detach(fmin(seconds, LONGEST));
        _exit(render(out, dot) ? 0 : 1);
    }
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    size_t start = svg->size;
    char chunk[1 << 14];
    for (ssize_t size; (size = pread(file, chunk, sizeof chunk, (off_t)(svg->size - start))) > 0;)
        buf_add(svg, chunk, (size_t)size);
    close(file);
    if (status == 0 && text_ends(buf_text(svg) + start, "</svg>\n"))
        return LAYOUT_DONE;
    svg->size = start;
    bool slow = WIFSIGNALED(status) && (WTERMSIG(status) == SIGPROF || WTERMSIG(status) == SIGALRM);
    return slow ? LAYOUT_TOO_SLOW : LAYOUT_FAILED;
}
