// Decides what a change to one entity is, and who gets it: soft deletes, scopes and every filter.
// Capture, backfill and redrive all ask here, so they cannot disagree.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "catalog/config.h"
#include "core/event.h"
#include "pg/row.h"

namespace mdm::expr {

// A row change before it is encoded. Rows are in the order of the entity's own table.
struct Change {
    const pg::Datums* old_row = nullptr;  // absent on insert
    const pg::Datums* new_row = nullptr;  // absent on delete. A whole truncated table has neither
    const Transaction* transaction = nullptr;
    const Context* context = nullptr;
    uint64_t ordinal = 0;
    bool backfill = false;  // scopes do not apply
};

// One handler's event for a change.
struct Route {
    int32_t handler_id = 0;
    EventType type = EventType::insert;  // after hard_delete
    // has_old and has_new say which rows the event shows: a row that is no longer soft-deleted is an INSERT
    // with no old row.
    uint16_t flags = 0;
    // The enabled publishers that cover the entity and pass their filter. For a root entity, include_when
    // must also hold for the old row or the new one. It may be empty: the handler still stores the event.
    Audience audience;
};

// How an expression that raises an error is handled.
enum class OnError : uint8_t {
    propagate,  // fast: the exception leaves route(), and the caller must abort its transaction
    record,     // in subtransactions: the message becomes Recipient::error for each publisher affected
};

class Router {
  public:
    // A view shows what its tables hold, whatever deleted_when says. So where that hides a row of a change,
    // the change is routed once more, as it is, by a router for views alone.
    struct ForViews {};

    // For the enabled, started handlers that capture the entity; or only for `publisher`, if given. Compiles
    // each expression once, and works while decoding. One that no longer compiles, as after DROP COLUMN,
    // does not throw: it fails on every row, as Recipient::error. `config` outlives the router.
    Router(const catalog::Config& config, const catalog::Entity& entity, ShapePtr shape,
           const catalog::Publisher* publisher = nullptr);
    Router(const catalog::Config& config, const catalog::Entity& entity, ShapePtr shape, ForViews);
    // For the plugin running alone: one route, with no handler, that applies the entity's definition.
    Router(const catalog::Entity& entity, ShapePtr shape);
    ~Router();

    // Empty where the change is no event. Valid until the next call. With no expressions it allocates
    // nothing.
    std::span<const Route> route(const Change& change, OnError on_error);
    // Whether deleted_when has left out a row of the last change.
    bool hid_a_row() const;
    // For redrive: the same decision, from a stored event of this entity, by today's filters. Records errors.
    std::span<const Route> route(const Event& event);

  private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace mdm::expr
