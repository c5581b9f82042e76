// The file sink: JSON Lines under mdm_events.file_directory. Another thread writes, since a disk can hang
// too.
#include <fcntl.h>

#include "core/error.h"
#include "core/text.h"
#include "sink/net/line_file.h"
#include "sink/net/names.h"
#include "sink/net/options.h"
#include "sink/net/payload_checks.h"
#include "sink/sink.h"

namespace mdm::sink {
namespace {

using namespace std::chrono_literals;

constexpr size_t longest_name = 200;  // leaves room for the time of rotation

struct Settings {
    std::string root;
    std::vector<std::string> below;
    uint64_t rotate_bytes = 0;
};

std::vector<std::string> path_parts(std::string_view path) {
    std::vector<std::string> parts;
    while (!path.empty()) {
        const std::string_view part = path.substr(0, path.find('/'));
        if (!part.empty() && part != ".") {
            parts.emplace_back(part);
        }
        path.remove_prefix(std::min(path.size(), part.size() + 1));
    }
    return parts;
}

Settings read_settings(const Options& options, const Host& host) {
    const std::string directory = options.text("directory").value_or("");
    Settings settings{
        host.file_directory, path_parts(directory),
        static_cast<uint64_t>(options.integer("rotate_bytes", int64_t{128} << 20, 1024, INT64_MAX))};
    options.refuse_unknown();
    if (settings.root.empty()) {
        throw Error(sqlstate::not_in_prerequisite_state,
                    "a file sink needs mdm_events.file_directory, which is not set",
                    "Set it to a directory that the server may write to, and reload the configuration.");
    }
    bool inside = std::ranges::find(settings.below, "..") == settings.below.end();
    if (directory.starts_with('/')) {
        const std::vector<std::string> root = path_parts(settings.root);
        const auto [in_root, in_below] = std::ranges::mismatch(root, settings.below);
        inside = inside && settings.root.starts_with('/') && in_root == root.end();
        settings.below.erase(settings.below.begin(), in_below);
    }
    if (!inside) {
        options.refuse("directory", "must lie inside mdm_events.file_directory",
                       R"(Give a path that is relative to it, without "..".)");
    }
    return settings;
}

class FileSink final : public NetworkSink {
  public:
    explicit FileSink(Settings settings) : settings_(std::move(settings)) {}

    std::optional<Duration> waits(std::vector<Socket>& sockets) override {
        if (!writing_ || ledger().failure()) {
            return std::nullopt;
        }
        sockets.push_back(writing_->socket());
        return slow_.passed() ? std::nullopt : std::optional(slow_.left());
    }

    std::string trouble() const override {
        return writing_ && slow_.passed() ? "a write is waiting for the disk, or for a lock on the file" : "";
    }

    // A lock on the file can be held for ever.
    bool may_yet_answer() const override { return trouble().empty(); }

  private:
    void advance() override {
        if (writing_ && writing_->done()) {
            writing_->take();
            writing_.reset();
            ledger().deliver_all_sent();
        }
        if (writing_ || ledger().next() == nullptr) {
            return;
        }
        std::map<std::string, std::vector<std::string_view>> by_target;
        while (Ledger::Item* item = ledger().next()) {
            by_target[item->target()].push_back(item->value());
            Ledger::mark_sent(*item);
        }
        slow_ = Countdown(5s);
        writing_.emplace([settings = settings_, by_target = std::move(by_target),
                          owner_of_values = shared_ledger()] {
            const Descriptor directory = open_directory(settings.root, settings.below);
            for (const auto& [target, values] : by_target) {
                append_lines(directory, portable_name(target, longest_name), values, settings.rotate_bytes);
            }
            return true;
        });
    }

    Settings settings_;
    std::optional<Background<bool>> writing_;
    Countdown slow_;
};

std::string probe(const Options& options, const Host& host, Duration /*timeout*/) {
    const Settings settings = read_settings(options, host);
    const std::string path =
        concat(settings.root, settings.below.empty() ? "" : "/", join(settings.below, "/"));
    const Descriptor directory = open_directory(settings.root, settings.below);
    if (::faccessat(directory.get(), ".", W_OK, 0) != 0) {
        const int error = errno;
        throw_system_error(concat("could not write to directory ", in_quotes(path)), error);
    }
    return concat("directory ", in_quotes(path), " is writable");
}

}  // namespace

extern const SinkType file_sink = {
    .name = "file",
    .check_sink = [](const Options& options, const Host& host) { read_settings(options, host); },
    .set_up = [](const Spec& spec) -> std::optional<ResolvedTarget> {
        require_json(spec);
        require_portable_target(spec.publisher, longest_name, "file name");
        return std::nullopt;
    },
    .open_network = [](const Spec& spec) -> std::unique_ptr<NetworkSink> {
        return std::make_unique<FileSink>(read_settings(spec.sink_options, spec.host));
    },
    .probe = probe,
};

}  // namespace mdm::sink
