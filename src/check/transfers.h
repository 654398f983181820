#pragma once

#include "ir/module.h"

// Checks that a half uses the ops of ir/transfer.h safely, and gives the half that it is then equal
// to, in which the tensors stay on their device: `g` itself if it has none of those ops.
Status check_transfers(const Graph *g, const Graph **plain);
