// The outcome of an operation. The values are the command's exit statuses.
#pragma once

typedef enum Status {
    STATUS_OK = 0,
    STATUS_FINDING = 1,   // something is wrong with the graph
    STATUS_BAD_INPUT = 2, // bad usage or unreadable input
    STATUS_UNDECIDED = 3, // equivalence could be neither proved nor refuted
} Status;
