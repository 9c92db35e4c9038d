//! `stallscope serve` on loopback, and a client of it.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use super::{Lab, Running};

pub(crate) struct Server {
    pub(crate) running: Running,
    pub(crate) address: String,
}

impl Server {
    pub(crate) fn start(lab: &Lab, flags: &str) -> Self {
        // The lab may hold a stand-in for a driver's library.
        Self::start_with(lab, "env LD_LIBRARY_PATH=.", flags)
    }

    /// Like `start`, with `prefix` before the command.
    pub(crate) fn start_with(lab: &Lab, prefix: &str, flags: &str) -> Self {
        let running =
            lab.start_until(&format!("{prefix} stallscope serve --listen 127.0.0.1:0 {flags}"), "Serving");
        let line = running.startup_output.lines().last().unwrap();
        Self { address: line.split('/').nth(2).unwrap().to_owned(), running }
    }

    pub(crate) fn metrics(&self) -> String {
        let (status, page) = get(&self.address, "/metrics").unwrap();
        assert_eq!(status, 200);
        page
    }

    /// The value of one `series`, which is a name without its prefix, and labels.
    pub(crate) fn metric(&self, series: &str) -> u64 {
        let (page, start) = (self.metrics(), format!("stallscope_{series} "));
        let value = page.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap_or_else(|| panic!("{series} is not in {page}")).parse().unwrap()
    }

    /// Ends it in good order, and returns what it has said.
    pub(crate) fn stop(mut self) -> String {
        self.running.signal(Signal::TERM);
        let (status, _, errors) = self.running.finish();
        assert_eq!(status, Some(0), "{errors}");
        errors
    }
}

pub(crate) fn send(address: &str, request: &str) -> Option<TcpStream> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.write_all(request.as_bytes()).ok().map(|()| stream)
}

pub(crate) fn answer(mut stream: TcpStream) -> Option<(u16, String)> {
    let mut bytes = Vec::new();
    // A server that refuses a request before it has read it all resets the connection after its answer.
    let _ = stream.read_to_end(&mut bytes);
    let text = String::from_utf8_lossy(&bytes);
    Some((text.split(' ').nth(1)?.parse().ok()?, text.split_once("\r\n\r\n")?.1.to_owned()))
}

pub(crate) fn get(address: &str, path: &str) -> Option<(u16, String)> {
    answer(send(address, &format!("GET {path} HTTP/1.0\r\n\r\n"))?)
}
