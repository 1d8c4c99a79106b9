//! The one container of everything that `serde` saves: named tables of numbers, with a checksum.
//!
//! Numbers are stored as their bits, since not every format returns a float unchanged.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Deserializer, Serialize};

use crate::matrix::OwnedMatrix;
use crate::prelude::*;

/// The format that is written. Every earlier one is read.
const VERSION: u32 = 3;

/// The limit on a count that nothing else bounds.
pub(crate) const MAX_COUNT: usize = u32::MAX as usize;
/// Each size in a file must match the entries that are there. A table without entries may have a side of up to this.
const MAX_EMPTY_SIDE: usize = 1 << 20;
/// A sparse matrix may have this many rows beyond its entries. They take no memory once it is loaded.
const MAX_EMPTY_ROWS: usize = 1 << 24;
/// All sparse matrices together may have this many columns beyond the entries of the file. Each takes a word of memory.
const MAX_EMPTY_COLUMNS: usize = 1 << 22;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Saved {
    version: Version,
    kind: String,
    tables: BTreeMap<String, Table>,
    checksum: u32,
}

/// An unknown version is refused as soon as it is read, since what follows may have another layout.
#[derive(Serialize, Deserialize)]
struct Version(#[serde(deserialize_with = "known_version")] u32);

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        version @ 1..=VERSION => Ok(version),
        version => Err(serde::de::Error::custom(format_args!(
            "the format version is {version}, but this release of ndarray-tikhonov reads only 1 to {VERSION}"
        ))),
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    rows: usize,
    columns: usize,
    /// The bits of the entries, row by row.
    bits: Vec<i64>,
}

pub(crate) fn damaged(part: &str) -> Error {
    Error::other(format_args!("the saved data is damaged: its {part} is missing or wrong"))
}

/// Deserialises the container, checks its `kind` and its checksum, and lets `read` build the value from its tables.
pub(crate) fn load<'de, D: Deserializer<'de>, R>(
    deserializer: D,
    kind: &str,
    read: impl FnOnce(&Saved) -> Result<R>,
) -> Result<R, D::Error> {
    let saved = Saved::deserialize(deserializer)?;
    saved.check(kind).and_then(|()| read(&saved)).map_err(serde::de::Error::custom)
}

impl Saved {
    pub fn new(kind: &str) -> Self {
        Self { version: Version(VERSION), kind: kind.into(), tables: BTreeMap::new(), checksum: 0 }
    }

    /// A sparse matrix becomes a table of (row, column, value), beside one of its shape.
    pub fn put_matrix(&mut self, name: &str, matrix: &OwnedMatrix) {
        let OwnedMatrix::Sparse(rows) = matrix else { return self.put(name, &matrix.matrix().to_array()) };
        let entries =
            (0..rows.rows()).flat_map(|i| rows.row(i).map(move |(j, value)| [i as f64, j as f64, value]));
        self.put_rows(name, entries);
        self.put(&format!("{name}_shape"), &ndarray::array![rows.rows() as f64, rows.columns as f64]);
    }

    /// Reads a matrix with this many `columns`, and as many `rows` if they are given. If not, rows without entries
    /// are left out.
    pub fn matrix(&self, name: &str, rows: Option<usize>, columns: usize) -> Result<OwnedMatrix> {
        let shape = format!("{name}_shape");
        if !self.has(&shape) {
            return self.table(name, [rows, Some(columns)]).map(OwnedMatrix::Dense);
        }
        let shape = self.sizes(&shape, 2)?;
        let entries = self.table(name, [None, Some(3)])?;
        let is_place = |value: f64, end: f64| value.fract() == 0.0 && (0.0..end).contains(&value);
        let places = entries.outer_iter().map(|entry| (entry[0], entry[1]));
        let is_valid = rows
            .map_or(shape[0] <= (entries.nrows() + MAX_EMPTY_ROWS) as f64, |rows| shape[0] == rows as f64)
            && shape[0].fract() == 0.0
            && shape[1] == columns as f64
            && places.clone().all(|(i, j)| is_place(i, shape[0]) && is_place(j, shape[1]))
            && places.is_sorted_by(|a, b| a < b);
        if !is_valid {
            return Err(damaged(name));
        }
        let mut filled = entries.column(0).to_vec();
        filled.dedup();
        let row =
            |i: f64| if rows.is_some() { i as usize } else { filled.partition_point(|&earlier| earlier < i) };
        Ok(OwnedMatrix::of_entries((rows.unwrap_or(filled.len()), columns), |visit| {
            entries.outer_iter().for_each(|entry| visit(row(entry[0]), entry[1] as usize, entry[2]))
        }))
    }

    /// A vector becomes a column.
    pub fn put<D: Dimension>(&mut self, name: &str, values: &ArrayRef<f64, D>) {
        let [rows, columns] = [0, 1].map(|axis| values.shape().get(axis).copied().unwrap_or(1));
        let bits = values.iter().map(|value| value.to_bits().cast_signed()).collect();
        self.tables.insert(name.into(), Table { rows, columns, bits });
    }

    pub fn put_number(&mut self, name: &str, value: f64) {
        self.put(name, &ndarray::arr0(value));
    }

    /// Writes nothing for `None`.
    pub fn put_optional(&mut self, name: &str, value: Option<f64>) {
        value.inspect(|&value| self.put_number(name, value));
    }

    /// A flag is set if its table is present.
    pub fn put_flag(&mut self, name: &str, is_set: bool) {
        self.put_optional(name, is_set.then_some(1.0));
    }

    pub fn put_rows<const N: usize>(&mut self, name: &str, rows: impl Iterator<Item = [f64; N]>) {
        self.put(name, &Array2::from(Vec::from_iter(rows)));
    }

    /// Writes a row of three words for each number.
    pub fn put_extended(&mut self, name: &str, values: &[TripleDouble]) {
        self.put_rows(name, values.iter().map(|value| value.words()));
    }

    pub fn sealed(self) -> Self {
        Self { checksum: self.digest(), ..self }
    }

    fn digest(&self) -> u32 {
        // Format 1 left its version out.
        let version = Some(u64::from(self.version.0)).filter(|&version| version > 1);
        fingerprint(version.into_iter().chain(self.tables.iter().flat_map(|(name, table)| {
            let head = name.bytes().map(u64::from).chain([table.rows as u64, table.columns as u64]);
            head.chain(table.bits.iter().map(|bits| bits.cast_unsigned()))
        })))
    }

    fn check(&self, kind: &str) -> Result<()> {
        if self.kind != kind {
            return Err(Error::other(format_args!(
                "the saved data is of kind {:?}, not {kind:?}",
                self.kind
            )));
        }
        if self.checksum != self.digest() {
            return Err(damaged("checksum"));
        }
        let entries: usize = self.tables.values().map(|table| table.bits.len()).sum();
        let mut columns = 0.0;
        for name in self.tables.keys().filter(|name| name.ends_with("_shape")) {
            columns += self.sizes(name, 2)?[1];
            if columns > (entries + MAX_EMPTY_COLUMNS) as f64 {
                return Err(damaged(name));
            }
        }
        Ok(())
    }

    pub fn table_count(&self) -> usize {
        self.tables.len()
    }

    pub fn has(&self, name: &str) -> bool {
        self.tables.contains_key(name)
    }

    /// Reads a table with the lengths in `shape` that are given, and whose entries all pass `are_valid`.
    pub fn table_of(
        &self,
        name: &str,
        shape: [Option<usize>; 2],
        are_valid: fn(f64) -> bool,
    ) -> Result<Array2<f64>> {
        let read = |table: &Table| {
            if table.rows.max(table.columns) > table.bits.len().max(MAX_EMPTY_SIDE) {
                return None;
            }
            let values = table.bits.iter().map(|bits| f64::from_bits(bits.cast_unsigned())).collect();
            let values = Array2::from_shape_vec((table.rows, table.columns), values).ok()?;
            let fits =
                shape.iter().zip(values.shape()).all(|(wanted, &found)| wanted.is_none_or(|n| n == found));
            (fits && values.iter().all(|&value| are_valid(value))).then_some(values)
        };
        self.tables.get(name).and_then(read).ok_or_else(|| damaged(name))
    }

    pub fn table(&self, name: &str, shape: [Option<usize>; 2]) -> Result<Array2<f64>> {
        self.table_of(name, shape, f64::is_finite)
    }

    pub fn vector(&self, name: &str, length: usize) -> Result<Array1<f64>> {
        Ok(self.table(name, [Some(length), Some(1)])?.column(0).to_owned())
    }

    /// Reads a vector of any length.
    pub fn list(&self, name: &str) -> Result<Vec<f64>> {
        Ok(self.table(name, [None, Some(1)])?.column(0).to_vec())
    }

    pub fn extended(&self, name: &str, length: usize) -> Result<Vec<TripleDouble>> {
        Ok(self
            .table(name, [Some(length), Some(3)])?
            .outer_iter()
            .map(|w| TripleDouble::from_words([w[0], w[1], w[2]]))
            .collect())
    }

    /// Reads a vector with no negative entry.
    pub fn sizes(&self, name: &str, length: usize) -> Result<Array1<f64>> {
        Some(self.vector(name, length)?)
            .filter(|sizes| sizes.iter().all(|&size| size >= 0.0))
            .ok_or_else(|| damaged(name))
    }

    pub fn optional_sizes(&self, name: &str, length: usize) -> Result<Option<Array1<f64>>> {
        self.has(name).then(|| self.sizes(name, length)).transpose()
    }

    /// Reads one number, which must pass `is_valid`.
    pub fn number_of(&self, name: &str, is_valid: fn(f64) -> bool) -> Result<f64> {
        Ok(self.table_of(name, [Some(1); 2], is_valid)?[(0, 0)])
    }

    pub fn number(&self, name: &str) -> Result<f64> {
        self.number_of(name, f64::is_finite)
    }

    /// Reads a number that is not negative.
    pub fn size(&self, name: &str) -> Result<f64> {
        Ok(self.sizes(name, 1)?[0])
    }

    /// Reads a binary exponent.
    pub fn exponent(&self, name: &str) -> Result<i32> {
        Ok(self.number_of(name, |value| value.fract() == 0.0 && value.abs() <= 3000.0)? as i32)
    }

    pub fn count(&self, name: &str, range: RangeInclusive<usize>) -> Result<usize> {
        let value = self.number(name)?;
        Some(value as usize)
            .filter(|whole| *whole as f64 == value && range.contains(whole))
            .ok_or_else(|| damaged(name))
    }

    pub fn optional_count(&self, name: &str, range: RangeInclusive<usize>) -> Result<Option<usize>> {
        self.has(name).then(|| self.count(name, range)).transpose()
    }
}
