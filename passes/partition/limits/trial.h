// A plan with its halves built and measured. The searches work on a model; a limit is checked here.
#pragma once

#include "passes/partition/limits/search.h"
#include "passes/partition/plan.h"

typedef struct Trial {
    Arena *arena;
    Plan plan;
    const Graph *built[2], *marked[2]; // the halves; and with the marks that they will get
    Timeline timeline;                 // of the halves as they will run
    Estimate estimate;                 // measured
} Trial;

// The plan that makes these reruns, and saves what they and the backward need.
Plan plan_of_reruns(Arena *arena, const Tasks *tasks, const Runs *reruns);

Trial *trial_of_plan(Arena *parent, const Tasks *tasks, const Plan *plan);
Trial *trial_of_reruns(Arena *parent, const Tasks *tasks, const Runs *reruns);
Trial *trial_of_point(Arena *parent, const Tasks *tasks, const Point *point);
Trial *trial_of_cut(Arena *parent, const Tasks *tasks, const SavedCut *cut);
void trial_free(Trial *trial); // accepts NULL

// By symbol, the largest value at which the halves meet both limits while the other symbols keep
// theirs: a dict. A symbol that no limit bounds is left out.
Value trial_largest_sizes(const Trial *trial, MemoryModel model, int64_t max_saved,
                          int64_t max_peak);

// Sets the `reused_by` of the buffers that a marked half overwrites, where that holds under any
// plan. Returns the bytes that its other marks spare.
int64_t tasks_note_in_place(Arena *scratch, Tasks *tasks, const Graph *marked);
