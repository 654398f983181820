#include "draw/layout.h"

#include "support/units.h"

#include <errno.h>
#include <fcntl.h>
#include <gvc.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CLOCK_FACTOR = 4, CLOCK_GRACE = 10, LONGEST = 86400 };

// The parent's handlers and buffers are none of the child's business, and nor is its terminal.
static void detach(double seconds, double clock_limit) {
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
    alarm((unsigned)clock_limit + 1); // in case the parent is killed
    int null = open("/dev/null", O_WRONLY);
    if (null >= 0) {
        dup2(null, STDOUT_FILENO);
        dup2(null, STDERR_FILENO);
    }
}

static bool render(FILE *out, const char *dot) {
    GVC_t *context = gvContext();
    Agraph_t *graph = context && out ? agmemread(dot) : NULL;
    return graph && gvLayout(context, graph, "dot") == 0 &&
           gvRender(context, graph, "svg", out) == 0 && fflush(out) == 0;
}

// Returns whether the pipe was closed in time.
static bool collect(Buf *svg, int descriptor, double deadline) {
    for (;;) {
        double left = deadline - clock_seconds();
        struct pollfd wanted = {descriptor, POLLIN, 0};
        int ready = left > 0 ? poll(&wanted, 1, (int)(left * 1000) + 1) : 0;
        char chunk[1 << 14];
        ssize_t size = ready > 0 ? read(descriptor, chunk, sizeof chunk) : -1;
        if (size >= 0)
            buf_add(svg, chunk, (size_t)size);
        if (size == 0 || ready == 0 || (size < 0 && errno != EINTR))
            return size == 0;
    }
}

static bool is_whole(const Buf *svg, size_t start) {
    static const char end[] = "</svg>\n";
    size_t length = sizeof end - 1;
    return svg->size >= start + length && memcmp(svg->data + svg->size - length, end, length) == 0;
}

LayoutResult layout_svg(Buf *svg, const char *dot, double seconds) {
    if (seconds <= 0)
        return LAYOUT_TOO_SLOW;
    seconds = fmin(seconds, LONGEST);
    double clock_limit = CLOCK_FACTOR * seconds + CLOCK_GRACE;
    int ends[2];
    if (pipe(ends) != 0)
        return LAYOUT_FAILED;
    pid_t child = fork();
    if (child == 0) {
        int out = fcntl(ends[1], F_DUPFD, STDERR_FILENO + 1);
        close(ends[0]);
        detach(seconds, clock_limit);
        _exit(render(fdopen(out, "w"), dot) ? 0 : 1);
    }
    close(ends[1]);
    size_t start = svg->size;
    bool in_time = child < 0 || collect(svg, ends[0], clock_seconds() + clock_limit);
    close(ends[0]);
    if (!in_time)
        kill(child, SIGKILL);
    int status = 0;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    if (in_time && status == 0 && is_whole(svg, start))
        return LAYOUT_DONE;
    svg->size = start;
    return !in_time || (WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF) ? LAYOUT_TOO_SLOW
                                                                            : LAYOUT_FAILED;
}
