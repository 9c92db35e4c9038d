//! Names and lines from wherever a build has put them.

use crate::support::{FOREVER, Lab, Report, free_port, wait_until};

const INLINED: &str = "main;geo::Mesh<float>::refine;geo::churn";
const SPLIT: &str = "objcopy --only-keep-debug app app.debug; strip app";
/// Sets `$place` to where a build-id directory keeps `app`.
const PLACE: &str =
    "id=$(readelf -n app | sed -n 's/.*Build ID: //p'); place=.build-id/$(echo $id | sed 's|..|&/|')";

fn lab_with(flags: &str, steps: &str) -> Lab {
    let lab = Lab::new();
    match flags.contains("-gsplit-dwarf") {
        true => lab.build_in_place("shares.cpp", "app", flags),
        false => lab.build("shares.cpp", "app", flags),
    }
    lab.sh(steps);
    lab
}

#[track_caller]
fn assert_has_inlines(report: &Report) {
    assert!(report.share_with(INLINED) > 0.3, "{}\n{:#}", report.folded, report.quality);
}

#[test]
fn each_layout_of_debug_information_is_read() {
    needs!("sampling", "c++", "dwz", "dwp");
    let link = format!("{SPLIT}; objcopy --add-gnu-debuglink=app.debug app");
    for (flags, steps) in [
        ("", link.as_str()),
        ("-Wl,--build-id=none", &format!("{link}; mkdir .debug; mv app.debug .debug")),
        ("-gz=zlib", ""),
        ("", "objcopy --compress-debug-sections=zlib-gnu app"),
        ("", "objcopy --compress-debug-sections=zstd app"),
        ("", "cp app twin; dwz -m common.dwz -M common.dwz app twin; readelf -S app | grep -q debugaltlink"),
        ("-gsplit-dwarf", ""),
        ("-gsplit-dwarf -gdwarf-4", "dwp -e app; rm *.dwo"),
    ] {
        let report = lab_with(flags, steps).record("-- ./app 200");
        assert!(
            report.share_with(INLINED) > 0.3,
            "{flags} {steps}:\n{}\n{:#}",
            report.folded,
            report.quality
        );
    }
}

#[test]
fn missing_parts_of_dwarf_are_reported_and_can_be_given_later() {
    needs!("sampling", "c++", "dwz");
    for (flags, steps, missing) in [
        (
            "",
            "cp app twin; dwz -m common.dwz -M common.dwz app twin; mkdir away; mv common.dwz away",
            "common.dwz",
        ),
        ("-gsplit-dwarf", "mkdir away; mv *.dwo away", ".dwo"),
    ] {
        let lab = lab_with(flags, steps);
        let report = lab.record("-- ./app 200");
        assert!(report.hot["warnings"].to_string().contains(missing), "{}", report.hot["warnings"]);
        assert!(report.share("geo::Mesh<float>::refine") > 0.3);
        assert_has_inlines(&lab.report("r.rawdata --symbols away"));
    }
}

#[test]
fn mini_debug_info_names_local_functions() {
    needs!("sampling", "c++", "xz");
    let lab = lab_with(
        "",
        &format!(
            "{SPLIT}; strip -g app.debug; xz app.debug; objcopy --add-section .gnu_debugdata=app.debug.xz app"
        ),
    );
    assert!(lab.record("-- ./app 200").share("geo::Mesh<float>::refine") > 0.3);
}

#[test]
fn a_containers_build_id_directory_is_searched() {
    needs!("namespaces", "c++");
    let lab = lab_with(
        "",
        &format!("{SPLIT}; {PLACE}; mkdir -p debug/$(dirname $place); mv app.debug debug/$place.debug"),
    );
    let target = lab.start(&format!(
        "unshare -m sh -c 'mount --bind debug /usr/lib/debug; echo on; exec ./app {FOREVER}'"
    ));
    assert_has_inlines(&lab.attach("", target.pid()));
}

#[test]
fn a_stale_debug_file_is_refused_and_the_right_one_names_the_recording_later() {
    needs!("sampling", "c++");
    let lab = lab_with(
        "-fuse-ld=lld",
        &format!(
            "{SPLIT}; objcopy --add-gnu-debuglink=app.debug app; mkdir -p deep/er; mv app.debug deep/er/any-name"
        ),
    );
    lab.build("shares.cpp", "app.debug", "-O1");
    let report = lab.record("-- ./app 300");
    let miss = report.miss("stripped").unwrap();
    assert!(
        report.unnamed("stripped") > 0.9
            && miss["module"] == "app"
            && miss["fix"].as_str().unwrap().contains("--symbols")
    );
    assert!(miss["searched"].to_string().contains("app.debug\",\"outcome\":\"another build"), "{miss:#}");
    assert!(lab.sh("stallscope report r.rawdata").contains("of the samples have no name"));
    lab.sh("rm app");
    assert_has_inlines(&lab.report("r.rawdata --symbols deep"));
}

#[test]
fn a_stripped_library_is_grouped_by_function_and_no_neighbour_is_blamed() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build_calls("");
    let start = lab.sh("nm libwork.so | sed -n 's/^0*\\(.*\\) t hidden_spin/\\1/p'; strip libwork.so");
    let target = lab.start(&format!("./calls {FOREVER} library"));
    let report = lab.attach("", target.pid());
    report.assert_mostly(&format!("library_function;libwork.so+0x{}", start.trim()));
    assert!(report.function("exported_neighbour").is_none());
}

#[test]
fn a_fifo_in_the_place_of_a_debug_file_does_not_hang() {
    needs!("sampling", "c++");
    let lab = lab_with(
        "",
        &format!("{SPLIT}; objcopy --add-gnu-debuglink=app.debug app; rm app.debug; mkfifo app.debug"),
    );
    lab.record("-- ./app 200");
    let report = lab.report("r.rawdata --symbols .");
    assert!(report.miss("stripped").unwrap()["searched"].to_string().contains("not a regular file"));
}

#[test]
fn a_link_to_a_debug_file_that_the_target_may_not_read_is_refused() {
    needs!("root", "c++");
    let hide = "mkdir -m 700 private; mv app.debug private; ln -s private/app.debug .";
    let lab = lab_with("", &format!("{SPLIT}; objcopy --add-gnu-debuglink=app.debug app; {hide}"));
    let target = lab.start(&format!("{} sh -c 'echo on; exec ./app {FOREVER}'", crate::support::AS_NOBODY));
    let report = lab.attach("", target.pid());
    assert!(report.unnamed("stripped") > 0.9 && !report.folded.contains("geo::"), "{}", report.folded);
}

#[test]
fn a_damaged_debug_file_gives_an_offset_and_never_a_crash() {
    needs!("sampling", "c++");
    let lab = lab_with("", "mkdir given; cp app whole; strip app");
    lab.record("-- ./app 100");
    let whole = std::fs::read(lab.path("whole")).unwrap();
    lab.sh("rm app; head -c 14000 whole > given/app");
    let cut = lab.report("r.rawdata --symbols given");
    assert!(cut.quality.to_string().contains("table of sections at byte"), "{:#}", cut.quality);
    for round in 0..150 {
        let mut bytes = whole.clone();
        // Headers at the two ends, and everything else in strides.
        let places = (0..12).map(|hit| {
            (round * 131 + hit * 977) * [1, 7, 61][round % 3] % [800, whole.len(), 2600][round % 3]
        });
        places.for_each(|at| {
            bytes[if round % 3 == 2 { whole.len() - 1 - at } else { at }] = [0xff, 0x7f, 0][at % 3]
        });
        std::fs::write(lab.path("given/app"), bytes).unwrap();
        lab.sh("stallscope report -t tree r.rawdata --symbols given");
    }
}

#[test]
fn debuginfod_is_asked_only_by_reports_and_its_answer_is_cached() {
    needs!("sampling", "c++", "debuginfod");
    let lab = lab_with("", &format!("{SPLIT}; mkdir served; mv app.debug served"));
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = lab.start(&format!("sh -c 'echo on; exec debuginfod -F served -d index -p {port} 2> log'"));
    let asking = format!("DEBUGINFOD_URLS=http://127.0.0.1:{port}");
    lab.sh(&format!("{asking} stallscope record -o r.rawdata --report -- ./app 200"));
    assert!(lab.report("r.rawdata").unnamed("stripped") > 0.9 && !lab.path("downloads").exists());
    wait_until("the server has the file", || {
        lab.sh(&format!("{asking} stallscope report r.rawdata")).contains("geo::")
    });
    drop(server);
    assert_has_inlines(&lab.report_with(&asking, "r.rawdata"));
}

#[test]
fn a_silent_debuginfod_server_times_out() {
    needs!("sampling", "c++");
    let lab = lab_with("", "strip app");
    lab.record("-- ./app 100");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let asking = format!(
        "DEBUGINFOD_TIMEOUT=1 DEBUGINFOD_RETRY_LIMIT=0 DEBUGINFOD_URLS=http://user:secret@{}",
        silent.local_addr().unwrap()
    );
    let quality = lab.sh(&format!("{asking} stallscope report -t quality --json r.rawdata"));
    assert!(
        (quality.contains("timeout") || quality.contains("failed earlier")) && !quality.contains("secret"),
        "{quality}"
    );
}

#[test]
fn debuginfod_trusts_the_systems_certificates_and_no_others() {
    needs!("sampling", "c++", "openssl");
    let lab = lab_with("", SPLIT);
    let port = free_port();
    lab.sh("served=served/buildid/$(readelf -n app | awk '/Build ID/ { print $3 }'); mkdir -p $served; mv app.debug $served/debuginfo
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out certificate \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
    lab.record("-- ./app 100");
    let _server = lab.start(&format!("sh -c 'cd served; exec openssl s_server -WWW -accept 127.0.0.1:{port} -key ../key -cert ../certificate'"));
    let asking = format!("DEBUGINFOD_URLS=https://127.0.0.1:{port}");
    let is_named = |settings: &str| {
        lab.sh(&format!("{settings} {asking} stallscope report r.rawdata")).contains("geo::")
    };
    wait_until("the server listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    assert!(!is_named("") && is_named("SSL_CERT_FILE=certificate"));
}
