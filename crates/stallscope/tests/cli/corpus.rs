//! perf.data files from other machines, found through `STALLSCOPE_CORPUS`.

use std::fs;

use crate::support::Lab;
use crate::support::needs::corpus;

/// Each file of the corpus with its number of samples.
fn files() -> Vec<(String, u64)> {
    let table = fs::read_to_string(corpus().join("samples.tsv")).unwrap();
    let rows = table.lines().skip(1).map(|row| row.split('\t').collect::<Vec<_>>());
    rows.map(|row| (row[0].to_owned(), row[2].parse().unwrap())).collect()
}

/// A lab with the kallsyms of the recording `name`, and the arguments that read that recording.
fn lab_for(name: &str) -> (Lab, String) {
    let lab = Lab::new();
    lab.sh(&format!("xzcat \"$CORPUS/lab/{name}/kallsyms.xz\" > kallsyms"));
    (lab, format!("\"$CORPUS/lab/{name}/perf.data\" --symbols \"$CORPUS/lab/{name}\" --kallsyms kallsyms"))
}

#[test]
fn every_file_gives_its_exact_count_in_every_command() {
    needs!("corpus");
    let lab = Lab::new();
    assert!(files().len() > 30);
    for (file, samples) in files() {
        assert_eq!(lab.report(&format!("\"$CORPUS/{file}\"")).samples(), samples, "{file}");
        let script = lab.sh(&format!("cat \"$CORPUS/{file}\" | stallscope script -i -"));
        assert_eq!(script.matches("\n\n").count() as u64, samples, "{file}");
        lab.sh(&format!(
            "for view in summary tree callers lines; do stallscope report -t $view \"$CORPUS/{file}\"; done"
        ));
    }
}

#[test]
fn modules_and_user_functions_match_perfs_report() {
    needs!("corpus", "xzcat");
    for name in ["arm64-cycles-callgraph", "arm64-group-read", "arm64-dwarf", "s390x-cpu-clock"] {
        let (lab, arguments) = lab_for(name);
        let table = lab.sh(&format!("stallscope report --sort comm,dso,sym {arguments}"));
        let ours: Vec<Vec<&str>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
        let perfs = fs::read_to_string(corpus().join(format!("lab/{name}/report-flat.txt"))).unwrap();
        let rows = perfs
            .lines()
            .filter(|row| !row.starts_with('#'))
            .map(|row| row.split_whitespace().collect::<Vec<_>>());
        let mut compared = 0;
        // A group has a share and a count for each member. The libraries were not kept.
        for row in
            rows.filter(|row| row.len() >= 6 && (row[row.len() - 3] == "work" || row[row.len() - 2] == "[k]"))
        {
            let (numbers, names) = row.split_at(row.len() - 4);
            let expected = [&[numbers[0], numbers[numbers.len() / 2]], names].concat();
            assert!(
                ours.contains(&expected) || names[1] == "[kernel.kallsyms]",
                "{name}: {expected:?} is not in\n{table}"
            );
            compared += 1;
        }
        assert!(compared >= 5, "{name}");
    }
}

#[test]
fn aarch64_stack_copies_unwind_to_main() {
    needs!("corpus", "xzcat");
    let (lab, arguments) = lab_for("arm64-dwarf");
    let report = lab.report(&arguments);
    assert_eq!(
        (report.samples_with("main;outer;middle;heavy"), report.samples_with("main;outer;light")),
        (47.0, 20.0)
    );
}

#[test]
fn the_kallsyms_of_another_boot_is_refused() {
    needs!("corpus", "xzcat");
    let (lab, arguments) = lab_for("arm64-dwarf");
    lab.sh("xzcat \"$CORPUS/lab/arm64-group-read/kallsyms.xz\" > kallsyms");
    let report = lab.report(&arguments);
    assert!(report.unnamed("kernel-symbols-mismatch") > 0.3, "{:#}", report.quality);
    assert!(
        report.functions().all(|function| function["kernel"] == false || function["unresolved"].is_string())
    );
}

#[test]
fn rewritten_kernel_addresses_are_diagnosed_in_report_and_diff() {
    needs!("corpus", "xzcat");
    let (lab, _) = lab_for("arm64-cycles-callgraph");
    let original = corpus().join("lab/arm64-cycles-callgraph/perf.data");
    let mut bytes = fs::read(&original).unwrap();
    let word = |bytes: &[u8], at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()) as usize;
    let (mut at, end, mut seen) = (word(&bytes, 40), word(&bytes, 40) + word(&bytes, 48), 0u64);
    while at < end {
        let is_kernel_sample = bytes[at] == 9 && bytes[at + 4] & 7 == 1;
        seen += u64::from(is_kernel_sample);
        if is_kernel_sample && seen % 10 != 0 {
            bytes[at + 8..at + 16].copy_from_slice(&(0x7fff_f000 + seen).to_le_bytes());
        }
        at += word(&bytes, at) >> 48;
    }
    fs::write(lab.path("broken.data"), bytes).unwrap();
    for symbols in ["", "--kallsyms kallsyms"] {
        assert_eq!(
            lab.report(&format!("broken.data {symbols}")).miss("kernel-address-invalid").unwrap()["samples"],
            seen - seen / 10
        );
        let findings = &lab.json(&format!("stallscope report --json broken.data {symbols}"))["findings"];
        assert_eq!(findings[0]["kind"], "kernel-address-invalid");
        let findings = &lab
            .json(&format!("stallscope diff --json {} broken.data {symbols}", original.display()))["findings"];
        assert_eq!(
            [&findings[0]["kind"], &findings[1]["kind"]],
            ["change-in-unnamed-samples", "kernel-address-invalid"]
        );
    }
}

#[test]
fn damage_in_the_middle_or_at_the_end_costs_only_what_was_there() {
    needs!("corpus");
    let lab = Lab::new();
    let whole = fs::read(corpus().join("lab/s390x-cpu-clock/perf.data")).unwrap();
    let mut holed = whole.clone();
    holed[whole.len() / 2..][..1000].fill(0);
    for (bytes, fewest) in [(&holed[..], 590), (&whole[..whole.len() / 2 + 3], 200)] {
        fs::write(lab.path("perf.data"), bytes).unwrap();
        let report = lab.report("perf.data");
        assert!((fewest..611).contains(&report.samples()), "{}", report.samples());
        assert!(report.hot["warnings"].to_string().contains("damaged at byte"), "{}", report.hot["warnings"]);
    }
}

#[test]
fn no_length_in_a_file_is_trusted() {
    needs!("corpus");
    let lab = Lab::new();
    let mut state = 1u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % below
    };
    for (file, _) in files() {
        let whole = fs::read(corpus().join(&file)).unwrap();
        for round in 0..12 {
            let mut bytes = whole.clone();
            for _ in 0..=round * 4 {
                let near = random(whole.len().min([600, 6000, usize::MAX][round % 3]) - 16) + 8;
                let at = if round % 2 == 0 { near } else { whole.len() - near - 4 };
                bytes[at..at + 4].fill([0xff, 0x7f, 0][random(3)]);
            }
            fs::write(lab.path("perf.data"), bytes).unwrap();
            let output = lab.output("prlimit --data=400000000 stallscope report -t tree perf.data");
            assert!(
                matches!(output.status.code(), Some(0 | 1)),
                "{file}, round {round}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }
}
