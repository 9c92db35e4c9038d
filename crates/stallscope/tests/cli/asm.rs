//! Instructions beside their source.

use std::fs;

use serde_json::Value;

use crate::support::{AS_NOBODY, Lab};

/// A lab with a recording of a program that was built from a copy of its source.
fn recorded() -> Lab {
    let lab = Lab::new();
    lab.sh(r#"cp "$W/planted.c" "$W/spin.h" .; touch -d yesterday planted.c; cc -O2 -g -D_GNU_SOURCE -pthread planted.c -o planted"#);
    lab.record("-- ./planted function");
    lab
}

fn instructions(lab: &Lab, arguments: &str) -> Vec<Value> {
    let view = lab.json(&format!("stallscope report -t asm --json --function dominant {arguments}"));
    view["functions"][0]["instructions"].as_array().unwrap_or_else(|| panic!("{view}")).clone()
}

fn hottest_source(lab: &Lab, arguments: &str) -> Value {
    instructions(lab, arguments).iter().max_by_key(|it| it["samples"].as_u64()).unwrap()["source"].clone()
}

const HOT_LINE: &str = "SPIN(800000) /* the hot line */";

#[test]
fn the_instructions_are_objdumps_and_need_no_binary() {
    needs!("sampling", "objdump");
    let lab = recorded();
    let theirs = lab.sh("objdump --disassemble=dominant --no-show-raw-insn planted; rm planted");
    let theirs: Vec<_> = theirs.lines().filter_map(|line| line.split_once(":\t")).collect();
    let ours = instructions(&lab, "r.rawdata");
    assert_eq!(ours.len(), theirs.len());
    for (ours, (address, text)) in ours.iter().zip(theirs) {
        assert_eq!(ours["address"], u64::from_str_radix(address.trim(), 16).unwrap());
        assert!(text.contains(&ours["text"].as_str().unwrap()[..3]), "{ours} {text}");
    }
    let samples: u64 = ours.iter().map(|it| it["samples"].as_u64().unwrap()).sum();
    assert_eq!(lab.report("r.rawdata").function("dominant").unwrap()["self"], samples);
    let text = lab.sh("stallscope report -t asm r.rawdata");
    assert!(text.contains(&format!("planted.c:22  {HOT_LINE}")) && text.contains('%'), "{text}");
    assert_eq!(lab.json("stallscope report -t asm --json --function absent r.rawdata")["available"], false);
}

#[test]
fn source_is_shown_only_if_it_is_the_one_that_ran_or_was_pointed_to() {
    needs!("sampling");
    let lab = recorded();
    assert_eq!(
        [hottest_source(&lab, "r.rawdata"), hottest_source(&lab, "--no-source r.rawdata")],
        [HOT_LINE.into(), Value::Null]
    );
    let text = fs::read_to_string(lab.path("planted.c")).unwrap();
    fs::write(lab.path("planted.c"), format!("\n{text}")).unwrap();
    lab.record("-- ./planted function");
    assert!(
        hottest_source(&lab, "r.rawdata").is_null()
            && lab.sh("stallscope report -t asm --wide r.rawdata").contains("has changed")
    );

    let windows = text.replace('\n', "\r\n");
    let wide: Vec<u8> = format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::create_dir(lab.path("moved")).unwrap();
    for saved in [
        format!("\u{feff}{windows}").into_bytes(),
        wide,
        [b"/* \xe9 */", text.trim_end().as_bytes()].concat(),
    ] {
        fs::write(lab.path("moved/planted.c"), saved).unwrap();
        assert_eq!(hottest_source(&lab, "--source moved r.rawdata"), HOT_LINE);
    }
    assert!(
        lab.expect(1, "stallscope report -t asm --source absent r.rawdata").1.contains("not a directory")
    );
}

#[test]
fn perf_data_and_older_recordings_get_their_code_from_the_binary() {
    needs!("sampling", "perf");
    let lab = recorded();
    lab.sh("perf record -q -e cpu-clock:u -o perf.data ./planted function");
    assert_eq!(hottest_source(&lab, "perf.data"), HOT_LINE);
    let old = lab.json(r#"stallscope report -t asm --json "$W/../formats/v1.rawdata""#);
    assert!(old["reason"].as_str().unwrap().contains("--symbols DIR"), "{old}");
}

#[test]
fn source_is_read_with_the_rights_of_the_recorded_user() {
    needs!("root", "setpriv");
    let lab = Lab::new();
    lab.sh(r#"cp "$W/planted.c" "$W/spin.h" .; cc -O2 -g -D_GNU_SOURCE -pthread planted.c -o planted"#);
    let is_quoted = |change: &str| {
        lab.sh(&format!("{change}; touch -d yesterday planted.c"));
        lab.record(&format!("-- {AS_NOBODY} ./planted function"));
        let page = lab.json("stallscope report -t asm --json r.rawdata").to_string();
        page.contains("the hot line")
    };
    assert!(is_quoted("chmod 644 planted.c"));
    assert!(!is_quoted("chmod 600 planted.c"));
    assert!(!is_quoted("mv planted.c secret.c; ln -s secret.c planted.c"));
    assert!(!is_quoted("chmod 644 secret.c; mv secret.c passwords; ln -sf passwords planted.c"));
}
