//! The fields of pprof's `profile.proto` that we write. A text is an index into the profile's strings.

use prost::Message;

#[derive(Message)]
pub(crate) struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub(crate) sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub(crate) locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub(crate) functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    pub(crate) strings: Vec<String>,
    #[prost(int64, tag = "9")]
    pub(crate) time_nanos: i64,
    #[prost(uint64, tag = "10")]
    pub(crate) duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    pub(crate) period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    pub(crate) period: u64,
    #[prost(uint64, repeated, tag = "13")]
    pub(crate) comments: Vec<u64>,
}

#[derive(Clone, Copy, Message)]
pub(crate) struct ValueType {
    #[prost(uint64, tag = "1")]
    pub(crate) kind: u64,
    #[prost(uint64, tag = "2")]
    pub(crate) unit: u64,
}

#[derive(Message)]
pub(crate) struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    pub(crate) locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    pub(crate) values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) labels: Vec<Label>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub(crate) struct Label {
    #[prost(uint64, tag = "1")]
    pub(crate) key: u64,
    #[prost(uint64, tag = "2")]
    pub(crate) text: u64,
}

#[derive(Message)]
pub(crate) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub(crate) id: u64,
    #[prost(uint64, tag = "3")]
    pub(crate) memory_limit: u64,
    #[prost(uint64, tag = "5")]
    pub(crate) file: u64,
    #[prost(uint64, tag = "6")]
    pub(crate) build_id: u64,
    /// Keeps readers from looking the addresses up again.
    #[prost(bool, tag = "7")]
    pub(crate) has_functions: bool,
}

#[derive(Message)]
pub(crate) struct Location {
    #[prost(uint64, tag = "1")]
    pub(crate) id: u64,
    #[prost(uint64, tag = "2")]
    pub(crate) mapping: u64,
    #[prost(uint64, tag = "3")]
    pub(crate) address: u64,
    /// Inlined functions first.
    #[prost(message, repeated, tag = "4")]
    pub(crate) lines: Vec<Line>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub(crate) struct Line {
    #[prost(uint64, tag = "1")]
    pub(crate) function: u64,
    #[prost(uint32, tag = "2")]
    pub(crate) line: u32,
}

#[derive(Message)]
pub(crate) struct Function {
    #[prost(uint64, tag = "1")]
    pub(crate) id: u64,
    #[prost(uint64, tag = "2")]
    pub(crate) name: u64,
    #[prost(uint64, tag = "4")]
    pub(crate) file: u64,
}
