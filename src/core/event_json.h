// Rows and events as JSON. Values are JSON already, so they are copied and never parsed.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/buffer.h"
#include "core/columns.h"
#include "core/event.h"

namespace mdm {

// Writes some of a row's values as an object. Those that are unavailable are left out.
class ObjectWriter {
  public:
    ObjectWriter() = default;
    ObjectWriter(const Shape& shape, const ColumnIndexes& columns);

    void add(std::string_view name, uint16_t column);
    void write(Row row, Buffer& out) const;
    // Only the members, each followed by a comma. See close_json().
    void write_members(Row row, Buffer& out) const;

  private:
    struct Member {
        std::string label;  // "name":
        uint16_t column;
    };
    std::vector<Member> members_;
    size_t fixed_size_ = 0;  // the most that the members take besides their values
};

// "name":
std::string json_label(std::string_view name);

// Ends an object or array whose members were each followed by a comma.
inline void close_json(Buffer& out, char bracket) {
    if (out.view().back() == ',') {
        out.truncate(out.size() - 1);
    }
    out.append(bracket);
}

// A packed key as an object; null for a shape with no key.
void append_key_object(Buffer& out, const Shape& shape, std::string_view packed);

// An event's id, type and entity as an object, for where its values must not show.
void append_event_name(Buffer& out, const Event& event);

struct ColumnChoice {
    ColumnIndexes current;
    ColumnIndexes old;
};

struct EventStyle {
    std::function<ColumnChoice(const Shape&)> columns;  // absent: all
    std::optional<std::vector<Meta>> meta;              // absent: those that repeat no other field
};

// Writes the `event` message.
class EventWriter {
  public:
    explicit EventWriter(EventStyle style = {});
    EventWriter(EventWriter&&) noexcept;
    EventWriter& operator=(EventWriter&&) noexcept;
    ~EventWriter();

    // Where two of the message's fields are in the buffer.
    struct Parts {
        size_t id = 0;  // without its quotes
        size_t id_size = 0;
        size_t key = 0;
        size_t key_size = 0;  // 0 where the key is null
    };

    void write(const Event& event, Buffer& out) { write_parts(event, out); }
    Parts write_parts(const Event& event, Buffer& out);
    // The field `key` alone. Returns false, appending nothing, where it is null.
    bool write_key(const Event& event, Buffer& out);

  private:
    struct State;
    std::unique_ptr<State> state_;
};

// The meta columns that an event of this shape may show, and whether this event shows one unless it is null.
std::vector<Meta> shown_meta(const EventStyle& style, const Shape& shape);
bool shows_meta(const EventStyle& style, const Event& event, Meta meta);
// The chosen columns that one of the event's rows lacks.
ColumnIndexes unavailable_columns(const Event& event, const ColumnChoice& columns);

}  // namespace mdm
