//! Libraries that are mapped straight from an archive.

use crate::support::Lab;

/// Stores each library on a page of its own in a zip, as Android's build does, and prints where.
const PACK: &str = r#"
import sys, zipfile
with zipfile.ZipFile("app.bundle", "w") as archive:
    for name in sys.argv[1:]:
        member = zipfile.ZipInfo("lib/" + name)
        start = archive.fp.tell() + 30 + len(member.filename)
        member.extra = bytes(-start % 4096)
        print(start + len(member.extra))
        archive.writestr(member, open(name, "rb").read())
"#;

#[test]
fn each_member_is_a_module_with_names_and_whole_stacks() {
    needs!("root", "perf", "/usr/bin/python3");
    let lab = Lab::new();
    lab.build("archived.c", "load", "");
    lab.build("archived.c", "liba.so", "-shared -fPIC -DLIBRARY=in_a");
    lab.build("archived.c", "libb.so", "-shared -fPIC -DLIBRARY=in_b");
    lab.sh("cp libb.so bin/libb.debug; strip libb.so");
    let starts = lab.sh(&format!("/usr/bin/python3 -c '{PACK}' liba.so libb.so"));
    let entry = lab.sh("nm liba.so | awk '$3 == \"entry\" { printf $1 }'");
    let members: Vec<String> = starts.lines().map(|start| format!("{start} {entry}")).collect();
    let command = format!("./load 120 app.bundle {}", members.join(" "));
    lab.sh(&format!("perf record -q -F 1000 --call-graph dwarf -m 8M -o perf.data -- {command}"));
    assert!(lab.record(&format!("-- {command}")).unnamed("stripped") > 0.4);
    for file in ["r.rawdata", "perf.data"] {
        let report = lab.report(&format!("{file} --symbols bin"));
        for (function, module) in [("in_a", "liba.so"), ("in_b", "libb.so")] {
            assert!(report.share_with(&format!("main;entry;{function}")) > 0.4, "{file}\n{}", report.folded);
            assert_eq!(report.function(function).unwrap()["module"], module);
        }
    }
}
