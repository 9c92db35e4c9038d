//! Downloading debug files by build id, into the cache that gdb and elfutils also use.

use std::env;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use stallscope_types::BuildId;
use ureq::tls::{TlsConfig, TlsProvider};

use super::{Refusal, Root, Search};
use crate::elf::{Elf, ElfError};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// A whole download may take this many times as long as the server may take to answer.
const DOWNLOAD_FACTOR: u32 = 60;

/// A client for the servers in `DEBUGINFOD_URLS`.
#[derive(Debug)]
pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    timeout: Duration,
    agent: OnceLock<ureq::Agent>,
    announce: fn(&str),
}

#[derive(Debug)]
struct Server {
    url: String,
    /// A server that did not answer once is not waited for again.
    unreachable: AtomicBool,
}

impl Debuginfod {
    /// The client that the environment asks for, if any. `announce` is given each URL being downloaded.
    pub fn from_environment(announce: fn(&str)) -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        let server =
            |url: &str| Server { url: url.trim_end_matches('/').to_owned(), unreachable: false.into() };
        let servers: Vec<Server> =
            urls.split_whitespace().filter(|url| url.contains("://")).map(server).collect();
        let directory = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = directory("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache = directory("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches?.join("debuginfod_client")))?;
        let seconds = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|seconds| seconds.parse::<u16>().ok());
        let timeout =
            seconds.filter(|seconds| *seconds > 0).map_or(DEFAULT_TIMEOUT, |s| Duration::from_secs(s.into()));
        (!servers.is_empty()).then_some(Self { servers, cache, timeout, agent: OnceLock::new(), announce })
    }

    pub(super) fn fetch(
        &self,
        search: &mut Search,
        id: &BuildId,
        artifact: &str,
        check: impl Fn(&Elf) -> Result<(), Refusal>,
    ) {
        let cached = self.cache.join(format!("{id}/{artifact}"));
        // elfutils notes a miss as an empty file.
        if cached.metadata().is_ok_and(|status| status.len() > 0) {
            search.try_path(&Root::default(), &cached, &check);
        }
        for server in &self.servers {
            let url = format!("{}/buildid/{id}/{artifact}", server.url);
            search.try_with(&without_password(&url), || self.download(server, &url, &cached, &check));
        }
    }

    fn download(
        &self,
        server: &Server,
        url: &str,
        cached: &Path,
        check: impl Fn(&Elf) -> Result<(), Refusal>,
    ) -> Result<Elf, Refusal> {
        if server.unreachable.load(Relaxed) {
            return Err(Refusal::lacking("not asked, because the server failed earlier"));
        }
        let failed = |error: &dyn std::fmt::Display| {
            server.unreachable.store(true, Relaxed);
            Refusal::lacking(&error.to_string())
        };
        let response =
            self.agent.get_or_init(|| self.agent()).get(url).call().map_err(|error| match error {
                ureq::Error::StatusCode(404) => Refusal::lacking("not found"),
                ureq::Error::StatusCode(_) => Refusal::lacking(&error.to_string()),
                _ => failed(&error),
            })?;
        (self.announce)(&without_password(url));
        let unwritable = |error: io::Error| {
            Refusal::lacking(&format!("cannot write to {}: {error}", self.cache.display()))
        };
        let directory = cached.with_file_name("");
        let mut file = std::fs::create_dir_all(&directory)
            .and_then(|()| tempfile::NamedTempFile::new_in(&directory))
            .map_err(unwritable)?;
        io::copy(&mut response.into_body().into_reader(), &mut file).map_err(|error| failed(&error))?;
        let elf = Elf::open(file.reopen().map_err(ElfError::Io)?, cached.to_owned())?;
        check(&elf)?;
        file.persist(cached).map_err(|error| unwritable(error.error))?;
        Ok(elf)
    }

    fn agent(&self) -> ureq::Agent {
        #[expect(
            deprecated,
            reason = "the other provider takes minutes to compile, and the files are public"
        )]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().provider(TlsProvider::Rustls).unversioned_rustls_crypto_provider(crypto);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("stallscope/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(self.timeout))
            .timeout_connect(Some(self.timeout))
            .timeout_recv_response(Some(self.timeout))
            .timeout_recv_body(Some(self.timeout * DOWNLOAD_FACTOR));
        config.build().into()
    }
}

/// URLs end up in reports, which get passed around.
fn without_password(url: &str) -> String {
    match url.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
        Some((scheme, rest)) => format!("{scheme}://{rest}"),
        None => url.to_owned(),
    }
}
