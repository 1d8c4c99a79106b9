//! Hadamard's three conditions for a well-posed problem.

use std::fmt;

use super::hermitian::Spectrum;
use crate::backend::matmul;
use crate::prelude::*;

/// Whether (A + λI)x = y has a solution, whether that is unique, and whether it is stable under small changes of the
/// data.
///
/// # Example: what a shift mends
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::Spectrum;
///
/// let (spectrum, y) = (Spectrum::new(&array![[1.0, 0.0], [0.0, 0.0]])?, array![1.0, 0.0]);
/// let before = spectrum.well_posedness(&y, 0.0)?;
/// assert!(before.exists() && !before.is_unique() && !before.is_stable());
/// let after = spectrum.well_posedness(&y, 0.1)?;
/// assert!(after.exists() && after.is_unique() && after.is_stable());
/// println!("{after}");
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
///
/// # Example: the three conditions
///
/// ```
/// use ndarray::array;
/// use ndarray_tikhonov::Spectrum;
///
/// let spectrum = Spectrum::new(&array![[4.0_f64, 0.0], [0.0, -1.0]])?;
/// let report = spectrum.well_posedness(&array![1.0, 1.0], 2.0)?;
/// assert!((report.condition_number() - 6.0).abs() < 1e-9);
/// assert!((report.amplification() - 1.0).abs() < 1e-9);
/// # Ok::<(), ndarray_tikhonov::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct WellPosedness {
    lambda: f64,
    nullity: usize,
    /// The share of ‖y‖ in the null space, or 0 if rounding explains it.
    unreachable: f64,
    condition_number: f64,
    amplification: f64,
    is_stable: bool,
}

impl<T: Scalar> Spectrum<T> {
    /// Checks Hadamard's conditions for (A + λI)x = y.
    ///
    /// See [the example](Self#example-read-a-spectrum).
    ///
    /// # Errors
    ///
    /// If `y` has the wrong length, or it or λ is not finite.
    pub fn well_posedness(&self, y: &ArrayRef1<T>, lambda: f64) -> Result<WellPosedness> {
        let y = Matrix::vectors(y.view().insert_axis(Axis(1)));
        check::length("y", &y, self.eigenvalues().len(), "row")?;
        check::finite("y", &y)?;
        check::finite_number("lambda", lambda)?;
        // The terms are halved so that their sum cannot overflow.
        let sizes = self.eigenvalues().mapv(|value| (value / 2.0 + lambda / 2.0).abs());
        let resolution = self.resolution();
        let is_null = |j: usize| sizes[j] <= resolution / 2.0;
        let nullity = (0..sizes.len()).filter(|&j| is_null(j)).count();
        let gap = (0..sizes.len()).filter(|&j| !is_null(j)).map(|j| sizes[j]).fold(f64::INFINITY, f64::min);

        let y = y.to_array();
        let y = &y / max_abs(&y).max(f64::MIN_POSITIVE);
        let null_vectors: Vec<usize> = (0..y.len()).filter(|j| is_null(j / T::PARTS)).collect();
        let outside = norm(&matmul(self.real_vectors.select(Axis(1), &null_vectors).t(), y.view()));
        // The error of a null vector is inversely proportional to the gap to the other eigenvalues.
        let rounding = (4.0 * (self.epsilon + resolution / gap)).min(self.epsilon.sqrt());
        let unreachable = if outside > rounding * norm(&y) { outside / norm(&y) } else { 0.0 };

        let (condition_number, amplification) = match nullity {
            0 => (max_abs(&sizes) / gap, 0.5 / gap),
            _ => (f64::INFINITY, f64::INFINITY),
        };
        let is_stable = condition_number * self.epsilon.sqrt() <= 1.0;
        Ok(WellPosedness { lambda, nullity, unreachable, condition_number, amplification, is_stable })
    }
}

impl WellPosedness {
    /// Whether y lies in the range of A + λI.
    ///
    /// See [the example](Self#example-what-a-shift-mends).
    pub fn exists(&self) -> bool {
        self.unreachable == 0.0
    }

    /// Whether A + λI has no null space, so that there is at most one solution.
    ///
    /// See [the example](Self#example-what-a-shift-mends).
    pub fn is_unique(&self) -> bool {
        self.nullity == 0
    }

    /// Whether the condition number is at most 1/√ε, so that rounding the data leaves x at least half its digits.
    ///
    /// See [the example](Self#example-what-a-shift-mends).
    pub fn is_stable(&self) -> bool {
        self.is_stable
    }

    /// The condition number of A + λI, or ∞ if it is singular.
    ///
    /// See [the example](Self#example-the-three-conditions).
    pub fn condition_number(&self) -> f64 {
        self.condition_number
    }

    /// ‖(A + λI)⁻¹‖, which is the largest ratio ‖δx‖/‖δy‖ for a change δy of the right-hand side.
    ///
    /// See [the example](Self#example-the-three-conditions).
    pub fn amplification(&self) -> f64 {
        self.amplification
    }
}

impl fmt::Display for WellPosedness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "(A + λI)x = y at λ = {:?}", self.lambda)?;
        match self.exists() {
            true => writeln!(f, "  a solution exists: yes")?,
            false => writeln!(
                f,
                "  a solution exists: no, {:.2e} of ‖y‖ lies outside the range",
                self.unreachable
            )?,
        }
        if !self.is_unique() {
            writeln!(f, "  it is unique:      no, the null space has dimension {}", self.nullity)?;
            return write!(f, "  it is stable:      no, the matrix is singular");
        }
        writeln!(f, "  it is unique:      yes")?;
        write!(
            f,
            "  it is stable:      {}, the condition number is {:.2e} and ‖δx‖ ≤ {:.2e}·‖δy‖",
            if self.is_stable { "yes" } else { "no" },
            self.condition_number,
            self.amplification
        )
    }
}
