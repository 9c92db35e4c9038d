//! Routes, and the limits on what a client may take.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use stallscope_present::printable;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use super::profile::{LONGEST_PROFILE, Profiler, Refusal};

/// Beyond these, the oldest connection that is not waiting for a profile is closed.
const MAX_CONNECTIONS: usize = 256;
const LARGEST_REQUEST: usize = 16 << 10;
/// A client has this long to send its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// Any answer is made and read within this time.
const LONGEST_CONNECTION: Duration = LONGEST_PROFILE.saturating_add(Duration::from_secs(30));
const TEXT: &str = "text/plain; charset=utf-8";

/// Where to send the page of metrics.
pub(super) type Scrape = oneshot::Sender<Bytes>;

struct Routes {
    scrapes: Sender<Scrape>,
    profiler: Option<Profiler>,
}

/// Answers requests on a thread of its own, for as long as the program runs.
pub(super) fn start(
    listener: std::net::TcpListener,
    scrapes: Sender<Scrape>,
    profiler: Option<Profiler>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let routes = Arc::new(Routes { scrapes, profiler });
    std::thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(accept(listener, routes)))
        .map(drop)
}

/// A connection's task, and whether a profile is being taken for it.
type Connection = (AbortHandle, Arc<AtomicBool>);

async fn accept(listener: TcpListener, routes: Arc<Routes>) {
    let mut open: Vec<Connection> = Vec::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, it would fail again at once.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.iter().position(|(_, awaits_profile)| !awaits_profile.load(Relaxed))
        {
            open.remove(oldest).0.abort();
        }
        let (routes, awaits_profile) = (Arc::clone(&routes), Arc::<AtomicBool>::default());
        let own_flag = Arc::clone(&awaits_profile);
        let task = tokio::spawn(async move {
            let service =
                service_fn(|request| async { Ok::<_, Infallible>(routes.answer(request, &own_flag).await) });
            // One request for each connection, so that idle ones take no place.
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(LARGEST_REQUEST)
                .timer(TokioTimer::new())
                .header_read_timeout(REQUEST_TIMEOUT)
                .serve_connection(TokioIo::new(stream), service);
            // A client that breaks off or misbehaves harms only itself.
            let _ = tokio::time::timeout(LONGEST_CONNECTION, connection).await;
        });
        open.push((task.abort_handle(), awaits_profile));
    }
}

fn response(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().extend(
        [(CONTENT_TYPE, kind), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (ALLOW, "GET, HEAD")]
            .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}

fn refusal(status: StatusCode, cause: &str) -> Response<Full<Bytes>> {
    let mut response = response(status, TEXT, format!("{}\n", printable(cause)));
    // Without this, `go tool pprof` shows only the status.
    response.headers_mut().insert("x-go-pprof", HeaderValue::from_static("1"));
    response
}

impl Routes {
    async fn answer(&self, request: Request<Incoming>, awaits_profile: &AtomicBool) -> Response<Full<Bytes>> {
        match (request.uri().path(), &self.profiler) {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                refusal(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are answered")
            }
            ("/", _) => response(StatusCode::OK, TEXT, "stallscope: see /metrics\n"),
            ("/metrics", _) => {
                let (scrape, page) = oneshot::channel();
                let _ = self.scrapes.send(scrape);
                page.await.map_or_else(
                    |_| refusal(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping"),
                    |page| response(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", page),
                )
            }
            ("/debug/pprof/profile", Some(profiler)) => {
                awaits_profile.store(true, Relaxed);
                let profile = profiler.take(request.uri().query().unwrap_or_default()).await;
                awaits_profile.store(false, Relaxed);
                match profile {
                    Ok(profile) => response(StatusCode::OK, "application/octet-stream", profile),
                    Err(Refusal(status, cause)) => refusal(status, &cause),
                }
            }
            ("/debug/pprof/profile", None) => {
                refusal(StatusCode::NOT_FOUND, "profiles are off; start the server with --profiles")
            }
            _ => refusal(StatusCode::NOT_FOUND, "there is no such page; see /metrics"),
        }
    }
}
