//! [`ExactEntries`] viewed as a [`Matrix`] of their leading words, with access to the lower words.

use ndarray::s;

use super::exact::{ExactEntries, ExactWindow};
use super::view::Matrix;

impl ExactEntries {
    pub fn matrix(&self) -> Matrix<'_> {
        let (mut leading, count) = match self {
            Self::Real(words) => (Matrix::dense(words[0].view()), words.len()),
            Self::Complex(words) => (Matrix::dense(words[0].view()), words.len()),
            Self::Sparse(words) => (words[0].matrix(), words.len()),
        };
        leading.exact = (count > 1).then_some(ExactWindow { entries: self, origin: [0, 0] });
        leading
    }
}

impl<'a> Matrix<'a> {
    /// Returns whether reading an entry as one `f64` can round it.
    pub(crate) fn has_lower_words(&self) -> bool {
        self.exact.is_some()
    }

    /// Returns the matrix of the second (`word` = 1) or third words of the entries, if there are any.
    pub(crate) fn lower_word(&self, word: usize) -> Option<Self> {
        let ExactWindow { entries, origin } = self.exact?;
        let [row, column] = origin.map(|index| index as usize);
        let (m, n) = if self.is_transposed() { self.t().stored_dim() } else { self.stored_dim() };
        let window = s![row..row + m, column..column + n];
        let lower = match entries {
            ExactEntries::Real(words) => Self::dense(words.get(word)?.slice(window)),
            ExactEntries::Complex(words) => Self::dense(words.get(word)?.slice(window)),
            ExactEntries::Sparse(words) => words.get(word)?.matrix().slice(row..row + m, column..column + n),
        };
        Some(if self.is_transposed() { lower.t() } else { lower })
    }
}
