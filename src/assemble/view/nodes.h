// PostgreSQL's expression trees as C++ can use them. Each function is fenced, and allocates in the current
// memory context.
#pragma once

#include "expr/nodes.h"
#include "pg/list.h"

namespace mdm::assemble::view {

using expr::as_node;
using pg::elements_of;

// The node and all below it, outside subqueries.
std::vector<Node*> parts_of(Node* node);
// The same for every expression of a query, with `outputs` in place of its select list.
std::vector<Node*> parts_of(const Query& query, List* outputs);

// A copy, in which each node for which `replacement` gives another is that one. Subqueries are shared.
Node* rewrite(Node* node, const std::function<Node*(Node*)>& replacement);

// Without the casts at its top that change nothing.
Node* without_relabel(Node* node);
// The conditions that AND joins, at any depth.
std::vector<Node*> conjuncts_of(Node* condition);
// Whether it is null whenever its columns are.
bool is_strict(Node* node);
// With domains resolved.
Oid base_type_of(const Node* node);

}  // namespace mdm::assemble::view
