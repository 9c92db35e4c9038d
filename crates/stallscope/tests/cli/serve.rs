//! The server, on loopback, with the programs that fleets use as its clients.

use std::fs;
use std::io::Write;
use std::net::TcpListener;

use serde_json::Value;

use crate::support::server::{Server, answer, get, send};
use crate::support::{Container, FOREVER, Lab, wait_until};

fn with_spinner() -> (Lab, String) {
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    (lab, format!("./spin {FOREVER}"))
}

#[test]
fn prometheus_scrapes_us_and_finds_the_victim_whatever_its_name() {
    needs!("root", "prometheus", "promtool");
    let (lab, hog) = with_spinner();
    let (mut victim, mut other) = (Container::new(&lab, b"a\"b\\n}\xff"), Container::new(&lab, "scraped"));
    victim.run(&lab, &hog);
    other.run(&lab, &hog);
    let server = Server::start(&lab, "-e task-clock");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    fs::write(lab.path("config"), format!("scrape_configs: [{{job_name: fleet, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}]", server.address)).unwrap();
    let _prometheus = lab.spawn(&format!(
        "exec prometheus --config.file=config --storage.tsdb.path=data --web.listen-address={address} 2> log"
    ));
    let value = |query: &str| {
        let query: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let reply: Value =
            serde_json::from_str(&get(&address, &format!("/api/v1/query?query={query}"))?.1).ok()?;
        reply["data"]["result"].as_array()?.iter().find(|row| row["metric"]["cgroup"] == victim.path)?["value"][1].as_str()?.parse::<f64>().ok()
    };
    wait_until("the victim's waits show", || {
        value("histogram_quantile(0.9, rate(stallscope_sched_wait_seconds_bucket[1m]))") > Some(0.0005)
    });
    wait_until("its culprit shows", || {
        value(&format!("rate(stallscope_sched_waited_behind_seconds_total{{culprit='{}'}}[3s])", other.path))
            > Some(0.05)
    });
    wait_until("its events show", || {
        value("rate(stallscope_events_total{event='task-clock'}[3s])")
            .is_some_and(|rate| (0.5e8..6e8).contains(&rate))
    });
    assert_eq!(value("stallscope_sched_throttled_seconds_total"), Some(0.0));

    fs::write(lab.path("page"), server.metrics()).unwrap();
    assert_eq!(lab.expect(0, "promtool check metrics < page"), (String::new(), String::new()));
    server.stop();
}

#[test]
fn the_alerts_fire_for_a_neighbour_and_a_quota() {
    needs!("promtool");
    Lab::new().sh("promtool test rules \"$W/../../../../deploy/alerts.test.yml\"");
}

#[test]
fn series_are_capped_and_expire_with_their_cgroups() {
    needs!("root");
    let (lab, hog) = with_spinner();
    let mut container = Container::new(&lab, "expires");
    container.run(&lab, &hog);
    container.run(&lab, &hog);
    let (server, capped) =
        (Server::start(&lab, "--expire 0.2 -e page-faults"), Server::start(&lab, "--max-cgroups 1"));
    let label = format!("\"{}\"", container.path);
    wait_until("it is counted", || {
        server.metrics().contains(&format!("stallscope_events_total{{cgroup={label}"))
    });
    wait_until("a second cgroup has waited", || capped.metrics().contains("cgroup=\"other\""));
    assert_eq!(capped.metrics().matches("stallscope_sched_wait_seconds_count").count(), 2);
    drop(container);
    let mut container = Container::new(&lab, "expires");
    let faults = || {
        server
            .metrics()
            .lines()
            .find(|line| line.starts_with("stallscope_events_total") && line.contains(&label))
            .map(str::to_owned)
    };
    container.run(&lab, "sh -c 'echo; while sleep 0.01; do :; done'");
    let before = faults();
    wait_until("the new cgroup of that name is counted", || faults() != before);
    drop(container);
    wait_until("it has expired", || !server.metrics().contains(&label));
}

#[test]
fn pprof_reads_a_profile_of_the_machine_or_a_cgroup_and_an_export() {
    needs!("root", "go");
    let (lab, hog) = with_spinner();
    let mut container = Container::new(&lab, "profiled");
    let pid = container.run(&lab, &hog);
    let server = Server::start(&lab, "--profiles");
    let pprof = |arguments: &str| lab.sh(&format!("GOCACHE=\"$PWD/go-cache\" go tool pprof {arguments}"));
    let url = format!("http://{}/debug/pprof/profile?seconds=2", server.address);
    let (machine, cgroup) =
        (pprof(&format!("-traces '{url}'")), pprof(&format!("-top '{url}&cgroup={}'", container.path)));
    assert!(machine.contains(&format!("pid:  {pid}")) && machine.contains("middle"), "{machine}");
    assert!(
        cgroup.contains("Type: cpu")
            && cgroup.lines().any(|line| line.contains("100%") && line.ends_with(" outer")),
        "{cgroup}"
    );

    let profile = lab.record(&format!("-t 0 -d 0.5 -p {pid}"));
    lab.sh("stallscope export --format pprof -o out.pb.gz r.rawdata");
    let top = pprof("-top -lines -sample_index samples out.pb.gz");
    assert!(
        top.contains(&format!("of {} total", profile.hot["samples"])) && top.contains("spin.c:6"),
        "{top}"
    );
}

#[test]
fn requests_beyond_the_limits_are_refused_and_the_server_goes_on() {
    needs!("root");
    let lab = Lab::new().mostly_asleep();
    let (server, plain) = (Server::start(&lab, "--profiles"), Server::start(&lab, ""));
    let profile = |query: &str| get(&server.address, &format!("/debug/pprof/profile?{query}")).unwrap().0;
    assert_eq!(
        ["seconds=121", "seconds=0", "cgrop=/", "cgroup=/../..", "cgroup=/no/such"].map(profile),
        [400, 400, 400, 400, 404]
    );
    assert!(get(&plain.address, "/debug/pprof/profile").unwrap().1.contains("--profiles"));
    for (request, status) in [
        ("POST /metrics HTTP/1.0\r\n\r\n".to_owned(), 405),
        (format!("GET / HTTP/1.0\r\nLong: {}\r\n\r\n", "x".repeat(40_000)), 431),
        ("\0\r\n\r\n".to_owned(), 400),
    ] {
        assert_eq!(answer(send(&server.address, &request).unwrap()).unwrap().0, status);
    }

    let long =
        [(); 2].map(|()| send(&server.address, "GET /debug/pprof/profile?seconds=100 HTTP/1.0\r\n\r\n"));
    assert_eq!(
        (server.metrics().contains("stallscope_lost_records_total"), profile("seconds=0.1")),
        (true, 429)
    );
    drop(long);
    wait_until("the abandoned profiles have stopped", || profile("seconds=0.1") == 200);

    let (_, errors) = lab.expect(1, &format!("stallscope serve --listen {}", server.address));
    assert!(errors.contains("--listen"), "{errors}");
    assert!(lab.expect(1, "stallscope serve --listen 127.0.0.1:0 -e page-fualts").1.contains("did you mean"));
}

/// A server that made the scrape wait for a place would have closed the newest of them by then.
#[test]
fn a_scrape_is_answered_while_idle_connections_are_still_open() {
    let lab = Lab::new();
    let server = Server::start(&lab, "");
    for count in [150, 600] {
        let mut idle = Vec::from_iter((0..count).map(|_| send(&server.address, "GET /").unwrap()));
        server.metrics();
        for mut stream in idle.split_off(count - 150).into_iter().step_by(149) {
            stream.write_all(b" HTTP/1.0\r\n\r\n").unwrap();
            assert_eq!(answer(stream).unwrap().0, 200);
        }
    }
}

#[test]
fn gpus_are_gauges() {
    needs!("promtool");
    let lab = crate::gpu_devices::with_nvml();
    let server = Server::start(&lab, "");
    let labels = r#"{gpu="0000:1a:00.0",model="Stand-in \"1\"""#;
    wait_until("a reading is served", || {
        server
            .metrics()
            .contains(&format!("stallscope_gpu_utilization_ratio{labels},part=\"sm_active\"}} 0.1\n"))
    });
    let page = server.metrics();
    assert!(page.contains(&format!("stallscope_gpu_power_watts{labels}}} 250.5\n")), "{page}");
    fs::write(lab.path("page"), page).unwrap();
    lab.sh("promtool check metrics < page");
    assert!(!Server::start(&lab, "--no-gpu").metrics().contains("stallscope_gpu"));
}
