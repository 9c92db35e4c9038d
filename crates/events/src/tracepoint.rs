use std::ffi::OsStr;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;

use stallscope_host::Host;
use stallscope_perf::event::Catalog;
use stallscope_perf::tracepoint::{Field, Shape, fields};

use crate::{Error, ErrorKind, Result, Sample};

/// The layout of a tracepoint on the running kernel. Look its fields up once, and read each sample with them.
///
/// ```no_run
/// # use std::time::Duration;
/// # use stallscope_events::{Record, Sampler, Target, Tracepoint};
/// let exec = Tracepoint::find("sched:sched_process_exec")?;
/// let (pid, file) = (exec.number::<u32>("pid")?, exec.bytes("filename")?);
/// let mut sampler = Sampler::builder(exec.name()).open(&Target::Machine)?;
/// sampler.start()?;
/// if let Some(Record::Sample(sample)) = sampler.next_record(Duration::from_secs(10))? {
///     println!("{:?} runs {:?}", pid.get(&sample), file.text(&sample));
/// }
/// # Ok::<(), stallscope_events::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tracepoint {
    name: String,
    id: u64,
    fields: Vec<Field>,
}

/// A field that holds an integer or a pointer, to be read as a `T`.
#[derive(Clone, Debug)]
pub struct Number<T> {
    tracepoint: u64,
    field: Field,
    wanted: PhantomData<fn() -> T>,
}

/// A field that holds a string or an array.
#[derive(Clone, Debug)]
pub struct Bytes {
    tracepoint: u64,
    field: Field,
}

impl Tracepoint {
    /// Looks up `system:name`. Where tracefs is not mounted, it is opened privately for the moment.
    pub fn find(name: &str) -> Result<Self> {
        let host = Host::system();
        let found = name.split_once(':').zip(host.tracefs()).and_then(|((system, point), tracefs)| {
            tracefs.id(system, point).zip(tracefs.format(system, point))
        });
        let (id, format) = found.ok_or_else(|| match Catalog::new(&host).parse(name) {
            Err(error) => Error::from_syntax(error),
            Ok(_) => Error::new(
                ErrorKind::InvalidInput,
                format!("`{name}` is not one tracepoint; write it like `sched:sched_switch`"),
            ),
        })?;
        Ok(Self { name: name.to_owned(), id, fields: fields(&format) })
    }

    /// Its name, by which it is counted or sampled.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name and the C type of each field.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields.iter().map(|field| (field.name.as_str(), field.declaration.as_str()))
    }

    /// The field `name`, which must be a number. `T` is any integer type.
    pub fn number<T: TryFrom<i128>>(&self, name: &str) -> Result<Number<T>> {
        Ok(Number { tracepoint: self.id, field: self.field(name, true)?, wanted: PhantomData })
    }

    /// The field `name`, which must be a string or an array.
    pub fn bytes(&self, name: &str) -> Result<Bytes> {
        Ok(Bytes { tracepoint: self.id, field: self.field(name, false)? })
    }

    fn field(&self, name: &str, is_number: bool) -> Result<Field> {
        let problem = match self.fields.iter().find(|field| field.name == name) {
            Some(field) if matches!(field.shape, Shape::Number { .. }) == is_number => {
                return Ok(field.clone());
            }
            Some(field) => format!(
                "is a `{}`; read it with `{}`",
                field.declaration,
                if is_number { "bytes" } else { "number" }
            ),
            None => format!(
                "does not exist; there are {}",
                self.fields().map(|(name, _)| name).collect::<Vec<_>>().join(", ")
            ),
        };
        Err(Error::new(ErrorKind::InvalidInput, format!("the field `{name}` of {} {problem}", self.name)))
    }
}

impl<T: TryFrom<i128>> Number<T> {
    /// Its value. `None` if `sample` is of another event, or the value does not fit a `T`.
    pub fn get(&self, sample: &Sample<'_>) -> Option<T> {
        self.field.number(sample.fields_of(self.tracepoint)?)?.try_into().ok()
    }
}

impl Bytes {
    /// All of its bytes. `None` if `sample` is of another event.
    pub fn get<'a>(&self, sample: &Sample<'a>) -> Option<&'a [u8]> {
        self.field.bytes(sample.fields_of(self.tracepoint)?)
    }

    /// Its bytes up to the first zero.
    pub fn text<'a>(&self, sample: &Sample<'a>) -> Option<&'a OsStr> {
        self.get(sample)?.split(|byte| *byte == 0).next().map(OsStr::from_bytes)
    }
}
