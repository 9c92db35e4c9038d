//! The packages, unpacked and used away from the repository.

use crate::support::Lab;

#[test]
fn both_packages_record_report_and_carry_the_gl_layer() {
    needs!("sampling", "dpkg-deb", "readelf", "/usr/include/EGL/egl.h");
    let lab = Lab::new();
    lab.build("frames.c", "frames", "-lEGL -lGL");
    // The lab has a home of its own, and cargo needs the real one.
    let home = std::env::home_dir().unwrap();
    lab.sh(&format!(r#"strip -o built bin/stallscope; HOME='{}' BINARY=$PWD/built PACKAGES=$PWD "$ROOT/scripts/package" "$(uname -m)""#, home.display()));
    lab.sh("rm built; dpkg-deb -x *.deb deb; mkdir tar; tar -C tar --strip-components 1 -xf *.tar.gz; diff -r -x zsh deb/usr tar");
    lab.sh("cmp deb/usr/share/zsh/vendor-completions/_stallscope tar/share/zsh/site-functions/_stallscope");
    lab.sh("dpkg-deb -I *.deb md5sums | (cd deb && md5sum --quiet -c)");
    assert!(lab.sh("dpkg-deb -f *.deb Depends").starts_with("libc6 (>= 2."));

    assert!(lab.sh("tar/bin/devopt.sh record --gpu -- ./frames count").contains("/devopt_"));
    assert_eq!(
        lab.json("deb/usr/bin/stallscope report -t gpu --json")["frames"][0]["counters"]["vertices"],
        6
    );
    assert!(
        lab.sh("zcat tar/share/doc/stallscope/notices.gz").contains("COMMON DEVELOPMENT AND DISTRIBUTION")
    );
    assert!(lab.sh("zcat tar/share/man/man1/stallscope-record.1.gz").contains("frequency"));
    let complete =
        "COMP_WORDS=(stallscope rep); COMP_CWORD=1; _stallscope stallscope rep stallscope; echo $COMPREPLY";
    assert_eq!(
        lab.sh(&format!("bash -c '. tar/share/bash-completion/completions/stallscope.bash; {complete}'")),
        "report\n"
    );
    assert!(
        lab.sh("cat tar/share/doc/stallscope/copyright tar/lib/systemd/system/stallscope.service")
            .contains("inferno")
    );
}
