//! pprof's `profile.proto`, gzipped.
//!
//! Protobuf merges messages that follow each other, so the profile is written in pieces and its
//! samples are never all in memory.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::analysis::{self, Row, Stacks, Weight};
use crate::model::Frame;
use crate::views::printable;

pub fn write(stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::new(GzEncoder::new(out, Compression::default()));
    let mut tables = Tables::new(stacks);
    for row in &stacks.rows {
        let piece = Profile {
            sample: vec![tables.sample(stacks, row)],
            ..Default::default()
        };
        out.write_all(&piece.encode_to_vec())?;
    }
    out.write_all(&tables.profile.encode_to_vec())?;
    out.into_inner()
        .map_err(|error| error.into_error())?
        .finish()?;
    Ok(())
}

/// All of the profile but its samples.
#[derive(Default)]
struct Tables {
    profile: Profile,
    strings: HashMap<String, i64>,
    mappings: HashMap<i64, u64>,
    functions: HashMap<(i64, i64), u64>,
    locations: HashMap<analysis::Label, u64>,
}

impl Tables {
    fn new(stacks: &Stacks) -> Tables {
        let profile = stacks.profile;
        let mut tables = Tables::default();
        tables.string("");
        let (kind, unit) = match stacks.weight {
            Weight::Cpu => ("cpu", "microseconds"),
            Weight::Wall => ("wall", "microseconds"),
            Weight::Gil => ("gil", "microseconds"),
            Weight::Calls => ("calls", "count"),
        };
        let value_type = ValueType {
            r#type: tables.string(kind),
            unit: tables.string(unit),
        };
        tables.profile.sample_type = vec![value_type];
        tables.profile.period_type = Some(value_type);
        let rate = profile
            .headers()
            .map(|header| header.rate)
            .min()
            .unwrap_or(0);
        tables.profile.period = match stacks.weight {
            Weight::Calls => 1,
            _ => 1_000_000u32.checked_div(rate).unwrap_or(0).into(),
        };
        let start = profile
            .start()
            .and_then(|start| start.duration_since(UNIX_EPOCH).ok());
        tables.profile.time_nanos = start.map_or(0, |start| signed(start.as_nanos()));
        tables.profile.duration_nanos = signed(profile.duration().as_nanos());
        for warning in &profile.warnings {
            let comment = tables.string(&warning.to_string());
            tables.profile.comment.push(comment);
        }
        // pprof takes the first mapping for the program. Frames with no library go there too.
        let program = profile
            .processes
            .first()
            .and_then(|process| process.command.first());
        tables.mapping(program.map_or("[unknown]", String::as_str));
        tables
    }

    fn sample(&mut self, stacks: &Stacks, row: &Row) -> Sample {
        let tree = &stacks.tree;
        let location_id = tree
            .ancestry(row.stack)
            .map(|node| self.location(tree.label(node), tree.leaf(node)))
            .collect();
        let mut label = Vec::new();
        let pid = row.process.pid.map(|pid| pid.0);
        let tid = row.thread.and_then(|thread| thread.tid).map(|tid| tid.0);
        for (key, number) in [("pid", pid), ("tid", tid)] {
            label.extend(number.map(|number| Label {
                key: self.string(key),
                str: 0,
                num: number.into(),
            }));
        }
        let thread = row.thread.map(|thread| thread.name.as_str());
        for (key, text) in [
            ("thread", thread),
            ("host", stacks.profile.host(row.process)),
        ] {
            label.extend(text.map(|text| Label {
                key: self.string(key),
                str: self.string(text),
                num: 0,
            }));
        }
        Sample {
            location_id,
            value: vec![signed(row.weight.into())],
            label,
        }
    }

    fn location(&mut self, label: analysis::Label, frame: &Frame) -> u64 {
        if let Some(&id) = self.locations.get(&label) {
            return id;
        }
        let location = Location {
            id: self.profile.location.len() as u64 + 1,
            mapping_id: frame
                .library
                .as_deref()
                .map_or(1, |library| self.mapping(library)),
            line: vec![Line {
                function_id: self.function(frame),
                line: frame.line.map_or(0, i64::from),
            }],
        };
        let id = location.id;
        self.profile.location.push(location);
        self.locations.insert(label, id);
        id
    }

    fn function(&mut self, frame: &Frame) -> u64 {
        let name = self.string(&frame.name);
        let filename = self.string(frame.file.as_deref().unwrap_or_default());
        *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.profile.function.len() as u64 + 1;
            self.profile.function.push(Function { id, name, filename });
            id
        })
    }

    fn mapping(&mut self, path: &str) -> u64 {
        let filename = self.string(path);
        *self.mappings.entry(filename).or_insert_with(|| {
            let id = self.profile.mapping.len() as u64 + 1;
            self.profile.mapping.push(Mapping {
                id,
                filename,
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
            });
            id
        })
    }

    fn string(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.profile.string_table.len() as i64;
        // pprof prints names as they are.
        self.profile.string_table.push(printable(text).into_owned());
        self.strings.insert(text.to_owned(), index);
        index
    }
}

fn signed(number: u128) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    pub string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    pub time_nanos: i64,
    #[prost(int64, tag = "10")]
    pub duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    pub period: i64,
    #[prost(int64, repeated, tag = "13")]
    pub comment: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct ValueType {
    #[prost(int64, tag = "1")]
    pub r#type: i64,
    #[prost(int64, tag = "2")]
    pub unit: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    pub location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub label: Vec<Label>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Label {
    #[prost(int64, tag = "1")]
    pub key: i64,
    #[prost(int64, tag = "2")]
    pub str: i64,
    #[prost(int64, tag = "3")]
    pub num: i64,
}

/// The three flags keep pprof from looking for the file to symbolize it.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int64, tag = "5")]
    pub filename: i64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_filenames: bool,
    #[prost(bool, tag = "9")]
    pub has_line_numbers: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    pub line: Vec<Line>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Line {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    #[prost(int64, tag = "2")]
    pub line: i64,
}

/// Has no `system_name`, or pprof would take `<module>` for a C++ template and cut it.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int64, tag = "2")]
    pub name: i64,
    #[prost(int64, tag = "4")]
    pub filename: i64,
}
