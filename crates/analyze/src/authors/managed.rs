//! Whose code is whose in Python and in Java.

use stallscope_recording::{Module, ModuleKind};
use stallscope_types::{Language, Runtime};

use super::Author;
use crate::Function;
use crate::name_list::is_among;

const PYTHON_PACKAGES: [&str; 2] = ["/site-packages/", "/dist-packages/"];
const PYTHON_LIBRARY: [&str; 3] = ["/lib/python3", "/lib64/python3", "<frozen "];
const JAVA_LIBRARY: &str = "java.* javax.* jdk.* sun.* kotlin.* scala.* clojure.lang.* groovy.*";
const JAVA_PACKAGES: &str = "org.apache.* org.springframework.* org.eclipse.* org.hibernate.* org.slf4j.* org.postgresql.* \
    org.jboss.* org.glassfish.* org.junit.* ch.qos.* com.google.* com.fasterxml.* com.zaxxer.* com.mysql.* io.netty.* \
    io.grpc.* io.vertx.* io.undertow.* io.micrometer.* jakarta.* reactor.* okhttp3.* kotlinx.* akka.* \
    org.h2.* org.hsqldb.* org.sqlite.* org.mariadb.* com.mongodb.* redis.clients.* org.yaml.* io.opentelemetry.* software.amazon.*";
const JDK_FILES: &str =
    "libjvm.so libjli.so libjava.so libnio.so libnet.so libzip.so libjimage.so libverify.so";
pub(crate) const CPYTHON: &str = "python* libpython*";

/// The author of all of `module`, if that belongs to a runtime or to one of its packages.
pub(super) fn author_of_module(module: &Module, runtime: Option<Runtime>) -> Option<Author> {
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
pub(super) fn author_of_function(function: &Function) -> Option<Author> {
    match (function.language, function.plain_name()) {
        (Language::Java, name) if name.contains("$$Lambda") => Some(Author::Plumbing),
        (Language::Java, name) if is_among(JAVA_LIBRARY, name) => Some(Author::Standard),
        (Language::Java, name) if is_among(JAVA_PACKAGES, name) => Some(Author::Dependency),
        (language, _) => language.is_managed().then_some(Author::User),
    }
}
