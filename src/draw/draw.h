// The formats that need Graphviz. Only the command links them: Graphviz may call exit.
#pragma once

#include "write/emit.h"

extern const Emitter emit_dot, emit_svg, emit_html;
