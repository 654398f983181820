#pragma once

#include "read/read.h"

// The index of the graph that the user calls `number`, counting from 1.
Status input_number(const Input *input, const char *number, uint32_t *index);
