//! Writes a table as Parquet, holding one row group in memory.

use std::io::Write;
use std::sync::Arc;

use ::parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use ::parquet::data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int64Type};
use ::parquet::file::properties::WriterProperties;
use ::parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use ::parquet::schema::types::Type;
use anyhow::{Context, Result};
use chrono::DateTime;

use super::cell::{Cell, Kind, Scalar};
use super::table::{Column, Table};

/// Larger groups compress and scan a little better, and take that much more memory to write.
const GROUP_BYTES: usize = if cfg!(test) { 4096 } else { 32 * 1024 * 1024 };

const GROUP_ROWS: u32 = 1 << 20;

pub(super) fn write(table: &Table, output: impl Write + Send) -> Result<()> {
    let fields = table.columns.iter().map(|column| field(column).map(Arc::new)).collect::<Result<_>>()?;
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = SerializedFileWriter::new(output, Arc::new(schema), Arc::new(properties))?;
    let mut chunks: Vec<Chunk> = table.columns.iter().map(|_| Chunk::default()).collect();
    let (mut bytes, mut rows) = (0, 0);
    table.each(|row| {
        for ((chunk, column), cell) in chunks.iter_mut().zip(&table.columns).zip(row) {
            bytes += cell.map_or(0, |cell| chunk.push(column.kind, cell, rows));
        }
        rows += 1;
        if bytes >= GROUP_BYTES || rows == GROUP_ROWS {
            write_group(&mut writer, table, &mut chunks, rows)?;
            (bytes, rows) = (0, 0);
        }
        Ok(())
    })?;
    if rows > 0 {
        write_group(&mut writer, table, &mut chunks, rows)?;
    }
    writer.close()?;
    Ok(())
}

fn write_group(
    writer: &mut SerializedFileWriter<impl Write + Send>,
    table: &Table,
    chunks: &mut [Chunk],
    rows: u32,
) -> Result<()> {
    let mut group = writer.next_row_group()?;
    for (chunk, column) in chunks.iter_mut().zip(&table.columns) {
        let output = group.next_column()?.context("the Parquet schema lacks a column")?;
        std::mem::take(chunk).with_nulls(rows).write(column.kind, output)?;
    }
    group.close()?;
    Ok(())
}

fn types(scalar: Scalar) -> (Physical, Option<LogicalType>) {
    match scalar {
        Scalar::Bool => (Physical::BOOLEAN, None),
        Scalar::Int | Scalar::LongInt => (Physical::INT64, None),
        Scalar::Double => (Physical::DOUBLE, None),
        Scalar::Timestamp => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MILLIS))),
        Scalar::Text | Scalar::Unknown => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Scalar::Json => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
    }
}

fn field(column: &Column) -> Result<Type> {
    let leaf = |name, scalar| {
        let (physical, logical) = types(scalar);
        Type::primitive_type_builder(name, physical)
            .with_logical_type(logical)
            .with_repetition(Repetition::OPTIONAL)
            .build()
    };
    let group = |name, repetition, child| {
        Type::group_type_builder(name).with_repetition(repetition).with_fields(vec![Arc::new(child)])
    };
    Ok(match column.kind {
        Kind::One(scalar) => leaf(column.name.as_str(), scalar)?,
        Kind::List(scalar) => {
            let list = group("list", Repetition::REPEATED, leaf("element", scalar)?).build()?;
            group(column.name.as_str(), Repetition::OPTIONAL, list)
                .with_logical_type(Some(LogicalType::List))
                .build()?
        }
    })
}

/// One column of a row group. Only the values of its own type are in use.
#[derive(Default)]
struct Chunk {
    /// The rows that have a cell. The others take no memory until the column is written.
    rows: Vec<u32>,
    /// For a list: 0 is null, 1 is empty, 2 is a null element and 3 is an element. Otherwise 0 is null and 1 a value.
    definitions: Vec<i16>,
    /// 0 starts a row, and 1 continues its list.
    repetitions: Vec<i16>,
    bools: Vec<bool>,
    ints: Vec<i64>,
    doubles: Vec<f64>,
    texts: Vec<ByteArray>,
}

impl Chunk {
    /// Returns about how much memory the cell takes.
    fn push(&mut self, kind: Kind, cell: Cell, row: u32) -> usize {
        let before = self.definitions.len();
        self.rows.push(row);
        match kind {
            Kind::One(scalar) => self.push_value(scalar, Some(cell), 0),
            Kind::List(scalar) => {
                let elements = cell.elements();
                if elements.is_empty() {
                    self.definitions.push(1);
                }
                for element in elements {
                    self.push_value(scalar, element, 2);
                }
            }
        }
        self.repetitions.push(0);
        self.repetitions.resize(self.definitions.len(), 1);
        cell.0.len() + (self.definitions.len() - before) * size_of::<ByteArray>()
    }

    fn with_nulls(self, rows: u32) -> Self {
        let (mut definitions, mut repetitions) = (Vec::new(), Vec::new());
        let (mut starts, mut next) = (self.rows.iter(), 0);
        for (definition, repetition) in self.definitions.iter().zip(&self.repetitions) {
            if let Some(row) = (*repetition == 0).then(|| starts.next()).flatten() {
                definitions.resize(definitions.len() + (row - next) as usize, 0);
                repetitions.resize(definitions.len(), 0);
                next = row + 1;
            }
            definitions.push(*definition);
            repetitions.push(*repetition);
        }
        definitions.resize(definitions.len() + (rows - next) as usize, 0);
        repetitions.resize(definitions.len(), 0);
        Self { definitions, repetitions, ..self }
    }

    fn push_value(&mut self, scalar: Scalar, cell: Option<Cell>, null_level: i16) {
        let stored = cell.and_then(|cell| {
            match scalar {
                Scalar::Bool => self.bools.push(cell.0 == "true"),
                Scalar::Int | Scalar::LongInt => self.ints.push(cell.0.parse().ok()?),
                Scalar::Double => self.doubles.push(cell.0.parse().ok()?),
                Scalar::Timestamp => {
                    self.ints.push(DateTime::parse_from_rfc3339(&cell.string()?).ok()?.timestamp_millis())
                }
                Scalar::Text | Scalar::Unknown => self.texts.push(cell.string()?.into_owned().into_bytes().into()),
                Scalar::Json => self.texts.push(cell.0.into()),
            }
            Some(())
        });
        self.definitions.push(null_level + i16::from(stored.is_some()));
    }

    fn write(self, kind: Kind, mut output: SerializedColumnWriter) -> Result<()> {
        let (scalar, repetitions) = match kind {
            Kind::One(scalar) => (scalar, None),
            Kind::List(scalar) => (scalar, Some(&self.repetitions[..])),
        };
        let definitions = Some(&self.definitions[..]);
        match types(scalar).0 {
            Physical::BOOLEAN => output.typed::<BoolType>().write_batch(&self.bools, definitions, repetitions),
            Physical::INT64 => output.typed::<Int64Type>().write_batch(&self.ints, definitions, repetitions),
            Physical::DOUBLE => output.typed::<DoubleType>().write_batch(&self.doubles, definitions, repetitions),
            _ => output.typed::<ByteArrayType>().write_batch(&self.texts, definitions, repetitions),
        }?;
        Ok(output.close()?)
    }
}
