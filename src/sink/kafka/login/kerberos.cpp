// GSSAPI: a ticket from a keytab, with no kinit and no environment variable.
//
// librdkafka logs in through Cyrus SASL, which takes whatever ticket is the default. MIT Kerberos lets each
// thread name its default cache, and each of librdkafka's threads serves one handle. So every sink keeps its
// ticket in a memory cache of its own, and sinks with different principals can share a process.
#include <gssapi/gssapi_krb5.h>
#include <krb5.h>

#include <atomic>

#include "core/error.h"
#include "core/owned.h"
#include "core/secret_file.h"
#include "core/text.h"
#include "sink/kafka/login/method.h"
#include "sink/net/options.h"
#include "sink/net/peer_text.h"

namespace mdm::sink::kafka::login {
namespace {

using KerberosContext = Owned<std::remove_pointer_t<krb5_context>, krb5_free_context>;

// What the library makes is freed through the context that made it.
template <typename Value, auto release>
class InContext {
  public:
    explicit InContext(krb5_context context) : context_(context) {}
    InContext(const InContext&) = delete;
    InContext& operator=(const InContext&) = delete;
    ~InContext() {
        if (value_ != nullptr) {
            release(context_, value_);
        }
    }

    Value get() const { return value_; }
    Value* out() { return &value_; }

  private:
    krb5_context context_;
    Value value_ = nullptr;
};

constexpr std::string_view kdc_hint =
    "Check the realm and its KDCs in /etc/krb5.conf, or in the file that the server's KRB5_CONFIG names.";

std::string_view hint_for_kerberos(krb5_error_code code) {
    switch (code) {
        case KRB5KDC_ERR_C_PRINCIPAL_UNKNOWN:
        case KRB5_PARSE_MALFORMED:
        case KRB5_CONFIG_NODEFREALM:
            return R"(Check "sasl.kerberos.principal". Write it as name@REALM: letter case matters.)";
        case KRB5_KT_NOTFOUND:
        case KRB5_KT_END:
        case KRB5_KT_FORMAT:
        case KRB5_KEYTAB_BADVNO:
            return R"(Check with "klist -k" that the file is a keytab and holds this principal.)";
        case KRB5KDC_ERR_PREAUTH_FAILED:
        case KRB5_PREAUTH_FAILED:
        case KRB5KRB_AP_ERR_BAD_INTEGRITY:
            return "The keytab's key is not the one that the KDC has. Export the keytab again.";
        case KRB5KDC_ERR_CLIENT_REVOKED:
        case KRB5KDC_ERR_NAME_EXP:
        case KRB5KDC_ERR_KEY_EXP:
            return "Ask the realm's administrator to unlock or renew the principal.";
        case KRB5KRB_AP_ERR_SKEW:
            return "Set this server's clock by the KDC's.";
        default:
            return kdc_hint;
    }
}

class Kerberos final : public Method {
  public:
    Kerberos(const Options& options, const Host& host)
        : principal_(trimmed(options.required_text("sasl.kerberos.principal"))),
          keytab_(secret_file(options, "sasl.kerberos.keytab_file", host)) {
        static std::atomic<uint64_t> caches = 0;
        cache_name_ = concat("MEMORY:mdm_events-", ++caches);
    }

    // The library has its own timeouts for a KDC, and no way to set others.
    Grant obtain(Duration /*timeout*/) override {
        keytab_.read();  // for the usual error, which the library would blur
        if (!context_) {
            krb5_context made = nullptr;
            check(krb5_init_context(&made));
            context_.reset(made);
        }
        krb5_context context = context_.get();
        if (!cache_ || cache_->get() == nullptr) {
            check(krb5_cc_resolve(context, cache_name_.c_str(), cache_.emplace(context).out()));
        }
        InContext<krb5_principal, krb5_free_principal> client(context);
        check(krb5_parse_name(context, principal_.c_str(), client.out()));
        InContext<krb5_keytab, krb5_kt_close> keytab(context);
        check(krb5_kt_resolve(context, ("FILE:" + keytab_.path).c_str(), keytab.out()));
        // Later, the library would report a file that is no keytab as a wrong key.
        krb5_keytab_entry key{};
        check(krb5_kt_get_entry(context, keytab.get(), client.get(), 0, 0, &key));
        krb5_free_keytab_entry_contents(context, &key);

        InContext<krb5_get_init_creds_opt*, krb5_get_init_creds_opt_free> request(context);
        check(krb5_get_init_creds_opt_alloc(context, request.out()));
        check(krb5_get_init_creds_opt_set_out_ccache(context, request.get(), cache_->get()));

        krb5_creds ticket{};
        check(krb5_get_init_creds_keytab(context, &ticket, client.get(), keytab.get(), 0, nullptr,
                                         request.get()));
        // Unsigned, these times hold beyond 2038.
        const uint32_t life =
            static_cast<uint32_t>(ticket.times.endtime) - static_cast<uint32_t>(ticket.times.authtime);
        krb5_free_cred_contents(context, &ticket);
        return {.life = std::chrono::seconds(life)};
    }

    Source source() const override { return {"the KDC for " + in_quotes(principal_), std::string(kdc_hint)}; }
    std::string refusal_hint(std::string_view cause) const override {
        if (cause.find("No worthy mechs") != std::string_view::npos) {
            return "Install Cyrus SASL's GSSAPI module: on Debian, libsasl2-modules-gssapi-mit.";
        }
        return R"(Check that the broker's principal is "sasl.kerberos.service.name", a slash and the broker's )"
               "host name, and that the listener offers GSSAPI.";
    }

    bool prepare_thread() const noexcept override {
        OM_uint32 minor = 0;
        return gss_krb5_ccache_name(&minor, cache_name_.c_str(), nullptr) == GSS_S_COMPLETE;
    }

  private:
    void check(krb5_error_code code) const {
        if (code == 0) {
            return;
        }
        InContext<const char*, krb5_free_error_message> cause(context_.get());
        *cause.out() = krb5_get_error_message(context_.get(), code);
        throw Error(sqlstate::io_error,
                    concat("could not get a Kerberos ticket for ", in_quotes(principal_), " with keytab ",
                           in_quotes(keytab_.name), ": ", printable(cause.get())),
                    std::string(hint_for_kerberos(code)));
    }

    std::string principal_;
    SecretFile keytab_;
    std::string cache_name_;
    KerberosContext context_;
    std::optional<InContext<krb5_ccache, krb5_cc_destroy>> cache_;
};

}  // namespace

std::shared_ptr<Method> read_kerberos(const Options& options, const Host& host) {
    return std::make_shared<Kerberos>(options, host);
}

}  // namespace mdm::sink::kafka::login
