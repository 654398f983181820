// The two moves of the search for a low peak: give up a buffer that is alive at the peak and make
// it again when it is next needed, and take back a rerun for which there turns out to be room.
#pragma once

#include "passes/partition/limits/schedule.h"

typedef struct LocalSearch LocalSearch;

LocalSearch *local_search_new(Arena *arena, const Tasks *tasks);
// Lowers the peak to `limit`, at the least cost per byte first. False if it gets stuck, or if the
// schedule's work passes `deadline`; the peak is then no higher than it was.
bool lower_peak(LocalSearch *m, Schedule *s, int64_t limit, uint64_t deadline);
// Removes reruns, the dearest first, as long as the peak stays within `limit`.
void drop_reruns(LocalSearch *m, Schedule *s, int64_t limit, uint64_t deadline);
