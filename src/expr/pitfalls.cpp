#include "expr/pitfalls.h"

#include "core/text.h"
#include "expr/nodes.h"

namespace mdm::expr {
namespace {

// Null unless the node is a literal of this kind.
const A_Const* literal_of(const Node* node, NodeTag kind) {
    const auto* literal = reinterpret_cast<const A_Const*>(node);
    return node != nullptr && IsA(node, A_Const) && !literal->isnull && nodeTag(&literal->val) == kind
               ? literal
               : nullptr;
}

void note_pattern(const Node* pattern, Bindings& bindings) {
    const A_Const* literal = literal_of(pattern, T_String);
    const std::string_view text = literal != nullptr ? literal->val.sval.sval : "";
    for (size_t at = text.find('\\'); at < text.size(); at = text.find('\\', at + 2)) {
        if (text.substr(at + 1, 1) == "b" || text.substr(at + 1, 1) == "B") {
            bindings.pitfalls.insert(
                {R"(a pattern has \b or \B, which stand for a backspace and a backslash)",
                 R"(Write \y for a word boundary, and \Y for any other place.)"});
        }
        if (text.substr(at + 1, 1) == "\\" && text.find_first_of("dDsSwW.", at + 2) == at + 2) {
            bindings.pitfalls.insert(
                {concat("a pattern has ", text.substr(at, 3), ", which matches a backslash"),
                 concat("A backslash is not doubled here. Write ", text.substr(at + 1, 2), ".")});
        }
    }
}

}  // namespace

void note_operands(std::string_view op, const Node* left, const Node* right, Bindings& bindings) {
    const A_Const* literal = literal_of(right, T_String);
    const std::string_view text = literal != nullptr ? literal->val.sval.sval : "";
    if (op == "~" || op == "~*" || op == "!~" || op == "!~*") {
        note_pattern(right, bindings);
    } else if (op == "||" && literal != nullptr && literal_of(left, T_String) != nullptr) {
        bindings.pitfalls.insert(
            {"|| joins two strings into one", "For either of them, write is in {'a', 'b'}."});
    } else if (op.find("~~") != std::string_view::npos && text.find('*') != std::string_view::npos &&
               text.find('%') == std::string_view::npos) {
        bindings.pitfalls.insert({"LIKE takes * for itself", "Write % for any text."});
    }
}

void note_arguments(std::string_view function, const List* arguments, Bindings& bindings) {
    if (list_length(arguments) < 2) {
        return;
    }
    if (function == "matches" || function == "find") {
        note_pattern(node_at(arguments, 0), bindings);
        if (literal_of(node_at(arguments, 0), T_String) == nullptr &&
            literal_of(node_at(arguments, 1), T_String) != nullptr) {
            bindings.pitfalls.insert(
                {concat(function, " takes the pattern first, and the text second"),
                 concat("Write ", function, "('pattern', column), unless the pattern is in a column.")});
        }
    } else if (function.starts_with("regexp_")) {
        note_pattern(node_at(arguments, 1), bindings);
    } else if (function == "substr" || function == "substring") {
        if (const A_Const* start = literal_of(node_at(arguments, 1), T_Integer);
            start != nullptr && start->val.ival.ival < 1) {
            bindings.pitfalls.insert(
                {concat(function, " starts at ", start->val.ival.ival, ", but SQL counts characters from 1"),
                 "The first character is substr(text, 1, 1), and the last is right(text, 1)."});
        }
    }
}

}  // namespace mdm::expr
