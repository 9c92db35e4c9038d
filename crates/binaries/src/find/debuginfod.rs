//! Downloading debug files by build id, into the cache that gdb and elfutils also use.

use std::env;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use stallscope_types::BuildId;

use super::{Rejection, Root, Search};
use crate::elf::{Elf, ElfError};

/// As in elfutils. A server may need this long to unpack a large package.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
const DEFAULT_RETRIES: u8 = 2;
/// A whole download may take this many times as long as the server may take to answer.
const DOWNLOAD_FACTOR: u32 = 60;

/// A client for the servers in `DEBUGINFOD_URLS`.
#[derive(Debug)]
pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    timeout: Option<Duration>,
    retries: u8,
    agent: OnceLock<ureq::Agent>,
    announce: fn(&str),
}

#[derive(Debug)]
struct Server {
    url: String,
    /// A server that did not answer however often it was asked is not waited for again.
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
        let number = |name: &str| env::var(name).ok().and_then(|text| text.trim().parse::<i32>().ok());
        let limit = |seconds: i32| (seconds > 0).then(|| Duration::from_secs(seconds.unsigned_abs().into()));
        let timeout = number("DEBUGINFOD_TIMEOUT").map_or(Some(DEFAULT_TIMEOUT), limit);
        let retries =
            number("DEBUGINFOD_RETRY_LIMIT").map_or(DEFAULT_RETRIES, |count| count.clamp(0, 255) as u8);
        (!servers.is_empty()).then_some(Self {
            servers,
            cache,
            timeout,
            retries,
            agent: OnceLock::new(),
            announce,
        })
    }

    pub(super) fn fetch(
        &self,
        search: &mut Search,
        id: &BuildId,
        artifact: &str,
        check: impl Fn(&Elf) -> Result<(), Rejection>,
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
        check: impl Fn(&Elf) -> Result<(), Rejection>,
    ) -> Result<Elf, Rejection> {
        if server.unreachable.load(Relaxed) {
            return Err(Rejection::lacking("not asked, because the server failed earlier"));
        }
        let ask = || self.agent.get_or_init(|| self.agent()).get(url).call();
        let is_final = |answer: &Result<_, _>| matches!(answer, Ok(_) | Err(ureq::Error::StatusCode(..500)));
        let answer = std::iter::repeat_with(ask).take(self.retries.into()).find(is_final).unwrap_or_else(ask);
        let response = answer.map_err(|error| {
            server.unreachable.store(!matches!(error, ureq::Error::StatusCode(_)), Relaxed);
            match error {
                ureq::Error::StatusCode(404) => Rejection::lacking("not found"),
                _ => Rejection::lacking(&error.to_string()),
            }
        })?;
        (self.announce)(&without_password(url));
        let unwritable = |error: io::Error| {
            Rejection::lacking(&format!("cannot write to {}: {error}", self.cache.display()))
        };
        let directory = cached.with_file_name("");
        let mut file = std::fs::create_dir_all(&directory)
            .and_then(|()| tempfile::NamedTempFile::new_in(&directory))
            .map_err(unwritable)?;
        io::copy(&mut response.into_body().into_reader(), &mut file).map_err(ElfError::Io)?;
        let elf = Elf::open(file.reopen().map_err(ElfError::Io)?, cached.to_owned())?;
        check(&elf)?;
        file.persist(cached).map_err(|error| unwritable(error.error))?;
        Ok(elf)
    }

    fn agent(&self) -> ureq::Agent {
        let config = stallscope_https::client()
            .timeout_resolve(self.timeout)
            .timeout_connect(self.timeout)
            .timeout_recv_response(self.timeout)
            .timeout_recv_body(self.timeout.map(|timeout| timeout * DOWNLOAD_FACTOR));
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
