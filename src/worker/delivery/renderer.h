// One publisher's stages 3 to 5, built from one configuration: assemble, mask, format, and its sink.
#pragma once

#include "assemble/assembler.h"
#include "format/format.h"
#include "worker/delivery/ports.h"

namespace mdm::worker {

// A change to it makes what is in flight meaningless.
std::string identity_of(const catalog::Publisher& publisher);

class Renderer final : public Stages {
  public:
    // A preview is one value, so it has the whole tree even where the sink would get a row at a time. It is
    // JSON whatever the encoding.
    enum class Use : uint8_t { delivery, preview };

    // In a transaction. Throws for any mistake in the publisher's configuration.
    Renderer(catalog::ConfigPtr config, int32_t publisher_id, uint64_t stream_id, Use use = Use::delivery);

    const catalog::ConfigPtr& config() const { return config_; }
    const sink::SinkType& sink_type() const { return sink_type_; }
    sink::Spec sink_spec() const;
    const Options& options() const { return options_; }
    std::vector<format::Described> describe();
    // These are as masks leave them.
    ShapePtr published_shape(int32_t entity_id);
    std::string published_key(const Unit& unit) { return masker_.mask({&unit, 1}).units.at(0).key; }
    // The messages of a `document` publisher which say that the roots with these published keys are gone. It
    // reads no row.
    std::shared_ptr<Messages> render_gone(std::span<const std::string> keys, uint64_t first_version);
    // Throws unless the owner may still read every table, which decoding does not check. Where trees are
    // loaded it also locks the tables, so that none is rewritten under a snapshot taken afterwards.
    void check_access() const;

    const catalog::Publisher& publisher() const override { return publisher_; }
    const catalog::Handler& handler() const override { return config_->handler_of(publisher_); }
    bool has_roots() const override { return assembler_ != nullptr; }
    bool loads_trees() const override { return format_->needs().trees; }
    size_t max_document_size() const override;

    void estimate_roots(const Event& event, std::vector<uint64_t>& hashes) override;
    Roots find_roots(std::span<const Event* const> events, const std::string* fan_out) override;
    bool may_show(const Event& event) const override { return !refusal_to_show(event); }
    bool fails(const Event& event) const override;
    assemble::Page read_page(const store::BackfillJob& job, size_t rows) override;
    ChunkPtr revive(const Chunk& stored) override;

    uint64_t reserve_versions(size_t count) override;
    // With the active snapshot.
    Rendered render(std::span<const Unit> units, uint64_t first_version) override;
    // It shows nothing of a table that the owner may not read.
    store::DeadLetter dead_letter(const Unit& unit, std::string error,
                                  std::optional<std::string_view> message) override;

    sink::DatabaseSink& database_sink() override;
    std::unique_ptr<sink::NetworkSink> open_network_sink() override;

  private:
    std::optional<Error> refusal_to_show(const Event& event) const;

    catalog::ConfigPtr config_;
    const catalog::Publisher& publisher_;
    uint64_t stream_id_;
    const sink::SinkType& sink_type_;
    Options sink_options_;
    Options options_;
    std::vector<int32_t> entity_ids_;  // ascending
    std::vector<uint32_t> relids_;
    assemble::Masker masker_;
    std::unique_ptr<format::Format> format_;
    size_t bytes_per_unit_ = 0;
    std::unique_ptr<assemble::Assembler> assembler_;
    std::unique_ptr<assemble::Scan> scan_;
    int64_t scan_job_id_ = 0;
    std::unique_ptr<sink::DatabaseSink> database_sink_;
};

// Has `renderer` follow the present configuration, and takes the locks that keep DDL out. That may wait for
// DDL, so the configuration has to be the same afterwards. Where it is new, `renew` makes the renderer for
// it, or returns false, and then so does this.
bool lock_present_configuration(std::optional<Renderer>& renderer,
                                const std::function<bool(const catalog::ConfigPtr&)>& renew);

}  // namespace mdm::worker
