#pragma once

#include "shape/replay.h"
