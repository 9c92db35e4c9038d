//! A pass with more stacks than one segment holds.

use std::fs;

use crate::support::{Lab, assert_near};

const MILLISECONDS: f64 = 1200.0;

/// The offset of each chunk of the kind `number`.
fn chunks(file: &[u8], number: u8) -> Vec<usize> {
    let start = [b"\xf5\x9c\x1bCHUNK".as_slice(), &[number, 0]].concat();
    (0..file.len()).filter(|offset| file[*offset..].starts_with(&start)).collect()
}

#[test]
fn a_long_pass_is_whole_across_its_segments_and_a_filter_by_time_skips_them_unread() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("wander.c", "wander", "");
    lab.sh(&format!("stallscope record --off-cpu -o r.rawdata -I 100 -- ./wander {MILLISECONDS}"));
    let (mut file, (tables, summary)) = (fs::read(lab.path("r.rawdata")).unwrap(), (2, 21));
    assert!(chunks(&file, summary).len() >= 3, "{:?}", chunks(&file, summary));

    let total = |arguments: &str, name: &str| {
        let hot = lab.json(&format!("stallscope report -t hot --json {arguments}"));
        assert_eq!(hot["warnings"].as_array().unwrap().len(), 0, "{}", hot["warnings"]);
        let rows: Vec<_> =
            hot["functions"].as_array().unwrap().iter().filter(|row| row["name"] == name).collect();
        assert!(rows.len() <= 1, "{rows:?}");
        rows.first().map_or(0.0, |row| row["total"].as_f64().unwrap())
    };
    assert_near(total("r.rawdata", "main"), 2.0 * MILLISECONDS, MILLISECONDS / 4.0);
    assert_near(total("r.rawdata", "early"), total("r.rawdata", "late"), MILLISECONDS / 4.0);
    let summary = lab.json("stallscope report --json r.rawdata");
    let [wall] = &summary["recordings"].as_array().unwrap()[..] else { panic!("{summary}") };
    let wall = wall["wall_ns"].as_f64().unwrap() / 1e6;
    // Its one wait outlasts every segment.
    assert_near(total("-e off-cpu r.rawdata", "dozing"), wall, wall / 10.0);
    assert!(lab.sh("stallscope report -t lines r.rawdata").contains("wander.c:"));

    let end = format!("--from {}", 0.9 * wall / 1e3);
    let late = total(&format!("{end} r.rawdata"), "late");
    assert!(late > MILLISECONDS / 40.0);
    let first_tables = chunks(&file, tables)[0];
    file[first_tables + 30] ^= 1;
    fs::write(lab.path("damaged.rawdata"), file).unwrap();
    assert_eq!(total(&format!("{end} damaged.rawdata"), "late"), late);
    assert!(lab.sh("stallscope report damaged.rawdata").contains("is damaged at byte"));
}

#[test]
fn a_program_without_a_build_id_has_one_listing_with_the_samples_of_all_segments() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("wander.c", "wander", "-Wl,--build-id=none");
    // So few samples fall in descend() itself that some segments do not keep its code.
    lab.sh("stallscope record -o r.rawdata -I 100 -- ./wander 700");
    assert_listings_have_all_samples(&lab, &["early", "descend"]);
}

#[test]
fn a_program_without_a_build_id_has_one_listing_with_the_samples_of_all_its_runs() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("stages.c", "stages", "-Wl,--build-id=none");
    lab.sh("stallscope record -o r.rawdata -- sh -c 'for run in $(seq 100); do ./stages 5 2 1; done'");
    assert_listings_have_all_samples(&lab, &["decode", "encode"]);
}

fn assert_listings_have_all_samples(lab: &Lab, functions: &[&str]) {
    let hot = lab.json("stallscope report -t hot --json r.rawdata");
    for name in functions {
        let asm = lab.json(&format!("stallscope report -t asm --json --function {name} r.rawdata"));
        let [listing] = &asm["functions"].as_array().unwrap()[..] else { panic!("{asm}") };
        let row = hot["functions"].as_array().unwrap().iter().find(|row| row["name"] == *name);
        assert_eq!(row.unwrap()["self"], listing["self"], "{name}");
    }
}
