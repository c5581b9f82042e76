#include "worker/verify/repair.h"

#include "format/common.h"
#include "pg/transaction.h"

namespace mdm::worker::verify {

namespace {

std::shared_ptr<Messages> tombstones(Renderer& renderer, std::span<const std::string> keys,
                                     uint64_t first_version) {
    auto out = std::make_shared<Messages>();
    const sink::Spec spec = renderer.sink_spec();
    out->targets = spec.payload.state_targets;
    const std::string id_prefix = format::version_id_prefix({.stream_id = spec.stream_id});
    const Slice entity = out->store(spec.config.entity(spec.publisher.root_id).name);
    for (const std::string& key : keys) {
        const std::string version = std::to_string(first_version++);
        out->list.push_back({.key = out->store(key), .id = out->store(id_prefix + version)});
        out->add_header("id", out->list.back().id);
        out->add_header("entity", entity);
        out->add_header("version", out->store(version));
    }
    return out;
}

void send_and_wait(sink::NetworkSink& sink, std::shared_ptr<const Messages> messages) {
    sink::Ledger& ledger = sink.ledger();
    sink.send(std::move(messages), sink::Ledger::Halt::at_any);
    for (sink.poll(); !ledger.failure() && !ledger.parcel(0).is_decided(); sink.poll()) {
        std::vector<sink::Socket> sockets;
        const Duration soon = sink.waits(sockets).value_or(std::chrono::seconds(1));
        wait_or_stop(sockets, soon);
    }
    const auto items = ledger.parcel(0).items();
    const auto refused = std::ranges::find(items, sink::Ledger::State::refused, &sink::Ledger::Item::state);
    const std::optional<sink::Failure>& failure = ledger.failure();
    if (failure || refused != items.end()) {
        throw Error(sqlstate::io_error,
                    "could not remove a key: " + (failure ? failure->error : refused->refusal()),
                    "Fix the cause, and repair again.");
    }
    ledger.forget_oldest();
}

}  // namespace

void classify_extra(Renderer& renderer, Interpreter& interpreter, const std::string& identity,
                    std::span<const Seen> places, std::vector<std::string>& root_keys,
                    std::vector<Stray>& strays) {
    const catalog::Publisher& publisher = renderer.publisher();
    std::optional<std::string> key =
        interpreter.packed_key(identity, *renderer.published_shape(publisher.root_id));
    // It may be the same values in another spelling or encoding.
    std::string sent_as;
    if (key) {
        pg::permanent_error_of([&] {
            const auto gone = renderer.render_gone({&*key, 1}, 0);
            interpreter.of_rendered(*gone, gone->list.at(0), sent_as);
        });
    }
    if (sent_as != identity) {
        key.reset();
    }
    const bool unmasked = key && renderer.published_key({publisher.root_id, *key}) == *key;
    for (const Seen& place : places) {
        if (key && unmasked && !place.misplaced) {
            root_keys.push_back(*key);
        } else {
            strays.push_back({identity, place.partition, key});
        }
    }
}

void send_removals(Subject& subject, const Interpreter& interpreter, std::span<const Stray> strays,
                   uint64_t first_version) {
    std::vector<std::string> published;
    std::vector<std::string> foreign;
    for (const Stray& stray : strays) {
        (stray.published_key ? published : foreign)
            .push_back(stray.published_key.value_or(interpreter.stored_key(stray.identity)));
    }
    std::array<std::shared_ptr<Messages>, 2> both;
    std::unique_ptr<sink::NetworkSink> sink;
    subject.transact([&](Renderer& renderer) {
        both = {renderer.render_gone(published, first_version),
                tombstones(renderer, foreign, first_version + published.size())};
        if (renderer.sink_type().open_database != nullptr) {
            for (const auto& messages : both) {
                renderer.database_sink().write(*messages, {});
            }
        } else {
            sink::Spec spec = renderer.sink_spec();
            spec.repaired_partition = strays.front().partition;
            sink = renderer.sink_type().open_network(spec);
        }
    });
    for (const auto& messages : both) {
        if (sink) {
            send_and_wait(*sink, messages);
        }
    }
}

}  // namespace mdm::worker::verify
