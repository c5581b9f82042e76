// The one exception type. It carries what an SQL error carries, in UTF-8.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace mdm {

namespace sqlstate {
inline constexpr std::string_view feature_not_supported = "0A000";
inline constexpr std::string_view data_exception = "22000";
inline constexpr std::string_view null_value_not_allowed = "22004";
inline constexpr std::string_view character_not_in_repertoire = "22021";
inline constexpr std::string_view invalid_parameter_value = "22023";
inline constexpr std::string_view foreign_key_violation = "23503";
inline constexpr std::string_view active_sql_transaction = "25001";
inline constexpr std::string_view dependent_objects_still_exist = "2BP01";
inline constexpr std::string_view invalid_schema_name = "3F000";
inline constexpr std::string_view deadlock_detected = "40P01";
inline constexpr std::string_view insufficient_privilege = "42501";
inline constexpr std::string_view syntax_error = "42601";
inline constexpr std::string_view invalid_name = "42602";
inline constexpr std::string_view name_too_long = "42622";
inline constexpr std::string_view duplicate_column = "42701";
inline constexpr std::string_view ambiguous_column = "42702";
inline constexpr std::string_view undefined_column = "42703";
inline constexpr std::string_view undefined_object = "42704";
inline constexpr std::string_view duplicate_object = "42710";
inline constexpr std::string_view datatype_mismatch = "42804";
inline constexpr std::string_view wrong_object_type = "42809";
inline constexpr std::string_view invalid_foreign_key = "42830";
inline constexpr std::string_view undefined_function = "42883";
inline constexpr std::string_view undefined_table = "42P01";
inline constexpr std::string_view out_of_memory = "53200";
inline constexpr std::string_view program_limit_exceeded = "54000";
inline constexpr std::string_view not_in_prerequisite_state = "55000";
inline constexpr std::string_view lock_not_available = "55P03";
inline constexpr std::string_view query_canceled = "57014";
inline constexpr std::string_view io_error = "58030";
inline constexpr std::string_view internal_error = "XX000";
inline constexpr std::string_view data_corrupted = "XX001";
}  // namespace sqlstate

class Error : public std::exception {
  public:
    Error(std::string_view code, std::string message, std::string hint = {}, std::string detail = {})
        : code_(code), message_(std::move(message)), hint_(std::move(hint)), detail_(std::move(detail)) {}

    const char* what() const noexcept override { return message_.c_str(); }
    const std::string& code() const { return code_; }
    const std::string& message() const { return message_; }
    const std::string& hint() const { return hint_; }
    const std::string& detail() const { return detail_; }

    // True where the data is at fault, so that trying again cannot help.
    bool permanent() const {
        return code_.starts_with("22") || code_.starts_with("23") || code_.starts_with("54");
    }

  private:
    std::string code_;
    std::string message_;
    std::string hint_;
    std::string detail_;
};

// With its detail and its hint, for status and dead letters.
inline std::string describe(const Error& error) {
    std::string text = error.message();
    for (const std::string* more : {&error.detail(), &error.hint()}) {
        text += more->empty() ? "" : (text.ends_with('.') ? " " : ". ") + *more;
    }
    return text;
}

}  // namespace mdm
