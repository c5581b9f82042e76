#include "assemble/masker.h"

#include <deque>
#include <unordered_map>

#include "catalog/load.h"
#include "catalog/mask_reach.h"
#include "core/digest.h"
#include "core/json.h"
#include "core/text.h"
#include "pg/backend.h"
#include "pg/json_cast.h"
#include "pg/settings.h"

extern "C" {
#include <catalog/pg_type_d.h>
}

namespace mdm::assemble {

namespace {

using catalog::MaskMethod;

constexpr std::string_view stars = "***";
constexpr std::string_view redacted = R"("***")";

struct Rule {
    int32_t entity_id = 0;
    ColumnRef column;
    MaskMethod method = MaskMethod::null;
    std::string secret;
};

struct MaskedShape {
    ShapePtr shape;
    std::vector<Column> unmasked;
    std::vector<const Rule*> rules;  // per column; empty if none is masked
};

// What masked values point into. A deque never moves its elements.
struct Storage {
    std::vector<ShapePtr> shapes;
    std::deque<Event> events;
    std::deque<Audience> audiences;
    std::deque<std::vector<Value>> rows;
    std::deque<std::string> digests;
};

std::string read_hmac_secret(const std::string& file) {
    std::string secret = pg::read_secret(file);
    if (trimmed(secret).empty()) {
        throw Error(
            sqlstate::invalid_parameter_value, concat("secret file ", in_quotes(file), " is empty"),
            "With no key, anyone can compute an hmac mask's hashes. Put a long random one into the file.");
    }
    // Trimming it would change the hashes that consumers already hold.
    if (trimmed(secret).size() != secret.size() && !pg::in_worker()) {
        pg::report(WARNING, concat("secret file ", in_quotes(file), " starts or ends with white space"),
                   "It is part of the key, so removing it changes every hash.");
    }
    return secret;
}

// What is hashed is the value as it would be published or, where it has no JSON, its text.
std::string hashed_text(const Column& column, const Value& value) {
    if (pg::has_late_cast(column.type)) [[unlikely]] {
        pg::JsonCaster caster;
        if (const Value cast = caster.cast(column, value, ColumnUse::optional); cast.present()) {
            return json_text(cast.json());
        }
    }
    return json_text(value.json());
}

Value mask_value(const Column& column, const Value& value, const Rule* rule, Storage& storage) {
    if (rule == nullptr || !value.present()) {
        return value;
    }
    if (rule->method == MaskMethod::hmac) {
        const Digest digest = hmac_sha256(rule->secret, hashed_text(column, value));
        return Value::of(
            storage.digests.emplace_back(concat('"', to_hex({digest.data(), digest.size()}), '"')));
    }
    return rule->method == MaskMethod::redact ? Value::of(redacted) : Value{};
}

Row mask_row(Row row, const MaskedShape& masked, Storage& storage) {
    std::vector<Value>& copy = storage.rows.emplace_back(row.size());
    for (size_t column = 0; column < row.size(); ++column) {
        copy[column] = mask_value(masked.unmasked[column], row[column], masked.rules[column], storage);
    }
    return copy;
}

// PostgreSQL quotes the input that it refuses, as in: invalid input syntax for type integer: "x".
void hide_quoted_input(std::string& error) {
    for (const std::string_view opening : {": \"", "value \""}) {
        const size_t at = error.find(opening);
        if (at != std::string::npos) {
            const size_t start = at + opening.size();
            error.replace(start, std::max(error.rfind('"'), start) - start, stars);
        }
    }
}

// An expression can compute anything from a masked value, and its error can hold that in any form. So nothing
// is kept but which expression failed.
bool hide_reason(std::string& error) {
    const size_t at = error.find(" failed: ");
    if (at != std::string::npos) {
        error.resize(at);
        error += " failed: the reason is left out because it could reveal a masked value";
    }
    return at != std::string::npos;
}

// Other errors come from converting a value, and can only quote it.
const Audience* mask_errors(const Event& event, const MaskedShape& masked, Storage& storage) {
    if (std::ranges::all_of(*event.audience, &std::string::empty, &Recipient::error)) {
        return event.audience;
    }
    Audience& audience = storage.audiences.emplace_back(*event.audience);
    for (Recipient& recipient : audience) {
        if (hide_reason(recipient.error)) {
            continue;
        }
        hide_quoted_input(recipient.error);
        for (const Row row : {event.old_row, event.new_row}) {
            for (size_t column = 0; column < row.size(); ++column) {
                if (masked.rules[column] != nullptr && row[column].present()) {
                    replace_all(recipient.error, json_text(row[column].json()), stars);
                }
            }
        }
    }
    return &audience;
}

const Event* without_reasons(const Event& event, Storage& storage) {
    if (std::ranges::all_of(*event.audience, &std::string::empty, &Recipient::error)) {
        return &event;
    }
    Audience& audience = storage.audiences.emplace_back(*event.audience);
    for (Recipient& recipient : audience) {
        hide_reason(recipient.error);
    }
    Event& copy = storage.events.emplace_back(event);
    copy.audience = &audience;
    return &copy;
}

}  // namespace

struct Masker::Rules {
    std::deque<Rule> list;
    bool of_view = false;  // any column of its tables may be in a masked one
    std::unordered_map<int32_t, ShapePtr> roots;
    std::unordered_map<uint64_t, MaskedShape> shapes;  // by the serial of the unmasked shape

    const MaskedShape& of(const Shape& shape) {
        if (const auto known = shapes.find(shape.serial); known != shapes.end()) {
            return known->second;
        }
        Shape changed = shape;
        MaskedShape masked{.unmasked = shape.columns};
        for (const Rule& rule : list) {
            if (rule.entity_id != shape.entity_id) {
                continue;
            }
            // A stored event may hold the column under an earlier name, or an earlier column of this name.
            for (const auto index : {shape.find(rule.column), shape.find(rule.column.name)}) {
                if (index) {
                    masked.rules.resize(shape.columns.size());
                    masked.rules[*index] = &rule;
                    retype(changed.columns[*index], rule.method);
                }
            }
        }
        masked.shape = seal_shape(changed);
        return shapes.emplace(shape.serial, std::move(masked)).first->second;
    }

    static void retype(Column& column, MaskMethod method) {
        if (method == MaskMethod::null) {
            column.not_null = false;
        } else {
            column.type = TEXTOID;
            column.typmod = -1;
            column.element_type = 0;
        }
    }

    const Event* mask(const Event& event, Storage& storage) {
        const MaskedShape& masked = of(*event.shape);
        if (masked.rules.empty()) {
            return of_view && !list.empty() ? without_reasons(event, storage) : &event;
        }
        if (storage.shapes.empty() || storage.shapes.back() != masked.shape) {
            storage.shapes.push_back(masked.shape);
        }
        Event& copy = storage.events.emplace_back(event);
        copy.shape = masked.shape.get();
        copy.old_row = mask_row(event.old_row, masked, storage);
        copy.new_row = mask_row(event.new_row, masked, storage);
        copy.audience = mask_errors(event, masked, storage);
        return &copy;
    }

    std::string mask_key(const Unit& unit, Storage& storage) {
        const auto root = roots.find(unit.entity_id);
        if (root == roots.end() || of(*root->second).rules.empty()) {
            return unit.key;
        }
        const Shape& shape = *root->second;
        const std::vector<Value> values = unpack_values(unit.key);
        std::string key;
        for (size_t i = 0; i < values.size(); ++i) {
            // A key from before the table's key was changed cannot be told apart, so none of it is shown.
            append_packed(key, values.size() == shape.key.size()
                                   ? mask_value(shape.columns[shape.key[i]], values[i],
                                                of(shape).rules[shape.key[i]], storage)
                                   : Value{});
        }
        return key;
    }
};

Masker::Masker(const catalog::Config& config, const catalog::Publisher& publisher)
    : rules_(std::make_unique<Rules>()) {
    rules_->of_view = publisher.root_is_view;
    std::map<std::string, std::string> secrets;  // by file
    for (const catalog::Mask& mask : catalog::masks_in_force(config, publisher)) {
        if (mask.method == MaskMethod::hmac && !secrets.contains(mask.secret_file)) {
            secrets[mask.secret_file] = read_hmac_secret(mask.secret_file);
        }
        rules_->list.push_back({mask.entity_id, mask.column, mask.method, secrets[mask.secret_file]});
    }
    for (const Rule& rule : rules_->list) {
        // A mask outlives its table, whose events may still be waiting.
        if (const auto entity = config.entities.find(rule.entity_id); entity != config.entities.end()) {
            rules_->roots.try_emplace(rule.entity_id, catalog::shape_of(entity->second));
        }
    }
}

Masker::~Masker() = default;

bool Masker::empty() const {
    return rules_->list.empty();
}

ShapePtr Masker::mask(const Shape& shape) {
    return rules_->of(shape).shape;
}

MaskedUnits Masker::mask(std::span<const Unit> units) {
    const auto storage = std::make_shared<Storage>();
    std::unordered_map<const Event*, const Event*> copies;  // one event can be in many units
    MaskedUnits masked{{}, storage};
    for (const Unit& unit : units) {
        Unit& copy = masked.units.emplace_back(Unit{unit.entity_id, rules_->mask_key(unit, *storage), {}});
        for (const Event* event : unit.events) {
            const auto [entry, added] = copies.try_emplace(event);
            if (added) {
                entry->second = rules_->mask(*event, *storage);
            }
            copy.events.push_back(entry->second);
        }
    }
    return masked;
}

void Masker::mask(Forest& forest) {
    if (empty()) {
        return;
    }
    const auto storage = std::make_shared<Storage>();
    forest.memory.push_back(storage);
    for (std::string& winner : forest.merged_into) {
        if (!winner.empty()) {
            winner = rules_->mask_key({forest.nodes[0].shape->entity_id, winner, {}}, *storage);
        }
    }
    for (NodeRows& node : forest.nodes) {
        const MaskedShape& masked = rules_->of(*node.shape);
        if (masked.rules.empty()) {
            continue;
        }
        node.shape = masked.shape;
        std::unordered_map<const Value*, Row> copies;  // one row can be under many parents
        for (Row& row : node.rows) {
            const auto [entry, added] = copies.try_emplace(row.data());
            if (added) {
                entry->second = mask_row(row, masked, *storage);
            }
            row = entry->second;
        }
    }
}

}  // namespace mdm::assemble
