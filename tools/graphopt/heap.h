// Allocation settings for a short-lived process. They are process-wide, so the library leaves them
// to its host.
#pragma once

void heap_tune(void);
