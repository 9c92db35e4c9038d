//! A regression between two kernels on a 32-bit big-endian board, studied on another machine.

use std::fs;

use crate::support::perf_file::{BoardFile, PERIOD_NS};
use crate::support::{Lab, assert_near};

const TEXT: u64 = 0xc000_0000;
const MODULE: u64 = 0xd100_0000;

/// Writes `NAME.data` and `NAME.kallsyms` for a kernel with `functions` in that order.
fn write_kernel(lab: &Lab, name: &str, functions: &[(&str, u64)], extra: impl FnOnce(&mut BoardFile)) {
    let end = TEXT + 0x1000 * (functions.len() as u64 + 1);
    let mut file = BoardFile::new(TEXT, end);
    let mut list = format!("{TEXT:08x} T _text\n{end:08x} T _etext\n{MODULE:08x} t gfar_poll\t[gianfar]\n");
    file.kernel_mapping("/lib/modules/3.x/gianfar.ko", MODULE, 0x4000, 0);
    for ((function, samples), index) in functions.iter().zip(1..) {
        list += &format!("{:08x} t {function}\n", TEXT + 0x1000 * index);
        file.kernel_samples(TEXT + 0x1000 * index, *samples);
    }
    extra(&mut file);
    fs::write(lab.path(&format!("{name}.data")), file.finish(name)).unwrap();
    fs::write(lab.path(&format!("{name}.kallsyms")), list).unwrap();
}

fn two_kernels() -> Lab {
    let lab = Lab::new();
    let old = [("csum_partial", 2000), ("tcp_ack.isra.16", 2000), ("__copy_tofrom_user", 5000)];
    write_kernel(&lab, "old", &old, |file| file.kernel_samples(MODULE, 1000));
    let new = [
        ("new_in_this_kernel", 0),
        ("__copy_tofrom_user", 700),
        ("tcp_ack.constprop.0", 880),
        ("csum_partial", 280),
    ];
    write_kernel(&lab, "new", &new, |file| {
        file.kernel_samples(MODULE, 140);
        file.kernel_samples(0x7fff_f700, 8000);
    });
    lab
}

fn flat(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_old_kernel_reads_as_in_perf() {
    let lab = two_kernels();
    let table = flat(&lab.sh("stallscope report old.data --kallsyms old.kallsyms --sort comm,dso,sym"));
    assert!(table.contains("50.00% 5000 iperf [kernel.kallsyms] [k] __copy_tofrom_user"), "{table}");
    assert!(
        table.contains("10.00% 1000 iperf [gianfar] [k] gfar_poll") && table.contains("on board"),
        "{table}"
    );
}

#[test]
fn the_report_says_that_the_addresses_are_wrong_with_and_without_symbols() {
    let lab = two_kernels();
    for symbols in ["", "--kallsyms new.kallsyms"] {
        let summary = flat(&lab.sh(&format!("stallscope report new.data {symbols}")));
        assert!(summary.contains("80.0% of the samples have no name (kernel-address-invalid)"), "{summary}");
        assert!(
            summary.contains("the addresses themselves are wrong and no symbol file will help"),
            "{summary}"
        );
    }
    assert_near(lab.report("new.data").unnamed("kernel-symbols-missing"), 0.2, 1e-9);
}

#[test]
fn the_diff_says_so_first_and_still_shows_what_got_slower() {
    let lab = two_kernels();
    let both = "old.data new.data --before-kallsyms old.kallsyms --after-kallsyms new.kallsyms";
    for arguments in ["old.data new.data", both] {
        let text = flat(&lab.sh(&format!("stallscope diff {arguments}")));
        assert!(
            text.starts_with("Warning: The change is mostly in unnamed samples (kernel-address-invalid)"),
            "{text}"
        );
    }
    let diff = lab.json(&format!("stallscope diff --json {both}"));
    let slower = &diff["named_kernel_functions"][0];
    assert_eq!((&slower["name"], &slower["significant"]), (&"tcp_ack".into(), &true.into()));
    assert_eq!(
        (&slower["before"], &slower["after"], &slower["after_cpu_ns"]),
        (&0.2.into(), &0.44.into(), &(880 * PERIOD_NS).into())
    );
}

#[test]
fn the_other_kernels_symbols_are_refused_though_both_start_at_one_address() {
    let report = two_kernels().report("old.data --kallsyms new.kallsyms");
    assert_near(report.unnamed("kernel-symbols-mismatch"), 1.0, 1e-9);
    assert!(report.hot["warnings"][0].as_str().unwrap().contains("new.kallsyms is not used: another kernel"));
}

#[test]
fn hidden_addresses_and_an_unloaded_module_are_not_called_invalid() {
    let lab = Lab::new();
    write_kernel(&lab, "gone", &[("schedule", 10)], |file| file.kernel_samples(MODULE + 0x10_0000, 90));
    assert_near(
        lab.report("gone.data --kallsyms gone.kallsyms").unnamed("kernel-module-unloaded"),
        0.9,
        1e-9,
    );

    let mut hidden = BoardFile::new(0, 0);
    hidden.kernel_samples(TEXT + 0x1000, 10);
    fs::write(lab.path("hidden.data"), hidden.finish("3.11")).unwrap();
    assert_near(lab.report("hidden.data").unnamed("kernel-symbols-hidden"), 1.0, 1e-9);
}

#[test]
fn a_vmlinux_is_moved_to_where_the_kernel_was_loaded() {
    let lab = Lab::new();
    let source = ".text\n_text: .skip 0x1000\nfirst: .skip 0x1000\nsecond: .skip 0x1000\n_etext: .skip 4\n";
    lab.sh(&format!(
        "printf '{source}' | cc -x assembler -nostdlib -static -no-pie -Wl,-e0,-Ttext=0x1000000 -o vmlinux -"
    ));
    write_kernel(&lab, "moved", &[("first", 30), ("second", 70)], |_| {});
    assert_near(lab.report("moved.data --vmlinux vmlinux").share("second"), 0.7, 1e-9);
    write_kernel(
        &lab,
        "larger",
        &[("first", 30), ("second", 70), ("third", 0), ("fourth", 0), ("fifth", 0)],
        |_| {},
    );
    assert_near(lab.report("larger.data --vmlinux vmlinux").unnamed("kernel-symbols-mismatch"), 1.0, 1e-9);
}

#[test]
fn one_list_is_refused_for_two_kernels() {
    let (_, errors) = two_kernels().expect(1, "stallscope diff old.data new.data --kallsyms old.kallsyms");
    assert!(errors.contains("--before-kallsyms"), "{errors}");
}

#[test]
fn a_list_that_can_be_checked_only_by_its_start_is_used_with_a_warning() {
    let lab = two_kernels();
    let mut stretched = BoardFile::new(TEXT, u32::MAX.into());
    stretched.kernel_samples(TEXT + 0x1000, 10);
    fs::write(lab.path("stretched.data"), stretched.finish("3.4")).unwrap();
    let report = lab.report("stretched.data --kallsyms old.kallsyms");
    assert!(
        report.share("csum_partial") == 1.0
            && report.hot["warnings"].to_string().contains("only the kernel's first address")
    );
}

#[test]
fn a_damaged_size_that_swallows_other_records_is_noticed_and_they_are_saved() {
    let lab = two_kernels();
    let mut bytes = fs::read(lab.path("old.data")).unwrap();
    let sample = bytes.windows(8).position(|header| header == [0, 0, 0, 9, 0, 1, 0, 40]).unwrap() + 40;
    bytes[sample + 6..sample + 8].copy_from_slice(&4000u16.to_be_bytes());
    fs::write(lab.path("old.data"), bytes).unwrap();
    let report = lab.report("old.data");
    assert_eq!(report.samples(), 9999);
    assert!(report.hot["warnings"][0].as_str().unwrap().contains(&format!("damaged at byte {sample}:")));
}

#[test]
fn a_module_is_named_from_its_file_as_the_kernel_lays_that_out() {
    needs!("xz");
    let lab = Lab::new();
    let function = |section: &str, name: &str, size: u32| {
        format!(
            ".section {section},\"ax\"\n.balign 256\n.type {name},%function\n{name}: .skip {size}\n.size {name},{size}\n"
        )
    };
    let sections = [
        (".text", "gfar_poll", 260),
        (".init.text", "gfar_init", 256),
        (".text.unlikely", "gfar_error", 256),
    ];
    fs::write(
        lab.path("module.s"),
        sections.map(|(section, name, size)| function(section, name, size)).concat(),
    )
    .unwrap();
    lab.sh("mkdir modules; cc -c module.s -o modules/gianfar.ko; xz modules/gianfar.ko");
    write_kernel(&lab, "old", &[], |file| {
        file.kernel_samples(MODULE, 300);
        file.kernel_samples(MODULE + 512, 100);
    });
    let report = lab.report("old.data --symbols modules");
    assert_eq!([report.share("gfar_poll"), report.share("gfar_error")], [0.75, 0.25]);
    assert!(report.hot["warnings"].to_string().contains("no build id for the module gianfar"));
    assert_eq!(lab.report("old.data").unnamed("kernel-symbols-missing"), 1.0);
}
