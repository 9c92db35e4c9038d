//! What is particular to the languages that runtimes run: whose code is whose, and what a reader should know.

use stallscope_recording::{Module, ModuleKind, PYTHON_EVENT, Recording};
use stallscope_types::{Language, Runtime};

use crate::authors::Author;
use crate::name_list::is_among;
use crate::{Amount, Function, Profile};

const PYTHON_PACKAGES: [&str; 2] = ["/site-packages/", "/dist-packages/"];
const PYTHON_LIBRARY: [&str; 3] = ["/lib/python3", "/lib64/python3", "<frozen "];
const JAVA_LIBRARY: &str = "java.* javax.* jdk.* sun.* kotlin.* scala.* clojure.lang.* groovy.*";
const JAVA_PACKAGES: &str = "org.apache.* org.springframework.* org.eclipse.* org.hibernate.* org.slf4j.* org.postgresql.* \
    org.jboss.* org.glassfish.* org.junit.* ch.qos.* com.google.* com.fasterxml.* com.zaxxer.* com.mysql.* io.netty.* \
    io.grpc.* io.vertx.* io.undertow.* io.micrometer.* jakarta.* reactor.* okhttp3.* kotlinx.* akka.* \
    org.h2.* org.hsqldb.* org.sqlite.* org.mariadb.* com.mongodb.* redis.clients.* org.yaml.* io.opentelemetry.* software.amazon.*";
const JDK_FILES: &str =
    "libjvm.so libjli.so libjava.so libnio.so libnet.so libzip.so libjimage.so libverify.so";
/// The programs whose frames no runtime here reads, by the names of their files.
const OTHER_INTERPRETERS: [(&str, &str); 6] = [
    ("Ruby", "ruby* libruby*"),
    ("PHP", "php* libphp*"),
    ("Perl", "perl perl5* libperl*"),
    ("Lua", "lua lua5* luajit* liblua*"),
    ("JavaScript", "node libnode* deno bun"),
    ("PyPy", "pypy* libpypy*"),
];
pub(crate) const CPYTHON: &str = "python* libpython*";
/// An interpreter gets a remark from this share of the samples.
const NOTABLE_SHARE: f64 = 0.1;

/// The author of all of `module`, if that belongs to a runtime or to one of its packages.
pub(crate) fn author_of_module(module: &Module, runtime: Option<Runtime>) -> Option<Author> {
    let has = |parts: &[&str]| parts.iter().any(|part| module.path.contains(part));
    match module.kind {
        ModuleKind::Managed(language) if module.path == language.stub_module() => Some(Author::Plumbing),
        _ if has(&PYTHON_PACKAGES) => Some(Author::Dependency),
        _ if has(&PYTHON_LIBRARY) => Some(Author::Standard),
        // What pip installs to start a package.
        ModuleKind::Managed(Language::Python) if has(&["/bin/"]) && !module.name().contains('.') => {
            Some(Author::Dependency)
        }
        ModuleKind::File { .. } if runtime == Some(Runtime::Python) && is_among(CPYTHON, module.name()) => {
            Some(Author::Standard)
        }
        ModuleKind::File { .. } if is_among(JDK_FILES, module.name()) => Some(Author::Standard),
        _ => None,
    }
}

/// The author of a `function` that a runtime has named, as far as its name shows.
pub(crate) fn author_of_function(function: &Function) -> Option<Author> {
    match (function.language, function.plain_name()) {
        (Language::Java, name) if name.contains("$$Lambda") => Some(Author::Plumbing),
        (Language::Java, name) if is_among(JAVA_LIBRARY, name) => Some(Author::Standard),
        (Language::Java, name) if is_among(JAVA_PACKAGES, name) => Some(Author::Dependency),
        (language, _) => language.is_managed().then_some(Author::User),
    }
}

pub(crate) fn has_polled_python(recording: &Recording) -> bool {
    recording.events.values().iter().any(|event| event.name == PYTHON_EVENT)
}

/// A remark for each interpreter that has many of the samples, and whose own functions stand in for those that it runs.
pub(crate) fn remarks(profile: &Profile<'_>) -> Vec<String> {
    let recording = profile.recording;
    let mut by_module = recording.modules.map(|_| Amount::default());
    for (stack, amount) in &profile.stacks {
        by_module[recording.frames[recording.stacks[*stack].frame].module] += *amount;
    }
    let is_notable = |files: &str| {
        let own = by_module.iter().filter(|(id, _)| is_among(files, recording.modules[*id].name()));
        profile.share(own.map(|(_, amount)| *amount).sum()) >= NOTABLE_SHARE
    };
    let others = OTHER_INTERPRETERS.iter().filter(|(_, files)| is_notable(files)).map(|(language, _)| {
        format!(
            "The frames of {language} are not read, so the functions that it interprets show only as the interpreter's own. \
             Python and Java are supported."
        )
    });
    let has_python = recording.modules.values().iter().any(|module| module.language() == Language::Python);
    let python = match has_polled_python(recording) {
        true if profile.event.name == PYTHON_EVENT => Some(
            "These stacks were read from outside while the threads ran, and are not joined to the native ones. A few may be \
             torn. Record with sudo to have both in one.",
        ),
        true => None,
        false => (!has_python && is_notable(CPYTHON) && crate::advice::stack_capture(profile).is_none())
            .then_some("This recording has no Python frames. `stallscope record` reads them."),
    };
    others.chain(python.map(str::to_owned)).collect()
}

/// A warning if `profile` lacks the Python stacks that its recording has.
pub(crate) fn unjoined_python(profile: &Profile<'_>) -> Option<String> {
    let text = "Python's stacks are samples of their own, which `--event python` shows. Without BPF they cannot be joined to the \
        native ones; record with sudo for that.";
    (has_polled_python(profile.recording) && profile.event.name != PYTHON_EVENT).then(|| text.to_owned())
}
