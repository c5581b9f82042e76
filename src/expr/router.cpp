#include "expr/router.h"

#include "core/columns.h"
#include "expr/condition.h"
#include "expr/stored_row.h"

namespace mdm::expr {
namespace {

const catalog::Filter no_filter;

struct PublisherRule {
    int32_t id = 0;
    Condition filter;
    Condition include_when;
    bool root_is_nested = false;
};

struct HandlerRule {
    int32_t id = 0;
    uint32_t scopes = UINT32_MAX;
    EventType hard_delete = EventType::purge;
    Condition general_filter;
    Condition entity_filter;
    std::vector<PublisherRule> publishers;
};

// What a change is, before any handler has its say.
struct Meaning {
    bool is_event = true;
    EventType type = EventType::purge;
    uint16_t flags = 0;
    const std::string* error = nullptr;
};

bool is_nested(const catalog::Publisher& publisher, int32_t entity_id) {
    return std::ranges::any_of(publisher.nodes, [&](const catalog::Node& node) {
        return node.kind != catalog::NodeKind::root && node.entity_id == entity_id;
    });
}

}  // namespace

struct Router::State {
    ShapePtr shape;
    Condition deleted_when;
    Condition active_when;
    std::vector<HandlerRule> handlers;

    std::vector<Route> routes;  // one for each handler, of which the first `route_count` are in use
    size_t route_count = 0;
    std::vector<uint16_t> columns_read;
    bool reads_key = false;  // some filter reads a meta column that is made from the key's JSON

    // The change being routed.
    Event event;
    bool hid_a_row = false;
    const pg::Datums* old_row = nullptr;
    const pg::Datums* new_row = nullptr;
    OnError on_error = OnError::propagate;

    StoredRow unknown_row;  // stands for all the rows of a truncated table
    std::optional<pg::RowEncoder> key_encoder;
    Buffer packed_key;
    std::vector<Value> key_row;

    State(const catalog::Entity& entity, ShapePtr entity_shape, bool for_views = false)
        : shape(std::move(entity_shape)), unknown_row(*shape) {
        const std::string of_entity = concat(" of entity ", in_quotes(entity.name));
        deleted_when = row_condition(for_views ? no_filter : entity.deleted_when, "deleted_when" + of_entity);
        active_when = row_condition(entity.active_when, "active_when" + of_entity);
        event.shape = shape.get();
    }

    Condition condition(const catalog::Filter& filter, std::string subject, const Names& names) {
        Condition compiled(filter, std::move(subject), names);
        for (const Input& input : compiled.inputs()) {
            if (input.from != Input::From::meta) {
                columns_read.push_back(input.column);
            } else if (input.meta == Meta::id || input.meta == Meta::event_id) {
                reads_key = !shape->key.empty();
                columns_read.insert(columns_read.end(), shape->key.begin(), shape->key.end());
            }
        }
        return compiled;
    }

    Condition row_condition(const catalog::Filter& filter, std::string subject) {
        return condition(filter, std::move(subject), {.shape = shape.get(), .renames = {}, .one_row = true});
    }

    Condition general_condition(const catalog::Config& config, const catalog::Handler& handler,
                                const catalog::Filter& filter, std::string subject) {
        Condition compiled = condition(filter, std::move(subject),
                                       {.shape = shape.get(), .renames = {}, .lacking_is_null = true});
        compiled.check_names(config, handler, filter);
        return compiled;
    }

    HandlerRule& add_handler(const catalog::Config& config, const catalog::Handler& handler,
                             const catalog::Entity& entity) {
        HandlerRule& rule = handlers.emplace_back();
        rule.id = handler.id;
        rule.scopes = handler.scopes;
        rule.hard_delete = handler.hard_delete;
        const std::string subject = concat("filter of handler ", in_quotes(handler.name));
        rule.general_filter = general_condition(config, handler, handler.filter, subject);
        if (const catalog::Watch* watch = handler.watch(entity.id)) {
            rule.entity_filter =
                condition(watch->filter, concat(subject, " for entity ", in_quotes(entity.name)),
                          {.shape = shape.get(), .renames = {}});
        }
        return rule;
    }

    void add_publisher(const catalog::Config& config, HandlerRule& handler,
                       const catalog::Publisher& publisher, int32_t entity_id) {
        const std::string of_publisher = concat(" of publisher ", in_quotes(publisher.name));
        PublisherRule& rule = handler.publishers.emplace_back();
        rule.id = publisher.id;
        rule.filter = general_condition(config, config.handler_of(publisher), publisher.filter,
                                        "filter" + of_publisher);
        if (publisher.root_id == entity_id) {
            rule.root_is_nested = is_nested(publisher, entity_id);
            rule.include_when = row_condition(publisher.include_when, "include_when" + of_publisher);
        }
    }

    void add_handlers(const catalog::Config& config, const catalog::Entity& entity, bool for_views) {
        for (const auto& [handler_id, handler] : config.handlers) {
            if (!handler.enabled || !handler.started ||
                !std::ranges::binary_search(config.entities_of(handler), entity.id)) {
                continue;
            }
            HandlerRule& rule = add_handler(config, handler, entity);
            for (const auto& [id, candidate] : config.publishers) {
                if (candidate.handler_id == handler_id && candidate.enabled &&
                    (!for_views || candidate.root_is_view) && config.covers(candidate, entity.id)) {
                    add_publisher(config, rule, candidate, entity.id);
                }
            }
            if (for_views && rule.publishers.empty()) {
                handlers.pop_back();
            }
        }
    }

    // Absent where it cannot be told.
    std::optional<bool> holds(Condition& condition, const pg::Datums* row, Meaning& meaning) const {
        if (condition.absent() || row == nullptr) {
            return false;
        }
        const Verdict verdict = condition.test_row(*row, on_error);
        meaning.error = meaning.error != nullptr ? meaning.error : verdict.error;
        if (verdict.error != nullptr || verdict.unavailable != nullptr) {
            return std::nullopt;
        }
        return verdict.passes;
    }

    // Sets old_row and new_row to the rows that the event shows.
    Meaning classify(const Change& change) {
        Meaning meaning;
        old_row = change.old_row;
        new_row = change.new_row;
        const bool was_deleted = holds(deleted_when, old_row, meaning) == true;
        const bool is_deleted = holds(deleted_when, new_row, meaning) == true;
        if (new_row == nullptr) {
            meaning.flags = was_deleted ? event_flag::was_deleted : 0;
        } else {
            // A failed expression keeps both rows, so that a redrive can decide again.
            old_row = was_deleted && meaning.error == nullptr ? nullptr : old_row;
            meaning.is_event = old_row != nullptr || !is_deleted;
            meaning.type = old_row == nullptr ? EventType::insert
                           : is_deleted       ? EventType::soft_delete
                                              : EventType::update;
            const std::optional<bool> was_active = holds(active_when, old_row, meaning);
            const std::optional<bool> is_active = holds(active_when, new_row, meaning);
            if (was_active && is_active && *was_active != *is_active) {
                meaning.flags = *is_active ? event_flag::activated : event_flag::deactivated;
            }
        }
        meaning.flags |= (old_row != nullptr ? event_flag::has_old : 0) |
                         (new_row != nullptr ? event_flag::has_new : 0) |
                         (change.backfill ? event_flag::backfill : 0);
        return meaning;
    }

    // Gives the event a current row that has only its key. A key that cannot be encoded stays null here, and
    // makes a dead letter when the whole row is encoded.
    void encode_key(const pg::Datums& row) {
        if (!key_encoder) {
            key_encoder.emplace(project(*shape, shape->key));
        }
        packed_key.clear();
        const auto encode = [&] { key_encoder->encode(row, packed_key); };
        if (on_error == OnError::propagate) {
            encode();
        } else {
            attempt_expression(encode);  // encoding the row meets the same error, and reports it
        }
        key_row.assign(shape->columns.size(), {});
        ByteReader in(packed_key.view());
        for (size_t i = 0; !in.done(); ++i) {
            unpack_row(in, {&key_row[shape->key[i]], 1});
        }
        event.old_row = event.new_row = key_row;
    }

    // An event is never dropped on the strength of a value that is unknown. A truncated table passes, since
    // some of its rows may have.
    Verdict test(Condition& filter) {
        if (filter.absent()) {
            return {};
        }
        const bool whole_table = old_row == nullptr && new_row == nullptr;
        const Verdict verdict =
            filter.test(event, whole_table ? &unknown_row.datums() : old_row, new_row, on_error);
        if (verdict.passes || verdict.unavailable == nullptr) {
            return verdict;
        }
        return whole_table ? Verdict{} : filter.undecided(*verdict.unavailable);
    }

    Verdict test_inclusion(PublisherRule& publisher) const {
        // A root that also appears lower in the tree is part of other documents, included itself or not.
        if (publisher.root_is_nested && !event.has(event_flag::backfill)) {
            return {};
        }
        Condition& include_when = publisher.include_when;
        if (include_when.absent() || (old_row == nullptr && new_row == nullptr)) {
            return {};
        }
        for (const pg::Datums* row : {new_row, old_row}) {
            const Verdict verdict = row != nullptr ? include_when.test_row(*row, on_error) : Verdict{false};
            if (verdict.passes || verdict.unavailable != nullptr) {
                return {.error = verdict.error};
            }
        }
        return {.passes = false};
    }

    // Whether the verdict lets the event through. Keeps the first error.
    static bool admits(const Verdict& verdict, const std::string*& error) {
        error = error != nullptr ? error : verdict.error;
        return verdict.passes;
    }

    void route_to(HandlerRule& handler, const Meaning& meaning) {
        event.type = meaning.type == EventType::purge ? handler.hard_delete : meaning.type;
        // Where the event's own type is in doubt, no filter can be trusted to reject it.
        const bool in_doubt = meaning.error != nullptr;
        const std::string* error = meaning.error;
        if (!in_doubt &&
            !(admits(test(handler.general_filter), error) && admits(test(handler.entity_filter), error))) {
            return;
        }
        Route& route = routes[route_count++];
        route.handler_id = handler.id;
        route.type = event.type;
        route.flags = event.flags;
        route.audience.clear();
        for (PublisherRule& publisher : handler.publishers) {
            const std::string* own_error = error;
            if (in_doubt ||
                (admits(test(publisher.filter), own_error) && admits(test_inclusion(publisher), own_error))) {
                Recipient& recipient = route.audience.emplace_back();
                recipient.publisher_id = publisher.id;
                if (own_error != nullptr) {
                    recipient.error = *own_error;
                }
            }
        }
    }

    std::span<const Route> route(const Change& change, const std::string* error) {
        Meaning meaning = classify(change);
        meaning.error = error != nullptr ? error : meaning.error;
        hid_a_row = !meaning.is_event || old_row != change.old_row;
        if (!meaning.is_event) {
            return {};
        }
        event.transaction = change.transaction;
        event.context = change.context;
        event.ordinal = change.ordinal;
        event.flags = meaning.flags;
        event.old_row = event.new_row = {};
        if (const pg::Datums* row = new_row != nullptr ? new_row : old_row; reads_key && row != nullptr) {
            encode_key(*row);
        }
        routes.resize(handlers.size());
        route_count = 0;
        for (HandlerRule& handler : handlers) {
            if (change.backfill ||
                (handler.scopes >> static_cast<unsigned>(change.context->scope) & 1U) != 0) {
                route_to(handler, meaning);
            }
        }
        return {routes.data(), route_count};
    }
};

Router::Router(const catalog::Config& config, const catalog::Entity& entity, ShapePtr shape,
               const catalog::Publisher* publisher)
    : state_(std::make_unique<State>(entity, std::move(shape),
                                     publisher != nullptr && publisher->root_is_view)) {
    if (publisher != nullptr) {
        state_->add_publisher(config, state_->add_handler(config, config.handler_of(*publisher), entity),
                              *publisher, entity.id);
        return;
    }
    state_->add_handlers(config, entity, false);
}

Router::Router(const catalog::Config& config, const catalog::Entity& entity, ShapePtr shape, ForViews /*tag*/)
    : state_(std::make_unique<State>(entity, std::move(shape), true)) {
    state_->add_handlers(config, entity, true);
}

Router::Router(const catalog::Entity& entity, ShapePtr shape)
    : state_(std::make_unique<State>(entity, std::move(shape))) {
    state_->handlers.emplace_back();
}

Router::~Router() = default;

std::span<const Route> Router::route(const Change& change, OnError on_error) {
    state_->on_error = on_error;
    return state_->route(change, nullptr);
}

bool Router::hid_a_row() const {
    return state_->hid_a_row;
}

std::span<const Route> Router::route(const Event& event) {
    const pg::Memory memory;
    const bool has_old = event.has(event_flag::has_old);
    const bool has_new = event.has(event_flag::has_new);
    StoredRow old_row(*state_->shape);
    StoredRow new_row(*state_->shape);
    const std::optional<Error> error = attempt_expression([&] {
        const pg::InMemory in_memory(memory.get());
        old_row.load(*event.shape, has_old ? event.old_row : Row(), state_->columns_read);
        new_row.load(*event.shape, has_new ? event.new_row : Row(), state_->columns_read);
    });
    const std::string message =
        error ? "stored values do not fit today's column types: " + error->message() : "";
    state_->on_error = OnError::record;
    return state_->route({.old_row = has_old ? &old_row.datums() : nullptr,
                          .new_row = has_new ? &new_row.datums() : nullptr,
                          .transaction = event.transaction,
                          .context = event.context,
                          .ordinal = event.ordinal,
                          .backfill = event.has(event_flag::backfill)},
                         error ? &message : nullptr);
}

}  // namespace mdm::expr
