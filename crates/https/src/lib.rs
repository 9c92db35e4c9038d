//! What all of our HTTP clients have in common.
//!
//! This crate is internal to stallscope and has no stable API.

#![forbid(unsafe_code)]

use std::sync::Arc;

use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, TlsConfig, TlsProvider};
use ureq::typestate::AgentScope;

/// The settings of a client that says who it is, and trusts the system's certificates.
pub fn client() -> ConfigBuilder<AgentScope> {
    #[expect(deprecated, reason = "the other provider takes minutes to compile")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let trusted = rustls_native_certs::load_native_certs().certs;
    let trusted = trusted.iter().map(|der| Certificate::from_der(der).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(trusted.into())
        .provider(TlsProvider::Rustls)
        .unversioned_rustls_crypto_provider(crypto);
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("stallscope/", env!("CARGO_PKG_VERSION")))
}
