#include "tools/graphopt/heap.h"

#include <limits.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

// Passes free and allocate large tables in turn, and faulting in fresh pages costs more than the
// passes do. So the heap keeps what is freed, and past its first megabytes takes huge pages. Those
// must be asked for ahead, over address space that costs nothing until it is used.
void heap_tune(void) {
#if defined(M_TOP_PAD) && defined(MADV_HUGEPAGE)
    enum { HUGE_PAGE = 2 << 20, SMALL_RESERVE = 96 << 20, LARGE_RESERVE = 1536 << 20 };
    struct rlimit space, data;
    bool roomy = getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur == RLIM_INFINITY &&
                 getrlimit(RLIMIT_DATA, &data) == 0 && data.rlim_cur == RLIM_INFINITY &&
                 sysconf(_SC_PHYS_PAGES) / 4 > LARGE_RESERVE / sysconf(_SC_PAGESIZE);
    if (!mallopt(M_MMAP_THRESHOLD, 32 << 20) || !mallopt(M_TRIM_THRESHOLD, INT_MAX) ||
        !mallopt(M_TOP_PAD, roomy ? LARGE_RESERVE : SMALL_RESERVE))
        return;
    char *start = sbrk(0);
    void *volatile probe = malloc(1 << 20); // makes the heap grow
    char *end = sbrk(0);
    free(probe);
    mallopt(M_TOP_PAD, HUGE_PAGE);
    start += HUGE_PAGE / 4;
    start += -(uintptr_t)start % HUGE_PAGE;
    if (start < end)
        madvise(start, (size_t)(end - start), MADV_HUGEPAGE);
#endif
}
