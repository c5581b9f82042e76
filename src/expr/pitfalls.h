// Notes the calls that SQL accepts, but reads differently from the language that a filter was pasted from.
// These look at the parser's raw tree, before its names are bound.
#pragma once

#include "expr/binder.h"

namespace mdm::expr {

void note_operands(std::string_view op, const Node* left, const Node* right, Bindings& bindings);
void note_arguments(std::string_view function, const List* arguments, Bindings& bindings);

}  // namespace mdm::expr
